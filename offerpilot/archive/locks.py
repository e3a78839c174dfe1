"""The locks that keep the sidecar, its export and `forget` from undoing each other's writes."""

from pathlib import Path

from filelock import BaseFileLock, FileLock


def sidecar_lock(folder: Path) -> BaseFileLock:
    """Held by the one sidecar that archives to this folder, for as long as it runs."""
    return FileLock(folder / ".lock", blocking=False)


def events_lock(folder: Path) -> BaseFileLock:
    """Held while events move from the stream to the newest file, or either is rewritten."""
    return FileLock(folder / ".events.lock")


def days_lock(folder: Path) -> BaseFileLock:
    """Held while any other file is written, rewritten or deleted. Take it before `events_lock`."""
    return FileLock(folder / ".days.lock")
