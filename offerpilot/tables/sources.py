"""From whatever a user passes to a table."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from offerpilot.archive import is_archive
from offerpilot.columns.table import Table
from offerpilot.errors import InputError
from offerpilot.tables.frames import FrameTable

KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
}


class Frame(Protocol):
    """A pandas or polars frame, or a pyarrow table."""

    @property
    def columns(self) -> Any: ...


Source: TypeAlias = str | PathLike[str] | Frame | Mapping[str, Any]


def open_table(source: Source) -> Table:
    """Open a CSV, Parquet or JSON Lines file, a folder of them, a frame or a dict of arrays."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | PathLike) and is_archive(source):
        from offerpilot.archive.sessions import ArchiveTable

        return ArchiveTable(Path(source))
    if isinstance(source, str | PathLike):
        from offerpilot.tables.disk import open_files

        paths = _files(Path(source))
        return open_files(str(source), _kind(paths[0]) or "csv", paths)
    if isinstance(source, Mapping) or hasattr(type(source), "columns"):
        return FrameTable(source)
    raise InputError(f"expected a path, a data frame or a dict of columns, not {type(source).__name__}")


def partitions(source: Source) -> list[Source]:
    """The files of a folder in the order they are read; anything else is one partition."""
    if isinstance(source, str | PathLike) and not is_archive(source):
        return [*_files(Path(source))]
    return [source]


def _kind(path: Path) -> str | None:
    return KINDS.get(Path(re.sub(r"\.(gz|zst)$", "", path.name.lower())).suffix)


def _files(path: Path) -> list[Path]:
    if path.is_file():
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError(f"{path} is a workbook; save the sheet as CSV UTF-8")
        return [path]
    if not path.is_dir():
        raise InputError(f"{path} is not a regular file" if path.exists() else f"{path} does not exist")
    found = [
        file
        for file in path.rglob("*")
        if _kind(file) and file.is_file() and not any(p[0] in "._" for p in file.relative_to(path).parts)
    ]
    # Beside real tables, these are notes and settings.
    found = [file for file in found if file.suffix not in (".txt", ".json")] or found
    kinds = {_kind(file) or "" for file in found}
    if len(kinds) != 1:
        holds = f"mixes {' and '.join(sorted(kinds))}" if kinds else "holds no CSV, Parquet or JSON Lines"
        raise InputError(f"the folder {path} {holds} files")
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))
