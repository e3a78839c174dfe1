"""Keep a forked child, such as a `multiprocessing` worker, from waiting on threads that it does not have."""

import os
import sys


def _use_one_thread() -> None:
    """GNU OpenMP, under LightGBM, believes that the parent's threads came along. One thread needs none."""
    if "lightgbm" in sys.modules:
        from threadpoolctl import threadpool_limits

        threadpool_limits(1, "openmp")


def _renew_dask_thread() -> None:
    """Dask's client unpacks large answers on one shared thread, and has no public way to replace it."""
    if utils := sys.modules.get("distributed.utils"):
        from concurrent.futures import ThreadPoolExecutor

        vars(utils)["_offload_executor"] = ThreadPoolExecutor(1, "Dask-Offload")


def guard_forks() -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_use_one_thread)
        os.register_at_fork(after_in_child=_renew_dask_thread)
