"""Writing a table for users to open."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from offerpilot.columns.categories import Labels
from offerpilot.errors import InputError
from offerpilot.files import atomic_write
from offerpilot.tables.frames import to_arrow


def write_table(path: str | PathLike[str], columns: Mapping[str, Any]) -> None:
    """Write arrays, lists or `Labels` as CSV or Parquet, by the suffix. NaN is written as missing."""
    from pyarrow import csv, parquet

    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise InputError(f"cannot write {path}: the name must end in .csv or .parquet")
    names, arrays = list(columns), [_array(values) for values in columns.values()]
    with atomic_write(path) as draft:
        if suffix == ".parquet":
            parquet.write_table(pa.table(arrays, names), draft, compression="zstd")
        else:
            csv.write_csv(pa.table([_inert(a) for a in arrays], _inert(pa.array(names)).to_pylist()), draft)


def _array(values: Any) -> pa.Array:
    if isinstance(values, Labels):
        return pa.array(values.levels, pa.string()).take(pa.array(values.codes, mask=values.codes < 0))
    array = to_arrow(values)
    if pa.types.is_dictionary(array.type):
        return array.cast(array.type.value_type)
    return pc.if_else(pc.is_nan(array), None, array) if pa.types.is_floating(array.type) else array


def _inert(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return cells
    marked = pc.replace_substring_regex(cells, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
    return pc.if_else(pc.match_substring_regex(cells, r"^-\d+(\.\d+)?$"), cells, marked)
