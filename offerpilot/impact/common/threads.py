"""Threads go to whole tasks, and none to the libraries within them.

No pool outlives its call, so a process that was forked afterwards never waits for a thread it lacks.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

CORES = min(os.process_cpu_count() or 1, 4)  # More would queue for the interpreter.
THREADED_ROWS = 50_000


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager[Any]:
    """The methods make many small products. On a busy machine, sharing each among threads is 100x slower."""
    return _blas().limit(limits=1)


def on_threads[Item, Answer](
    task: Callable[[Item], Answer], items: Sequence[Item], rows: int
) -> list[Answer]:
    """Run long NumPy tasks side by side, if `rows` of work make that worth the threads."""
    if rows < THREADED_ROWS or len(items) == 1:
        return list(map(task, items))
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(task, items))
