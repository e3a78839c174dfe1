"""From an effect and its error to an interval and a p-value, which always agree about zero."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from offerpilot.impact.common.few_events import Fisher, Gamma, Noise, skewed, unit_variance
from offerpilot.text import number

ALPHA = 0.05
ALARM = 0.001  # The level of checks that sound data should almost never fail.
FEW_UNITS = 10  # An arm of fewer cannot be trusted to show its own variance.
UNEVEN = 1.5  # Times the smaller arm.
SMALLEST_TAIL = 1e-100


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
        return (
            f"{number(self.low)} to {number(self.high)}"
            if math.isfinite(self.high - self.low)
            else "unbounded"
        )


@dataclass(frozen=True)
class Student:
    effect: float
    se: float
    df: float

    def tail(self) -> float:
        """With no noise at all, any effect is certain and none is certainly nothing."""
        t = abs(self.effect) / self.se if self.se else math.inf if self.effect else 0.0
        return float(stdtr(self.df, -t))

    def limit(self, side: int, outside: float) -> float:
        return float(self.effect - side * stdtrit(self.df, outside) * self.se)


@dataclass(frozen=True)
class Difference:
    """An effect, and what is known of its error.

    Alone, `se` and `df` give Student's t. With the `arms`' noise (control first), the interval widens
    where they are uneven and small or skewed, or where events are `scarce`. `exact` replaces both.
    `inflation` widens the error for the interval alone, where the textbook `se` runs small. It is `pooled`
    if it already takes all units to be equally noisy.
    """

    effect: float
    se: float
    df: float = math.inf
    arms: tuple[Noise, Noise] | None = None
    scarce: bool = False
    exact: Fisher | None = None
    inflation: float = 1.0
    pooled: bool = False

    def estimate(self, planned_share: float | None = None, tests: int = 1) -> Estimate:
        """The interval and p-value, with Bonferroni's correction for a family of `tests`.

        Given the share of the planned sample seen so far, they hold however often they are looked at:
        the normal-mixture confidence sequence of Robbins (1970), tuned as in Waudby-Smith and others
        (2024) to be tightest at the planned size.
        """
        unbounded = Estimate(float(self.effect), float(self.se), -math.inf, math.inf, 1.0)
        if self.scarce and not (self.se or self.effect):  # No event at all is not proof of no effect.
            return unbounded
        models = self._models()
        tail = min(max(model.tail() for model in models), 0.5)
        if planned_share is None:
            p_value, outside = 2 * tail, ALPHA / tests / 2
        else:
            level = -2 * math.log(ALPHA)
            r = planned_share * (level + math.log1p(level))
            p_value = math.sqrt(1 + r) * math.exp(-(ndtri(tail) ** 2) * r / (2 + 2 * r))
            outside = ndtr(-math.sqrt((1 + 1 / r) * (level + 2 * math.log(tests) + math.log1p(r))))
            if outside < SMALLEST_TAIL:  # So early, no model of the tails can be believed.
                return unbounded
        low = min(model.limit(-1, outside) for model in models)
        high = max(model.limit(1, outside) for model in models)
        return Estimate(float(self.effect), float(self.se), low, high, min(tests * p_value, 1.0))

    @property
    def widened(self) -> bool:
        return isinstance(self._models()[-1], Gamma)

    def _models(self) -> list[Student | Gamma | Fisher]:
        if self.exact:
            return [self.exact]
        if not (self.arms and self.se > 0):
            return [Student(self.effect, self.se * self.inflation, self.df)]
        se, df, units = self.se * self.inflation, self.df, [arm.units for arm in self.arms]
        if max(units) > UNEVEN * min(units) and not self.pooled:
            df = min(df, welch_df([arm.variance for arm in self.arms], [max(count, 2) for count in units]))
            if min(units) < FEW_UNITS:
                se = max(se, math.sqrt(unit_variance(*self.arms) * sum(1 / count for count in units)))
        models: list[Student | Gamma | Fisher] = [Student(self.effect, se, df)]
        if self.scarce or skewed(*self.arms):
            models.append(Gamma(self.effect, self.se * self.inflation, *self.arms))
        return models


def estimate(effect: float, se: float, df: float = math.inf) -> Estimate:
    """Student's interval, which assumes a normal error."""
    return Difference(effect, se, df).estimate()


def student_rows(effect: np.ndarray, se: np.ndarray, df: np.ndarray, limit: float) -> list[dict[str, float]]:
    """`estimate` for many effects at once, as rows, with intervals cut at plus and minus `limit`."""
    t = np.divide(np.abs(effect), se, out=np.where(effect != 0, np.inf, 0), where=se != 0)
    margin = -stdtrit(df, ALPHA / 2) * se
    low, high = np.clip([effect - margin, effect + margin], -limit, limit)
    table = np.array([effect, se, low, high, 2 * stdtr(df, -t)]).T.tolist()
    return [dict(zip(Estimate.__annotations__, row, strict=True)) for row in table]


def within_range(found: Estimate, y: np.ndarray) -> Estimate:
    """An effect on a rate lies between -1 and 1. `y` holds the outcomes, with NaN for none."""
    if not (found.low < -1 or found.high > 1) or not is_rate(y):
        return found
    low, high = np.clip([found.low, found.high], -1, 1).tolist()
    return replace(found, low=low, high=high)


def is_rate(y: np.ndarray) -> bool:
    return all(((part == 0) | (part == 1) | np.isnan(part)).all() for part in (y.ravel()[:64], y))


def gap_between(first: Estimate, second: Estimate, correlation: float = 0.0) -> Estimate:
    """The first effect less the second, from intervals that may be lopsided (Zou and Donner, 2008)."""

    def combined(a: float, b: float) -> float:
        return math.sqrt(max(a * a + b * b - 2 * correlation * a * b, 0)) if a + b < math.inf else math.inf

    gap = first.effect - second.effect
    down = combined(first.effect - first.low, second.high - second.effect)
    up = combined(first.high - first.effect, second.effect - second.low)
    p_value = estimate(gap, (down if gap > 0 else up) / -ndtri(ALPHA / 2)).p_value
    return Estimate(gap, combined(first.se, second.se), gap - down, gap + up, p_value)


def welch_df(variances: Sequence[float], sizes: Sequence[float]) -> float:
    """Satterthwaite's degrees of freedom for a sum of variances of means."""
    total = sum(variances)
    if not total:
        return sum(sizes) - len(sizes)
    return 1 / sum(
        (variance / total) ** 2 / (size - 1) for variance, size in zip(variances, sizes, strict=True)
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values that hold the chance of any false positive in the family at their level."""
    adjusted, worst = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = worst = min(max(worst, p_values[index] * (len(p_values) - rank)), 1.0)
    return adjusted


def direction(found: Estimate, p_value: float | None = None) -> str:
    """Which way the evidence points, judged by `p_value` where a correction has replaced the estimate's."""
    if not (found.p_value if p_value is None else p_value) < ALPHA or found.low <= 0 <= found.high:
        return "inconclusive"
    return "positive" if found.low > 0 else "negative"


def p_text(p_value: float) -> str:
    return "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"
