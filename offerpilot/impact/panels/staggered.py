"""Effects by cohort and period, and their averages (Callaway and Sant'Anna, 2021).

An estimate is carried with its scores: one number a unit, whose squares sum to its variance.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from scipy.special import chdtrc, fdtrc

from offerpilot.impact.common.columns import require
from offerpilot.impact.common.design import invert
from offerpilot.impact.common.logistic import chance, fit_logistic, logistic_sums
from offerpilot.progress import progress

Scored: TypeAlias = tuple[
    float, np.ndarray, np.ndarray
]  # The effect, and the scores of treated and controls.
LEAD_BLOCKS = 4
MAX_TESTED_CELLS = 30


@dataclass
class Average:
    """A mean of cohorts' effects, weighted by their sizes."""

    scores: np.ndarray
    parts: list[tuple[slice, float, int]] = field(default_factory=list)

    def add(self, cohort: slice, effect: float, scores: np.ndarray, count: int = 1) -> None:
        """`effect` and `scores` may be sums of `count` effects."""
        self.parts.append((cohort, effect, count))
        self.scores += (cohort.stop - cohort.start) * scores

    def finish(self) -> tuple[float, np.ndarray]:
        total = sum((cohort.stop - cohort.start) * count for cohort, _, count in self.parts)
        mean = sum((cohort.stop - cohort.start) * effect for cohort, effect, _ in self.parts) / total
        for cohort, effect, count in self.parts:
            self.scores[cohort] += effect - count * mean  # The cohorts' sizes are estimates too.
        return float(mean), self.scores / total


@dataclass(frozen=True)
class Staggered:
    """Each value is an effect and its standard error. `events` start from the period before adoption."""

    overall: dict[str, tuple[float, float]]
    cells: dict[tuple[int, int], tuple[float, float]]
    events: dict[int, tuple[float, float]]
    pre_trend_p: float | None
    treated: int
    controls: int


def staggered(y: np.ndarray, first: np.ndarray, x: np.ndarray | None, not_yet: bool) -> Staggered | None:
    """None if nothing can be compared.

    `y` is (periods, units), and `first` each unit's first treated period, or one past all for never.
    """
    order = np.argsort(first, kind="stable")
    y, first, x = y.take(order, 1), first[order], None if x is None else x[:, order]
    periods, units = y.shape
    # Sorted so, a cohort is a slice and the units still untreated in any period are a tail.
    edges = np.searchsorted(first, np.arange(periods + 1))
    last = int(first[-1])  # With nobody left to compare with, the last cohort is only a control.
    cohorts = {int(g): slice(edges[g], edges[g + 1]) for g in np.unique(first) if g < last}

    def blank() -> Average:
        return Average(np.zeros(units))

    simple, by_cohort = blank(), blank()
    events: dict[int, Average] = defaultdict(blank)
    cells, placebos = {}, []
    few_cells = sum(g - 1 for g in cohorts) <= MAX_TESTED_CELLS
    with progress("Comparing cohorts", len(cohorts)) as bar:
        for g, cohort in cohorts.items():
            total, total_scores, count = 0.0, np.zeros(units), 0
            lead, lead_scores, reached = 0.0, np.zeros(units), g - 1
            times = [*range(g - 1, 0, -1), *range(g, last)]
            starts = [edges[t + 1 if not_yet else periods] for t in times]
            for t, effect, scores in _cells(y, x, g, cohort, zip(times, starts, strict=True)):
                cells[g, t] = effect, _se(scores)
                if t >= g:
                    total, count = total + effect, count + 1
                    total_scores += scores
                    events[t - g].add(cohort, effect, scores)
                elif t == reached:  # A lead adds up the changes back from adoption, so a gap ends it.
                    lead, reached = lead - effect, t - 1
                    lead_scores -= scores
                    events[t - 1 - g].add(cohort, lead, lead_scores)
                    placebos += [(effect, scores)] * few_cells
            if count:
                simple.add(cohort, total, total_scores, count)
                by_cohort.add(cohort, total / count, total_scores / count)
            bar.update(1)
    if not simple.parts:
        return None

    study = {e: events.pop(e).finish() for e in sorted(events)}
    overall = {
        "simple": simple.finish(),
        "by_cohort": by_cohort.finish(),
        "by_event_time": _mean([found for e, found in study.items() if e >= 0]),
    }
    treated = int(edges[last])
    controls = units - treated
    ample = all(min(cohort.stop - cohort.start, controls) >= 10 * (g - 1) for g, cohort in cohorts.items())
    leads = [found for e, found in study.items() if e < 0]
    return Staggered(
        {name: (effect, _se(scores)) for name, (effect, scores) in overall.items()},
        dict(sorted(cells.items())),
        {e: (effect, _se(scores)) for e, (effect, scores) in study.items()},
        _wald(placebos)
        if ample and len(placebos) * 5 <= controls and placebos
        else _hotelling(leads, min(treated, controls)),
        treated,
        controls,
    )


def _cells(
    y: np.ndarray, x: np.ndarray | None, g: int, cohort: slice, times: Iterable[tuple[int, int]]
) -> Iterator[tuple[int, float, np.ndarray]]:
    """A cohort's effect and scores at each time, against the units from a given one on.

    Each is a change from the period before adoption, or before that time if it is earlier, in the
    units seen at both ends.
    """
    units, fitted = y.shape[1], None
    compare: Callable[[np.ndarray, np.ndarray], Scored] = _plain
    for t, start in times:
        change = y[t] - y[min(t, g) - 1]
        ones: slice | np.ndarray = cohort
        zeros: slice | np.ndarray = (
            np.r_[start : cohort.start, cohort.stop : units] if start <= cohort.start else np.s_[start:]
        )
        if gaps := np.isnan(change.sum()):
            seen = np.where(np.isnan(change), -1, np.arange(units))
            ones, zeros = (index[index >= 0] for index in (seen[ones], seen[zeros]))
            if not (len(ones) and len(zeros)):
                continue
        if x is not None and (gaps or start != fitted):
            compare, fitted = _doubly_robust(x[:, ones], x[:, zeros]), None if gaps else start
        scores = np.zeros(units)
        effect, scores[ones], scores[zeros] = compare(change[ones], change[zeros])
        yield t, effect, scores


def _se(scores: np.ndarray) -> float:
    return math.sqrt(scores @ scores)


def _mean(estimates: list[tuple[float, np.ndarray]]) -> tuple[float, np.ndarray]:
    effects, scores = zip(*estimates, strict=True)
    return sum(effects) / len(effects), np.mean(scores, axis=0)


def _plain(treated: np.ndarray, controls: np.ndarray) -> Scored:
    one, zero = treated.mean(), controls.mean()
    return one - zero, (treated - one) / len(treated), (zero - controls) / len(controls)


def _doubly_robust(x1: np.ndarray, x0: np.ndarray) -> Callable[[np.ndarray, np.ndarray], Scored]:
    """Sant'Anna and Zhao (2020): right if either the outcome model or the propensity model is."""
    chunks = [(x1, np.ones(x1.shape[1], bool)), (x0, np.zeros(x0.shape[1], bool))]
    slopes, _, covariance = fit_logistic(lambda slopes: logistic_sums(chunks, slopes), np.zeros(len(x1)))
    p1, p0 = chance(slopes @ x1), chance(slopes @ x0)
    require(
        np.mean(p1 > 0.9999) < 0.1, "no overlap: the covariates tell a cohort apart from all its controls"
    )
    weights = p0 / (1 - p0)
    weights /= weights.sum()
    inverse = invert(x0 @ x0.T)[0]
    imbalance = (x1.mean(1) - x0 @ weights) @ inverse @ x0

    def compare(treated: np.ndarray, controls: np.ndarray) -> Scored:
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


def _statistic(estimates: list[tuple[float, np.ndarray]]) -> tuple[float, int]:
    effects, scores = (np.array(part) for part in zip(*estimates, strict=True))
    inverse, rank = invert(scores @ scores.T)
    return effects @ inverse @ effects, rank


def _wald(placebos: list[tuple[float, np.ndarray]]) -> float | None:
    statistic, rank = _statistic(placebos)
    return float(chdtrc(rank, statistic)) if rank else None


def _hotelling(leads: list[tuple[float, np.ndarray]], units: int) -> float | None:
    """Small cohorts cannot estimate a covariance for every period, so test a few averages of the leads."""
    count = min(len(leads), LEAD_BLOCKS, units // 3)
    if not count:
        return None
    statistic, rank = _statistic(
        [_mean([leads[i] for i in block]) for block in np.array_split(range(len(leads)), count)]
    )
    return float(fdtrc(rank, units - rank, statistic * (units - rank) / (rank * units))) if rank else None
