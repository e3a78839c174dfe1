"""Choosing controls for the treated, by score.

Members with the same score are one point, and share its matches equally. So nothing depends on the
order of rows, and each method is a pass over two sorted arrays.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offerpilot.impact.common.logistic import chance

TIE = 1e-11  # Logits this close differ by rounding alone.
AS_NEAR = 1 + 1e-9  # Distances in this ratio do too.
MIN_MASS = 1e-6


@dataclass(frozen=True)
class Points:
    """One arm's distinct scores, ascending, with the size and the total outcome of each."""

    logit: np.ndarray
    score: np.ndarray
    sizes: np.ndarray
    totals: np.ndarray
    y: np.ndarray  # Every member's outcome, in the same order.

    def per_member(self, values: np.ndarray) -> np.ndarray:
        return values if len(self.sizes) == len(self.y) else np.repeat(values, self.sizes)


def points(logit: np.ndarray, y: np.ndarray) -> Points:
    """`logit` must be sorted."""
    rises = np.diff(logit) > TIE
    if rises.all():
        return Points(logit, chance(logit), np.ones(len(y), int), y, y)
    starts = np.flatnonzero(np.append(True, rises))
    totals = np.add.reduceat(y, starts)
    return Points(logit[starts], chance(logit[starts]), np.diff(starts, append=len(y)), totals, y)


@dataclass(frozen=True)
class Pairing:
    """The weight of one member at each point; both arms' weights sum to the number matched.

    With replacement, `expected` is the mean outcome of each treated point's matches, `shared` the
    number of controls behind that mean, and `overlap` the sum of squared shares of a control.
    """

    treated: np.ndarray
    controls: np.ndarray
    widest: float | None = None
    expected: np.ndarray | None = None
    shared: np.ndarray | None = None
    overlap: np.ndarray | None = None


class Neighbours(NamedTuple):
    """For each treated point, the control points just below and above (or the last) and the nearer."""

    low: np.ndarray
    high: np.ndarray
    near: np.ndarray


def neighbours(treated: Points, controls: Points) -> Neighbours:
    above = np.searchsorted(controls.logit, treated.logit)
    low, high = np.maximum(above - 1, 0), np.minimum(above, len(controls.logit) - 1)
    lower = treated.logit - controls.logit[low] < controls.logit[high] - treated.logit
    return Neighbours(low, high, np.where(lower, low, high))


def nearest(treated: Points, controls: Points, beside: Neighbours, caliper: float | None) -> Pairing:
    """With replacement, and every equally near control averaged. A caliper moves distances to the logit."""
    at, among = (treated.score, controls.score) if caliper is None else (treated.logit, controls.logit)
    low, high = beside.low, beside.high
    down, up = np.abs(at - among[low]), np.abs(among[high] - at)
    distance = np.minimum(down, up)
    matched = distance <= (np.inf if caliper is None else caliper)
    limit = np.minimum(distance * AS_NEAR, np.inf if caliper is None else caliper)
    sides = ((low, down <= limit), (high, (up <= limit) & (high > low)))
    shared = np.maximum(sum(used * controls.sizes[index] for index, used in sides), 1)
    share = treated.sizes / shared

    def received(amount: np.ndarray) -> np.ndarray:
        return sum(np.bincount(index, used * amount, len(among)) for index, used in sides)  # type: ignore[return-value]

    expected = sum(used * controls.totals[index] for index, used in sides) / shared
    return Pairing(
        matched * 1.0,
        received(share),
        distance[matched].max(initial=0),
        expected,
        shared,
        received(share / shared),
    )


def greedy(treated: Points, controls: Points, caliper: float | None) -> Pairing:
    """One to one without replacement, highest score first.

    Going down the scores, the free controls above are a stack and those below are a queue, so each
    match takes constant time.
    """
    at, among = (treated.score, controls.score) if caliper is None else (treated.logit, controls.logit)
    reach = np.inf if caliper is None else caliper
    # Place 0 and the last place hold controls that are endlessly far away.
    values, free = [-np.inf, *among.tolist(), np.inf], [0, *controls.sizes.tolist(), 0]
    below, stack = len(among), [len(among) + 1]
    unmatched, widest = [], 0.0
    for value, wanted in zip(at[::-1].tolist(), treated.sizes[::-1].tolist(), strict=True):
        while values[below] > value:
            stack.append(below)
            below -= 1
        while wanted:
            down, up = value - values[below], values[stack[-1]] - value
            upward = up <= down * AS_NEAR
            place, distance = (stack[-1], up) if upward else (below, down)
            if distance > reach or not free[place]:
                break
            if distance > widest:
                widest = distance
            if free[place] > wanted:
                free[place] -= wanted
                wanted = 0
                break
            wanted -= free[place]
            free[place] = 0
            if upward:
                stack.pop()
            else:
                below -= 1
        unmatched.append(wanted)
    return Pairing(
        1 - np.array(unmatched[::-1]) / treated.sizes, 1 - np.array(free[1:-1]) / controls.sizes, widest
    )


def kernel(treated: Points, controls: Points, bandwidth: float) -> Pairing:
    """Each treated member against all controls within `bandwidth` of its score, Epanechnikov weighted."""
    mass = _kernel_sums(treated.score, controls.score, controls.sizes, bandwidth)
    matched = mass > MIN_MASS
    shares = np.divide(treated.sizes, mass, out=np.zeros(len(mass)), where=matched)
    return Pairing(
        matched * 1.0, np.maximum(_kernel_sums(controls.score, treated.score, shares, bandwidth), 0)
    )


def _kernel_sums(at: np.ndarray, among: np.ndarray, amounts: np.ndarray, bandwidth: float) -> np.ndarray:
    """The kernel is a quadratic, so its sum over any window comes from three running totals."""
    low, high = np.searchsorted(among, at - bandwidth, "right"), np.searchsorted(among, at + bandwidth)
    sums, term = np.zeros(len(at), np.longdouble), np.append(0, amounts).astype(np.longdouble)
    exact = at.astype(np.longdouble)
    for power in range(3):
        totals = np.cumsum(term)
        sums += (totals[high] - totals[low]) * (
            bandwidth**2 - exact**2 if power == 0 else 2 * exact if power == 1 else -1
        )
        term[1:] *= among
    return (sums / bandwidth**2).astype(float)


def odds(treated: Points, controls: Points) -> Pairing:
    """Inverse probability weights for the effect on the treated."""
    weights = np.exp(controls.logit - controls.logit[-1])
    return Pairing(np.ones(len(treated.sizes)), weights * treated.sizes.sum() / (weights @ controls.sizes))
