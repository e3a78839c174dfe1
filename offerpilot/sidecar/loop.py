"""The sidecar's main loop."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from os import PathLike
from pathlib import Path

from filelock import Timeout
from prometheus_client import CollectorRegistry, start_http_server
from redis import RedisError

from offerpilot.archive.journal import JournalMetrics
from offerpilot.archive.layout import is_archive, write_settings
from offerpilot.archive.locks import events_lock, sidecar_lock
from offerpilot.archive.store import EventStore
from offerpilot.campaign import Campaign, CampaignSource
from offerpilot.campaign.durations import seconds
from offerpilot.errors import InputError
from offerpilot.files import remove_drafts
from offerpilot.progress import progress
from offerpilot.service.runtime.upkeep import Upkeep
from offerpilot.sidecar.archiver import BATCH_EVENTS, Archiver
from offerpilot.sidecar.jobs import Job
from offerpilot.sidecar.metrics import SidecarMetrics
from offerpilot.sidecar.tasks import campaign_of

FLUSH_SECONDS = 1.0
REWRITE_RATE = 2 << 20  # bytes a second; writes are spaced out as the newest file grows, to six seconds
EXPORT_SECONDS = 60.0
DELETE_SECONDS = 3600.0
RETRAIN_SECONDS = 600.0  # between looks at whether a step of retraining is due
WARNING_SECONDS = 300.0  # between reminders that archiving still fails
LAST_WORK_SECONDS = 4.0  # for the last batches at shutdown, and again for the last export

logger = logging.getLogger(__name__)


def run_sidecar(
    model: CampaignSource,
    redis: str,
    archive: str | PathLike[str],
    *,
    policies: Sequence[str] = ("bandit",),
    every: float = 3600,
    days: int = 7,
    retrain: str | None = None,
    history: Sequence[str | PathLike[str]] = (),
    keep_days: int | None = None,
    host: str = "127.0.0.1",
    port: int | None = 9108,
    once: bool = False,
    stop: threading.Event | None = None,
) -> None:
    """Archive until `stop` is set, and evaluate `policies` on the latest `days` days each `every` seconds.

    `retrain` is a duration such as "1d", and `history` the logs that the first model was trained on.
    With `once`, archive what is in the stream, run each job, and return. No port is bound if `port` is None.
    """
    campaign, folder, stop = campaign_of(model), Path(archive), stop or threading.Event()
    _check_schedule(campaign, policies, every, days)
    if policies and isinstance(model, Campaign):
        raise InputError("evaluations read the campaign afresh, so give its file or the model's folder")
    Upkeep(retrain, history, keep_days).checked()
    folder.mkdir(parents=True, exist_ok=True)
    jobs = {"export": Job(EXPORT_SECONDS, "export", folder)}
    if keep_days is not None:
        jobs = {"delete": Job(DELETE_SECONDS, "delete", folder, keep_days), **jobs}
    if policies:
        jobs["evaluate"] = Job(every, "evaluate", folder, model, days, *policies)
    if retrain:
        period = seconds(retrain)
        jobs["retrain"] = Job(min(period, RETRAIN_SECONDS), "retrain", folder, period, *history, redis=redis)
    metrics = SidecarMetrics(campaign.name, folder, jobs)
    with ExitStack() as cleanup:
        sidecar = _Sidecar(campaign, redis, metrics)
        cleanup.callback(sidecar.lock.release)
        for job in jobs.values():
            cleanup.callback(job.stop)
        if once:
            sidecar.run_once()
            return
        if port is not None:
            registry = CollectorRegistry()
            registry.register(metrics)
            registry.register(JournalMetrics(campaign.name, folder))
            server, _ = start_http_server(port, host, registry)
            cleanup.callback(server.server_close)
            cleanup.callback(server.shutdown)
        sidecar.run(stop)


def _check_schedule(campaign: Campaign, policies: Sequence[str], every: float, days: int) -> None:
    if not every > 0 or days < 1:
        raise InputError("the time between evaluations and their number of days must be above 0")
    for policy in policies:
        if policy.startswith("always:"):
            campaign.offer_index(policy.removeprefix("always:"))
        elif policy not in ("bandit", "logged", "uniform") and not policy.startswith("model:"):
            raise InputError(
                f"unknown policy {policy!r}; use bandit, logged, uniform, always:ID or model:DIR"
            )


class _Sidecar:
    """Of several sidecars on one folder, the one with the lock archives and the others stand by."""

    def __init__(self, campaign: Campaign, url: str, metrics: SidecarMetrics) -> None:
        self._campaign, self._url, self._metrics = campaign, url, metrics
        self._folder, self._jobs = metrics.folder, metrics.jobs
        self.lock = sidecar_lock(self._folder)
        self._archiver: Archiver | None = None
        self._warned = -math.inf

    def run(self, stop: threading.Event) -> None:
        export, exported = self._jobs["export"], -1
        while not stop.is_set():
            behind = self._try_step()
            if export.tend(self._archiver is not None and self._metrics.archived != exported):
                exported = self._metrics.archived
            for job in set(self._jobs.values()) - {export}:
                job.tend(is_archive(self._folder) and not behind)
            if not behind:
                size = self._archiver.store.rewritten_bytes if self._archiver else 0
                stop.wait(max(FLUSH_SECONDS, size / REWRITE_RATE))
        deadline = time.monotonic() + LAST_WORK_SECONDS
        while self._try_step() and time.monotonic() < deadline:
            pass
        if self._archiver and (export.stop() or self._metrics.archived != exported):
            export.start()
            export.stop(LAST_WORK_SECONDS)

    def run_once(self) -> None:
        try:
            with progress("Archiving"):
                while self._step():
                    pass
        except RedisError as error:
            raise InputError(f"cannot reach Redis: {error}") from None
        for name, job in self._jobs.items():
            job.start()
            if job.stop(None):
                raise InputError(f"the events are archived, but the {name} job failed")

    def _step(self) -> bool:
        """Archive a batch, and return whether more is waiting."""
        if self._archiver and not is_archive(self._folder):
            self._folder.mkdir(exist_ok=True)  # Never its parent: that may be a disk that has yet to return.
            logger.warning("%s was removed; starting a new archive there", self._folder)
            write_settings(self._folder, self._archiver.store.settings)
            self._archiver = None
            self.lock.release()
        if self._archiver is None:
            if not self.lock.is_locked:
                with suppress(Timeout):
                    self.lock.acquire()
            if not self.lock.is_locked:
                return False
            with events_lock(self._folder):
                self._archiver = Archiver(EventStore(self._folder, self._campaign), self._url)
            remove_drafts(self._folder)
        count = self._archiver.step()
        self._metrics.archived += count
        if count < BATCH_EVENTS:
            self._metrics.caught_up = time.time()
        return count >= BATCH_EVENTS

    def _try_step(self) -> bool:
        try:
            behind = self._step()
        except (RedisError, OSError) as error:
            if time.monotonic() > self._warned + WARNING_SECONDS:
                logger.warning("Cannot archive, so events wait in Redis; will keep trying: %s", error)
                self._warned = time.monotonic()
            self._metrics.failures += 1
            return False
        if self._warned > -math.inf:
            logger.info("Archiving again")
            self._warned = -math.inf
        return behind
