"""One turn of retraining: finish what a killed turn began, watch the model it published, or try a new one."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from pyarrow import parquet

from offerpilot.archive import open_archive, read_settings
from offerpilot.archive.journal import Journal
from offerpilot.archive.layout import event_files
from offerpilot.columns.engine import literal
from offerpilot.files import remove_drafts
from offerpilot.logs import Log, read_log, read_logs
from offerpilot.logs.archived import NoSessionsError
from offerpilot.models.bundle import fingerprint, load_model, save_model
from offerpilot.models.model import Model
from offerpilot.retraining import gate
from offerpilot.service import admin
from offerpilot.service.published import published_model

MAX_SESSIONS = 1_000_000  # the latest are read; older ones live on as stand-ins
EVENTS_PER_SESSION = 2
WATCH_SESSIONS = 2 * gate.MAX_HELD
MODELS_KEPT = 5


def retrain(archive: Path, redis: str, every: float, history: Sequence[str] = ()) -> None:
    """Take whichever step is due. Of several callers on one archive, one works and the others return."""
    try:
        lock = FileLock(Journal(archive).folder / ".lock", blocking=False).acquire()
    except Timeout:
        return
    with lock:
        turn = _Turn(archive, redis, every, history)
        try:
            turn.take()
        except (gate.TooLittle, NoSessionsError) as lack:
            turn.journal.add("waiting", str(lack))
        except Exception as error:
            turn.journal.add("failed", str(error))
            raise


class _Turn:
    def __init__(self, archive: Path, redis: str, every: float, history: Sequence[str]) -> None:
        self._archive, self._redis, self._every, self._history = archive, redis, every, history
        self.journal, self._name = Journal(archive), read_settings(archive).campaign
        self._models, self._former = self.journal.folder / "models", self.journal.folder / "former"

    def take(self) -> None:
        remove_drafts(self.journal.folder, older_than=0)
        live = published_model(self._redis, self._name)
        last = self.journal.latest(
            "refused", "passed", "published", "kept", "worse", "rolled_back", "superseded"
        )
        step, model = last.get("step"), last.get("model")
        if step == "worse":
            return self._roll_back(last["model"])
        if step == "passed" and live.version in (model, last["live"]):
            return self._publish(last["model"], last["live"])
        if step in ("passed", "published") and live.version != model:
            self._give_way(model, live.version)
        elif step == "published" and not self._watch(live):
            return
        if self._due():
            self._challenge(live)

    def _due(self) -> bool:
        return time.time() >= self.journal.latest("refused", "passed").get("time", 0) + self._every

    def _challenge(self, live: Model) -> None:
        log, served = self._read(live)
        if (
            new := _after(log, self.journal.latest("refused", "passed").get("until", 0))
        ) < gate.LEAST_SESSIONS:
            raise gate.TooLittle(f"there are {new:,} new sessions, and it takes {gate.LEAST_SESSIONS}")
        history = read_logs(live.campaign, self._history) if self._history else None
        verdict = gate.contest(live, log, served, history)
        challenger = _stored(verdict.challenger)
        model, gain = challenger.version, verdict.gain
        self.journal.add("trained", f"model {model}, on {challenger.trained_on:,} sessions", model=model)
        facts = {"model": model, "live": live.version, "until": float(np.asarray(log.time)[-1])}
        facts |= {"sessions": verdict.sessions, "gain": gain.value, "error": gain.error}
        if verdict.objection:
            return self.journal.add("refused", f"{model} was not published: {verdict.objection}", **facts)
        save_model(challenger, self._models / model)
        save_model(_stored(verdict.live), self._former)
        self.journal.add(
            "passed", f"{model} predicts the latest {verdict.sessions:,} sessions better", **facts
        )
        self._publish(model, live.version)

    def _publish(self, model: str, replacing: str) -> None:
        live = admin.publish(self._models / model, redis=self._redis, replacing=replacing).settings.models[-1]
        if live != model:
            return self._give_way(model, live)
        self.journal.add("published", f"{model} replaces {replacing}", model=model, live=replacing)
        for folder in sorted(self._models.iterdir(), key=lambda path: path.stat().st_mtime)[:-MODELS_KEPT]:
            shutil.rmtree(folder)

    def _give_way(self, model: object, live: str) -> None:
        self.journal.add("superseded", f"someone else put {live} in service", model=model, live=live)

    def _watch(self, live: Model) -> bool:
        """Returns whether the model has come through."""
        log, served = self._read(live)
        sessions = min(served, WATCH_SESSIONS)
        gain = gate.watch(live, load_model(self._former), log[len(log) - served :][:sessions])
        facts = {"model": live.version, "sessions": sessions, "gain": gain.value, "error": gain.error}
        if gain.below_zero(gate.WATCH_ALPHA):
            self.journal.add("worse", f"{live.version} predicts worse than the model it replaced", **facts)
            self._roll_back(live.version)
        elif sessions == WATCH_SESSIONS or (
            self._due() and sessions >= self.journal.latest("passed")["sessions"]
        ):
            self.journal.add("kept", f"{live.version} was no worse over {sessions:,} sessions", **facts)
            return True
        return False

    def _roll_back(self, model: str) -> None:
        live = admin.rollback(redis=self._redis, campaign=self._name, replacing=model).settings.models[-1]
        self.journal.add("rolled_back", f"{live} is in service instead of {model}", model=model, live=live)

    def _read(self, live: Model) -> tuple[Log, int]:
        """The latest sessions, and how many came since `live` was first served, which it cannot have seen."""
        days, events = set(), 0
        for path in reversed(event_files(self._archive)):
            days.add(path.parent)
            if (events := events + parquet.read_metadata(path).num_rows) > EVENTS_PER_SESSION * MAX_SESSIONS:
                break
        table = open_archive(self._archive, len(days))
        log = read_log(live.campaign, table)[-MAX_SESSIONS:]
        own = table.where(f"model_version = {literal(live.version)}").read(times=["time"]).times["time"]
        return log, _after(log, np.nextafter(own.min(initial=np.inf), 0))


def _after(log: Log, time: float) -> int:
    return int(np.count_nonzero(np.asarray(log.time) > time))


def _stored(model: Model) -> Model:
    model = replace(model, posterior=replace(model.posterior, sessions=0))
    return replace(model, version=fingerprint(model))
