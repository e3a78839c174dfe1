"""The sidecar's heavy work. Each run is a process of its own, so archiving never waits for it."""

import os
import subprocess
import sys
import time

REST_FACTOR = 10  # A job's runs start this many times their length of CPU apart, however short its interval.
REDIS_VARIABLE = "OFFERPILOT_REDIS"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


class Job:
    """Runs one of the functions in `tasks.py` every so many seconds."""

    def __init__(self, seconds: float, task: str, *arguments: object, redis: str = "") -> None:
        self._command = [sys.executable, "-m", "offerpilot.sidecar.tasks", task, *map(str, arguments)]
        # A command line would show the URL's password to every user.
        self._environment = os.environ | ONE_THREAD | {REDIS_VARIABLE: redis}
        self._seconds, self._due, self._started = seconds, 0.0, 0.0
        self._process: subprocess.Popen[bytes] | None = None
        self.failures = 0

    def start(self) -> None:
        self._started = time.monotonic()
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, env=self._environment, start_new_session=True
        )

    def tend(self, wanted: bool = True) -> bool:
        """Note a finished run, and start the next if it is due. Returns whether one started."""
        now = time.monotonic()
        spent = _children_seconds()
        if self._process and self._process.poll() is not None:
            self.failures += self.stop()
            self._due = self._started + max(self._seconds, REST_FACTOR * (_children_seconds() - spent))
        if self._process or now < self._due or not wanted:
            return False
        self.start()
        return True

    def stop(self, patience: float | None = 0) -> bool:
        """End the current run, if any. Returns whether it failed or was cut short."""
        process, self._process = self._process, None
        if process is None:
            return False
        with process:
            try:
                process.wait(patience)
            except subprocess.TimeoutExpired:
                process.kill()
        return process.returncode != 0


def _children_seconds() -> float:
    """The CPU time of the children that have been waited for."""
    times = os.times()
    return times.children_user + times.children_system
