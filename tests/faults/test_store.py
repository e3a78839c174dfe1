"""What a durable write waits for, whichever of INFO and WAIT the server allows."""

import asyncio
import time

import pytest

from offerpilot.ledger import replicas, store
from offerpilot.ledger.store import StorageError, Store, within
from tests.faults.support import RedisServer, eventually


@pytest.fixture
def write(redis, monkeypatch):
    """Makes a function that runs a script durably, and tells whether it was acknowledged."""
    monkeypatch.setattr(store, "script", lambda source: (source, "0" * 40))
    monkeypatch.setattr(replicas, "INSIST_SECONDS", 1.5)
    with asyncio.Runner() as runner:

        def as_user(refused):
            redis.client.execute_command(f"ACL SETUSER plan on >pw ~* +@all {refused}")
            stores.append(Store(redis.url.replace("//", "//plan:pw@") + "/2", "c"))

            async def run(source="redis.call('INCR', KEYS[1])"):
                try:
                    await stores[0].run(source, deadline=within(0.3), durable=True)
                except StorageError:
                    return False
                return True

            return lambda *source: runner.run(run(*source))

        stores = []
        yield as_user
        runner.run(stores[0].close())


@pytest.mark.parametrize(("refused", "fault"), [("", "stalled"), ("-info", "stalled"), ("-wait", "killed")])
def test_a_write_and_its_repeat_wait_for_the_replica_for_a_time(write, redis, tmp_path, refused, fault):
    with RedisServer(tmp_path / "replica", f"replicaof 127.0.0.1 {redis.port}") as replica:
        redis.client.set("started", 1)
        eventually(lambda: redis.client.wait(1, 100))
        run = write(refused)
        eventually(run)
        began = time.monotonic()
        with getattr(replica, fault)():
            # A child that the replica forked to rewrite its log holds the link open for a moment.
            eventually(lambda: fault == "stalled" or not redis.replicas())
            assert not run()
            assert not run("return 'a repeat, which writes nothing'")
            eventually(run, 5)
            assert time.monotonic() - began > replicas.INSIST_SECONDS
            assert all(run() for _ in range(20))


def test_without_a_replica_a_write_is_one_command(write, redis):
    run = write("")
    assert run()
    redis.client.config_resetstat()
    assert all(run() for _ in range(100))
    calls = redis.client.info("commandstats")
    assert calls["cmdstat_incr"]["calls"] == 100 and calls.get("cmdstat_wait", {"calls": 0})["calls"] < 10
