"""Run one function over many items, here or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from offerpilot.errors import InputError
from offerpilot.progress import progress

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MAX_LOCAL_WORKERS = 256
CONNECT_SECONDS = 10


def map_tasks(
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
    with progress(description, len(items)) as bar:
        if scheduler is None:
            answers = []
            for item in items:
                answers.append(function(item))
                bar.update(1)
            return answers
        with cluster(scheduler) as address, _connect(address) as client:
            # The function travels once, however much data it closes over.
            [shared] = client.scatter([function], hash=False)
            futures = [client.submit(_on_one_thread, shared, item, pure=False) for item in items]
            for future in _distributed().as_completed(futures, loop=client.loop):
                future.result()  # Raises a task's error without waiting for the rest.
                bar.update(1)
            return client.gather(futures)


def _on_one_thread(function: Callable[[Item], Answer], item: Item) -> Answer:
    """Dask already runs a task per core; native thread pools on top of that only contend."""
    with threadpool_limits(1):
        return function(item)


@contextmanager
def cluster(scheduler: str | None) -> Iterator[str | None]:
    """Start `local:N` and yield its address, so that several maps can share it. Others pass through."""
    if scheduler is None or not scheduler.startswith("local:"):
        yield scheduler
        return
    count = scheduler.removeprefix("local:")
    if not count.isdecimal() or not 1 <= int(count) <= MAX_LOCAL_WORKERS:
        raise InputError(f"{scheduler!r}: local:N takes from 1 to {MAX_LOCAL_WORKERS} workers")
    with _distributed().LocalCluster(
        n_workers=int(count),
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as local:
        yield local.scheduler_address


def _connect(address: str | None) -> Any:
    distributed = _distributed()
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address!r}: {error}") from error


def _distributed() -> Any:
    try:
        import distributed
    except ImportError as error:
        raise InputError("a scheduler needs Dask: pip install 'offerpilot[dask]'") from error
    return distributed
