"""Intervals for revenue that is mostly zero, sometimes huge, and multiplied by uneven weights.

The usual interval fails on such data because a sample that misses the large terms has both a low mean
and a low variance. A score interval asks instead what the variance would be if the truth were at the
bound. The missing revenue would come in purchases of some weighted size J, so

    (bound - value)^2 = z^2 (variance + |bound - value| J / n)

J is the third moment of a weighted purchase over its second. It is taken over every session's weight,
bought or not, so it knows about large terms that happened not to occur. With no purchase at all the
bound is z^2 purchases away, and with many it is the normal bound.
"""

import math
from dataclasses import astuple, dataclass

import numpy as np

Z = 1.959964


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval."""

    value: float
    low: float
    high: float

    def widened(self, margin: float) -> "Estimate":
        return Estimate(self.value, self.low - margin, self.high + margin)

    def at_least(self, limit: float) -> "Estimate":
        return Estimate(*(max(x, limit) for x in astuple(self)))


@dataclass(frozen=True)
class Sums:
    """What the estimate of sum(y) / sum(d) needs. Sums over parts of a log add up to the whole's."""

    y: float
    d: float
    yy: float
    yd: float
    dd: float
    # Powers of the weight that a purchase would get, times each session's expected revenue.
    squares: float = 0.0
    cubes_up: float = 0.0
    cubes_down: float = 0.0
    shift: float = 0.0  # a steadier estimate's sum less `y`; it moves the value and not the interval

    @classmethod
    def of(
        cls,
        y: np.ndarray,
        d: np.ndarray,
        weight: np.ndarray,
        expected: np.ndarray,
        cluster: np.ndarray | None = None,
    ) -> "Sums":
        """`weight` multiplies a session's revenue in `y`. A cluster counts as one observation."""
        if cluster is not None:
            y, d = np.bincount(cluster, y), np.bincount(cluster, d)
        squares = weight * weight * expected
        up = squares @ np.maximum(weight, 0)
        sums = (y.sum(), d.sum(), y @ y, y @ d, d @ d, squares.sum(), up, max(up - squares @ weight, 0))
        return cls(*map(float, sums))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def value(self) -> float:
        return self.y / self.d if self.d else 0.0

    @property
    def se(self) -> float:
        spread = self.yy - 2 * self.value * self.yd + self.value**2 * self.dd
        return math.sqrt(max(spread, 0)) / self.d if self.d else 0.0

    @property
    def effective(self) -> float:
        """How many equal terms would be as precise as the terms of `y`."""
        return self.y**2 / (self.yy or 1)

    def jumps(self, spend: float) -> tuple[float, float]:
        """How far one more large purchase, of size `spend`, would move the value down and up."""
        scale = spend / (self.squares * self.d) if self.squares and self.d else 0.0
        return scale * self.cubes_down, scale * self.cubes_up

    def estimate(self, spend: float) -> Estimate:
        down, up = map(self.reach, self.jumps(spend))
        value = self.value + self.shift / (self.d or 1)
        return Estimate(value, min(self.value - down, value), max(self.value + up, value))

    def reach(self, jump: float) -> float:
        """How far a bound lies from the value, where one more purchase would move the value by `jump`."""
        shift = Z * Z * jump / 2
        return shift + math.hypot(Z * self.se, shift)
