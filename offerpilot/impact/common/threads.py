"""Threads go to whole tasks, and none to the linear algebra within them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from typing import ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Answer = TypeVar("Answer")

CORES = min(os.cpu_count() or 1, 4)  # More would queue for the interpreter.
THREADED_ROWS = 50_000


def one_blas_thread(method: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """The methods make many small products. On a busy machine, sharing each among threads is 100x slower."""
    libraries = cache(ThreadpoolController)

    @wraps(method)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        with libraries().limit(limits=1, user_api="blas"):
            return method(*args, **kwargs)

    return run


def on_threads(task: Callable[[Item], Answer], items: Sequence[Item], rows: int) -> list[Answer]:
    """Run long NumPy tasks side by side, if `rows` of work make that worth the threads."""
    if rows < THREADED_ROWS:
        return list(map(task, items))
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(task, items))
