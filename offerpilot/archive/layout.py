"""Where things stand in an archive's folder.

_archive.json                           format version and the campaign's settings
_events/YYYY-MM-DD/FIRST-ID.parquet     the stream, as it came; only the newest file grows
date=YYYY-MM-DD/sessions.parquet        one row per session, for other tools

Format 2 only adds columns and settings to format 1, so a folder may hold files of both.
"""

import math
from datetime import UTC, date, datetime
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import orjson

from offerpilot.errors import InputError
from offerpilot.files import atomic_write

FORMAT = 2
MANIFEST = "_archive.json"
EVENTS = "_events"
EVALUATION, REPORT = "_evaluation.json", "_evaluation.html"
EVALUATION_FORMAT = 1
CONTEXT = "context."
DAY = 86_400
IDS_PER_MILLISECOND = 1 << 22
IDS_PER_DAY = DAY * 1000 * IDS_PER_MILLISECOND
POSITION = f"split_part(id, '-', 1)::ubigint * {IDS_PER_MILLISECOND} + split_part(id, '-', 2)::ubigint"


class Settings(NamedTuple):
    id: str  # tells this archive from another of the same campaign
    campaign: str
    floor: float | None
    per: str | None
    open_seconds: float  # how long an offer may wait for its outcome
    memory_seconds: float  # how long the service knows a session id
    deleted_through: str | None = None  # the latest day that `--keep-days` removed

    @property
    def reach(self) -> int:
        """How many days after its first event a session may have another, refunds aside."""
        return math.ceil((self.memory_seconds + self.open_seconds) / DAY)


def is_archive(path: object) -> bool:
    """Whether this names an archive's folder."""
    return isinstance(path, str | PathLike) and (Path(path) / MANIFEST).is_file()


def archives_in(data_dir: Path) -> list[Path]:
    """A lone server's archives: that of the campaign it serves, and those of campaigns it served before."""
    return sorted(filter(is_archive, [data_dir / "archive", *data_dir.glob("archive-*")]), reverse=True)


def read_settings(folder: Path) -> Settings:
    """The manifest of an archive of this format or an earlier one."""
    try:
        fields = orjson.loads((folder / MANIFEST).read_bytes())
        version = fields.pop("format")
        if version <= FORMAT:
            return Settings(**fields)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} is not a readable archive: {error}") from None
    raise InputError(f"the archive {folder} has format {version}, and this release reads format {FORMAT}")


def write_settings(folder: Path, settings: Settings) -> None:
    """Replace the manifest, which also keeps an earlier release from misreading the archive."""
    path, document = folder / MANIFEST, orjson.dumps({"format": FORMAT, **settings._asdict()})
    if not path.exists() or path.read_bytes() != document:
        with atomic_write(path) as draft:
            draft.write_bytes(document)


def event_files(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted((folder / EVENTS).glob("*/[0-9]*.parquet"), key=str)


def daily_file(folder: Path, day: str) -> Path:
    return folder / f"date={day}" / "sessions.parquet"


def position(event_id: str) -> int:
    """An id such as "1700000000000-3" as a number in the same order. `POSITION` is the same in SQL."""
    milliseconds, _, sequence = event_id.partition("-")
    return int(milliseconds) * IDS_PER_MILLISECOND + int(sequence)


def id_at(place: int) -> str:
    return "{}-{}".format(*divmod(place, IDS_PER_MILLISECOND))


def day_number(day: str) -> int:
    return (date.fromisoformat(day) - date(1970, 1, 1)).days


def day_name(number: int) -> str:
    return f"{datetime.fromtimestamp(number * DAY, UTC):%Y-%m-%d}"
