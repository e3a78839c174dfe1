"""Random faults against two replicas, a sidecar and Redis under Sentinel. The seed fixes the faults.

FAULT_SEEDS=0-199 pytest tests/faults/test_random_faults.py
"""

import os
import random
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from offerpilot.tables import open_table
from tests.faults.conftest import BRIEF
from tests.faults.crowd import Crowd
from tests.faults.support import (
    Server,
    attempt,
    eventually,
    fail_over,
    free_port,
    sentinel_group,
    train,
)

FIRST, _, LAST = os.environ.get("FAULT_SEEDS", "0").partition("-")
FAULTS = {"stall": 3, "full": 3, "kill_redis": 2, "kill_replica": 1, "kill_sidecar": 1}
FAULTS |= {"planned_failover": 2, "crash_failover": 1, "publish": 3}
FAULTS_A_SEED = 4
SECONDS = (0.1, 0.4, 0.8, sum(BRIEF.values()) + 0.2)  # that a fault lasts
SERVING = BRIEF | {"deadline_seconds": 0.3}
VARIANTS = (
    {"serving": SERVING},
    {"serving": SERVING | {"offer_seconds": 0.7}, "pricing": {"max_quantity": 30_000}},
    {"serving": SERVING, "pricing": {"list_price": 0.031}, "constraints": {"min_share": 0.2}},
    {"serving": SERVING | {"confirm": True}},
)


class Deployment:
    """Each fault is a method that takes its length in seconds, and returns once it is over."""

    def __init__(self, stack, folder):
        self.stack, self.archive = stack, folder / "archive"
        self.trained = [train(folder / f"model-{n}", **variant) for n, variant in enumerate(VARIANTS)]
        self.model, self.ports = self.trained[0], [free_port(), free_port()]
        self.sentinel, self.nodes = stack.enter_context(sentinel_group(folder))
        self.sentinel.client.execute_command("SENTINEL DEBUG INFO-PERIOD 200 PUBLISH-PERIOD 200")
        self.url = f"redis+sentinel://127.0.0.1:{self.sentinel.port}/books"
        self.replicas = [self._start_replica(port) for port in self.ports]
        self._start_sidecar()
        stack.callback(lambda: self.sidecar.kill() or self.sidecar.wait())
        for replica in self.replicas:
            replica.ready()

    @property
    def primary(self):
        _, port = self.sentinel.client.sentinel_get_master_addr_by_name("books", return_responses=True)
        return next(node for node in self.nodes if node.port == port)

    def reset(self, rng, confirming):
        """Empty books. The last variant holds no escrow, so it is only for buyers who all ask first."""
        self.rng, self.models = rng, self.trained if confirming else self.trained[:-1]
        self.settle()
        self._publish(self.models[-1] if confirming else self.models[0])
        self.settle()
        self.primary.client.flushall()
        eventually(lambda: self.replicas[0].status().get("sessions") == 0)
        self.settle()

    def settle(self):
        eventually(self.primary.replicas)
        for replica in self.replicas:
            replica.recovered()

    def stall(self, seconds):
        with self.primary.stalled():
            time.sleep(seconds)

    def full(self, seconds):
        with self.primary.full():
            time.sleep(seconds)

    def kill_redis(self, seconds):
        with self.primary.killed():
            time.sleep(seconds)

    def kill_replica(self, _):
        number = self.rng.randrange(2)
        self.replicas[number].process.kill()
        self.replicas[number].process.wait()
        self.replicas[number] = self._start_replica(self.ports[number]).ready()

    def kill_sidecar(self, _):
        self.sidecar.kill()
        self.sidecar.wait()
        self._start_sidecar()

    def planned_failover(self, _):
        old = self._ready_to_fail_over()
        fail_over(self.sentinel)
        eventually(lambda: self.primary is not old)

    def crash_failover(self, _):
        old = self._ready_to_fail_over()
        with old.killed():
            fail_over(self.sentinel)
            eventually(lambda: self.primary is not old)

    def publish(self, _):
        self._publish(self.rng.choice([model for model in self.models if model != self.model]))

    def _publish(self, model):
        self.model = model
        eventually(self.primary.replicas)
        eventually(lambda: attempt("publish", self.model, "--redis", self.url)[0] == 0)

    def _ready_to_fail_over(self):
        """No promise covers a replica that has only just joined."""
        eventually(self.primary.replicas)
        time.sleep(1.5)
        return self.primary

    def _start_replica(self, port):
        return self.stack.push(Server(self.model, "--redis", self.url, f"--port={port}"))

    def _start_sidecar(self):
        options = "--redis", self.url, "--archive", self.archive, "--archive-only"
        self.sidecar = subprocess.Popen([sys.executable, "-m", "offerpilot", "sidecar", self.model, *options])

    def archived(self, seed):
        """This seed's sessions, each with its quantity and revenue."""
        table = open_table(self.archive).read(numbers=["quantity", "revenue"], labels=["session_id"])
        ids = table.labels["session_id"]
        rows = zip(ids.codes, table.numbers["quantity"], table.numbers["revenue"], strict=True)
        return [(ids.levels[code], *sale) for code, *sale in rows if ids.levels[code].startswith(f"{seed}-")]


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with ExitStack() as stack:
        yield Deployment(stack, tmp_path_factory.mktemp("deployment"))


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_the_books_and_the_archive_agree_with_the_callers(deployment, seed):
    rng, confirming = random.Random(seed), seed % 3 == 1
    deployment.reset(rng, confirming)
    faults = rng.choices(list(FAULTS), FAULTS.values(), k=FAULTS_A_SEED) if seed else list(FAULTS)
    with Crowd(deployment.ports, seed, 1 if confirming else 0.3, refunding_all=seed % 4 == 2) as crowd:
        crowd.wait_for(40)
        for fault in faults:
            seconds = rng.choices(SECONDS, (3, 3, 3, 1))[0]
            print(f"{time.time():.2f} {fault} {seconds}")
            getattr(deployment, fault)(seconds)
            crowd.wait_for(rng.choice([0, 20, 40]))
    assert not crowd.errors
    deployment.settle()

    def finished():
        status = deployment.replicas[0].status()
        print({key: status.get(key) for key in ("open_offers", "escrow", "stream_events", "detail")})
        return status.get("open_offers") == status.get("stream_events") == 0 and status

    status, rows = eventually(finished), deployment.archived(seed)
    print(f"{len(crowd.shown)} sessions, PPP {status['ppp']}, {dict(crowd.counts)}")
    assert (status["quantity"], round(status["revenue"], 2)) == crowd.totals()
    crowd.check_the_floor(status)
    assert status["escrow"] == 0
    sales = {
        name: (quantity, round(float(revenue), 2))
        for name, (quantity, revenue) in crowd.sales.items()
        if quantity
    }
    assert {name: (quantity, round(revenue, 2)) for name, quantity, revenue in rows if quantity} == sales
    # A fallback with no outcome is known only to its replica, until Redis is back.
    excused = {name for name, offer in crowd.shown.items() if offer["reason"] == "fallback"}
    assert crowd.shown.keys() - {row[0] for row in rows} <= (excused if "kill_replica" in faults else set())
    assert status["sessions"] == len(rows) == len({row[0] for row in rows})
