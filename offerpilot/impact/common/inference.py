"""From an effect and its standard error to an interval and a p-value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from offerpilot.text import number

ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    """Treated minus untreated, with a 95% interval and the two-sided p-value of no effect."""

    effect: float
    se: float
    low: float
    high: float
    p_value: float

    @property
    def interval(self) -> str:
        return f"{number(self.low)} to {number(self.high)}"


def estimate(effect: float, se: float, df: float = math.inf, planned_share: float | None = None) -> Estimate:
    """A Student t interval or, given the share of the planned sample seen so far, an always-valid one.

    The latter is the normal-mixture confidence sequence of Robbins (1970), tuned as in Waudby-Smith
    and others (2024) to be tightest at the planned size.
    """
    effect, se = float(effect), float(se)
    # With no noise at all, any effect is certain and none is certainly nothing.
    t = abs(effect) / se if se else math.inf if effect else 0.0
    tail = stdtr(df, -t)
    if planned_share is None:
        p_value, outside = 2 * tail, ALPHA / 2
    else:
        level = -2 * math.log(ALPHA)
        r = planned_share * (level + math.log1p(level))
        p_value = min(1, math.sqrt(1 + r) * math.exp(-(ndtri(tail) ** 2) * r / (2 + 2 * r)))
        outside = max(ndtr(-math.sqrt((1 + 1 / r) * (level + math.log1p(r)))), 1e-100)
    margin = float(-stdtrit(df, outside) * se)
    return Estimate(effect, se, effect - margin, effect + margin, float(p_value))


def welch_df(variances: Sequence[float], sizes: Sequence[int]) -> float:
    """Satterthwaite's degrees of freedom for a sum of variances of means."""
    total = sum(variances)
    if not total:
        return sum(sizes) - len(sizes)
    return 1 / sum(
        (variance / total) ** 2 / (size - 1) for variance, size in zip(variances, sizes, strict=True)
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values that hold the chance of any false positive in the family at their level."""
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(stepped, 1)[np.argsort(order)].tolist()


def p_text(p_value: float) -> str:
    return "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"
