"""What the readers of numbers, labels and times share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offerpilot.errors import InputError

type Floats = np.ndarray[Any, np.dtype[np.float64]]
MISSING = r"(?i)^(|na|n/a|#n/a|<na>|nan|nat|null|none|\\N|-|\.)$"


@dataclass(frozen=True)
class Column:
    """Where cells come from. `habit` is their file's usual decimal mark, or "?" if it may be a comma."""

    origin: str
    name: str
    habit: str | None = None

    @property
    def commas(self) -> bool:
        return self.habit in (",", "?")

    def refuse(self, row: int, value: object, cause: str) -> InputError:
        shown = "an empty cell" if value is None else repr(value)[:80]
        return InputError(f"{self.origin}, row {row + 1}, column {self.name!r}: {shown} {cause}")


class Growing:
    """An array built from batches. It grows in place, and a single batch is kept without a copy."""

    def __init__(self, dtype: type) -> None:
        self._values: np.ndarray = np.empty(0, dtype)
        self._owned = False

    def extend(self, values: np.ndarray) -> None:
        start = len(self._values)
        if not start:
            self._values = values.astype(self._values.dtype, copy=False)
            return
        if not self._owned:
            self._values, self._owned = self._values.copy(), True
        self._values.resize(start + len(values), refcheck=False)
        self._values[start:] = values

    def finish(self) -> np.ndarray:
        values, self._values = self._values, np.empty(0, self._values.dtype)
        return values


def plain(cells: pa.Array) -> pa.Array:
    """Cells without dictionary coding."""
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def as_text(cells: pa.Array, column: Column) -> pa.Array:
    if pa.types.is_timestamp(cells.type):
        text = pc.cast(cells.cast(pa.timestamp(cells.type.unit)), pa.large_string())
        return pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?$", "")
    try:
        return pc.cast(cells, pa.large_string())
    except pa.ArrowException:
        raise InputError(f"{column.origin}: column {column.name!r} holds {cells.type}, not values") from None


def trimmed(text: pa.Array) -> pa.Array:
    """Text without surrounding space, and null where it is one of the usual marks for "no value"."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.match_substring_regex(text, MISSING), pa.nulls(len(text), text.type), text)


def to_numpy(cells: pa.Array) -> np.ndarray:
    return cells.to_numpy(zero_copy_only=False)


def first_true(mask: pa.Array) -> int | None:
    found = pc.indices_nonzero(mask)
    return found[0].as_py() if len(found) else None
