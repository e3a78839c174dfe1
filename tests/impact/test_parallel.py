import multiprocessing
import sys

import numpy as np
import pytest

from offerpilot.errors import InputError
from offerpilot.parallel import map_tasks


def test_without_a_scheduler_tasks_run_here_in_order():
    assert map_tasks(abs, iter([-3, 1, -2])) == [3, 1, 2]


def test_a_cluster_keeps_order_and_passes_errors_on(scheduler):
    offset = 10
    assert map_tasks(lambda x: x + offset, range(6), scheduler) == [10, 11, 12, 13, 14, 15]

    def refuse(_):
        raise InputError("bad partition")

    with pytest.raises(InputError, match="bad partition"):
        map_tasks(refuse, [1], scheduler)


def test_a_local_cluster_listens_on_loopback_only(scheduler):
    import psutil

    me = psutil.Process()
    sockets = [s for process in [me, *me.children(recursive=True)] for s in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize("spelling", ["local:0", "local:many", "local:9999"])
def test_a_bad_worker_count_is_refused(spelling):
    with pytest.raises(InputError, match="workers"):
        map_tasks(abs, [1], spelling)


def test_missing_dask_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"offerpilot\[dask\]"):
        map_tasks(abs, [1], "local:1")


def test_an_adaptive_cluster_is_asked_for_its_first_worker():
    distributed = pytest.importorskip("distributed")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(n_workers=0, threads_per_worker=1, **options) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        assert map_tasks(abs, [-1, 2], cluster.scheduler_address) == [1, 2]


def count_large_answer(scheduler):
    return len(map_tasks(np.random.default_rng(0).random, [2_000_000], scheduler)[0])


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_can_use_the_cluster_that_its_parent_did(scheduler):
    count_large_answer(scheduler)
    child = multiprocessing.get_context("fork").Process(
        target=count_large_answer, args=[scheduler], daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0
