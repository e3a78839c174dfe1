"""Reading cells as labels: categories, groups and ids."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offerpilot.labels import RESPELT, label
from offerpilot.tables.cells import Column, as_text, first_true, to_numpy

_ROUNDED_ID = r"^\d(\.\d{1,5})?E\+(1[1-9]|[2-9]\d)$"


@dataclass(frozen=True, eq=False)
class Labels:
    """`codes` (int32) index the sorted `levels`; -1 is a missing value."""

    codes: np.ndarray
    levels: list[str]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Labels":
        return Labels(self.codes[rows], self.levels)

    def without(self, level: str) -> "Labels":
        """The same labels with one level read as missing."""
        if level not in self.levels:
            return self
        gone = self.levels.index(level)
        codes = np.where(self.codes == gone, -1, self.codes - (self.codes > gone)).astype(np.int32)
        return Labels(codes, self.levels[:gone] + self.levels[gone + 1 :])


def spell(values: pa.Array, column: Column, row_of: Callable[[int], int]) -> pa.Array:
    """`label` of every value, with null for a missing one. Python sees only the few that need respelling."""
    text = as_text(values, column)
    if pa.types.is_integer(values.type):
        return text
    if pa.types.is_floating(values.type):
        text = pc.if_else(pc.is_nan(values), pa.nulls(len(text), text.type), text)
    text = pc.utf8_trim_whitespace(text)
    if column.decimal == ",":
        text = pc.replace_substring_regex(text, r"^([+-]?\d+),(\d+(E[+-]\d+)?)$", r"\1.\2")
    odd = pc.match_substring_regex(text, f"^(?:{RESPELT}|)$")
    if first_true(odd) is None:
        return text
    if (rounded := first_true(pc.match_substring_regex(text, _ROUNDED_ID))) is not None:
        cause = "is an id that a spreadsheet has rounded; export the column as text"
        raise column.refuse(row_of(rounded), text[rounded].as_py(), cause)
    spelt = [label(value) or None for value in text.filter(odd).to_pylist()]
    return pc.replace_with_mask(text, odd, pa.array(spelt, text.type))


class LabelReader:
    """Codes each batch by itself, then spells and sorts only the distinct values."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self._codes: list[np.ndarray] = []
        self._values: list[pa.Array] = []

    def add(self, cells: pa.Array, start: int) -> None:
        if pa.types.is_nested(cells.type) or pa.types.is_null(cells.type):
            cells = as_text(cells, self._column)
        if pa.types.is_dictionary(cells.type):  # Its dictionary may hold values that no row uses.
            coded = _encode(cells.indices)
            values = cells.dictionary.take(coded.dictionary)
        else:
            coded = _encode(cells)
            values = coded.dictionary
        codes = to_numpy(coded.indices)
        self._codes.append(codes)
        self._values.append(spell(values, self._column, lambda at: start + int(np.argmax(codes == at))))

    def finish(self) -> Labels:
        values = pa.chunked_array(self._values, pa.large_string()).combine_chunks()
        ranks = to_numpy(pc.rank(values, tiebreaker="dense")).astype(np.int32) - 1
        present = to_numpy(values.is_valid())
        ranks[~present] = -1
        examples = np.empty(ranks.max(initial=-1) + 1, np.int64)
        examples[ranks[present]] = np.flatnonzero(present)
        codes = np.empty(sum(map(len, self._codes)), np.int32)
        row = offset = 0
        for part, distinct in zip(self._codes, self._values, strict=True):
            ranks[offset : offset + len(distinct)].take(part, out=codes[row : row + len(part)], mode="clip")
            row, offset = row + len(part), offset + len(distinct)
        self._codes, self._values = [], []
        return Labels(codes, values.take(examples).to_pylist())


def _encode(cells: pa.Array) -> pa.DictionaryArray:
    return pc.dictionary_encode(cells, null_encoding="encode")
