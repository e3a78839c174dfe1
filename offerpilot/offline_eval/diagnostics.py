"""How far an evaluation can be trusted."""

import math
from dataclasses import dataclass

import numpy as np

from offerpilot.logs import Log
from offerpilot.offline_eval.holdout import Holdout
from offerpilot.offline_eval.inference import Inference
from offerpilot.offline_eval.intervals import ROUNDING, Sums, Z
from offerpilot.offline_eval.sessions import MIN_STOCKS, count_stocks
from offerpilot.offline_eval.statistics import Statistics
from offerpilot.offline_eval.stock import MAX_UNEXPLAINED, unexplained_share
from offerpilot.reports import Check
from offerpilot.text import number

FEW_PURCHASES = 30
NOTABLE_UNSUPPORTED = 0.01
NOTABLE_INFLUENCE = 0.25
DRIFT_ERRORS = 3.0
MODEL_TOLERANCE = 0.01


@dataclass(frozen=True)
class Stretch:
    """What the log earned over part of its length, while in stock. A stock counts as one observation."""

    sessions: int
    revenue: float
    se: float
    conversion: float
    conversion_se: float

    @classmethod
    def of(cls, log: Log) -> Stretch:
        rows = slice(None) if log.stock_left is None else log.stock_left != 0
        revenue, cluster = log.revenue[rows], None
        if log.stock is not None and count_stocks(log) >= MIN_STOCKS:
            alone = len(log.stock.levels) + np.arange(len(log))
            cluster = np.where(log.stock.codes < 0, alone, log.stock.codes)[rows]
        spent, bought = (Sums.mean(x, cluster) for x in (revenue, (revenue > 0).astype(float)))
        return cls(len(revenue), spent.value, spent.se, bought.value, bought.se)

    def differs(self, other: Stretch) -> bool:
        """By normal tests, each made only where there are purchases enough for it."""
        pair = (self, other)
        purchases = [stretch.conversion * stretch.sessions for stretch in pair]
        pooled = sum(purchases) / (self.sessions + other.sessions)
        pooled_se = math.sqrt(pooled * max(1 - pooled, 0) * (1 / self.sessions + 1 / other.sessions))
        se = max(pooled_se, math.hypot(self.conversion_se, other.conversion_se))
        testable = pooled * min(self.sessions, other.sessions) >= FEW_PURCHASES / 3
        if testable and abs(self.conversion - other.conversion) > DRIFT_ERRORS * se:
            return True
        gap = abs(self.revenue - other.revenue) - ROUNDING * self.revenue
        return min(purchases) >= FEW_PURCHASES and gap > DRIFT_ERRORS * math.hypot(self.se, other.se)


@dataclass(frozen=True)
class Influence:
    """The purchases that count for most, after weighting."""

    purchases: int
    share: float  # of all weighted revenue
    difference_without: float  # the difference from the baseline, had they been declines


@dataclass(frozen=True)
class ModelCheck:
    """The logged policy's value per session: real, and as each model has it."""

    real: float
    evaluator: float
    passed: bool | None  # None without a purchase to test on
    trained_on_history: float | None  # revenue by the bandit's model before it adapts; no estimate uses it


@dataclass(frozen=True)
class Diagnostics:
    propensities: str  # logged or estimated
    effective_sample_size: float
    overlap: float  # the effective sample size as a share of the sessions
    mean_weight: float
    max_weight: float
    unsupported_share: float
    accepted_sessions: int
    purchases: dict[str, int]  # the real ones behind each estimate
    effective_purchases: float  # as many equal purchases would be as precise as the weighted ones
    largest_purchases: Influence
    model_check: ModelCheck
    drift: dict[str, Stretch]


def diagnose(holdout: Holdout, found: Statistics, policy: Inference, predicted: float | None) -> Diagnostics:
    period, sums, counts = holdout.period, found.sums, found.counts
    effective, (largest, influence) = _effective(sums["overlap"]), found.largest.sum(0)
    real, modelled = sums["baseline"], sums["logged_model"].value
    tolerance = max(Z * real.se, MODEL_TOLERANCE * abs(real.value))
    half = len(period) // 2
    stretches = {"history": holdout.history, "evaluated": period}
    stretches |= {"first_half": period[:half], "second_half": period[half:]}
    return Diagnostics(
        propensities="estimated" if holdout.nuisance.estimated else "logged",
        effective_sample_size=effective,
        overlap=effective / len(period),
        mean_weight=sums["raw_weight"].value,
        max_weight=found.max_weight,
        unsupported_share=policy.unsupported,
        accepted_sessions=counts["accepted"],
        purchases={
            "rejection_sampling": counts["rejection_sampling"],
            "model_conditional": 0,
            **dict.fromkeys(("doubly_robust", "ips", "snips"), counts["weighted"]),
            "baseline": counts["baseline"],
        },
        effective_purchases=_effective(sums["weighted_revenue"]),
        largest_purchases=Influence(
            len(found.largest),
            float(largest / (sums["weighted_revenue"].y or 1)),
            float(policy.difference().value - influence / len(period)),
        ),
        model_check=ModelCheck(
            real.value,
            modelled,
            abs(modelled - real.value) <= tolerance if counts["baseline"] else None,
            predicted,
        ),
        drift={name: part for name, log in stretches.items() if (part := Stretch.of(log)).sessions},
    )


def _effective(sums: Sums) -> float:
    """How many equal terms would be as precise as these (Kish's effective sample size)."""
    return sums.y**2 / (sums.yy or 1)


def model_check(found: ModelCheck) -> Check:
    text = (
        f"The evaluator's model values the logged policy at {number(found.evaluator)}, where it earned "
        f"{number(found.real)}."
    )
    advice = " Disregard the model-conditional estimate." if found.passed is False else ""
    return Check("Evaluator's model", found.passed, text + advice)


def warnings(found: Diagnostics) -> list[str]:
    notes, largest, drift = [], found.largest_purchases, found.drift
    if found.propensities == "estimated":
        notes.append(
            "propensities are estimated from the features; if the old policy also used something else "
            "that predicts revenue, every estimate is biased"
        )
    if found.unsupported_share >= NOTABLE_UNSUPPORTED:
        notes.append(
            f"the intervals are widened for the {found.unsupported_share:.0%} of the policy's decisions "
            "that the log cannot support"
        )
    if found.effective_purchases < FEW_PURCHASES:
        notes.append(
            f"the weighted estimates are only as precise as {found.effective_purchases:.0f} purchases"
        )
    if largest.share >= NOTABLE_INFLUENCE:
        notes.append(
            f"{largest.purchases} purchases are {largest.share:.0%} of the weighted revenue; without them "
            f"the difference from the baseline is {number(largest.difference_without)}"
        )
    for before, after, place in (
        ("history", "evaluated", "between the history and the evaluated period"),
        ("first_half", "second_half", "between the halves of the evaluated period"),
    ):
        if before in drift and after in drift and (was := drift[before]).differs(now := drift[after]):
            notes.append(
                f"demand drifts {place}: revenue per session goes from {number(was.revenue)} to "
                f"{number(now.revenue)}, conversion from {was.conversion:.1%} to {now.conversion:.1%}"
            )
    return notes


def log_warnings(holdout: Holdout) -> list[str]:
    """What holds for any policy on this log."""
    period = holdout.period
    notes = [note[0].lower() + note[1:].rstrip(".") for note in period.notes]
    if not (stocks := count_stocks(period)):
        return notes
    if period.stock_left is None:
        return [*notes, "the log does not say what was left of each stock, so none is taken to run out"]
    if stocks < MIN_STOCKS:
        notes.append(
            f"with {stocks} stocks, the intervals speak for those stocks and not for others like them"
        )
    if (share := unexplained_share(next(holdout.parts()))) > MAX_UNEXPLAINED:
        notes.append(
            f"{share:.0%} of the units that left their stocks were not sold in a logged session; the log is "
            "read as a sample of the sessions, and the stated number to come is trusted"
        )
    return notes
