"""The sidecar's heavy work. Each run is a process of its own, so archiving never waits for it."""

import os
import subprocess
import sys
import time
from pathlib import Path

import orjson

from offerpilot.archive import open_archive
from offerpilot.campaign import Campaign, load_campaign
from offerpilot.errors import InputError
from offerpilot.files import atomic_write

EVALUATION = "_evaluation.json"
REPORT = "_evaluation.html"
EVALUATION_FORMAT = 1
REST_FACTOR = 10  # A job rests for this many times its own length, however short its interval.


class Job:
    def __init__(self, seconds: float, *arguments: object) -> None:
        self._command = [sys.executable, "-m", __name__, *map(str, arguments)]
        self._seconds, self._due, self._started = seconds, 0.0, 0.0
        self._process: subprocess.Popen[bytes] | None = None
        self.failures = 0

    def start(self) -> None:
        self._started = time.monotonic()
        self._process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, start_new_session=True)

    def tend(self, wanted: bool = True) -> bool:
        """Note a finished run, and start the next if it is due. Returns whether one started."""
        now = time.monotonic()
        if self._process and self._process.poll() is not None:
            self.failures += self._process.returncode != 0
            self._due = self._started + max(self._seconds, REST_FACTOR * (now - self._started))
            self._process = None
        if self._process or now < self._due or not wanted:
            return False
        self.start()
        return True

    def stop(self, patience: float | None = 0) -> bool:
        """End the current run, if any. Returns whether it was cut short."""
        if self._process is None:
            return False
        try:
            self._process.wait(patience)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        cut_short, self._process = self._process.returncode != 0, None
        return cut_short


def campaign_of(source: str | os.PathLike[str]) -> Campaign:
    """The campaign in a model's folder or a campaign file."""
    if not Path(source).is_dir():
        return load_campaign(source)
    from offerpilot.models.bundle import load_model

    return load_model(source).campaign


def evaluate_archive(folder: Path, source: str, days: str, *policies: str) -> None:
    """Store each policy's evaluation on the latest days, or why there is none yet."""
    from offerpilot.offline_eval.evaluation import evaluate

    campaign, sessions = campaign_of(source), open_archive(folder, int(days))
    results, refusals = {}, {}
    for policy in policies:
        try:
            evaluation = evaluate(campaign, sessions, policy=policy)
        except InputError as error:
            refusals[policy] = str(error)
            print(f"offerpilot: {policy} was not evaluated: {error}", file=sys.stderr)
            continue
        results[policy] = evaluation.to_dict()
        if policy == policies[0]:
            evaluation.write_report(folder / REPORT)
    document = {"format": EVALUATION_FORMAT, "time": time.time(), "policies": results, "refusals": refusals}
    with atomic_write(folder / EVALUATION) as draft:
        draft.write_bytes(orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY))


def main(job: str, folder: str, *arguments: str) -> None:
    os.nice(10)
    try:
        if job == "evaluate":
            evaluate_archive(Path(folder), *arguments)
        else:
            from offerpilot.archive.export import export_sessions

            export_sessions(Path(folder))
    except (InputError, OSError) as error:
        sys.exit(f"offerpilot: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
