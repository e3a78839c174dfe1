"""Column readers that keep a long log small."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offerpilot.columns.categories import LabelReader, spell
from offerpilot.columns.cells import Column, Growing, as_text, plain, to_numpy
from offerpilot.columns.engine import connect
from offerpilot.columns.numbers import NumberParser

FLOAT32_MAX = np.finfo(np.float32).max


class Matrix:
    """Rows of float32 that grow in place, so that the features are never held twice."""

    def __init__(self, width: int) -> None:
        self._values = np.empty((0, width), np.float32)

    def put(self, index: int, start: int, values: np.ndarray) -> None:
        end = start + len(values)
        if end > len(self._values):
            self._values.resize((end, self._values.shape[1]), refcheck=False)
        self._values[start:end, index] = values

    def finish(self, rows: int) -> np.ndarray:
        return self._values if self._values.size else np.empty((rows, 0), np.float32)


class FeatureReader:
    """Reads a numeric feature into its column of a matrix."""

    def __init__(self, column: Column, sentinel: float | str | None, matrix: Matrix, index: int) -> None:
        self._column, self._sentinel, self._matrix, self._index = column, sentinel, matrix, index
        self._parser = NumberParser(column)

    def add(self, cells: pa.Array, start: int) -> None:
        values = self._without_sentinel(self._parser.parse(cells, start))
        if (huge := np.abs(values) > FLOAT32_MAX).any():
            row = int(np.argmax(huge))
            raise self._column.refuse(start + row, float(values[row]), "is too large for a feature")
        self._matrix.put(self._index, start, values)

    def settle(self, features: np.ndarray) -> None:
        rows, values = self._parser.settle()
        features[rows, self._index] = self._without_sentinel(values)

    def _without_sentinel(self, values: np.ndarray) -> np.ndarray:
        return values if self._sentinel is None else np.where(values == self._sentinel, np.nan, values)


class TieBreaker:
    """The last eight bytes of each session id as a number, under which counters keep their order."""

    def __init__(self, column: Column) -> None:
        self._column, self._keys = column, Growing(np.uint64)
        self.finish = self._keys.finish

    def add(self, cells: pa.Array, start: int) -> None:
        text = pc.utf8_trim_whitespace(as_text(plain(cells), self._column))
        padded = pc.ascii_lpad(text.fill_null(""), 8)
        tails = pc.binary_slice(padded.cast(pa.large_binary()), -8).cast(pa.binary(8))
        self._keys.extend(np.frombuffer(tails.buffers()[1], ">u8", len(tails)))


class IdReader:
    """Each id as a 64-bit hash, which is all that telling members apart needs; 0 where it is missing."""

    def __init__(self, column: Column) -> None:
        self._column, self._hashes, self._engine = column, Growing(np.uint64), connect()
        self.finish = self._hashes.finish

    def add(self, cells: pa.Array, start: int) -> None:
        ids = pa.table([spell(plain(cells), self._column, lambda at: start + at)], ["id"])
        hashes = self._engine.from_arrow(ids).select("if(id is null, 0::ubigint, hash(id))")
        self._hashes.extend(to_numpy(hashes.to_arrow_table()[0].combine_chunks()))


class ListReader(LabelReader):
    """Cells that list offers, as text. Their commas are not decimal marks."""

    def __init__(self, column: Column) -> None:
        super().__init__(replace(column, habit=None))

    def add(self, cells: pa.Array, start: int) -> None:
        if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
            names = pc.binary_join(cells.cast(pa.list_(pa.string())), "|")
            cells = pc.binary_join_element_wise("[", names, "]", "")
        super().add(cells, start)
