"""Writing a file so that it is either whole or absent."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from offerpilot.errors import InputError


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a hidden path beside `path`, which durably replaces it if the block succeeds."""
    target = Path(path)
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {target}: it is not a regular file")
    new_folders = [folder for folder in target.parents if not folder.exists()]
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(6)}.tmp{target.suffix}")
    try:
        yield draft
        _sync(draft)
        draft.replace(target)
        for entry in (target, *new_folders):
            _sync(entry.parent)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path, older_than: float = 3600) -> None:
    """Delete the hidden files that killed writers left under a folder."""
    for draft in folder.rglob(f".{'[0-9a-f]' * 12}.tmp*"):
        with suppress(FileNotFoundError):
            if draft.stat().st_mtime < time.time() - older_than:
                draft.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
