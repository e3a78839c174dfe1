"""Reading cells as numbers. A column's own cells decide whether it has decimal points or commas."""

import contextlib
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offerpilot.columns.cells import Column, Floats, Growing, as_text, first_true, plain, to_numpy, trimmed
from offerpilot.errors import InputError

_SIGNS = (
    (r"(?i)^(true|yes)$", "1"),
    (r"(?i)^(false|no)$", "0"),
    (r"\s*\p{Sc}\s*|\s*%$", ""),
    (r"^\((.*)\)$|^\x{2212}(.*)$", r"-\1\2"),
)
_SPACES = " '\u2019\u00a0\u202f"
_GROUPING = {".": ",", ",": "."}  # by decimal mark
_ADVICE = "save the column with decimal points and no grouping"


def _written_with(mark: str) -> str:
    """The pattern of a number whose decimal mark, if it has one, is `mark`."""
    grouped = rf"[1-9]\d{{0,2}}([{_GROUPING[mark]}{_SPACES}]\d{{3}})+"
    return rf"(?i)^[+-]?((({grouped}|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"


def usual_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of most of a sample of a file's cells. One stray "1,2" is no habit."""
    shape = re.compile(r"\W*\d[\d.,]*([.,])(\d\d?|\d{4,})\W*")
    marks = [found[1] for found in map(shape.fullmatch, cells) if found]
    points, commas = marks.count("."), marks.count(",")
    return "," if commas > max(1, points) else "." if points > commas else None


class NumberParser:
    """Parses a column in batches. Cells such as "1,234" wait for the end, since any row may settle them."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self._proofs: dict[str, tuple[int, str]] = {}  # the first cell that only this mark can read
        self._doubts: dict[str, tuple[int, str]] = {}  # the first cell in which this mark may be either
        self._largest_bare = 0.0  # of the numbers written with no mark
        self._waiting: list[tuple[np.ndarray, dict[str, Floats]]] = []

    def parse(self, cells: pa.Array, start: int) -> Floats:
        """Cells as float64, NaN where missing or waiting. `start` is the row of the first cell."""
        cells = plain(cells)
        kind = cells.type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
            return to_numpy(pc.cast(cells, pa.float64(), safe=False))
        text = as_text(cells, self._column)
        with contextlib.suppress(pa.ArrowInvalid):
            text[:64].cast(pa.float64())  # A failing cast is slow, so find out on a few cells.
            values = to_numpy(text.cast(pa.float64()))
            if pa.types.is_decimal(kind) or "." in self._proofs or not _any_point(text):
                return values
            self._parse_written(text[:256], start, wait=False)
            if "." in self._proofs:
                return values
        return self._parse_written(text, start)

    def settle(self) -> tuple[np.ndarray, Floats]:
        """The rows that waited, and their values."""
        if len(self._proofs) > 1:
            first, second = sorted(self._proofs.values())
            cause = f"has another decimal mark than {first[1]!r} in row {first[0] + 1}; {_ADVICE}"
            raise self._column.refuse(*second, cause)
        mark = next(iter(self._proofs), None) or self._unproven_mark()
        rows = np.concatenate([np.empty(0, int), *(rows for rows, _ in self._waiting)])
        return rows, np.concatenate([np.empty(0), *(readings[mark] for _, readings in self._waiting)])

    def _unproven_mark(self) -> str:
        """The decimal mark of a column in which no cell proves one.

        The file's habit never makes decimals of "1,788". It only confirms thousands that follow on from the
        column's own hundreds, as in 950 and 1,788.
        """
        habit = self._column.habit
        if (
            habit in _GROUPING
            and self._doubts.keys() == {_GROUPING[habit]}
            and 100 <= self._largest_bare < 1000
        ):
            return habit
        if doubt := self._doubts.get(",") or (self._doubts.get(".") if self._column.commas else None):
            raise self._column.refuse(*doubt, f"may mark decimals or thousands; {_ADVICE}")
        return "."

    def _parse_written(self, cells: pa.Array, start: int, wait: bool = True) -> Floats:
        """Numbers as people and spreadsheets write them: "$1,200.50", "45%", "(3)", "0,5", "yes"."""
        coded = pc.dictionary_encode(cells, null_encoding="encode")
        codes, text = to_numpy(coded.indices), trimmed(coded.dictionary)

        def first(found: np.ndarray) -> tuple[int, str]:
            index = int(np.argmax(found))
            return start + int(np.argmax(codes == index)), coded.dictionary[index].as_py()

        per = np.where(to_numpy(pc.ends_with(text, "%").fill_null(False)), 100, 1)
        for pattern, replacement in _SIGNS:
            text = pc.replace_substring_regex(text, pattern, replacement)
        readings = {mark: _read_with(text, mark) / per for mark in _GROUPING}
        point, comma = (~np.isnan(values) for values in readings.values())
        if (unread := to_numpy(text.is_valid()) & ~point & ~comma).any():
            raise self._column.refuse(*first(unread), "is not a number")
        unclear = point & comma & (readings["."] != readings[","])
        for mark, only in ((".", point & ~comma), (",", comma & ~point)):
            if only.any():
                self._proofs.setdefault(mark, first(only))
            if (marked := unclear & to_numpy(pc.match_substring(text, mark).fill_null(False))).any():
                self._doubts.setdefault(mark, first(marked))
        self._largest_bare = np.abs(readings["."][point & comma & ~unclear]).max(initial=self._largest_bare)
        values = np.where(comma & ~point, readings[","], readings["."])
        if self._proofs:
            values = np.where(unclear, readings[next(iter(self._proofs))], values)
        elif wait and len(rows := np.flatnonzero(unclear[codes])):
            self._waiting.append((start + rows, {mark: read[codes[rows]] for mark, read in readings.items()}))
            values[unclear] = np.nan
        return values[codes]


def _any_point(text: pa.Array) -> bool:
    return first_true(pc.match_substring(text, ".")) is not None


def _read_with(text: pa.Array, mark: str) -> Floats:
    fitting = pc.if_else(pc.match_substring_regex(text, _written_with(mark)), text, None)
    bare = pc.replace_substring_regex(fitting, f"[{_GROUPING[mark]}{_SPACES}]", "")
    return to_numpy(pc.replace_substring(bare, ",", ".").cast(pa.float64()))


class NumberReader:
    def __init__(self, column: Column) -> None:
        self._parser, self._values = NumberParser(column), Growing(np.float64)

    def add(self, cells: pa.Array, start: int) -> None:
        self._values.extend(self._parser.parse(cells, start))

    def finish(self) -> Floats:
        values, (rows, settled) = self._values.finish(), self._parser.settle()
        if len(rows):
            values[rows] = settled
        return values


def as_numbers(cells: pa.Array, column: Column) -> Floats | None:
    """A whole column as numbers, or None if some cell is not one."""
    reader = NumberReader(column)
    try:
        reader.add(cells, 0)
        return reader.finish()
    except InputError:
        return None
