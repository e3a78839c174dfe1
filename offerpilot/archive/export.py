"""The joined sessions as daily Parquet files, for tools that cannot join the events themselves."""

import os
from pathlib import Path

from offerpilot.archive import event_files, read_settings
from offerpilot.archive.sessions import ArchiveTable
from offerpilot.files import atomic_write


def export_sessions(folder: Path) -> None:
    """Rewrite each day that a newer event may have changed. A file takes the date of the events it saw."""
    written = {path.parent.name: path.stat().st_mtime_ns for path in event_files(folder)}
    times, reach = list(written.values()), read_settings(folder).reach
    for index, day in enumerate(written):
        path, newest = folder / f"date={day}" / "sessions.parquet", max(times[index : index + reach + 1])
        if not path.exists() or path.stat().st_mtime_ns != newest:
            with atomic_write(path) as draft:
                ArchiveTable(folder, slice(index, index + 1)).write_parquet(draft)
                os.utime(draft, ns=(newest, newest))
