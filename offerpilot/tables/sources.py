"""From whatever a user passes to a table."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol
from urllib.parse import unquote

from offerpilot import archive, lake
from offerpilot.archive.layout import MANIFEST
from offerpilot.columns.engine import explained
from offerpilot.columns.table import Table
from offerpilot.errors import InputError
from offerpilot.files import inside, location, without_sheet
from offerpilot.progress import progress
from offerpilot.tables import delta
from offerpilot.tables.folders import kind_of, listing, refuse_other_formats, table_files
from offerpilot.tables.frames import FrameTable
from offerpilot.tables.parquet import open_parquet
from offerpilot.tables.parts import FileTable, Part, absolute
from offerpilot.tables.text_files import open_csv, open_json
from offerpilot.tables.workbook import open_workbook

OPENERS = {"CSV": open_csv, "Parquet": open_parquet, "JSON Lines": open_json}
_HIVE_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")


class Frame(Protocol):
    """A pandas or polars frame, or a pyarrow table."""

    @property
    def columns(self) -> Any: ...


type Source = str | PathLike[str] | Frame | Mapping[str, Any]


def open_table(source: Source) -> Table:
    """Open a file, a workbook's sheet, a folder, a Delta table, an archive, a frame or a dict of arrays.

    A path may be an S3 or Azure URL, and `book.xlsx#Sheet` names a sheet.
    """
    if isinstance(source, Table):
        return source
    if isinstance(source, str | PathLike):
        return _open_path(location(source))
    if isinstance(source, Mapping) or hasattr(type(source), "columns"):
        return FrameTable(source)
    raise InputError(f"expected a path, a data frame or a dict of columns, not {type(source).__name__}")


def partitions(source: Source) -> list[Source]:
    """A table for each file of a folder, in the order they are read; anything else is one partition."""
    if isinstance(source, str | PathLike):
        if isinstance(table := open_table(source), FileTable):
            return [FileTable(part.origin, [replace(part, habit=table.habit)]) for part in table.parts]
        return [absolute(location(source))]
    return [source]


def _open_path(origin: str) -> Table:
    if archive.is_archive(origin):
        return archive.open_archive(origin)
    path, sheet = without_sheet(origin)
    names = listing(path)
    if names is None:
        kind = kind_of(path) or "CSV"
        if kind == "workbook":
            return open_workbook(path, sheet)
        return FileTable(origin, [_open_part(path, kind)])
    if MANIFEST in names:
        return _copy_of_archive(origin, names)
    if any(name.startswith(f"{delta.LOG}/") for name in names):
        return delta.open_delta(origin, names)
    refuse_other_formats(origin, names)
    kind, names = table_files(origin, names)
    with progress("Opening files"), ThreadPoolExecutor(lake.REQUESTS_AT_ONCE) as pool:
        parts = list(pool.map(lambda name: _open_part(inside(origin, name), kind), names))
    if kind == "JSON Lines":  # Writers leave a null's key out, so a file may lack a key altogether.
        keys = {name: None for part in parts for name in part.names}
        parts = [replace(part, constants={**keys, **part.constants}) for part in parts]
    return FileTable(origin, parts)


def _open_part(path: str, kind: str) -> Part:
    """A `key=value` folder gives a column to a file that does not have its own."""
    if kind not in OPENERS:
        raise InputError(f"cannot read {path}: {kind} files are not supported; use CSV or Parquet")
    with explained(path):
        part = OPENERS[kind](path)
    folders = re.findall(r"(?<=/)([^/=]+)=([^/=]*)(?=/)", part.path)
    return replace(part, constants={key: None if v in _HIVE_NULLS else unquote(v) for key, v in folders})


def _copy_of_archive(url: str, names: list[str]) -> Table:
    copy = TemporaryDirectory(prefix="offerpilot-")
    lake.mirror(url, [name for name in names if name.startswith("_")], Path(copy.name))
    table = archive.open_archive(copy.name)
    vars(table).update(origin=url, _copy=copy)  # The copy lasts as long as the table.
    return table
