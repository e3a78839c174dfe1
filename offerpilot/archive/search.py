"""Finding one session's or one member's events without reading the whole archive."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import orjson
from pyarrow import compute

from offerpilot.archive.events import FIELD_ORDER, JSON_FIELDS, Event, read_events
from offerpilot.archive.layout import CONTEXT, event_files
from offerpilot.columns.engine import connect, explained, file_list, identifier

FILES_AT_ONCE = 64


def files_with(paths: Sequence[Path], column: str, value: str) -> list[Path]:
    """Those of these files where a column has this value. Their Bloom filters rule out most unread."""
    if not paths:
        return []
    with explained(str(paths[0].parents[1])), connect() as engine:
        found = engine.sql(
            f"select distinct file_index from read_parquet({file_list(paths)}, hive_partitioning = false) "
            f"where {identifier(column)} = $1 order by 1",
            params=[value],
        ).fetchall()
    return [paths[index] for (index,) in found]


def events_with(path: Path, column: str, value: str) -> list[Event]:
    """A file's events with this value, as the stream had them, less the fields that were null."""
    table = read_events(path)
    return [_event(row) for row in table.filter(compute.equal(table[column], value)).to_pylist()]


def session_events(folder: Path, session_id: str) -> list[Event]:
    """Oldest first, from at least as far back as the latest decision with this id."""
    files = event_files(folder)
    events = events_with(files.pop(), "session_id", session_id) if files else []  # It may be replaced.
    while files and not any(kind == "decision" for _, kind, _ in events):
        files, latest = files[:-FILES_AT_ONCE], files[-FILES_AT_ONCE:]
        paths = files_with(latest, "session_id", session_id)
        events[:0] = [event for path in paths for event in events_with(path, "session_id", session_id)]
    return events


def _event(row: dict[str, Any]) -> Event:
    event_id, kind = row.pop("id"), row.pop("kind")
    context = {name.removeprefix(CONTEXT): row.pop(name) for name in list(row) if name.startswith(CONTEXT)}
    if order := row.pop(FIELD_ORDER, None):
        context = {name: context[name] for name in orjson.loads(order)}
    data = {name: orjson.loads(v) if name in JSON_FIELDS else v for name, v in row.items() if v is not None}
    return event_id, kind, data | ({"context": context} if kind == "decision" else {})
