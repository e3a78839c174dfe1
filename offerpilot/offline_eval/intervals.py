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
from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy.special import stdtrit

from offerpilot.text import number

ALPHA, Z = 0.05, 1.959964
ROUNDING = 1e-9  # the share by which rounding may part two equal sums


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval."""

    value: float
    low: float
    high: float

    def widened(self, margin: float) -> Estimate:
        return Estimate(self.value, self.low - margin, self.high + margin)

    def within(self, least: float, most: float) -> Estimate:
        return Estimate(*(min(max(x, least), most) for x in astuple(self)))

    @property
    def exact(self) -> bool:
        return self.high - self.low <= ROUNDING * abs(self.value)

    @property
    def decimals(self) -> int:
        """Enough for three digits of the larger bound, and two of the interval's reach."""
        size = max(abs(self.low), abs(self.high)) / 10
        smallest = size if self.exact else min(size, (self.high - self.low) / 2)
        return max(0, 1 - math.floor(math.log10(smallest or 1)))

    def texts(self, decimals: int | None = None) -> list[str]:
        """The value and its bounds."""
        decimals = self.decimals if decimals is None else decimals
        return [f"{round(x, decimals) + 0:,.{decimals}f}" for x in astuple(self)]

    def __str__(self) -> str:
        return number(self.value) if self.exact else "{} (95% interval {} to {})".format(*self.texts())


@dataclass(frozen=True)
class Sums:
    """What the estimate of sum(y) / sum(d) needs. Sums over parts of a log add up to the whole's.

    Observations are taken to be independent: sessions, or clusters of them.
    """

    y: float
    d: float
    yy: float
    yd: float
    dd: float
    observations: float
    # Powers of each session's leverage, times its expected revenue.
    squares: float = 0.0
    cubes_up: float = 0.0
    cubes_down: float = 0.0
    shift: float = 0.0  # a steadier estimate's sum less `y`; it moves the value and not the interval

    @classmethod
    def mean(cls, y: np.ndarray, cluster: np.ndarray | None = None, d: np.ndarray | None = None) -> Sums:
        """A cluster counts as one observation."""
        d = np.ones(len(y)) if d is None else d
        if cluster is not None:
            y, d = np.bincount(cluster, y), np.bincount(cluster, d)
        return cls(*map(float, (y.sum(), d.sum(), y @ y, y @ d, d @ d, len(y))))

    def skewed(self, leverage: np.ndarray, expected: np.ndarray) -> Sums:
        """Allow for unseen purchases. `leverage` is what one more unit of revenue would add to `y`."""
        squares = leverage * leverage * expected
        up = float(squares @ np.maximum(leverage, 0))
        down = max(up - float(squares @ leverage), 0)
        return replace(self, squares=float(squares.sum()), cubes_up=up, cubes_down=down)

    def __add__(self, other: Sums) -> Sums:
        return Sums(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def value(self) -> float:
        return self.y / self.d if self.d else 0.0

    @property
    def se(self) -> float:
        spread = self.yy - 2 * self.value * self.yd + self.value**2 * self.dd
        spread *= self.observations / max(self.observations - 1, 1)
        return math.sqrt(max(spread, 0)) / self.d if self.d else 0.0

    def jumps(self, purchase: float) -> tuple[float, float]:
        """How far one more large purchase, of this revenue, would move the value down and up."""
        scale = purchase / (self.squares * self.d) if self.squares and self.d else 0.0
        return scale * self.cubes_down, scale * self.cubes_up

    def estimate(self, purchase: float, alpha: float = ALPHA) -> Estimate:
        down, up = (self.reach(jump, alpha) for jump in self.jumps(purchase))
        value = self.value + self.shift / (self.d or 1)
        return Estimate(value, min(self.value - down, value), max(self.value + up, value))

    def reach(self, jump: float, alpha: float = ALPHA) -> float:
        """How far a bound lies from the value, where one more purchase would move the value by `jump`."""
        t = float(stdtrit(max(self.observations - 1, 1), 1 - alpha / 2))
        shift = t * t * jump / 2
        return shift + math.hypot(t * self.se, shift)


def merged(parts: list[dict[str, Sums]]) -> dict[str, Sums]:
    return {name: sum((part[name] for part in parts[1:]), first) for name, first in parts[0].items()}


def large_purchase(revenue: np.ndarray, most: float) -> float:
    """The size of the purchases that make up revenue's variance; `most` where none was seen."""
    spent = revenue[revenue > 0]
    return float(spent**2 @ spent / (spent @ spent)) if len(spent) else most
