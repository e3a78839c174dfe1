"""The propensity model, fitted over partitions that may live on other machines.

Covariates never leave their partition. Only sums come back, and three numbers a row.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from offerpilot.impact.common.columns import (
    complete_rows,
    dropped_notes,
    indicator,
    read_with_covariates,
    require,
    treated_levels,
)
from offerpilot.impact.common.design import Covariates, Design
from offerpilot.impact.common.logistic import Sums, fit_logistic, logistic_sums
from offerpilot.impact.common.threads import CORES, THREADED_ROWS, on_threads
from offerpilot.parallel import map_tasks
from offerpilot.progress import progress
from offerpilot.tables import Labels, Source, open_table, partitions

Answer = TypeVar("Answer")
WARM_UP_ROWS = 50_000


@dataclass(frozen=True)
class Spec:
    treatment: str
    outcome: str
    covariates: list[str]
    categorical: list[str]
    score: str | None
    control: object


@dataclass(frozen=True)
class Part:
    """A partition's complete rows. `keep` finds them among all its `rows`."""

    arms: Labels
    y: np.ndarray
    covariates: Covariates
    score: np.ndarray | None
    keep: np.ndarray | slice
    rows: int
    lost: dict[str, int]

    @classmethod
    def read(cls, spec: Spec, source: Source) -> "Part":
        numbers = [spec.outcome, *filter(None, [spec.score])]
        columns, covariates = read_with_covariates(
            open_table(source), spec.covariates, spec.categorical, numbers, [spec.treatment], spec.control
        )
        arms = columns.labels[spec.treatment]
        keep, lost = complete_rows({spec.treatment: arms, **columns.numbers, **covariates})
        score = columns.numbers[spec.score][keep] if spec.score else None
        covariates = {name: column[keep] for name, column in covariates.items()}
        return cls(
            arms[keep], columns.numbers[spec.outcome][keep], covariates, score, keep, columns.rows, lost
        )

    def pieces(self, count: int) -> list["Part"]:
        """Views of the arms, outcomes and covariates, for threads to share."""
        runs = [slice(len(self.y) * i // count, len(self.y) * (i + 1) // count) for i in range(count)]
        return [
            replace(
                self,
                arms=self.arms[run],
                y=self.y[run],
                covariates={n: c[run] for n, c in self.covariates.items()},
            )
            for run in runs
        ]


@dataclass(frozen=True)
class Moments:
    """Sums of each term and of its square over the treated, and of each term times the given weights."""

    treated: np.ndarray
    squares: np.ndarray
    weighted: np.ndarray


class Members:
    """Everyone's treatment, outcome and score, in the order of the partitions."""

    def __init__(self, source: Source, spec: Spec, scheduler: str | None) -> None:
        self._spec, self._scheduler = spec, scheduler
        whole = None if scheduler else Part.read(spec, source)
        self._parts: Any = [whole] if whole else partitions(source)
        designs, levels, parts = zip(*self._map(_survey, "Reading members"), strict=True)
        self.rows = sum(part.rows for part in parts)
        self.lost = {
            name: sum(part.lost.get(name, 0) for part in parts) for part in parts for name in part.lost
        }
        self.notes = dropped_notes(self.lost, self.rows)
        self.design = Design.merged(designs)
        self._levels = treated_levels(sorted(set().union(*levels)), spec.treatment, spec.control)
        self.treated = _joined([indicator(part.arms, self._levels) for part in parts])
        self.y = _joined([part.y for part in parts])
        self._kept = [(part.rows, part.keep) for part in parts]
        if whole:
            self._parts = whole.pieces(CORES if len(self.y) >= THREADED_ROWS else 1)
        self._ends = np.cumsum([len(part.y) for part in (parts if scheduler else self._parts)])[:-1]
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
            with progress("Fitting the propensity model") if not scheduler else nullcontext():
                self.logit = self._fit()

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
            start = fit_logistic(partial(logistic_sums, chunks), start, ridge=0.01)[0]
        slopes, self.log_likelihood, self.covariance = fit_logistic(sums, start)
        return self.project(slopes)

    def _map(self, task: Callable[..., Answer], description: str, *extras: Sequence[Any]) -> list[Answer]:
        run, items = partial(_on_part, self._spec, task), list(zip(self._parts, *extras, strict=True))
        if self._scheduler:
            return map_tasks(run, items, self._scheduler, description)
        return on_threads(run, items, sum(len(part.y) for part in self._parts))


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _on_part(spec: Spec, task: Callable[..., Answer], item: tuple[Any, ...]) -> Answer:
    part, *extras = item
    return task(part if isinstance(part, Part) else Part.read(spec, part), *extras)


def _survey(part: Part) -> tuple[Design, list[str], Part]:
    bare = Part(part.arms, part.y, {}, part.score, part.keep, part.rows, part.lost)
    return Design.of(part.covariates), part.arms.levels, bare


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
