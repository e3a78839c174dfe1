"""Programs that live exactly as long as the server does: its workers, its Redis and its archiver."""

import logging
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

# The program replaces the shell, and a subshell stops it when our end of the pipe closes, which
# happens even if we are killed outright. It reads the pipe as its descriptor 2, since the shell takes
# its 0, and any higher one may be meant for the program.
TETHER = '{ (read _ <&2; kill $$) >/dev/null & } 2<&0; exec "$@" </dev/null'
POLL_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 30.0  # before a restart; the pause is the last one doubled, unless it ran this long
STOP_SECONDS = 60.0
MEMORY_FOLDER = "/dev/shm"

log = logging.getLogger("offerpilot")


class Child:
    """Runs a command for the length of a `with` block, and starts it again if it dies."""

    def __init__(self, name: str, command: Sequence[str], *, restart: bool = True, **options: Any) -> None:
        self.name, self._command, self._options = name, ["sh", "-c", TETHER, "sh", *command], options
        self.deaths, self._restart = 0, restart
        self._stopping, self._turn = threading.Event(), threading.Lock()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._start()
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.ask_to_stop()
        self._end()

    def ask_to_stop(self) -> None:
        self._stopping.set()
        self._watcher.join()
        self._release()

    @contextmanager
    def stopped(self, *, kill: bool = False) -> Iterator[None]:
        """End the program, and keep it from starting again until after the block."""
        with self._turn:
            if kill:
                self.process.kill()
            self._end()
            yield

    def _start(self) -> None:
        # In a session of its own, Ctrl-C does not reach it before the server has drained.
        self.process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, start_new_session=True, **self._options
        )

    def _release(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def _end(self) -> None:
        self._release()
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()

    def _watch(self) -> None:
        pause, started = 0.0, time.monotonic()
        while self._restart and not self._stopping.wait(POLL_SECONDS):
            if self.process.poll() is None or self._turn.locked():
                continue
            self._release()
            self.deaths += 1
            steady = time.monotonic() - started > LONGEST_PAUSE_SECONDS
            pause = POLL_SECONDS if steady else min(2 * pause + POLL_SECONDS, LONGEST_PAUSE_SECONDS)
            if self._stopping.wait(pause) or not self._turn.acquire(blocking=False):
                continue
            log.warning("%s stopped with code %s; starting it again", self.name, self.process.returncode)
            try:
                started = time.monotonic()
                self._start()
            except OSError as error:
                log.warning("%s cannot start: %s", self.name, error)
            finally:
                self._turn.release()


def private_folder() -> tempfile.TemporaryDirectory[str]:
    """A short path for what lasts as long as the server: in memory if possible, where no cleaner looks."""
    parent = MEMORY_FOLDER if os.access(MEMORY_FOLDER, os.W_OK) else None
    return tempfile.TemporaryDirectory(prefix="offerpilot-", dir=parent, ignore_cleanup_errors=True)
