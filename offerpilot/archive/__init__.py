"""The archive: a folder that holds a campaign's events, and its sessions joined from them.

_archive.json                           format version and the campaign's settings
_events/YYYY-MM-DD/FIRST-ID.parquet     the stream, as it came; only the newest file ever changes
date=YYYY-MM-DD/sessions.parquet        one row per session, for other tools
"""

import math
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import orjson

from offerpilot.errors import InputError

if TYPE_CHECKING:
    from offerpilot.archive.sessions import ArchiveTable

FORMAT = 1
MANIFEST = "_archive.json"
EVENTS = "_events"
CONTEXT = "context."


class Settings(NamedTuple):
    id: str  # tells this archive from another of the same campaign
    campaign: str
    floor: float | None
    per: str | None
    open_seconds: float  # how long an offer may wait for its outcome
    memory_seconds: float  # how long the service knows a session id

    @property
    def reach(self) -> int:
        """How many days after its first event a session may have another."""
        return math.ceil((self.memory_seconds + self.open_seconds) / 86_400)


def is_archive(path: object) -> bool:
    return isinstance(path, str | PathLike) and (Path(path) / MANIFEST).is_file()


def open_archive(path: str | PathLike[str], days: int | None = None) -> "ArchiveTable":
    """The archive as a table of sessions, or only its latest `days` days with traffic."""
    from offerpilot.archive.sessions import ArchiveTable

    return ArchiveTable(Path(path), slice(-days if days else 0, None))


def read_settings(folder: Path) -> Settings:
    try:
        fields = orjson.loads((folder / MANIFEST).read_bytes())
        version = fields.pop("format")
        if version == FORMAT:
            return Settings(**fields)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} is not a readable archive: {error}") from None
    raise InputError(f"the archive {folder} has format {version}, and this release reads format {FORMAT}")


def event_files(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted((folder / EVENTS).glob("*/[0-9]*.parquet"))
