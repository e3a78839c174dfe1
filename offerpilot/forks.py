"""Keep a forked child, such as a `multiprocessing` worker, from waiting on threads that it does not have."""

import os
import sys


def _use_one_thread() -> None:
    """GNU OpenMP, under LightGBM, believes that the parent's threads came along. One thread needs none."""
    if "lightgbm" in sys.modules:
        from threadpoolctl import threadpool_limits

        threadpool_limits(1, "openmp")


def guard_forks() -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_use_one_thread)
