"""The propensity model, fitted over partitions that may live on other machines.

Covariates never leave their partition. Only sums come back, and a few numbers a row.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from offerpilot.impact.common.arguments import Names, as_names
from offerpilot.impact.common.columns import (
    complete_rows,
    dropped_notes,
    emptied,
    gaps,
    indicator,
    read_with_covariates,
    require,
    treated_levels,
)
from offerpilot.impact.common.design import Covariates, Design
from offerpilot.impact.common.logistic import Sums, fit_logistic, logistic_sums
from offerpilot.impact.common.threads import CORES, THREADED_ROWS, on_threads
from offerpilot.parallel import Workers
from offerpilot.tables import Labels, Source, open_table, partitions

MAX_ARM_VALUES = 20  # Ways to spell treated and untreated.
WARM_UP_ROWS = 50_000
WARM_UP_RIDGE = 0.01  # A sample may be separable where the whole is not.


@dataclass(frozen=True)
class Spec:
    treatment: str
    outcome: str
    covariates: Names
    categorical: Names
    score: str | None
    control: object
    by: str | None
    banded: bool  # Whether `by` is read as numbers.


@dataclass(frozen=True)
class Part:
    """A partition's complete rows. `keep` finds them among all its `rows`.

    `emptied` has, for each treatment value with no complete row, its rows and what they lack.
    """

    arms: Labels
    y: np.ndarray
    covariates: Covariates
    score: np.ndarray | None
    groups: Labels | np.ndarray | None
    keep: np.ndarray | slice
    rows: int
    lost: dict[str, int]
    emptied: dict[str, tuple[int, Counter[str]]]

    @classmethod
    def read(cls, spec: Spec, source: Source) -> Part:
        table, numbers = open_table(source), [spec.outcome, *filter(None, [spec.score])]
        require(
            not spec.by
            or table.column(spec.by).name
            not in (table.column(name).name for name in (spec.treatment, spec.outcome)),
            f"cannot group by {spec.by!r}: the groups must be fixed before treatment",
        )
        named = (as_names(names, table.has) for names in (spec.covariates, spec.categorical))
        labels = [spec.treatment, *([spec.by] if spec.by and not spec.banded else [])]
        also = [spec.by] if spec.by and spec.banded else []
        columns, covariates = read_with_covariates(
            table, next(named), next(named), numbers, labels, spec.control, also
        )
        arms = columns.labels[spec.treatment]
        needed: Covariates = {
            spec.treatment: arms,
            **{name: columns.numbers[name] for name in numbers},
            **covariates,
        }
        keep, lost = complete_rows(needed)
        gone = {}
        for code, level in enumerate(arms.levels[:MAX_ARM_VALUES] if lost else ()):
            if not (rows := arms.codes == code)[keep].any():
                gone[level] = int(rows.sum()), gaps(needed, rows)
        score = columns.numbers[spec.score][keep] if spec.score else None
        groups = (columns.numbers if also else columns.labels)[spec.by][keep] if spec.by else None
        covariates = {name: column[keep] for name, column in covariates.items()}
        y = columns.numbers[spec.outcome][keep]
        return cls(arms[keep], y, covariates, score, groups, keep, columns.rows, lost, gone)

    def take(self, rows: np.ndarray | slice) -> Part:
        """Some rows' arms, outcomes and covariates."""
        covariates = {name: column[rows] for name, column in self.covariates.items()}
        return replace(self, arms=self.arms[rows], y=self.y[rows], covariates=covariates)


@dataclass(frozen=True)
class Moments:
    """Sums of each term and of its square over the treated, and of each term times the given weights."""

    treated: np.ndarray
    squares: np.ndarray
    weighted: np.ndarray


class Members:
    """Everyone's treatment, outcome and score, in the order of the partitions."""

    def __init__(self, source: Source, spec: Spec, workers: Workers | None) -> None:
        self._workers, self._size = workers, 0
        read = partial(Part.read, spec)
        self._parts: list[Any] = workers.submit(read, partitions(source)) if workers else [read(source)]
        designs, parts = zip(*self._map(_survey, "Reading members"), strict=True)
        self.rows = sum(part.rows for part in parts)
        lost = {name: sum(part.lost.get(name, 0) for part in parts) for part in parts for name in part.lost}
        self.notes = dropped_notes(lost, self.rows)
        self.design = Design.merged(designs)
        values = sorted({level for part in parts for level in part.arms.levels})
        self._levels = treated_levels(values, spec.treatment, spec.control)
        self.treated = _joined([indicator(part.arms, self._levels) for part in parts])
        self.y = _joined([part.y for part in parts])
        self.groups = None
        if spec.by:
            self.groups = (_joined if spec.banded else Labels.joined)([part.groups for part in parts])
        self._kept = [(part.rows, part.keep) for part in parts]
        self._size, sizes = len(self.y), [len(part.y) for part in parts]
        self._ends = np.cumsum(sizes)[:-1]
        if not workers and self._size >= THREADED_ROWS:
            edges = np.arange(CORES + 1) * self._size // CORES
            self._parts, self._ends = (
                [self._parts[0].take(slice(*run)) for run in pairwise(edges)],
                edges[1:-1],
            )
        for side, who in ((True, "treated rows"), (False, "control rows")):
            gone = [
                each
                for part in parts
                for level, each in part.emptied.items()
                if (level in self._levels) == side
            ]
            if gone and not (self.treated == side).any():
                raise emptied(
                    sum((missing for _, missing in gone), Counter()), sum(rows for rows, _ in gone), who
                )
        require(self.treated.any(), f"no row is treated, going by column {spec.treatment!r}")
        require(
            not self.treated.all(), f"no controls are left: every usable row of {spec.treatment!r} is treated"
        )
        self.log_likelihood: float | None = None
        self.covariance: np.ndarray | None = None
        if spec.score:
            score = _joined([part.score for part in parts])
            require(
                score.min() > 0 and score.max() < 1,
                f"the scores in {spec.score!r} must lie strictly between 0 and 1",
            )
            self.logit = np.log(score / (1 - score))
        else:
            self.logit = self._fit()

    def within(self, inside: np.ndarray) -> Members:
        """The members of one group. A score that was fitted is fitted again, to balance that group."""
        group, masks = copy.copy(self), np.split(inside, self._ends)
        group.treated, group.y, group.logit = self.treated[inside], self.y[inside], self.logit[inside]
        require(0 < group.treated.sum() < len(group.y), "it lacks treated members or controls")
        group._size, group._ends = len(group.y), np.cumsum([mask.sum() for mask in masks])[:-1]
        group._parts = list((self._workers.submit if self._workers else map)(Part.take, self._parts, masks))
        if self.covariance is not None:
            group.logit = group._fit()
        return group

    def positions(self) -> np.ndarray:
        """Each member's row among all those read."""
        starts = np.cumsum([0, *(rows for rows, _ in self._kept)])
        return _joined(
            [start + np.arange(rows)[keep] for start, (rows, keep) in zip(starts, self._kept, strict=False)]
        )

    def moments(self, weights: np.ndarray) -> Moments:
        """`weights` is shaped (any, members)."""
        task = partial(_moments, self.design, self._levels)
        found = self._map(task, "Checking balance", np.split(weights, self._ends, axis=1))
        return Moments(*map(sum, zip(*found, strict=True)))  # type: ignore[arg-type]

    def project(self, slopes: np.ndarray) -> np.ndarray:
        return _joined(self._map(partial(_project, self.design, slopes), "Scoring members"))

    def _fit(self) -> np.ndarray:
        def sums(slopes: np.ndarray) -> Sums:
            found = self._map(
                partial(_sums, self.design, self._levels, slopes), "Fitting the propensity model"
            )
            return tuple(map(sum, zip(*found, strict=True)))  # type: ignore[return-value]

        start = np.zeros(1 + len(self.design.terms))
        if len(self.y) > 2 * WARM_UP_ROWS:  # A fit to a sample halves the number of full passes.
            stride = len(self.y) // WARM_UP_ROWS
            chunks = [
                chunk
                for part in self._map(partial(_thin, self.design, self._levels, stride), "Sampling")
                for chunk in part
            ]
            start = fit_logistic(partial(logistic_sums, chunks), start, ridge=WARM_UP_RIDGE)[0]
        slopes, self.log_likelihood, self.covariance = fit_logistic(sums, start)
        return self.project(slopes)

    def _map[Answer](
        self, task: Callable[..., Answer], description: str, *extras: Sequence[Any]
    ) -> list[Answer]:
        if self._workers:
            return self._workers.gather(self._workers.submit(task, self._parts, *extras), description)
        return on_threads(lambda each: task(*each), list(zip(self._parts, *extras, strict=True)), self._size)


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _survey(part: Part) -> tuple[Design, Part]:
    return Design.of(part.covariates), replace(part, covariates={})


def _chunks(
    design: Design, levels: list[str], part: Part, stride: int = 1
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    treated = indicator(part.arms[::stride], levels)
    covariates = {name: column[::stride] for name, column in part.covariates.items()}
    return ((x, treated[run]) for run, x in design.chunks(covariates, len(treated)))


def _thin(design: Design, levels: list[str], stride: int, part: Part) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(_chunks(design, levels, part, stride))


def _sums(design: Design, levels: list[str], slopes: np.ndarray, part: Part) -> Sums:
    return logistic_sums(_chunks(design, levels, part), slopes)


def _project(design: Design, slopes: np.ndarray, part: Part) -> np.ndarray:
    projected = np.empty(len(part.y))
    for run, x in design.chunks(part.covariates, len(part.y)):
        projected[run] = slopes @ x
    return projected


def _moments(design: Design, levels: list[str], part: Part, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    treated = indicator(part.arms, levels).astype(float)
    sums, squares = np.zeros((2, 1 + len(design.terms)))
    weighted = np.zeros((len(weights), len(sums)))
    for run, x in design.chunks(part.covariates, len(treated)):
        sums += x @ treated[run]
        weighted += weights[:, run] @ x.T
        squares += np.square(x, out=x) @ treated[run]
    return sums, squares, weighted
