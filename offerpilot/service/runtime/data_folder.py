"""The folder where a lone server's Redis keeps the books."""

import os
import socket
import sys
import time
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import orjson
from filelock import FileLock, Timeout

from offerpilot.errors import InputError
from offerpilot.files import atomic_write

FORMAT = 1
LOCK_SECONDS = 5.0
FLUSH_BYTES = 2**18  # a busy second's writes, flushed at once, would hold Redis up for milliseconds
LOGS = "appendonlydir"


class DataFolder:
    """Held by one server at a time, for the length of a `with` block."""

    def __init__(self, data_dir: str | PathLike[str]) -> None:
        self.path = Path(data_dir).absolute() / "redis"
        self._flushed = 0  # the size of the log then

    def __enter__(self) -> Self:
        self._hold()
        # The Redis of a killed server outlives its lock.
        deadline = time.monotonic() + LOCK_SECONDS
        while _listens(self.own_url() or ""):
            if time.monotonic() > deadline:
                self.__exit__()
                raise self._taken()
            time.sleep(0.05)
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._held)
        self._lock.release()

    def note(self) -> dict[str, Any]:
        """The `server` that made these files, and the `url` where it last ran."""
        path = self.path / "server.json"
        return orjson.loads(path.read_bytes()) if path.exists() else {}

    def own_url(self) -> str | None:
        """Where the Redis of this folder last ran. The note in a copy of a folder names the original's."""
        note = self.note()
        if note and note.get("inode", inode := self.path.stat().st_ino) == inode:
            return note["url"]
        return None

    def write_note(self, server: str, url: str) -> None:
        note = {"format": FORMAT, "server": server, "url": url, "inode": self.path.stat().st_ino}
        with atomic_write(self.path / "server.json") as draft:
            draft.write_bytes(orjson.dumps(note))

    def intact(self) -> bool:
        """Whether what Redis appends would be found at this path after a restart."""
        return self._in_place() and any(self.path.glob(f"{LOGS}/*.incr.aof"))

    def flush(self, *, wait: bool) -> None:
        """Send Redis's log on its way to disk, and with `wait` see it arrive.

        Its own `everysec` holds writes back in memory while a flush runs, where `kill -9` would lose them.
        """
        for path in self.path.glob(f"{LOGS}/*.incr.aof"):
            with suppress(FileNotFoundError), open(path, "rb") as log:  # a rewrite may remove the file
                if wait:
                    os.fsync(log.fileno())
                size = path.stat().st_size
                if sys.platform == "linux" and (wait or size - self._flushed >= FLUSH_BYTES):
                    self._flushed = size
                    os.posix_fadvise(log.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def reclaim(self) -> None:
        """Hold the folder that is at this path now. Books that came with it are set aside."""
        if self._in_place():
            return
        lock, held = self._lock, self._held
        self._hold()
        os.close(held)
        lock.release()
        if (self.path / LOGS).exists():
            (self.path / LOGS).rename(self.path / f"{LOGS}-replaced-{int(time.time())}")

    def _hold(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(self.path / "lock", thread_local=False)
        try:
            lock.acquire(LOCK_SECONDS)
        except Timeout:
            raise self._taken() from None
        # While the folder is open, no other can get its inode.
        self._lock, self._held = lock, os.open(self.path, os.O_RDONLY)

    def _taken(self) -> InputError:
        return InputError(
            f"another server is using {self.path.parent}; stop it, or choose another --data-dir"
        )

    def _in_place(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(self._held), self.path.stat())
        return False


def _listens(url: str) -> bool:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        probe.connect(unquote(urlsplit(url).path))
        return True
    return False
