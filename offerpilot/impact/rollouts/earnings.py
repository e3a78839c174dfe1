"""What the bandit earned over the baseline, in the sessions of the split."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from offerpilot.errors import InputError
from offerpilot.impact.common.inference import Estimate
from offerpilot.impact.common.plots import forest
from offerpilot.impact.common.result import Exhibit, Rows
from offerpilot.impact.experiments.comparisons import (
    comparison,
    interval,
    sample_ratio,
    sample_ratio_check,
)
from offerpilot.impact.experiments.contrast import Contrast, Measures
from offerpilot.impact.rollouts.sessions import Sessions, Units
from offerpilot.reports import Check
from offerpilot.text import number

MAX_MIXED = 0.02  # The share of flights that a change of holdout may put in both arms of one stage.
ARMS = ("control", "bandit")


class Earnings:
    """`comparisons` are per unit, margin first where there are costs. `y` is that metric by session."""

    def __init__(self, sessions: Sessions, planned_size: int, notes: list[str]) -> None:
        shares, units = sessions.units()
        numbers, margin = sessions.columns.numbers, sessions.margin()
        sold = units.measures(numbers["revenue"], numbers["quantity"])
        money = {} if margin is None else {"margin": units.measures(margin)}
        money["revenue"] = replace(sold, per=None)
        self._rows = {
            name: compared(f"{name} per {sessions.noun}", units.compare, each, planned_size)
            for name, each in money.items()
        }
        self.y = numbers["revenue"] if margin is None else margin
        self.comparisons = list(self._rows.values())
        self.ppp = dict.fromkeys(ARMS, math.nan)
        try:
            self.comparisons.append(prices := compared("PPP", units.compare, sold, planned_size))
            self.ppp = {"control": prices["control_mean"], "bandit": prices["treated_mean"]}
        except InputError:
            notes.append("An arm has sold too little to compare its PPP.")
        self.buyers = [int(np.count_nonzero(sold.y[arm])) for arm in (~units.bandit, units.bandit)]
        self.stages, self.sessions, self.checks = _stages(sessions, shares, units, sold.y, notes)

    def total(self, name: str) -> dict[str, float]:
        """The bandit's revenue or margin, less what its units would have brought in the control."""
        row = self._rows.get(name, self._rows["revenue"])
        return {key: row[key] * row["treated_rows"] for key in ("effect", "low", "high")}

    def sentence(self, when: str, baseline: str) -> str:
        revenue, margin = (
            f"{number(total['effect'])} (95% interval {Estimate(**total, se=0, p_value=1).interval})"
            for total in map(self.total, ("revenue", "margin"))
        )
        if "margin" not in self._rows:
            margin = "the same, as no unit cost is recorded"
        return (
            f"{when}, against {baseline}, the extra revenue is {revenue}, and the extra margin is {margin}."
        )

    def exhibit(self) -> Exhibit:
        totals, names = [self.total(name) for name in self._rows], [f"extra {name}" for name in self._rows]
        xlabel = "money over the baseline, in the campaign's currency"
        return Exhibit("Earned so far", figure=partial(forest, totals, names, "total", xlabel))


def compared(
    outcome: str, compare: Callable[[Measures], Contrast], measures: Measures, planned_size: int
) -> dict[str, Any]:
    try:
        found = compare(measures)
    except InputError as error:
        raise InputError(f"too early to compare the arms on {outcome}: {error}") from None
    return {"arm": "bandit", "outcome": outcome, **comparison(found, interval(found, planned_size, measures))}


def realised_ppp(sessions: Sessions) -> float:
    revenue, quantity = (sessions.columns.numbers[name] for name in ("revenue", "quantity"))
    sold = sessions.bandit & (quantity > 0) & np.isfinite(revenue)
    return revenue[sold].sum() / quantity[sold].sum() if sold.any() else math.nan


def _stages(
    sessions: Sessions, shares: np.ndarray, units: Units, revenue: np.ndarray, notes: list[str]
) -> tuple[Rows, int, list[Check]]:
    """A row for each stage, the number of sessions compared, and the checks of the randomisation."""
    cells, noun = 2 * units.strata + units.bandit, sessions.noun
    plural = "units" if " " in noun else f"{noun}s"
    counts, totals = (
        np.bincount(cells, values, 2 * len(shares)).reshape(-1, 2) for values in (None, revenue)
    )
    stages = []
    for share, sizes, means in zip(shares, counts, totals / np.where(counts, counts, np.nan), strict=True):
        stages.append({"share": share})
        for arm, size, mean in zip(ARMS, sizes, means, strict=True):
            stages[-1] |= {f"{arm}_{plural}": size, f"{arm}_revenue": mean}
    used = int(np.count_nonzero((counts.min(1) > 0)[units.strata][units.row]))
    if alone := len(units.row) - used:
        notes.append(f"Left out {alone:,} sessions of stages that have only one arm so far.")
    if anonymous := np.count_nonzero(
        sessions.split & ~sessions.stocked & (sessions.columns.labels["member_id"].codes < 0)
    ):
        notes.append(f"{anonymous:,} sessions have no member id, and each counts as a member.")
    p_value = sample_ratio(counts, np.column_stack([1 - shares, shares]))[1]
    held = [f"{count:,} {plural} ({arm})" for arm, count in zip(ARMS, counts.sum(0), strict=True)]
    checks = [sample_ratio_check(p_value, held, "the shares set")]
    if noun != "member":
        flights = np.bincount(units.row, sessions.stocked[units.sessions]) > 0
        mixed = np.count_nonzero(
            (np.diff(units.clusters[flights]) == 0) & (np.diff(units.strata[flights]) == 0)
        )
        text = f"{mixed:,} flights had sessions in both arms of one stage"
        sound = bool(mixed <= max(MAX_MIXED * np.count_nonzero(flights), 1))
        checks.append(
            Check("Whole flights", sound, text + ("." if sound else ", so the arms took each other's seats."))
        )
    return stages, used, checks
