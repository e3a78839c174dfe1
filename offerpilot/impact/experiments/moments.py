"""One pass over an arm's rows, from which the error of any weighted sum of its columns follows."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations_with_replacement, product

import numpy as np

CHUNK_ROWS = 1 << 17  # Small enough for the cache, and long enough for threads to overlap.


class Moments:
    """Sums of the columns' products, of up to two factors or, with `cubes`, three."""

    def __init__(self, columns: Sequence[np.ndarray], rows: np.ndarray, cubes: bool) -> None:
        self.size, self._columns, self._rows, self._cubes = len(rows), columns, rows, cubes
        # Measured from a row of their own, constant columns come out exactly constant.
        self._origin = [float(column[rows[0]]) for column in columns]
        self._sums: dict[tuple[int, ...], float] = defaultdict(float)  # by the factors' places, in order

    @classmethod
    def of(cls, columns: Sequence[np.ndarray], arms: Sequence[np.ndarray], cubes: bool) -> list[Moments]:
        """The arms advance together, so that the second finds its rows in the cache."""
        found, chunks = [cls(columns, rows, cubes) for rows in arms], _chunks(*arms)
        for parts in zip(*(np.array_split(rows, chunks) for rows in arms), strict=True):
            for arm, rows in zip(found, parts, strict=True):
                arm._add(_gather(columns, rows, arm._origin))
        return found

    @property
    def means(self) -> list[float]:
        return [first + self._sums[i,] / self.size for i, first in enumerate(self._origin)]

    def cross(self, a: Sequence[float], b: Sequence[float]) -> float:
        """The centred cross-product of two weighted sums of the columns."""
        return self._raw(a, b) - self._raw(a) * self._raw(b) / self.size

    def cubed(self, a: Sequence[float]) -> float:
        """The sum of a weighted sum's cubed deviations."""
        mean = self._raw(a) / self.size
        return self._raw(a, a, a) - 3 * mean * self._raw(a, a) + 2 * self.size * mean**3

    def absolute(self, a: Sequence[float]) -> float:
        """The sum of a weighted sum's absolute deviations, which takes a second pass."""
        parts = np.array_split(self._rows, _chunks(self._rows))
        return sum(float(np.abs(np.dot(a, _gather(self._columns, rows, self.means))).sum()) for rows in parts)

    def _add(self, chunk: list[np.ndarray]) -> None:
        sums = self._sums
        for i, values in enumerate(chunk):
            sums[i,] += float(np.einsum("i->", values))
        for i, j in combinations_with_replacement(range(len(chunk)), 2):
            sums[i, j] += float(chunk[i].dot(chunk[j]))
            # Each product of three is summed once, and from a square where it has one.
            if self._cubes and (thirds := range(0 if i == j else j + 1, len(chunk))):
                both = chunk[i] * chunk[j]
                for k in thirds:
                    sums[tuple(sorted((i, j, k)))] += float(both.dot(chunk[k]))

    def _raw(self, *weights: Sequence[float]) -> float:
        terms = product(*([(i, weight) for i, weight in enumerate(each) if weight] for each in weights))
        factors = (zip(*term, strict=True) for term in terms)
        return sum(self._sums[tuple(sorted(places))] * math.prod(scales) for places, scales in factors)


def _chunks(*arms: np.ndarray) -> int:
    return math.ceil(max(map(len, arms)) / CHUNK_ROWS)


def _gather(columns: Sequence[np.ndarray], rows: np.ndarray, origin: Sequence[float]) -> list[np.ndarray]:
    chunk = [
        column.take(rows, mode="wrap") for column in columns
    ]  # The quickest mode; no row is out of range.
    for values, first in zip(chunk, origin, strict=True):
        if first:
            values -= first
    return chunk
