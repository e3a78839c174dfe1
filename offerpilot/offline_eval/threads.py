"""Work that is mostly compiled, side by side in this process."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import TypeVar

from threadpoolctl import threadpool_limits

Answer = TypeVar("Answer")
MAX_THREADS = 4  # the rest of the work holds Python's lock, so more gain nothing


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def side_by_side(jobs: Sequence[Callable[[], Answer]]) -> list[Answer]:
    """Each job's answer, in order. Unlike an executor's, these threads do not hold up an interrupt."""
    if len(jobs) < 2:
        return [job() for job in jobs]
    with ThreadPool(min(len(jobs), _cores(), MAX_THREADS)) as pool:
        return pool.map(lambda job: job(), jobs, chunksize=1)


def fit_side_by_side(jobs: Sequence[Callable[[], Answer]]) -> list[Answer]:
    """OpenMP has a limit for each thread, and LightGBM is only safe side by side if all agree."""

    def limited(job: Callable[[], Answer]) -> Answer:
        with threadpool_limits(1, "openmp"):
            return job()

    return side_by_side([partial(limited, job) for job in jobs])
