"""Work that is mostly compiled, side by side in this process."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.pool import ThreadPool

from threadpoolctl import threadpool_limits

MAX_THREADS = 4  # the rest of the work holds Python's lock, so more gain nothing


def side_by_side[Answer](jobs: Sequence[Callable[[], Answer]]) -> list[Answer]:
    """Each job's answer, in order. Unlike an executor's, these threads do not hold up an interrupt."""
    if len(jobs) < 2:
        return [job() for job in jobs]
    with ThreadPool(min(len(jobs), os.process_cpu_count() or 1, MAX_THREADS)) as pool:
        return pool.map(lambda job: job(), jobs, chunksize=1)


def fit_side_by_side[Answer](jobs: Sequence[Callable[[], Answer]]) -> list[Answer]:
    """OpenMP has a limit for each thread, and LightGBM is only safe side by side if all agree."""

    def limited(job: Callable[[], Answer]) -> Answer:
        with threadpool_limits(1, "openmp"):
            return job()

    return side_by_side([partial(limited, job) for job in jobs])
