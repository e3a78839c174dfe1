"""Reading cells as numbers."""

import contextlib
import re
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offerpilot.columns.cells import Column, Floats, Growing, as_text, first_true, plain, to_numpy, trimmed

_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_GROUPED = r"[+-]?[1-9]\d{0,2}(%s\d{3})+(%s\d*)?"
_SPACES = "[ '\u2019\u00a0\u202f]"
_CURRENCY = r"\s*\p{Sc}\s*"


def decimal_mark(sample: Iterable[str]) -> str | None:
    """The decimal mark that some cell proves; "1,234" and "1.234" prove nothing."""
    shape = re.compile(r"[-+$€£ ]*(\d[\d.,' \u00a0\u202f]*)?([.,])(\d+)([eE][-+]?\d+)?[%$€£ \u00a0]*")
    marks = set()
    for match in filter(None, map(shape.fullmatch, sample)):
        whole, mark, fraction = match[1] or "", match[2], match[3]
        if mark not in whole and not (len(fraction) == 3 and re.fullmatch(r"[1-9]\d{0,2}", whole)):
            marks.add(mark)
    return "." if "." in marks else "," if marks else None


def read_numbers(cells: pa.Array, column: Column, start: int = 0) -> Floats:
    """Cells as float64, NaN where missing. `start` is the row of the first cell."""
    cells = plain(cells)
    kind = cells.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return to_numpy(pc.cast(cells, pa.float64(), safe=False))
    text = as_text(cells, column)
    if column.decimal in (None, "."):
        with contextlib.suppress(pa.ArrowInvalid):
            text[:64].cast(pa.float64())  # A failing cast is slow, so find out on a few cells.
            return to_numpy(text.cast(pa.float64()))
    if column.decimal in (None, "?"):
        marked = text.filter(pc.match_substring_regex(text, "[.,]"))[:10_000]
        column = replace(column, decimal=decimal_mark(marked.to_pylist()) or column.decimal)
    coded = pc.dictionary_encode(text, null_encoding="encode")
    codes = to_numpy(coded.indices)

    def refuse(bad: pa.Array, cause: str) -> None:
        if (found := first_true(bad)) is not None:
            raise column.refuse(
                start + int(np.argmax(codes == found)), coded.dictionary[found].as_py(), cause
            )

    return _read_written(coded.dictionary, column.decimal, refuse)[codes]


def _read_written(cells: pa.Array, decimal: str | None, refuse: Callable[[pa.Array, str], None]) -> Floats:
    """Numbers as people and spreadsheets write them: "$1,200.50", "45%", "(3)", "0,5", "yes"."""
    text = trimmed(cells)
    percent = to_numpy(pc.ends_with(text, "%")).astype(bool)
    for pattern, replacement in (
        (r"(?i)^(true|yes)$", "1"),
        (r"(?i)^(false|no)$", "0"),
        (rf"{_CURRENCY}|\s*%$", ""),
        (r"^\((.*)\)$|^\x{2212}(.*)$", r"-\1\2"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    text = _ungroup(text, _SPACES, "[.,]")
    if decimal == ",":
        text = _ungroup(text, r"\.", ",")
        refuse(pc.match_substring(text, "."), "has a point among decimal commas")
        text = pc.replace_substring(text, ",", ".")
    elif decimal == ".":
        text = _ungroup(text, ",", r"\.")
    unclear = r"^[+-]?[\d.]+,[\d.,]+$" + r"|^[+-]?[1-9]\d{0,2}\.\d{3}$" * (decimal == "?")
    cause = (
        "may mark decimals or thousands; save it with commas between cells, decimal points and no grouping"
    )
    refuse(pc.match_substring_regex(text, unclear), cause)
    refuse(pc.invert(pc.match_substring_regex(text, _NUMBER)), "is not a number")
    return to_numpy(pc.cast(text, pa.float64())) / np.where(percent, 100, 1)


def _ungroup(text: pa.Array, separator: str, mark: str) -> pa.Array:
    grouped = pc.match_substring_regex(text, f"^{_GROUPED % (separator, mark)}$")
    return pc.if_else(grouped, pc.replace_substring_regex(text, separator, ""), text)


class NumberReader:
    def __init__(self, column: Column) -> None:
        self._column, self._values = column, Growing(np.float64)
        self.finish = self._values.finish

    def add(self, cells: pa.Array, start: int) -> None:
        self._values.extend(read_numbers(cells, self._column, start))
