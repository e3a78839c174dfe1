"""One pass over an arm's rows, from which the error of any weighted sum of its columns follows."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, product

import numpy as np

CHUNK_ROWS = 1 << 15  # Small enough for the cache, and long enough for threads to overlap.


class Moments:
    """Sums of the columns' products, of up to two factors or, with `cubes`, three."""

    def __init__(self, columns: Sequence[np.ndarray], rows: np.ndarray, cubes: bool) -> None:
        self.size, self._columns, self._rows = len(rows), columns, rows
        # Measured from a row of their own, constant columns come out exactly constant.
        origin = [float(column[rows[0]]) for column in columns]
        self._sums = _sums(_chunks(columns, rows, origin), cubes)
        self.means = [first + self._sums[i,] / self.size for i, first in enumerate(origin)]

    def cross(self, a: Sequence[float], b: Sequence[float]) -> float:
        """The centred cross-product of two weighted sums of the columns."""
        return self._raw(a, b) - self._raw(a) * self._raw(b) / self.size

    def cubed(self, a: Sequence[float]) -> float:
        """The sum of a weighted sum's cubed deviations."""
        mean = self._raw(a) / self.size
        return self._raw(a, a, a) - 3 * mean * self._raw(a, a) + 2 * self.size * mean**3

    def absolute(self, a: Sequence[float]) -> float:
        """The sum of a weighted sum's absolute deviations, which takes a second pass."""
        return sum(
            float(np.abs(np.dot(a, chunk)).sum()) for chunk in _chunks(self._columns, self._rows, self.means)
        )

    def _raw(self, *weights: Sequence[float]) -> float:
        terms = product(*([(i, weight) for i, weight in enumerate(each) if weight] for each in weights))
        factors = (zip(*term, strict=True) for term in terms)
        return sum(self._sums[tuple(sorted(places))] * math.prod(scales) for places, scales in factors)


def _chunks(
    columns: Sequence[np.ndarray], rows: np.ndarray, origin: Sequence[float]
) -> Iterator[list[np.ndarray]]:
    for start in range(0, len(rows), CHUNK_ROWS):
        chunk = [column.take(rows[start : start + CHUNK_ROWS], mode="clip") for column in columns]
        for values, first in zip(chunk, origin, strict=True):
            if first:
                values -= first
        yield chunk


def _sums(chunks: Iterator[list[np.ndarray]], cubes: bool) -> dict[tuple[int, ...], float]:
    """Keyed by the factors' places, in order."""
    sums: dict[tuple[int, ...], float] = defaultdict(float)
    for chunk in chunks:
        for i, values in enumerate(chunk):
            sums[i,] += float(np.einsum("i->", values))
        for i, j in combinations_with_replacement(range(len(chunk)), 2):
            sums[i, j] += float(chunk[i].dot(chunk[j]))
            # Each product of three is summed once, and from a square where it has one.
            if cubes and (thirds := range(0 if i == j else j + 1, len(chunk))):
                both = chunk[i] * chunk[j]
                for k in thirds:
                    sums[tuple(sorted((i, j, k)))] += float(both.dot(chunk[k]))
    return sums
