"""How far an evaluation can be trusted."""

import math
from dataclasses import dataclass

import numpy as np

from offerpilot.logs import Log
from offerpilot.offline_eval.estimators import Reading
from offerpilot.offline_eval.intervals import Z
from offerpilot.offline_eval.study import Study
from offerpilot.offline_eval.tally import Tally
from offerpilot.text import number

MODEL_ROWS = 20_000  # sessions on which the policy's own model is checked
FEW_PURCHASES = 30
NOTABLE_UNSUPPORTED = 0.01
NOTABLE_INFLUENCE = 0.25
DRIFT_ERRORS = 3.0


@dataclass(frozen=True)
class Stretch:
    """What the log earned over part of its length."""

    sessions: int
    revenue: float
    se: float
    conversion: float

    @classmethod
    def of(cls, log: Log) -> "Stretch":
        se = log.revenue.std() / math.sqrt(len(log))
        return cls(len(log), float(log.revenue.mean()), float(se), float((log.revenue > 0).mean()))

    def differs(self, other: "Stretch") -> bool:
        pooled = (self.conversion + other.conversion) / 2
        conversion_se = math.sqrt(pooled * (1 - pooled) * (1 / self.sessions + 1 / other.sessions))
        return (
            abs(self.revenue - other.revenue)
            > DRIFT_ERRORS * math.hypot(self.se, other.se) + 1e-9 * self.revenue
            or abs(self.conversion - other.conversion) > DRIFT_ERRORS * conversion_se
        )


@dataclass(frozen=True)
class Influence:
    """The purchases that count for most, after weighting."""

    purchases: int
    share: float  # of all weighted revenue
    difference_without: float  # the difference from the baseline, had they been declines


@dataclass(frozen=True)
class ModelCheck:
    """Revenue per session of the logged policy: real, and as each model has it."""

    real: float
    evaluator: float
    passed: bool
    trained_on_history: float | None  # the bandit's model before it adapts, which no estimate uses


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


def diagnose(study: Study, tally: Tally, reading: Reading, bandit: bool) -> Diagnostics:
    period, sums, counts = study.period, tally.sums, tally.counts
    effective = sums["overlap"].d / sums["overlap"].value if sums["overlap"].y else 0.0
    weighted, (largest, to_difference) = sums["ips"], tally.largest.sum(0)
    real, modelled = sums["baseline"], sums["logged_model"].value
    half = len(period) // 2
    stretches = {"history": study.history, "evaluated": period, "first_half": period[:half]}
    stretches["second_half"] = period[half:]
    return Diagnostics(
        propensities="estimated" if period.propensity is None else "logged",
        effective_sample_size=effective,
        overlap=effective / len(period),
        mean_weight=sums["overlap"].d / len(period),
        max_weight=tally.max_weight,
        unsupported_share=reading.unsupported,
        accepted_sessions=counts["accepted"],
        purchases={
            "rejection_sampling": counts["rejection_sampling"],
            "model_conditional": 0,
            **dict.fromkeys(("doubly_robust", "ips", "snips"), counts["weighted"]),
            "baseline": counts["baseline"],
        },
        effective_purchases=weighted.effective,
        largest_purchases=Influence(
            len(tally.largest),
            float(largest / (weighted.y or 1)),
            float(reading.difference().value - to_difference / len(period)),
        ),
        model_check=ModelCheck(
            real.value,
            modelled,
            abs(modelled - real.value) <= max(Z * real.se, 0.01 * real.value) or not counts["baseline"],
            _history_model_value(study) if bandit and len(study.history) else None,
        ),
        drift={name: Stretch.of(log) for name, log in stretches.items() if len(log)},
    )


def _history_model_value(study: Study) -> float:
    model, log = study.model, study.period[:: math.ceil(len(study.period) / MODEL_ROWS)]
    total = 0.0
    for start in range(0, len(log), 1_000):
        part = log[start : start + 1_000]
        shown = model.design(model.encoder.from_log(part))[np.arange(len(part)), part.offer]
        total += np.prod(model.predict(shown), axis=0) @ np.array(study.campaign.prices)[part.offer]
    return float(total / len(log))


def warnings(found: Diagnostics, reading: Reading) -> list[str]:
    notes, check, largest, drift = [], found.model_check, found.largest_purchases, found.drift
    if found.propensities == "estimated":
        notes.append(
            "propensities are estimated from the features; if the old policy also used something else "
            "that predicts revenue, every estimate is biased"
        )
    if found.unsupported_share >= NOTABLE_UNSUPPORTED:
        notes.append(
            f"the log cannot support {found.unsupported_share:.0%} of the policy's decisions; "
            "the intervals are widened for them"
        )
    if reading.overweight:
        notes.append(
            f"weights average {found.mean_weight:.2f} and should average 1, so the propensities are not "
            "the chances of the offers shown"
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
    if not check.passed:
        notes.append(
            f"the evaluator's model values the logged policy at {number(check.evaluator)} where it earned "
            f"{number(check.real)}; disregard the model-conditional estimate"
        )
    for before, after, place in (
        ("history", "evaluated", "between the history and the evaluated period"),
        ("first_half", "second_half", "between the halves of the evaluated period"),
    ):
        if before in drift and (was := drift[before]).differs(now := drift[after]):
            notes.append(
                f"demand drifts {place}: revenue per session goes from {number(was.revenue)} to "
                f"{number(now.revenue)}, conversion from {was.conversion:.1%} to {now.conversion:.1%}"
            )
    return notes
