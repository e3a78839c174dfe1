"""Keeping linear algebra on one thread."""

from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


def one_blas_thread(method: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """The methods make many small products. On a busy machine, sharing each among threads is 100x slower."""
    libraries = cache(ThreadpoolController)

    @wraps(method)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        with libraries().limit(limits=1, user_api="blas"):
            return method(*args, **kwargs)

    return run
