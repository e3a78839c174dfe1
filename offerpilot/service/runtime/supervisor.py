"""Helper programs that live exactly as long as the server does."""

import logging
import subprocess
import threading
from collections.abc import Sequence
from typing import Any, Self

# The program replaces the shell, and a subshell stops it when our end of the pipe closes, which
# happens even if we are killed outright.
TETHER = 'exec 3<&0; (read _ <&3; kill $$ 2>/dev/null) >/dev/null 2>&1 & exec "$@" 3<&- </dev/null'
RESTART_SECONDS = 1.0
STOP_SECONDS = 60.0

log = logging.getLogger("offerpilot")


class Child:
    """Runs a command for the length of a `with` block, and starts it again if it dies."""

    def __init__(self, name: str, command: Sequence[str], *, restart: bool = True, **options: Any) -> None:
        self.name, self._command, self._options = name, ["sh", "-c", TETHER, "sh", *command], options
        self.deaths, self._restart = 0, restart
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._start()
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._watcher.join()
        self._release()
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()

    def _start(self) -> None:
        # In a session of its own, Ctrl-C does not reach it before the server has drained.
        self.process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, start_new_session=True, **self._options
        )

    def _release(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def _watch(self) -> None:
        while self._restart and not self._stopping.wait(0.1):
            if self.process.poll() is not None:
                self._release()
                self.deaths += 1
                if not self._stopping.wait(min(RESTART_SECONDS * self.deaths, 30)):
                    log.warning(
                        "%s stopped with code %s; starting it again", self.name, self.process.returncode
                    )
                    self._start()
