"""Run one function over many items, here or on a Dask cluster."""

import multiprocessing
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from threadpoolctl import threadpool_limits

from offerpilot.errors import InputError
from offerpilot.progress import progress

MAX_LOCAL_WORKERS = 256
CONNECT_SECONDS = 10
WORKER_SECONDS = 600  # A cluster that scales from nothing may need minutes for its first machine.


def map_tasks[Item, Answer](
    function: Callable[[Item], Answer],
    items: Iterable[Item],
    scheduler: str | None = None,
    description: str = "tasks",
) -> list[Answer]:
    """Apply `function` to each item and return the answers in order.

    `scheduler` is None to stay in this process, `local:N` for N worker processes on this machine, or
    the address of a Dask scheduler whose workers have offerpilot installed.
    """
    items = list(items)
    with connected(scheduler) as workers:
        if workers:
            return workers.gather(workers.submit(function, items), description)
        answers = []
        with progress(description, len(items)) as bar:
            for item in items:
                answers.append(function(item))
                bar.update(1)
        return answers


class Workers:
    """A connection to a Dask cluster. An answer stays on its worker, where later tasks can use it."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def submit(self, function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
        """A future for each set of arguments, which may themselves be futures."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # The function travels once, however much data it closes over. Unlike scattered data, a task
            # asks an adaptive cluster for a worker, and survives that worker's retirement.
            shared = self._client.submit(_itself, function, pure=False)
            return [
                self._client.submit(_on_one_thread, shared, *each, pure=False)
                for each in zip(*arguments, strict=True)
            ]

    def gather(self, futures: list[Any], description: str) -> list[Any]:
        with progress(description, len(futures)) as bar:
            try:
                self._client.wait_for_workers(1, timeout=WORKER_SECONDS)
            except TimeoutError:
                raise InputError(f"no worker joined the Dask cluster in {WORKER_SECONDS} seconds") from None
            for future in _distributed().as_completed(futures, loop=self._client.loop):
                if future.status != "finished":
                    future.result()  # Raises a task's error without waiting for the rest.
                bar.update(1)
            return self._client.gather(futures)


def _itself[Item](value: Item) -> Item:
    return value


def _on_one_thread[Answer](function: Callable[..., Answer], *arguments: Any) -> Answer:
    """Dask already runs a task per core; native thread pools on top of that only contend."""
    with threadpool_limits(1):
        return function(*arguments)


@contextmanager
def connected(scheduler: str | None) -> Iterator[Workers | None]:
    """The workers of a scheduler, or None without one."""
    with cluster(scheduler) as address:
        if address is None:
            yield None
            return
        try:
            client = _distributed().Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except InputError:
            raise
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address!r}: {error}") from error
        with client:
            yield Workers(client)


@contextmanager
def cluster(scheduler: str | None) -> Iterator[str | None]:
    """Start `local:N` and yield its address, so that several maps can share it. Others pass through."""
    if scheduler is None or not scheduler.startswith("local:"):
        yield scheduler
        return
    count = scheduler.removeprefix("local:")
    if not count.isdecimal() or not 1 <= int(count) <= MAX_LOCAL_WORKERS:
        raise InputError(f"{scheduler!r}: local:N takes from 1 to {MAX_LOCAL_WORKERS} workers")
    if multiprocessing.current_process().daemon:
        raise InputError(
            f"a pool's worker cannot start the processes of {scheduler!r}; leave the scheduler out"
        )
    with _distributed().LocalCluster(
        n_workers=int(count),
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as local:
        yield local.scheduler_address


def _distributed() -> Any:
    try:
        import distributed
    except ImportError as error:
        raise InputError("a scheduler needs Dask: pip install 'offerpilot[dask]'") from error
    return distributed
