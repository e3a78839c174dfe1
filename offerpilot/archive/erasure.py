"""Removing a member, or old days, from the archive. After a kill, doing it again finishes the job."""

import shutil
import time
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
from pyarrow import compute, parquet

from offerpilot.archive.events import FIELDS, read_events, write_events
from offerpilot.archive.layout import (
    CONTEXT,
    DAY,
    EVENTS,
    daily_file,
    day_name,
    event_files,
    read_settings,
    write_settings,
)
from offerpilot.archive.locks import days_lock, events_lock
from offerpilot.archive.search import files_with
from offerpilot.files import atomic_write, remove_drafts


def erase_from_events(path: Path, member_id: str, per: str | None) -> None:
    """Blank the member's id, context and explanation in one file of events."""
    table = read_events(path)
    theirs = compute.equal(table["member_id"], member_id).fill_null(False)
    if not compute.any(theirs).as_py():
        return
    columns = dict(zip(table.column_names, table.columns, strict=True))
    left = {"forgotten": theirs, "segment": columns.get(f"{CONTEXT}{per}", pa.nulls(len(table)))}
    for name, values in left.items():
        others = columns.get(name, pa.nulls(len(table), FIELDS[name]))
        columns[name] = compute.if_else(theirs, values.cast(FIELDS[name]), others)
    private = [name for name in columns if name in ("member_id", "why") or name.startswith(CONTEXT)]
    write_events(path, _blanked(pa.table(columns), theirs, private))


def erase_from_days(folder: Path, member_id: str, holding: Iterable[Path]) -> None:
    """Blank the member in the daily files, given the files of events that hold them. Needs `days_lock`."""
    days, reach = sorted({path.parent.name for path in event_files(folder)}), read_settings(folder).reach
    places = {days.index(path.parent.name) for path in holding}
    near = {day for place in places for day in days[max(0, place - reach) : place + 1]}
    clear = {daily_file(folder, day) for day in days if day not in near}
    for day_folder in folder.glob("date=*"):
        remove_drafts(day_folder, older_than=0)
    for path in files_with(
        sorted(set(folder.glob("date=*/sessions.parquet")) - clear), "member_id", member_id
    ):
        table = read_events(path)
        features = table.column_names[table.column_names.index("segment") + 1 :]
        theirs = compute.equal(table["member_id"], member_id).fill_null(False)
        with atomic_write(path) as draft:
            parquet.write_table(_blanked(table, theirs, ["member_id", *features]), draft, compression="zstd")


def delete_old_days(folder: Path, keep_days: int) -> list[str]:
    """Delete, and name, the days that ended more than `keep_days` days ago."""
    first_kept = day_name(max(0, int(time.time() // DAY) - keep_days))
    with days_lock(folder), events_lock(folder):
        present = [*(folder / EVENTS).glob("[0-9]*"), *folder.glob("date=*")]
        old = sorted({day for path in present if (day := path.name.removeprefix("date=")) < first_kept})
        if old:
            write_settings(folder, read_settings(folder)._replace(deleted_through=old[-1]))
        for day in old:
            for path in filter(Path.exists, (daily_file(folder, day).parent, folder / EVENTS / day)):
                shutil.rmtree(path)
    return old


def _blanked(table: pa.Table, rows: pa.ChunkedArray, names: Iterable[str]) -> pa.Table:
    for name in names:
        blank = compute.if_else(rows, pa.scalar(None, table[name].type), table[name])
        table = table.set_column(table.column_names.index(name), name, blank)
    return table
