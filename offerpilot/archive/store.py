"""Appending events to the archive. Each write is one rename, so the files are their own checkpoint."""

import contextlib
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
from pyarrow import parquet

from offerpilot.archive import (
    CONTEXT,
    EVENTS,
    FORMAT,
    MANIFEST,
    Settings,
    event_files,
    is_archive,
    read_settings,
)
from offerpilot.campaign import Campaign
from offerpilot.errors import InputError
from offerpilot.files import atomic_write
from offerpilot.labels import label

FILE_BYTES = 12 << 20  # in memory; the newest file is rewritten until it holds this much
FIELDS = {
    **dict.fromkeys(("session_id", "member_id", "arm", "offer_id", "reason", "model"), pa.string()),
    **dict.fromkeys(("time", "share", "price", "propensity", "quantity", "revenue"), pa.float64()),
    **dict.fromkeys(("conversion", "expected_quantity", "penalty"), pa.float64()),
    "shadow_offer_id": pa.string(),
    "late": pa.bool_(),
}
JSON_FIELDS = ("probabilities", "eligible")

Event = tuple[str, str, dict[str, Any]]  # stream id, kind, data


def position(stream_id: str) -> tuple[int, int]:
    milliseconds, _, sequence = stream_id.partition("-")
    return int(milliseconds), int(sequence)


class EventStore:
    """The one writer of an archive."""

    def __init__(self, folder: str | Path, campaign: Campaign) -> None:
        self.folder = Path(folder)
        self.settings = _claim(self.folder, campaign)
        files = event_files(self.folder)
        self._newest = (files[-1], read_events(files[-1])) if files else None

    @property
    def last_id(self) -> str:
        return self._newest[1]["id"][-1].as_py() if self._newest else "0-0"

    def holds(self, stream_id: str) -> bool:
        earlier = [file for file in event_files(self.folder) if position(file.stem) <= position(stream_id)]
        return bool(earlier) and stream_id in read_events(earlier[-1])["id"].to_pylist()

    def append(self, events: Sequence[Event]) -> None:
        """Durably add events that follow `last_id`."""
        for day, run in groupby(events, lambda event: position(event[0])[0] // 86_400_000):
            table = events_table(list(run))
            folder = self.folder / EVENTS / f"{datetime.fromtimestamp(day * 86_400, UTC):%Y-%m-%d}"
            path = folder / "{:015}-{:010}.parquet".format(*position(table["id"][0].as_py()))
            if self._newest and self._newest[0].parent == folder and self._newest[1].nbytes < FILE_BYTES:
                with contextlib.suppress(pa.ArrowTypeError):  # A feature that changes type starts a file.
                    table = pa.concat_tables([self._newest[1], table], promote_options="default")
                    path = self._newest[0]
            table = table.combine_chunks()
            with atomic_write(path) as draft:
                parquet.write_table(table, draft, compression="zstd")
            self._newest = (path, table)


def read_events(path: Path) -> pa.Table:
    try:
        with parquet.ParquetFile(path) as file:
            return file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def events_table(events: Sequence[Event]) -> pa.Table:
    ids, kinds, records = zip(*events, strict=True) if events else ((), (), ())
    columns = {"id": pa.array(ids, pa.string()), "kind": pa.array(kinds, pa.string())}
    fields = pa.array(records, pa.struct(FIELDS))
    columns |= dict(zip(FIELDS, fields.flatten(), strict=True))
    for name in JSON_FIELDS:
        values = (record.get(name) for record in records)
        columns[name] = pa.array([None if v is None else orjson.dumps(v) for v in values], pa.string())
    contexts = [record.get("context") or {} for record in records]
    for name in dict.fromkeys(name for context in contexts for name in context):
        columns[CONTEXT + name] = _feature([context.get(name) for context in contexts])
    return pa.table(columns)


def _feature(values: list[Any]) -> pa.Array:
    """Numbers where a double holds them exactly, and labels otherwise."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float}:
        with contextlib.suppress(pa.ArrowInvalid, OverflowError):
            return pa.array(values, pa.float64() if kinds else pa.null())
    return pa.array([value if type(value) is str else label(value) or None for value in values], pa.string())


def _claim(folder: Path, campaign: Campaign) -> Settings:
    serving, known = campaign.serving, read_settings(folder) if is_archive(folder) else None
    if known and known.campaign != campaign.name:
        raise InputError(f"{folder} is the archive of campaign {known.campaign!r}, not {campaign.name!r}")
    if not known and any(not path.name.startswith((".", "lost+found")) for path in folder.glob("*")):
        raise InputError(f"{folder} holds other files; give the archive a folder of its own")
    settings = Settings(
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
    )
    if settings != known:
        with atomic_write(folder / MANIFEST) as draft:
            draft.write_bytes(orjson.dumps({"format": FORMAT, **settings._asdict()}))
    return settings
