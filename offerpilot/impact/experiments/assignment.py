"""Who was put in which arm of an experiment, and whether the split looks as planned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offerpilot.impact.common.arguments import as_number
from offerpilot.impact.common.columns import (
    complete_rows,
    dropped_notes,
    find_level,
    listing,
    renumber,
    require,
    require_complete,
)
from offerpilot.impact.common.periods import order_periods
from offerpilot.impact.experiments.comparisons import sample_ratio, sample_ratio_check
from offerpilot.impact.experiments.switchback import blocks
from offerpilot.reports import Check
from offerpilot.tables import Columns, Labels

MAX_ARMS = 100


@dataclass(frozen=True)
class Assignment:
    """`keep` finds the rows that have an arm, and the other arrays run over those.

    `members` lists the rows to analyse in each arm, and `drawn` counts the rows or clusters randomised.
    """

    names: list[str]
    control: int
    keep: np.ndarray | slice
    arms: np.ndarray
    members: list[np.ndarray]
    drawn: np.ndarray
    strata: np.ndarray | None
    clusters: np.ndarray | None
    earlier: np.ndarray | None
    notes: list[str]

    def check_split(
        self, split: Mapping[Any, float] | str | None, group: str
    ) -> tuple[Check, dict[str, Any]]:
        """An arm of one stray unit, such as a tester's row, is no part of the split unless it was planned."""
        shares = np.zeros(len(self.names)) if split else 1.0 * (self.drawn > 1)
        for arm, share in _planned(split or {}).items():
            shares[find_level(self.names, arm, group)] = as_number(f"the share of {arm!r}", share, float)
        planned = (self.drawn > 1) | (shares != 0)
        names = [name for name, wanted in zip(self.names, planned, strict=True) if wanted]
        shares, drawn = shares[planned], self.drawn[planned]
        require(
            ((shares > 0) & np.isfinite(shares)).all(),
            f"split needs a positive share for each of {listing(names)}",
        )
        statistic, p_value = sample_ratio(drawn, shares / shares.sum()) if len(names) > 1 else (0.0, 1.0)
        unit = "rows" if self.clusters is None else "clusters"
        counts = dict(zip(names, drawn.tolist(), strict=True))
        sizes = [f"{count:,} {unit} ({name})" for name, count in counts.items()]
        advice = "" if split else " If the split was meant to be uneven, give it with --split."
        check = sample_ratio_check(p_value, sizes, "the planned split" if split else "an even split", advice)
        return check, {"chi_square": statistic, "p_value": p_value, unit: counts}


def _planned(split: Mapping[Any, float] | str) -> Mapping[Any, Any]:
    if isinstance(split, Mapping):
        return split
    pairs = [pair.rpartition("=") for pair in str(split).split(",") if pair.strip()]
    require(all(arm for arm, _, _ in pairs), f"write the split like offer=90,holdout=10, not {split!r}")
    return {arm: share for arm, _, share in pairs}


def assignment(
    columns: Columns,
    group: str,
    control: object,
    cluster: str | None,
    strata: Sequence[str],
    switchback: str | None,
    washout: int,
    time_format: str | None,
) -> Assignment:
    """The design that the columns describe, without the rows that it cannot place."""
    require(switchback or not washout, "washout needs a switchback column")
    labels = {name: columns.labels[name] for name in filter(None, (group, cluster, switchback, *strata))}
    if switchback:
        periods = order_periods(labels[switchback], switchback, time_format=time_format)[0]
        labels[switchback] = Labels(periods.codes, periods.names)
    keep, lost = complete_rows(labels)
    notes = dropped_notes(lost, columns.rows)
    names, arms = labels[group].levels, labels[group].codes[keep]
    base = find_level(names, control, group)
    require(len(names) > 1, f"column {group!r} holds only the control, {names[0]!r}")
    require(len(names) <= MAX_ARMS, f"column {group!r} has {len(names):,} arms; the limit is {MAX_ARMS}")

    if lost:
        assigned = labels[group].codes
        others = (assigned >= 0) & (assigned != base)
        require_complete(
            labels, keep, {"rows of the control": assigned == base, "rows of the other arms": others}
        )
    members = [np.flatnonzero(arms == code) for code in range(len(names))]
    clusters = labels[cluster].codes[keep].astype(np.int64) if cluster else None
    earlier = None
    if switchback:
        markets = np.zeros_like(arms) if clusters is None else clusters
        found = blocks(arms, labels[switchback].codes[keep], markets, washout)
        clusters, earlier = found.clusters, found.earlier
    drawn = np.array(
        [len(rows) if clusters is None else np.count_nonzero(np.bincount(clusters[rows])) for rows in members]
    )
    if washout:
        members = [rows[found.settled[rows]] for rows in members]
        notes.append(f"Dropped {np.count_nonzero(~found.settled):,} rows in the washout after a switch.")
    layers = _crossed([labels[name][keep] for name in strata]) if strata else None
    return Assignment(names, base, keep, arms, members, drawn, layers, clusters, earlier, notes)


def _crossed(columns: Sequence[Labels]) -> np.ndarray:
    """One code for each combination of the columns' levels."""
    codes = columns[0].codes.astype(np.int64)
    for column in columns[1:]:
        codes = renumber(codes * len(column.levels) + column.codes)[1]
    return codes
