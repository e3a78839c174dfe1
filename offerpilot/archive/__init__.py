"""The archive: a folder that holds a campaign's events, and its sessions joined from them."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from offerpilot.archive.layout import is_archive, read_settings

if TYPE_CHECKING:
    from offerpilot.archive.sessions import ArchiveTable

__all__ = ["is_archive", "open_archive", "read_settings"]


def open_archive(path: str | PathLike[str], days: int | None = None) -> ArchiveTable:
    """The archive as a table of sessions, or only its latest `days` days with traffic."""
    from offerpilot.archive.sessions import ArchiveTable  # DuckDB is slow to import

    return ArchiveTable(Path(path), slice(-days if days else 0, None))
