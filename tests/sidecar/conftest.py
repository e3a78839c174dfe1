import os
import subprocess
import tempfile
import threading
import time

import orjson
import pytest
from redis import Redis, RedisError

from offerpilot.ledger.events import Keys
from offerpilot.service.runtime.embedded_redis import find_server
from tests.faults.conftest import model, redis  # noqa: F401


def wait_for(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


class Killed(BaseException):
    pass


def fuse(monkeypatch):
    """Returns a function of n, after which the nth Redis command, sync or rename is the last thing done."""
    left, own_thread = [0], threading.get_ident()

    def fused(function):
        def call(*args, **options):
            result = function(*args, **options)
            if threading.get_ident() == own_thread:  # other tests' servers sync their logs meanwhile
                left[0] -= 1
                if left[0] == 0:
                    raise Killed
            return result

        return call

    for owner, name in ((os, "fsync"), (os, "replace"), (Redis, "execute_command")):
        monkeypatch.setattr(owner, name, fused(getattr(owner, name)))
    return lambda steps: left.__setitem__(0, steps)


class Stream:
    """A real Redis, and the stream of the campaign named "shop" on it."""

    keys = Keys.of("shop")

    def __init__(self, folder):
        self.folder, self.url = folder, f"unix://{folder}/socket"
        self.redis = Redis.from_url(self.url)
        self.start()

    def start(self):
        options = ["--port", "0", "--unixsocket", "socket", "--appendonly", "yes", "--logfile", "log"]
        self.server = subprocess.Popen([find_server(None)[0], *options], cwd=self.folder)
        wait_for(self._answers)

    def _answers(self):
        try:
            return self.redis.dbsize() >= 0
        except RedisError:
            return False

    def kill(self):
        self.server.kill()
        self.server.wait()

    def add(self, events, version=1):
        with self.redis.pipeline(transaction=False) as pipe:
            for kind, data in events:
                pipe.xadd(self.keys.events, {"v": version, "kind": kind, "data": orjson.dumps(data)})
            pipe.execute()

    def __len__(self):
        return self.redis.xlen(self.keys.events)


@pytest.fixture
def stream():
    with tempfile.TemporaryDirectory() as folder:  # Short, as a socket's path must be.
        stream = Stream(folder)
        yield stream
        stream.kill()
