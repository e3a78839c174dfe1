"""The joined sessions as daily Parquet files, for tools that cannot join the events themselves."""

from collections import defaultdict
from pathlib import Path

import orjson
import pyarrow as pa
from pyarrow import compute

from offerpilot.archive.events import read_events, read_refunds
from offerpilot.archive.layout import DAY, daily_file, day_name, event_files, position, read_settings
from offerpilot.archive.locks import days_lock
from offerpilot.archive.sessions import ArchiveTable
from offerpilot.files import atomic_write

PROGRESS = "_exported.json"  # for each day, the position of the last event that its file accounts for


def export_sessions(folder: Path) -> None:
    """Rewrite each day that a newer event has changed, the latest first. A kill loses only work."""
    files = event_files(folder)
    days = list(dict.fromkeys(path.parent.name for path in files))
    stored = orjson.loads((folder / PROGRESS).read_bytes()) if (folder / PROGRESS).exists() else {}
    done = {day: stored[day] for day in days if day in stored and daily_file(folder, day).exists()}
    last, stale = _changed(folder, files, done)
    done |= {day: last for day in done if day not in stale}
    due = sorted(stale | (set(days) - set(done)), reverse=True)
    refunds = read_refunds([path for path in files if due and path.parent.name >= due[-1]])
    for day in due:
        with days_lock(folder):
            if day in (now := list(dict.fromkeys(path.parent.name for path in event_files(folder)))):
                with atomic_write(daily_file(folder, day)) as draft:
                    ArchiveTable(folder, slice(now.index(day), now.index(day) + 1), refunds).write_parquet(
                        draft
                    )
        done[day] = last
        with atomic_write(folder / PROGRESS) as draft:
            draft.write_bytes(orjson.dumps(done))


def _changed(folder: Path, files: list[Path], done: dict[str, int]) -> tuple[int, set[str]]:
    """The position of the last event, and the exported days that events up to it have outdated."""
    days, reach = list(dict.fromkeys(path.parent.name for path in files)), read_settings(folder).reach
    since, last, stale = min(done.values(), default=None), 0, set[str]()
    named: dict[str, list[pa.Array]] = defaultdict(list)  # sessions of newer events, by day they may be in
    for path in reversed(files):
        events = read_events(path, ["id", "session_id", "began"])
        places = pa.array(map(position, events["id"].to_pylist()), pa.uint64())
        last = max(last, places[-1].as_py())
        index = days.index(path.parent.name)
        refunded = set(
            compute.drop_null(events["began"]).to_pylist() if "began" in events.schema.names else ()
        )
        # A decision is filed by the stream's clock, which may have passed midnight.
        near = {day_name(int(began // DAY) + shift) for began in refunded for shift in (-1, 0, 1)}
        for day in done.keys() & near.union(days[max(0, index - reach) : index + 1]):
            newer = events["session_id"].filter(compute.greater(places, pa.scalar(done[day], pa.uint64())))
            named[day] += newer.chunks
            if len(newer) and day == path.parent.name:
                stale.add(day)
        if since is None or places[0].as_py() <= since:
            break
    for day in named.keys() - stale:
        if len(sessions := pa.chunked_array(named[day], pa.string())):
            rows = read_events(daily_file(folder, day), ["session_id", "settled"])
            touched = compute.is_in(rows["session_id"].cast(pa.string()), sessions.combine_chunks())
            if compute.any(compute.or_(touched, compute.invert(rows["settled"]))).as_py():
                stale.add(day)
    return last, stale
