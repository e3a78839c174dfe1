"""Who was put in which arm of an experiment, and whether the split looks as planned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offerpilot.impact.common.columns import complete_rows, dropped_notes, find_level, listing, require
from offerpilot.impact.common.periods import order_periods
from offerpilot.impact.common.result import Check
from offerpilot.impact.experiments.comparisons import sample_ratio, sample_ratio_check
from offerpilot.impact.experiments.switchback import blocks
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

    def check_split(self, split: Mapping[Any, float] | None, group: str) -> tuple[Check, dict[str, Any]]:
        shares = np.zeros(len(self.names)) if split else np.ones(len(self.names))
        for arm, share in (split or {}).items():
            shares[find_level(self.names, arm, group)] = share
        require(
            ((shares > 0) & np.isfinite(shares)).all(),
            f"split needs a positive share for each of {listing(self.names)}",
        )
        statistic, p_value = sample_ratio(self.drawn, shares / shares.sum())
        unit = "rows" if self.clusters is None else "clusters"
        counts = dict(zip(self.names, self.drawn, strict=True))
        sizes = [f"{count:,} {unit} ({name})" for name, count in counts.items()]
        advice = "" if split else " If the split was meant to be uneven, give it with --split."
        check = sample_ratio_check(p_value, sizes, "the planned split" if split else "an even split", advice)
        return check, {"chi_square": statistic, "p_value": p_value, unit: counts}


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
        codes = np.unique(codes * len(column.levels) + column.codes, return_inverse=True)[1]
    return codes
