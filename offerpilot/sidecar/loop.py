"""The sidecar's main loop."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from os import PathLike
from pathlib import Path

from filelock import BaseFileLock, Timeout
from prometheus_client import CollectorRegistry, start_http_server
from redis import RedisError

from offerpilot.archive import is_archive
from offerpilot.archive.locks import sidecar_lock
from offerpilot.archive.store import EventStore
from offerpilot.campaign import Campaign
from offerpilot.errors import InputError
from offerpilot.files import remove_drafts
from offerpilot.progress import progress
from offerpilot.sidecar.archiver import BATCH_EVENTS, Archiver
from offerpilot.sidecar.jobs import Job, campaign_of
from offerpilot.sidecar.metrics import SidecarMetrics

FLUSH_SECONDS = 1.0
EXPORT_SECONDS = 60.0
LAST_WORK_SECONDS = 4.0  # for the last batches at shutdown, and again for the last export

logger = logging.getLogger(__name__)


def run_sidecar(
    model: str | PathLike[str],
    redis: str,
    archive: str | PathLike[str],
    *,
    policies: Sequence[str] = ("bandit",),
    every: float = 3600,
    days: int = 7,
    host: str = "127.0.0.1",
    port: int | None = 9108,
    once: bool = False,
    stop: threading.Event | None = None,
) -> None:
    """Archive until `stop` is set, and evaluate `policies` on the latest `days` days each `every` seconds.

    With `once`, archive what is in the stream, evaluate, and return. No port is bound if `port` is None.
    """
    campaign, folder, stop = campaign_of(model), Path(archive), stop or threading.Event()
    _check_schedule(campaign, policies, every, days)
    folder.mkdir(parents=True, exist_ok=True)
    jobs = {"export": Job(EXPORT_SECONDS, "export", folder)}
    if policies:
        jobs["evaluate"] = Job(every, "evaluate", folder, model, days, *policies)
    metrics = SidecarMetrics(campaign.name, folder, jobs)
    with ExitStack() as cleanup:
        lock = sidecar_lock(folder)
        cleanup.callback(lock.release)
        sidecar = _Sidecar(campaign, redis, metrics, lock)
        for job in jobs.values():
            cleanup.callback(job.stop)
        if once:
            sidecar.run_once()
            return
        if port is not None:
            registry = CollectorRegistry()
            registry.register(metrics)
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
        elif policy not in ("bandit", "logged", "uniform"):
            raise InputError(f"unknown policy {policy!r}; use bandit, logged, uniform or always:ID")


class _Sidecar:
    """Of several sidecars on one folder, the one with the lock archives and the others stand by."""

    def __init__(self, campaign: Campaign, url: str, metrics: SidecarMetrics, lock: BaseFileLock) -> None:
        self._campaign, self._url, self._metrics, self._lock = campaign, url, metrics, lock
        self._folder, self._jobs = metrics.folder, metrics.jobs
        self._archiver: Archiver | None = None
        self._failing = False

    def run(self, stop: threading.Event) -> None:
        export, exported = self._jobs["export"], -1
        while not stop.is_set():
            behind = self._try_step()
            if export.tend(self._archiver is not None and self._metrics.archived != exported):
                exported = self._metrics.archived
            if "evaluate" in self._jobs:
                self._jobs["evaluate"].tend(is_archive(self._folder) and not behind)
            if not behind:
                stop.wait(FLUSH_SECONDS)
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
        if self._archiver is None:
            with suppress(Timeout):
                self._lock.acquire()
            if not self._lock.is_locked:
                return False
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
            if not self._failing:
                logger.warning("cannot archive, and will keep trying: %s", error)
            self._failing = True
            self._metrics.failures += 1
            return False
        self._failing = False
        return behind
