"""Run a replica's workers."""

import logging
import os
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import orjson

from offerpilot.errors import InputError
from offerpilot.service.runtime.supervisor import POLL_SECONDS, Child, private_folder

ORDERS_VARIABLE = "OFFERPILOT_WORKER"  # a command line would show the secrets to every user
METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

log = logging.getLogger("offerpilot")


class Orders(NamedTuple):
    redis_url: str
    campaign_name: str
    api_key: str | None
    keep_alive: int
    archive: str | None = None  # a lone server's


def run_workers(count: int, orders: Orders, listener: socket.socket, announce: Callable[[], object]) -> None:
    """Serve until a signal ends this process. Calls `announce` once every worker answers."""
    if count == 1:
        os.environ.pop(METRICS_VARIABLE, None)
        from offerpilot.service.runtime.worker import work

        return work(orders, listener, announce)
    with ExitStack() as stack:
        metrics = Path(stack.enter_context(private_folder()))
        (marker := metrics / "marker").touch()
        news, ready = map(stack.enter_context, socket.socketpair())
        news.settimeout(POLL_SECONDS)
        shared = listener.fileno(), ready.fileno()
        variables = {
            ORDERS_VARIABLE: orjson.dumps([list(orders), *shared]).decode(),
            METRICS_VARIABLE: str(metrics),
        }
        command = [sys.executable, "-m", "offerpilot.service.runtime.worker"]
        workers = [
            Child("A worker", command, env=os.environ | variables, pass_fds=shared) for _ in range(count)
        ]
        for worker in workers:
            stack.enter_context(worker)
        stack.callback(listener.close)
        for worker in workers:
            stack.callback(worker.ask_to_stop)  # so that all drain at once

        while count:
            count -= _heard(news)
            if any(worker.deaths for worker in workers):
                raise InputError("a worker did not start; the log above says why")
        announce()
        while True:
            _heard(news)
            if not marker.exists():
                log.warning(
                    "%s was removed; restarting each worker, so that its metrics count again", metrics
                )
                metrics.mkdir(mode=0o700, exist_ok=True)
                marker.touch()
                _renew(workers, news)


def _heard(news: socket.socket) -> bool:
    """Whether a worker has said that it is ready."""
    with suppress(TimeoutError):
        return bool(news.recv(1))
    return False


def _renew(workers: list[Child], news: socket.socket) -> None:
    for worker in workers:
        worker.process.terminate()
        while not _heard(news):
            pass
