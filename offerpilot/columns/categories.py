"""Reading cells as labels: categories, groups and ids."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offerpilot.columns.cells import MISSING, Column, as_text, first_true, to_numpy
from offerpilot.labels import RESPELT, caseless, find_word, label

MAX_WORDS = 1_000  # a column with more levels holds ids, in which case may matter
MAX_CHOICES = 256
_ROUNDED_ID = r"^\d((\.\d{1,5})?E\+1[1-4]|(\.\d{1,14})?E\+(1[5-9]|[2-9]\d))$"


@dataclass(frozen=True, eq=False)
class Labels:
    """`codes` (int32) index the sorted `levels`; -1 is a missing value."""

    codes: np.ndarray
    levels: list[str]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Labels:
        return Labels(self.codes[rows], self.levels)

    @staticmethod
    def joined(parts: Sequence[Labels]) -> Labels:
        """One after another, on shared levels."""
        levels = sorted({level for part in parts for level in part.levels})
        code = {level: index for index, level in enumerate(levels)}
        codes = [np.array([*map(code.get, part.levels), -1], np.int32)[part.codes] for part in parts]
        return _one_case(Labels(np.concatenate(codes), levels))

    def without(self, level: str) -> Labels:
        """The same labels with one level read as missing."""
        if (gone := find_word(self.levels, level)) is None:
            return self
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
    if column.commas:
        text = pc.replace_substring_regex(text, r"^([+-]?\d+),(\d+(E[+-]\d+)?)$", r"\1.\2")
    odd = pc.or_(pc.match_substring_regex(text, f"^(?:{RESPELT}|)$"), pc.invert(pc.string_is_ascii(text)))
    if first_true(odd) is None:
        return text
    if (rounded := first_true(pc.match_substring_regex(text, _ROUNDED_ID))) is not None:
        cause = "is an id that a spreadsheet has rounded; export the column as text"
        raise column.refuse(row_of(rounded), text[rounded].as_py(), cause)
    spelt = [label(value) or None for value in text.filter(odd).to_pylist()]
    return pc.replace_with_mask(text, odd, pa.array(spelt, text.type))


class LabelReader:
    """Codes each batch by itself, then spells and sorts only the distinct values.

    A level in `named` is never taken for a missing value, and with None no level is.
    """

    def __init__(self, column: Column, named: Collection[str] | None = ()) -> None:
        self._column, self._named = column, named
        self._codes: list[np.ndarray] = []
        self._values: list[pa.Array] = []

    def add(self, cells: pa.Array, start: int) -> None:
        if pa.types.is_nested(cells.type) or pa.types.is_null(cells.type):
            cells = as_text(cells, self._column)
        codes, values = _encode(cells)
        self._codes.append(codes.astype(np.int32) if start else codes)  # Many batches must stay small.
        self._values.append(spell(values, self._column, lambda at: start + int(np.argmax(codes == at))))

    def finish(self) -> Labels:
        values = pa.chunked_array(self._values, pa.large_string()).combine_chunks()
        ranks = to_numpy(pc.rank(values, tiebreaker="dense")).astype(np.int32) - 1
        present = to_numpy(values.is_valid()) if values.null_count else np.ones(len(values), bool)
        ranks[~present] = -1
        examples = np.empty(ranks.max(initial=-1) + 1, np.int64)
        examples[ranks[present]] = np.flatnonzero(present)
        codes = np.empty(sum(map(len, self._codes)), np.int32)
        row = offset = 0
        for part, distinct in zip(self._codes, self._values, strict=True):
            final = ranks[offset : offset + len(distinct)]
            codes[row : row + len(part)] = (
                part if (final == np.arange(len(final))).all() else final.take(part)
            )
            row, offset = row + len(part), offset + len(distinct)
        self._codes, self._values = [], []
        levels = values.take(examples)
        labels = _one_case(Labels(codes, levels.to_pylist()))
        return labels if self._named is None else reduce(Labels.without, _gaps(labels, self._named), labels)


def _gaps(labels: Labels, named: Collection[str]) -> list[str]:
    """The levels that mark a missing value. "NA" does among numbers; among names it may be Namibia."""
    if not labels.levels or labels.levels[0][0] > "9" or labels.levels[-1][0] in "0123456789":
        return []
    levels = pa.array(labels.levels)
    words = levels.filter(pc.invert(pc.match_substring_regex(levels, r"^-?[\d.]+$")))
    if len(words) == len(levels) or not pc.all(pc.match_substring_regex(words, MISSING)).as_py():
        return []
    # Among a few numbers, such as discounts, "None" is one more choice.
    kept = {*map(caseless, named), "none" if len(levels) <= MAX_CHOICES else ""}
    return [word for word in words.to_pylist() if caseless(word) not in kept]


def _one_case(labels: Labels) -> Labels:
    """Levels that differ only in letter case become their most frequent spelling."""
    levels = labels.levels
    if (
        len(levels) > MAX_WORDS
        or "".join(levels).isdecimal()
        or len(set(map(caseless, levels))) == len(levels)
    ):
        return labels
    counts = np.bincount(labels.codes + 1, minlength=len(levels) + 1)[1:]
    usual = {caseless(levels[i]): levels[i] for i in np.argsort(counts, kind="stable")}
    kept = sorted(usual.values())
    recode = np.array([*(kept.index(usual[caseless(level)]) for level in levels), -1], np.int32)
    return Labels(recode[labels.codes], kept)


def _encode(cells: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Codes, and the values that they stand for. A value that no cell has is left out or null."""
    if pa.types.is_dictionary(cells.type):
        codes, used = _encode(cells.indices)
        return codes, cells.dictionary.take(used)
    if pa.types.is_signed_integer(cells.type) and len(cells) and not cells.null_count:
        whole = to_numpy(cells)
        low, high = int(whole.min()), int(whole.max())
        if high - low <= len(whole):  # Close enough together to be their own codes, with no hashing.
            codes = whole if low == 0 else np.subtract(whole, low, dtype=np.int64)
            unused = np.zeros(high - low + 1, bool)
            if len(unused) > 2:
                unused[:] = True
                unused[codes] = False
            return codes, pa.array(low + np.arange(len(unused)), mask=unused if unused.any() else None)
    coded = pc.dictionary_encode(cells, null_encoding="encode")
    return to_numpy(coded.indices), coded.dictionary
