"""Inference for a difference that rests on few events, where the normal curve misleads.

A small arm that happens to hold no buyer shows no noise, so a t-test is surest where it knows least.
Each model here asks what one more event in that arm would have done, as exact intervals do
(Fay, Proschan and Brittain, 2015). All assume independent units.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import (
    betainc,
    betaincinv,
    gammainc,
    gammaincc,
    gammainccinv,
    gammaincinv,
    gammaln,
    ndtr,
    ndtri,
)

MAX_SKEW = 0.05  # Of the difference. Up to here a t-test's 5% is under 5.1%.
CHANCE_SKEW = 2**2 * 6  # A normal sample's skewness has a variance of 6 / n; this is two deviations.
MANY_EVENTS = 100
RARE_SHARE = 0.25
HEAD_ROWS, HEAD_GROWTH = 2048, 16
QUADRATURE_NODES = 48
NEARLY_NORMAL = 1e-3  # A skewness under which the gamma functions lose their digits.
SMALLEST_CHANCE = 1e-300


@dataclass(frozen=True)
class Noise:
    """The error of one arm's mean: sums of its units' shares of it, squared, cubed and without their sign.

    `units` is the number of equally weighted units that the arm is worth.
    """

    variance: float
    third: float
    absolute: float
    units: float

    @classmethod
    def of(cls, scores: np.ndarray, units: float) -> Noise:
        """From each unit's share of the error."""
        squares = scores * scores
        return cls(float(squares.sum()), float(squares @ scores), float(np.abs(scores).sum()), float(units))


def effective_units(weights: np.ndarray) -> float:
    """Kish's count of the equally weighted units that would be as precise."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def count_events(y: np.ndarray, enough: float, groups: Sequence[np.ndarray] = ()) -> int:
    """How many values are not the least one, or not the greatest, among the `groups` of rows or all.

    NaN is ignored. Counting stops once there are `enough`, which the first rows nearly always settle.
    """
    head = HEAD_ROWS
    while True:
        part = np.concatenate([y.take(rows[:head]) for rows in groups]) if groups else y[:head]
        ends = part > np.fmin.reduce(part), part < np.fmax.reduce(part)
        count = min(int(np.count_nonzero(rows)) for rows in ends)
        if count >= enough or head >= len(y):
            return count
        head *= HEAD_GROWTH


def scarce(y: np.ndarray, groups: Sequence[np.ndarray] = ()) -> bool:
    """Whether the values hold only a few events, among many rows that hold none."""
    enough = min(MANY_EVENTS, RARE_SHARE * (sum(map(len, groups)) or len(y)))
    return count_events(y, enough, groups) < enough


def unit_variance(*arms: Noise) -> float:
    """One unit's variance, pooled over the arms."""
    return sum(arm.variance * arm.units**2 for arm in arms) / sum(arm.units for arm in arms)


def _skew_scale(*arms: Noise) -> float:
    """One unit's third moment over its variance, pooled over the arms: about 1 for a low rate."""
    squares = sum(arm.variance * arm.units**2 for arm in arms)
    return sum(arm.third * arm.units**3 for arm in arms) / squares if squares else 0.0


def event_size(*arms: Noise) -> float:
    """The size of the events that skew the metric. For sparse amounts, their mean weighted by size."""
    scale = _skew_scale(*arms)
    squares, absolute = (
        sum(arm.variance * arm.units**2 for arm in arms),
        sum(arm.absolute * arm.units for arm in arms),
    )
    return math.copysign(min(abs(scale), 2 * squares / absolute), scale) if absolute else 0.0


def skewed(control: Noise, treated: Noise) -> bool:
    """Whether the difference would be too skewed for a t-test, were there no effect. Even arms never are."""
    zero, one = 1 / control.units, 1 / treated.units
    size, variance = _skew_scale(control, treated), unit_variance(control, treated)
    beyond_chance = size**2 * (control.units + treated.units) > CHANCE_SKEW * variance
    return beyond_chance and (size * (one - zero)) ** 2 > MAX_SKEW**2 * variance * (one + zero)


@dataclass(frozen=True)
class Gamma:
    """Each limit from a gamma curve with the difference's first three cumulants, after one more event.

    For counts this is close to the exact Poisson test. Fay and Feuer (1997) treat weighted sums so.
    """

    effect: float
    se: float
    control: Noise
    treated: Noise

    def _curve(self, side: int) -> tuple[float, float, float]:
        """The mean, deviation and skewness behind the upper limit of `side` times the effect."""
        size = side * event_size(self.control, self.treated)
        event = max(size / self.treated.units, -size / self.control.units)
        deviation = math.hypot(self.se, event)
        third = 2 * (side * (self.treated.third - self.control.third) + event**3)
        skew = third / deviation**3
        return side * self.effect + event, deviation, math.copysign(max(abs(skew), NEARLY_NORMAL), skew)

    def tail(self) -> float:
        mean, deviation, skew = self._curve(-1 if self.effect > 0 else 1)
        shape = 4 / skew**2
        return float(
            (gammaincc if skew > 0 else gammainc)(shape, max(shape - 2 * mean / deviation / skew, 0))
        )

    def limit(self, side: int, outside: float) -> float:
        mean, deviation, skew = self._curve(side)
        shape = 4 / skew**2
        quantile = (gammainccinv if skew > 0 else gammaincinv)(shape, outside)
        return float(side * (mean + deviation * skew / 2 * (quantile - shape)))


@dataclass(frozen=True)
class Fisher:
    """Fisher's exact test of two rates, and the melded interval that agrees with it.

    Pairs are (control, treated), and `step` is the gap between the metric's two values.
    """

    events: tuple[int, int]
    sizes: tuple[int, int]
    step: float

    def tail(self) -> float:
        total, (zero, one) = sum(self.events), self.sizes
        treated = np.arange(max(0, total - zero), min(total, one) + 1)
        cells = np.array([treated, one - treated, total - treated, zero - total + treated])
        logs = -gammaln(cells + 1).sum(0)
        chances = np.exp(logs - logs.max())
        ends = chances[treated <= self.events[1]].sum(), chances[treated >= self.events[1]].sum()
        return float(min(ends) / chances.sum())

    def limit(self, side: int, outside: float) -> float:
        from scipy.optimize import brentq

        (fewer, more), (fewer_of, more_of) = self.events[::side], self.sizes[::side]
        raised, lowered = (more + 1, more_of - more), (fewer, fewer_of - fewer + 1)
        # The steadier rate is averaged over. Turning both upside down swaps their places.
        if _spread(*raised) < _spread(*lowered):
            raised, lowered = lowered[::-1], raised[::-1]
        if not raised[1]:
            return side * self.step
        places, weights = _nodes()
        rates = betaincinv(*lowered, places) if lowered[0] else np.zeros(len(places))

        def excess(gap: float) -> float:
            above = weights @ betainc(raised[1], raised[0], np.clip(1 - rates - gap, 0, 1))
            return float(ndtri(min(max(above, SMALLEST_CHANCE), 0.999)) - ndtri(outside))

        return (
            side * self.step * brentq(excess, more / more_of - fewer / fewer_of - 1 / more_of, 1, xtol=1e-12)
        )


def _spread(a: int, b: int) -> float:
    """The variance of a beta distribution."""
    return a * b / (a + b) ** 2 / (a + b + 1)


@cache
def _nodes() -> tuple[np.ndarray, np.ndarray]:
    """Quantiles and weights for averaging over a distribution, tails included."""
    places, weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODES)
    return ndtr(places), weights / weights.sum()
