"""Reporting an experiment: lifts, the Holm correction and the sample-ratio check."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import chdtrc

from offerpilot.impact.common.columns import require
from offerpilot.impact.common.inference import Estimate, estimate, p_text
from offerpilot.impact.common.result import Check
from offerpilot.impact.experiments.contrast import Contrast

ALWAYS_VALID = "These intervals hold however often you look."
PLANNED_SIZE = 20_000
SAMPLE_RATIO_LEVEL = 0.001


def comparison(found: Contrast, planned_size: int | None = None) -> tuple[Estimate, dict[str, Any]]:
    """The estimate, and a row that adds the means and the relative lift."""
    require(planned_size is None or planned_size > 0, "planned_size must be positive")
    seen = None if planned_size is None else sum(found.sizes) / planned_size
    absolute = estimate(found.effect, found.se(), found.df, seen)
    lifts = [math.nan] * 3
    if found.control * found.treated > 0:
        # A ratio's error is nearer normal on the log scale. The sign keeps a rise positive below zero.
        se = found.se(1 / found.control, 1 / found.treated)
        log = estimate(math.log(found.treated / found.control), se, found.df, seen)
        low, lift, high = sorted(
            np.expm1(np.minimum([log.low, log.effect, log.high], 700)) * np.sign(found.control)
        )
        lifts = [lift, low, high]
    elif found.control:
        lifts[0] = found.effect / abs(found.control)
    return absolute, {
        **vars(absolute),
        **dict(zip(("lift", "lift_low", "lift_high"), lifts, strict=True)),
        "control_mean": found.control,
        "control_se": math.sqrt(found.control_variance),
        "treated_mean": found.treated,
        "control_rows": found.sizes[0],
        "treated_rows": found.sizes[1],
    }


def lift_text(row: dict[str, Any]) -> str:
    if math.isnan(row["lift_low"]) or row["lift_high"] > 1e3:
        return ""
    return f" The relative lift is {row['lift']:+.1%} ({row['lift_low']:+.1%} to {row['lift_high']:+.1%})."


def sample_ratio(counts: np.ndarray, shares: np.ndarray) -> tuple[float, float]:
    """Pearson's statistic and p-value for counts (strata, arms) against the planned shares."""
    expected = shares * counts.sum(-1, keepdims=True)
    statistic = float(((counts - expected) ** 2 / expected).sum())
    return statistic, float(chdtrc(counts.size - counts.size // counts.shape[-1], statistic))


def sample_ratio_check(p_value: float, counts: Sequence[str], plan: str, advice: str = "") -> Check:
    sizes = f"The arms hold {', '.join(counts)}"
    if p_value >= SAMPLE_RATIO_LEVEL:
        return Check("Sample ratio", True, f"{sizes}, in line with {plan} ({p_text(p_value)}).")
    cause = f"Sample ratio mismatch. {sizes}, too far from {plan} ({p_text(p_value)})"
    return Check("Sample ratio", False, f"{cause}, so assignment or logging may be broken.{advice}")
