"""Appending events to the archive. Each write is one rename, so the files are their own checkpoint."""

import contextlib
import secrets
from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import compute

from offerpilot.archive.events import Event, events_table, read_events, write_events
from offerpilot.archive.layout import (
    EVENTS,
    IDS_PER_DAY,
    IDS_PER_MILLISECOND,
    Settings,
    day_name,
    event_files,
    id_at,
    is_archive,
    position,
    read_settings,
    write_settings,
)
from offerpilot.campaign import Campaign
from offerpilot.errors import InputError

FILE_BYTES = 12 << 20  # in memory; the newest file is rewritten until it holds this much
IDENTITY = ("id", "stream_id", "kind", "session_id", "time")


class EventStore:
    """The one writer of an archive. Without a campaign, it goes on with an archive as that was left.

    A stream's ids can go back, or be used twice, when Redis fails over or returns empty. So an event
    is known by its id and its content, and one that is new but not later gets the next free id.
    """

    def __init__(self, folder: str | Path, campaign: Campaign | None = None) -> None:
        self.folder = Path(folder)
        self.settings = claim(self.folder, campaign) if campaign else read_settings(self.folder)
        write_settings(self.folder, self.settings)
        self._spans: dict[Path, tuple[int, int]] = {}  # each file's least and greatest stream position
        self._load_newest()

    @property
    def last_id(self) -> str:
        return self._newest[1]["id"][-1].as_py() if self._newest else "0-0"

    @property
    def rewritten_bytes(self) -> int:
        """How much the next `append` will write again, as it is held in memory."""
        size = self._newest[1].nbytes if self._newest else 0
        return size if size < FILE_BYTES else 0

    def append(self, events: Sequence[Event]) -> int:
        """Durably add those of a stream's events that are not here yet, and count them."""
        if self._newest and _stamp(self._newest[0]) != self._newest[2]:
            self._load_newest()  # A member was forgotten, or the day was deleted.
        last = position(self.last_id)
        if events and position(events[0][0]) <= last:
            events = self._renumbered(self._unseen(events), last)
        for day, run in groupby(events, lambda event: position(event[0]) // IDS_PER_DAY):
            self._write(self.folder / EVENTS / day_name(day), events_table(list(run)))
        return len(events)

    def follow(self, campaign: Campaign) -> None:
        """Take up the timing and floor of a campaign as it was published."""
        self.settings = claim(self.folder, campaign)
        write_settings(self.folder, self.settings)

    def _load_newest(self) -> None:
        files = event_files(self.folder)
        self._newest = (files[-1], read_events(files[-1]), _stamp(files[-1])) if files else None

    def _write(self, day: Path, table: pa.Table) -> None:
        first = divmod(position(table["id"][0].as_py()), IDS_PER_MILLISECOND)
        path = day / "{:015}-{:010}.parquet".format(*first)
        if self._newest and self._newest[0].parent == day and self._newest[1].nbytes < FILE_BYTES:
            with contextlib.suppress(pa.ArrowTypeError):  # A feature that changes type starts a file.
                table = pa.concat_tables([self._newest[1], table], promote_options="default")
                path = self._newest[0]
        table = table.combine_chunks()
        self._spans.pop(path, None)
        try:
            write_events(path, table)
        except OSError:
            self._load_newest()  # The rename may have happened all the same.
            raise
        self._newest = (path, table, _stamp(path))

    def _unseen(self, events: Sequence[Event]) -> list[Event]:
        ids = pa.array([event[0] for event in events])
        low, high = position(events[0][0]), position(events[-1][0])
        files, seen = event_files(self.folder), set[Any]()
        # An event's id is never before its stream id, which rules out the earlier files.
        for path in files[max(0, bisect_right(files, low, key=lambda file: position(file.stem)) - 1) :]:
            least, greatest = self._spans.get(path, (low, high))
            if least > high or greatest < low:
                continue
            table = read_events(path, IDENTITY)
            known = compute.coalesce(*(table[n] for n in ("stream_id", "id") if n in table.column_names))
            if path not in self._spans:
                places = list(map(position, known.to_pylist()))
                self._spans[path] = min(places), max(places)
            same = compute.is_in(known, ids)
            columns = (known, table["kind"], table["session_id"], table["time"])
            seen.update(zip(*(column.filter(same).to_pylist() for column in columns), strict=True))
        return [(i, kind, d) for i, kind, d in events if (i, kind, d["session_id"], d["time"]) not in seen]

    @staticmethod
    def _renumbered(events: Sequence[Event], last: int) -> list[Event]:
        result = []
        for stream_id, kind, data in events:
            last = max(last + 1, place := position(stream_id))
            result.append((id_at(last), kind, data if last == place else data | {"stream_id": stream_id}))
        return result


def claim(folder: Path, campaign: Campaign) -> Settings:
    """The settings under which this campaign may write to this folder."""
    serving, known = campaign.serving, read_settings(folder) if is_archive(folder) else None
    if known and known.campaign != campaign.name:
        raise InputError(
            f"{folder} is the archive of campaign {known.campaign!r}; give {campaign.name!r} another folder"
        )
    if not known and any(not path.name.startswith((".", "lost+found")) for path in folder.glob("*")):
        raise InputError(f"{folder} holds other files; give the archive a folder of its own")
    return Settings(
        id=known.id if known else secrets.token_hex(8),
        campaign=campaign.name,
        floor=campaign.pricing.floor,
        per=campaign.constraints.per,
        open_seconds=serving.offer_seconds + serving.grace_seconds,
        # Never shortened, since old sessions were remembered for as long as they were.
        memory_seconds=max(
            serving.offer_seconds + serving.retention_seconds,
            known.memory_seconds if known else 0,
        ),
        deleted_through=known.deleted_through if known else None,
    )


def _stamp(path: Path) -> tuple[int, int] | None:
    """What changes when a file is replaced."""
    with contextlib.suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns
    return None
