"""Covariates as a matrix: numbers scaled by their range, and an indicator for each level of a category."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from offerpilot.impact.common.columns import require
from offerpilot.tables import Labels

type Covariates = Mapping[str, np.ndarray | Labels]

MAX_TERMS = 1000
CHUNK_CELLS = 1 << 17  # Small enough for the cache, and long enough for threads to overlap.
MIN_CHUNK_ROWS = 1024
FLAT = 1e-9  # A term this small beside the largest is rounding error.
REDUNDANT = 1e-11  # An eigenvalue this small, of a matrix with a unit diagonal, is too.


@dataclass(frozen=True)
class Design:
    """`ranges` holds each number's least and greatest value, and `levels` each category's values."""

    ranges: dict[str, tuple[float, float]]
    levels: dict[str, list[str]]

    @classmethod
    def of(cls, covariates: Covariates) -> Design:
        ranges, levels = {}, {}
        for name, column in covariates.items():
            if isinstance(column, Labels):
                levels[name] = column.levels
            else:
                ranges[name] = column.min(initial=np.inf), column.max(initial=-np.inf)
        return cls(ranges, levels)

    @classmethod
    def merged(cls, parts: Sequence[Design]) -> Design:
        """One design that covers every partition."""
        alike = all(part.levels.keys() == parts[0].levels.keys() for part in parts)
        require(alike, "a covariate holds words in some partitions only; name it with --categorical")
        return cls(
            {
                n: (min(p.ranges[n][0] for p in parts), max(p.ranges[n][1] for p in parts))
                for n in parts[0].ranges
            },
            {n: sorted({level for p in parts for level in p.levels[n]}) for n in parts[0].levels},
        )

    def __post_init__(self) -> None:
        if self.levels and sum(map(len, self.levels.values())) > MAX_TERMS:
            name = max(self.levels, key=lambda name: len(self.levels[name]))
            count = len(self.levels[name])
            require(False, f"covariate {name!r} has {count:,} levels; all together may have {MAX_TERMS:,}")

    @property
    def terms(self) -> list[str]:
        """The name of each row of the matrix, after the intercept."""
        return [
            *self.ranges,
            *(f"{name}={level}" for name, levels in self.levels.items() for level in levels),
        ]

    def chunks(
        self, covariates: Covariates, rows: int, cells: int = CHUNK_CELLS
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """The matrix, shaped (1 + terms, rows), a run of rows at a time. Its first row is the intercept."""
        height = 1 + len(self.terms)
        step = max(cells // height, MIN_CHUNK_ROWS)
        numbers = {name: column for name, column in covariates.items() if isinstance(column, np.ndarray)}
        labels = {name: column for name, column in covariates.items() if isinstance(column, Labels)}
        places = {name: np.searchsorted(self.levels[name], column.levels) for name, column in labels.items()}
        scales = np.array([1 / (high - low) if high > low else 0 for low, high in self.ranges.values()])[
            :, None
        ]
        for start in range(0, rows, step):
            run = slice(start, min(start + step, rows))
            matrix = np.empty((height, run.stop - start))
            matrix[0] = 1
            for row, (name, (low, high)) in enumerate(self.ranges.items(), 1):
                np.subtract(numbers[name][run], min(max(low, 0), high), out=matrix[row])
            row = 1 + len(self.ranges)
            matrix[1:row] *= scales
            for name, levels in self.levels.items():
                codes = np.append(places[name], -1)[labels[name].codes[run]]
                matrix[row : row + len(levels)] = codes == np.arange(len(levels))[:, None]
                row += len(levels)
            yield run, matrix


def design_matrix(covariates: Covariates, rows: int) -> np.ndarray:
    """The whole matrix at once, shaped (1 + terms, rows)."""
    design = Design.of(covariates)
    return next(design.chunks(covariates, rows, cells=rows * (1 + len(design.terms))))[1]


def invert(gram: np.ndarray) -> tuple[np.ndarray, int]:
    """The pseudo-inverse and rank of a cross-product matrix, so that redundant terms do no harm."""
    scale = np.sqrt(gram.diagonal())
    scale = np.divide(1, scale, out=np.zeros_like(scale), where=scale > FLAT * scale.max(initial=0))
    values, vectors = np.linalg.eigh(gram * (scale[:, None] * scale))
    kept = values > REDUNDANT
    basis = vectors[:, kept] * scale[:, None]
    return (basis / values[kept]) @ basis.T, int(kept.sum())
