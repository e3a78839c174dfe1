"""One cohort against its controls, period by period."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from offerpilot.errors import InputError
from offerpilot.impact.common.columns import require
from offerpilot.impact.common.design import invert
from offerpilot.impact.common.logistic import chance, fit_logistic, logistic_sums

type Compare = Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray, np.ndarray]]
CERTAIN = 0.9999  # A propensity this high has no control like it.
MAX_CERTAIN = 0.1  # Of a cohort.


@dataclass(frozen=True)
class Cohort:
    """The units first treated in one period, and last seen before it in `base`."""

    first: int
    base: int
    units: slice

    @property
    def size(self) -> int:
        return self.units.stop - self.units.start


@dataclass(frozen=True)
class Cells:
    """A cohort's effect at each of `times`: on each step up to its base, and then on the change since it.

    `units` counts the treated behind each, and is 0 where there is none. `sides` holds the scores, shaped
    (times, units), of the cohort and of its controls. `used` marks both sides' units in the later cells.
    """

    times: list[int]
    effects: np.ndarray
    units: np.ndarray
    sides: tuple[tuple[slice, np.ndarray], tuple[slice, np.ndarray]]
    used: np.ndarray


def cohorts_of(y: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, list[Cohort]]:
    """An order of the units in which a cohort is a slice, and those still untreated in any period are a tail.

    The last to be treated have nobody left to compare with, and are only controls.
    """
    periods, last = len(y), first.max()
    base = first - 1
    if np.isnan(y.sum()):
        seen = ~np.isnan(y)
        usable = seen & seen[:, first == last].any(1)[:, None] & (np.arange(periods)[:, None] < first)
        base = np.where(usable.any(0), periods - 1 - usable[::-1].argmax(0), -1)
    keys = first.astype(np.int64) * (periods + 1) + base + 1
    order = np.argsort(keys, kind="stable")
    edges = [0, *(np.flatnonzero(np.diff(keys[order])) + 1).tolist(), len(keys)]
    cohorts = [Cohort(int(first[order[a]]), int(base[order[a]]), slice(a, b)) for a, b in pairwise(edges)]
    return order, [cohort for cohort in cohorts if cohort.first < last and cohort.base >= 0]


def cohort_cells(
    y: np.ndarray, first: np.ndarray, x: np.ndarray | None, cohort: Cohort, not_yet: bool
) -> Cells | None:
    """Each change is measured on the units seen at both its ends. None if no control is like the cohort."""
    base, last = cohort.base, int(first[-1])
    times = [*range(1, base + 1), *range(cohort.first, last)]
    pool = slice(int(np.searchsorted(first, times[0] + 1 if not_yet else last)), len(first))

    def changes(units: slice) -> np.ndarray:
        part = y[:, units]
        change = np.empty((len(times), part.shape[1]))
        np.subtract(part[1 : base + 1], part[:base], out=change[:base])
        np.subtract(part[cohort.first : last], part[base], out=change[base:])
        return change

    ones, zeros = changes(cohort.units), changes(pool)
    if not_yet:
        zeros[(first[pool] <= np.array(times)[:, None]) | (first[pool] == cohort.first)] = np.nan
    used, units = np.zeros((2, len(first)), bool), np.full(len(times), cohort.size)
    if x is None and not np.isnan(ones.sum() + zeros.sum()):
        used[0, cohort.units] = used[1, pool] = True
        effects = _centre(ones, None, 1) + _centre(zeros, None, -1)
    else:
        seen = [~np.isnan(side) for side in (ones, zeros)]
        seen = [side & (seen[0].any(1) & seen[1].any(1))[:, None] for side in seen]
        used[0, cohort.units], used[1, pool] = (side[base:].any(0) for side in seen)
        units = seen[0].sum(1)
        if x is None:
            effects = _centre(ones, seen[0], 1) + _centre(zeros, seen[1], -1)
        else:
            try:
                effects = _adjusted(ones, zeros, seen, x[:, cohort.units], x[:, pool])
            except InputError:
                return None
    return Cells(times, effects, units, ((cohort.units, ones), (pool, zeros)), used)


def _centre(changes: np.ndarray, seen: np.ndarray | None, sign: int) -> np.ndarray:
    """Each row's mean, times `sign`. The changes become that figure's scores."""
    counts = np.full(len(changes), changes.shape[1])
    if seen is not None:
        changes[~seen], counts = 0, np.maximum(seen.sum(1), 1)
    means = changes.sum(1) / counts
    changes -= means[:, None]
    changes *= sign / counts[:, None] if seen is None else seen * (sign / counts[:, None])
    return sign * means


def _adjusted(
    ones: np.ndarray, zeros: np.ndarray, seen: list[np.ndarray], x1: np.ndarray, x0: np.ndarray
) -> np.ndarray:
    """Each row's doubly robust effect. The changes become its scores."""
    effects, fitted = np.zeros(len(ones)), None
    for row, (here, there) in enumerate(zip(*seen, strict=True)):
        if here.any():
            if fitted is None or (here != seen[0][fitted]).any() or (there != seen[1][fitted]).any():
                compare, fitted = _doubly_robust(x1[:, here], x0[:, there]), row
            effects[row], ones[row, here], zeros[row, there] = compare(ones[row, here], zeros[row, there])
    ones[~seen[0]], zeros[~seen[1]] = 0, 0
    return effects


def _doubly_robust(x1: np.ndarray, x0: np.ndarray) -> Compare:
    """Sant'Anna and Zhao (2020): right if either the outcome model or the propensity model is."""
    chunks = [(x1, np.ones(x1.shape[1], bool)), (x0, np.zeros(x0.shape[1], bool))]
    slopes, _, covariance = fit_logistic(lambda slopes: logistic_sums(chunks, slopes), np.zeros(len(x1)))
    p1, p0 = chance(slopes @ x1), chance(slopes @ x0)
    require(
        np.mean(p1 > CERTAIN) < MAX_CERTAIN,
        "no overlap: the covariates tell a cohort apart from all its controls",
    )
    weights = p0 / (1 - p0)
    weights /= weights.sum()
    inverse = invert(x0 @ x0.T)[0]
    imbalance = (x1.mean(1) - x0 @ weights) @ inverse @ x0

    def compare(treated: np.ndarray, controls: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        line = inverse @ (x0 @ controls)
        r1, r0 = treated - line @ x1, controls - line @ x0
        one, zero = r1.mean(), weights @ r0
        pull = covariance @ (x0 @ (weights * (r0 - zero)))
        return (
            one - zero,
            (r1 - one) / len(r1) - (1 - p1) * (pull @ x1),
            -weights * (r0 - zero) - imbalance * r0 + p0 * (pull @ x0),
        )

    return compare
