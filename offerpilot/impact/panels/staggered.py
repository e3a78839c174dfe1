"""Effects by cohort and period, and their averages (Callaway and Sant'Anna, 2021).

Assumes that units are independent, do not anticipate treatment, and without it would have changed as
their controls did. An estimate is carried with its scores: one number a unit, whose squares sum to
its variance.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from offerpilot.impact.common.design import invert
from offerpilot.impact.panels.cohorts import Cells, Cohort, cohort_cells, cohorts_of

LEAD_BLOCKS = 4
MAX_TESTED_CELLS = 30
UNITS_PER_LEAD, CONTROLS_PER_CELL, UNITS_PER_BLOCK = 10, 5, 3  # What a covariance needs to be trusted.


class Effect(NamedTuple):
    """`units` counts the treated units behind it."""

    effect: float
    se: float
    units: int


@dataclass(frozen=True)
class Staggered:
    """`cells` are by first treated period, base period and period. `events` are by periods since the first.

    `treated` and `controls` mark the units behind the overall effect, and `scores` are that effect's.
    """

    overall: dict[str, Effect]
    cells: dict[tuple[int, int, int], Effect]
    events: dict[int, Effect]
    pre_trend_p: float | None
    treated: np.ndarray
    controls: np.ndarray
    scores: np.ndarray
    no_overlap: int


def staggered(y: np.ndarray, first: np.ndarray, x: np.ndarray | None, not_yet: bool) -> Staggered | None:
    """None if nothing can be compared.

    `y` is (periods, units), and `first` each unit's first treated period, or one past all for never.
    """
    order, cohorts = cohorts_of(y, first)
    y, first, x = y.take(order, 1), first[order], None if x is None else x[:, order]
    periods, units = y.shape
    # Row `periods + e` is for e periods after adoption. All are sums, weighted by the cohorts' sizes.
    events, event_scores = _Means(2 * periods), np.zeros((2 * periods, units))
    overall, overall_scores = _Means(2), np.zeros((2, units))
    cells, placebos, used, no_overlap = {}, [], np.zeros((2, units), bool), 0
    few_cells = sum(cohort.base for cohort in cohorts) <= MAX_TESTED_CELLS
    for cohort in cohorts:
        if (found := cohort_cells(y, first, x, cohort, not_yet)) is None:
            no_overlap += cohort.size
            continue
        before, after = np.s_[: cohort.base], np.s_[cohort.base :]
        if not (count := np.count_nonzero(found.units[after])):
            continue
        errors = np.sqrt(sum(np.einsum("tu,tu->t", part, part) for _, part in found.sides))
        for t, *cell in zip(
            found.times, found.effects.tolist(), errors.tolist(), found.units.tolist(), strict=True
        ):
            if cell[-1]:
                cells[cohort.first, cohort.base, t] = Effect(*cell)
        used |= found.used
        valid = found.units > 0
        # A lead adds up the changes back from the base period, so a gap ends it.
        leads = int(np.argmin(np.append(valid[before][::-1], False)))
        back = np.s_[cohort.base - leads : cohort.base]
        start = periods - cohort.first
        early, late = (
            np.s_[start + back.start : start + cohort.base],
            np.s_[periods : periods + len(valid[after])],
        )
        events.add(cohort, early, -_back_sums(found.effects[back]), valid[back])
        events.add(cohort, late, found.effects[after], valid[after])
        total = found.effects[after].sum()
        overall.add(cohort, np.s_[:], np.array([total, total / count]), np.array([count, 1]))
        shares = np.array([[cohort.size], [cohort.size / count]])
        for side, part in found.sides:
            event_scores[early, side] -= cohort.size * _back_sums(part[back])
            event_scores[late, side] += cohort.size * part[after]
            overall_scores[:, side] += shares * part[after].sum(0)
        if few_cells:
            placebos.append((found, back))
    if not cells:
        return None

    means, averages = events.finish(event_scores), overall.finish(overall_scores)
    kept = np.flatnonzero(events.weights)
    later, earlier = kept[kept >= periods], kept[kept < periods]
    treated, controls = used[0], used[1] & ~used[0]
    sizes = int(treated.sum()), int(used[1].sum())
    ample = all(min(cohort.size, sizes[1]) >= UNITS_PER_LEAD * cohort.base for cohort in cohorts)
    if ample and 0 < sum(back.stop - back.start for _, back in placebos) <= sizes[1] / CONTROLS_PER_CELL:
        steps = [found.effects[back] for found, back in placebos]
        pre_trend_p = _wald(
            np.concatenate(steps), np.concatenate([_dense(*each, units) for each in placebos])
        )
    else:
        pre_trend_p = _hotelling(means, event_scores, earlier, min(sizes[0], int(controls.sum())))
    scored = {
        "simple": (averages[0], overall_scores[0]),
        "by_cohort": (averages[1], overall_scores[1]),
        "by_event_time": [part[0] for part in _block_means(means, event_scores, later, 1)],
    }
    errors, back_order = np.sqrt(np.einsum("tu,tu->t", event_scores, event_scores)), np.argsort(order)
    return Staggered(
        {name: Effect(float(effect), math.sqrt(s @ s), sizes[0]) for name, (effect, s) in scored.items()},
        dict(sorted(cells.items())),
        {int(e) - periods: Effect(means[e], errors[e], int(events.weights[e])) for e in kept},
        pre_trend_p,
        treated[back_order],
        controls[back_order],
        overall_scores[0, back_order],
        no_overlap,
    )


class _Means:
    """Several means of cohorts' effects, weighted by their sizes."""

    def __init__(self, count: int) -> None:
        self.weights, self._totals = np.zeros((2, count))
        self._parts: list[tuple[Cohort, slice, np.ndarray, np.ndarray]] = []

    def add(self, cohort: Cohort, rows: slice, effects: np.ndarray, counts: np.ndarray) -> None:
        """Each of `effects` is a sum of `counts` effects."""
        self.weights[rows] += cohort.size * counts
        self._totals[rows] += cohort.size * effects
        self._parts.append((cohort, rows, effects, counts))

    def finish(self, scores: np.ndarray) -> np.ndarray:
        """The means. Their weighted `scores` are completed in place: the cohorts' sizes are estimates too."""
        weights = np.maximum(self.weights, 1)
        means = self._totals / weights
        for cohort, own, effects, counts in self._parts:
            scores[own, cohort.units] += (effects - counts * means[own])[:, None]
        rows = np.flatnonzero(self.weights)
        span = slice(rows[0], rows[-1] + 1)
        scores[span] /= weights[span, None]
        return means


def _back_sums(values: np.ndarray) -> np.ndarray:
    """Each row plus all after it. Adding whole rows is several times as fast as `cumsum` down columns."""
    sums = values.copy()
    for row in range(len(sums) - 2, -1, -1):
        sums[row] += sums[row + 1]
    return sums


def _dense(found: Cells, rows: slice, units: int) -> np.ndarray:
    scores = np.zeros((len(found.effects[rows]), units))
    for side, part in found.sides:
        scores[:, side] += part[rows]
    return scores


def _block_means(
    effects: np.ndarray, scores: np.ndarray, rows: np.ndarray, blocks: int
) -> tuple[np.ndarray, np.ndarray]:
    """The means of runs of `rows`, as even in length as can be, and their scores."""
    weights, start = np.zeros((blocks, rows[-1] + 1 - rows[0])), 0
    for block in range(blocks):
        size = len(rows) // blocks + (block < len(rows) % blocks)
        weights[block, rows[start : start + size] - rows[0]] = 1 / size
        start += size
    span = slice(rows[0], rows[-1] + 1)
    return weights @ effects[span], weights @ scores[span]


def _statistic(effects: np.ndarray, scores: np.ndarray) -> tuple[float, int]:
    inverse, rank = invert(scores @ scores.T)
    return effects @ inverse @ effects, rank


def _wald(effects: np.ndarray, scores: np.ndarray) -> float | None:
    statistic, rank = _statistic(effects, scores)
    return float(chdtrc(rank, statistic)) if rank else None


def _hotelling(effects: np.ndarray, scores: np.ndarray, leads: np.ndarray, units: int) -> float | None:
    """Small cohorts cannot estimate a covariance for every period, so test a few averages of the leads."""
    if not (count := min(len(leads), LEAD_BLOCKS, units // UNITS_PER_BLOCK)):
        return None
    statistic, rank = _statistic(*_block_means(effects, scores, leads, count))
    return float(fdtrc(rank, units - rank, statistic * (units - rank) / (rank * units))) if rank else None
