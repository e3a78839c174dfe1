"""Files named by a path or a lake's URL. One that is written is either whole or absent."""

import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from offerpilot import lake
from offerpilot.errors import InputError

type Place = str | os.PathLike[str]
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLES = (".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson")


def location(path: Place) -> str:
    """A path or URL as text that is safe to show. `pathlib` makes one slash of a URL's two."""
    text = os.fspath(path).removeprefix("file://")
    text = re.sub(rf"^({'|'.join(lake.PROTOCOLS)}|https?|gs):/(?!/)", r"\1://", text)
    return lake.checked(text) if re.match(r"\w\w+://", text) else text


def is_url(path: Place) -> bool:
    return re.match(r"\w\w+://", location(path)) is not None


def inside(folder: Place, name: str) -> str:
    return (
        f"{location(folder).rstrip('/')}/{name}" if is_url(folder) else os.path.join(location(folder), name)
    )


def without_sheet(path: str) -> tuple[str, str]:
    """ "book.xlsx#May" as the file and the sheet, which is "" if none is named."""
    named = re.fullmatch(rf"(?i)(.*?(?:{'|'.join(map(re.escape, WORKBOOKS))}))#([^/]*)", path)
    return (named[1], named[2]) if named else (path, "")


def exists(path: Place) -> bool:
    return lake.exists(location(path)) if is_url(path) else os.path.exists(location(path))


def open_bytes(path: Place) -> AbstractContextManager[IO[bytes]]:
    return lake.opened(location(path)) if is_url(path) else open(location(path), "rb")


def read_bytes(path: Place) -> bytes:
    with open_bytes(path) as file:
        return file.read()


@contextmanager
def local_copy(path: Place) -> Iterator[Path]:
    """The file itself, or a temporary copy of one in a lake."""
    if not is_url(path):
        yield Path(location(path))
        return
    with TemporaryDirectory(prefix="offerpilot-") as folder:
        copy = Path(folder, f"copy{Path(path).suffix}")
        lake.download(location(path), copy)
        yield copy


def keep_inputs(output: Place | None, inputs: Iterable[object]) -> None:
    """Refuse an output that would replace an input, or be read as part of an input's folder."""
    if output is None:
        return
    target = identity(output)
    for given in (path for path in inputs if isinstance(path, str | os.PathLike)):
        source = identity(without_sheet(location(given))[0])
        # Hard links, and disks that ignore case, give one file several real paths.
        same = os.path.exists(target) and os.path.isfile(source) and os.path.samefile(target, source)
        if same or (target == source and is_url(given) and Path(target).suffix):
            raise InputError(f"{output} would replace the input {given}; write it elsewhere")
        if target.startswith(f"{source}/") and target.lower().endswith(TABLES):
            raise InputError(f"{output} would become part of the input {given}; write it elsewhere")


def identity(path: Place) -> str:
    """The same for every way to name one file."""
    return lake.identity(location(path)) if is_url(path) else Path(location(path)).resolve().as_posix()


@contextmanager
def atomic_write(path: Place) -> Iterator[Path]:
    """Yield a hidden local path, whose file durably replaces `path` if the block succeeds."""
    if is_url(path):
        with TemporaryDirectory(prefix="offerpilot-") as folder:
            draft = Path(folder, f"draft{Path(path).suffix}")
            yield draft
            lake.upload(draft, location(path))
        return
    target = Path(location(path))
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
    if os.name == "nt" and path.is_dir():  # Windows syncs only files, and only those open for writing
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
