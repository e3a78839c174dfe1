"""Reporting an experiment: lifts and the sample-ratio check."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import bdtr, chdtrc

from offerpilot.impact.common.columns import require
from offerpilot.impact.common.inference import ALARM, Estimate, p_text, within_range
from offerpilot.impact.common.subgroups import GroupEffect
from offerpilot.impact.experiments.contrast import Contrast, Measures
from offerpilot.reports import Check

ALWAYS_VALID = "The intervals hold however often you look."
PLANNED_SIZE = 20_000
MIN_EXPECTED = 20  # Under this count in a cell, Pearson's test raises false alarms at a strict level.
MIN_LIFT_EVENTS = 10  # A mean's square over its variance, which is about its number of events.


def interval(found: Contrast, planned_size: int | None, measures: Measures, tests: int = 1) -> Estimate:
    """Always valid if a planned size is given, and corrected for a family of `tests`."""
    seen = None if planned_size is None else sum(found.sizes) / planned_size
    estimate = found.difference.estimate(seen, tests)
    return within_range(estimate, measures.y) if measures.per is None else estimate


def comparison(found: Contrast, absolute: Estimate) -> dict[str, Any]:
    """A row of the estimate, the arms' means and the relative lift."""
    return {
        **vars(absolute),
        "lift": found.effect / abs(found.control) if found.control else math.nan,
        **dict(zip(("lift_low", "lift_high"), _lift_limits(found, absolute), strict=True)),
        "control_mean": found.control,
        "control_se": math.sqrt(found.noise[0].variance),
        "treated_mean": found.treated,
        "control_rows": found.sizes[0],
        "treated_rows": found.sizes[1],
    }


def _lift_limits(found: Contrast, absolute: Estimate) -> list[float]:
    """Fieller's limits, at the same level as the absolute ones, so that both agree about zero.

    There are none where either mean is too uncertain to divide by.
    """
    means, size, effect = (found.control, found.treated), abs(found.control), found.effect
    if any(mean**2 <= MIN_LIFT_EVENTS * arm.variance for mean, arm in zip(means, found.noise, strict=True)):
        return [math.nan] * 2
    if found.noiseless:
        return [absolute.low / size, absolute.high / size]
    variance = found.noise[0].variance
    shared = math.copysign(1, found.control) * (found.covariance - variance)
    limits = []
    for side, margin in ((-1, effect - absolute.low), (1, absolute.high - effect)):
        level = (margin / found.se) ** 2
        a, b, c = size**2 - level * variance, effect * size - level * shared, effect**2 - margin**2
        if not a > 0:
            return [math.nan] * 2
        limits.append((b + side * math.sqrt(max(b * b - a * c, 0))) / a)
    return [max(limits[0], -1.0) if min(means) > 0 else limits[0], limits[1]]


def lift_text(row: dict[str, Any]) -> str:
    if math.isnan(row["lift_low"]):
        return ""
    return f" The relative lift is {row['lift']:+.1%} ({row['lift_low']:+.1%} to {row['lift_high']:+.1%})."


def group_effect(name: str, found: Contrast, planned_size: int | None, measures: Measures) -> GroupEffect:
    fields = {"control_mean": found.control, "control_rows": found.sizes[0], "treated_rows": found.sizes[1]}
    return GroupEffect(name, partial(interval, found, planned_size, measures), fields, found.scores)


def check_planned_size(planned_size: int | None) -> None:
    require(planned_size is None or planned_size > 0, "planned_size must be positive")


def sample_ratio(counts: np.ndarray, shares: np.ndarray) -> tuple[float, float]:
    """Pearson's statistic and a p-value, for counts (strata, arms) against the planned shares.

    Where a cell expects few, each cell gets an exact binomial test instead, with Bonferroni's correction.
    """
    totals = counts.sum(-1, keepdims=True)
    expected = shares * totals
    statistic = float(((counts - expected) ** 2 / expected).sum())
    df = counts.size - totals.size
    if expected.min() >= MIN_EXPECTED:
        return statistic, float(chdtrc(df, statistic))
    tails = np.minimum(bdtr(counts, totals, shares), bdtr(totals - counts, totals, 1 - shares))
    return statistic, min(2 * float(tails.min()) * (df if counts.shape[-1] == 2 else counts.size), 1.0)


def sample_ratio_check(p_value: float, counts: Sequence[str], plan: str, advice: str = "") -> Check:
    sizes = f"The arms hold {', '.join(counts)}"
    if p_value >= ALARM:
        return Check("Sample ratio", True, f"{sizes}, in line with {plan} ({p_text(p_value)}).")
    cause = f"Sample ratio mismatch. {sizes}, too far from {plan} ({p_text(p_value)})"
    return Check("Sample ratio", False, f"{cause}, so assignment or logging may be broken.{advice}")
