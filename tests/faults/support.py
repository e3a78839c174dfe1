"""Servers to break, and a caller that knows only the command line and HTTP."""

import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import httpx2
import psutil
from prometheus_client.parser import text_string_to_metric_families
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from offerpilot.cli import main
from offerpilot.tables import open_table
from tests.processes import command_of

FLOOR, MAX_QUANTITY = 0.016, 60_000
CONTEXT = {"balance": 20_000, "tier": "gold"}
CAMPAIGN = """
name = "{name}"
offers = [
  {{id = "off40", discount = 0.40}}, {{id = "off45", discount = 0.45}}, {{id = "off50", discount = 0.50}},
]
features = {{numeric = ["balance"], categorical = ["tier"]}}
"""


def eventually(check, seconds=60):
    """The first true result of `check`."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while True:
        with suppress(RedisError, httpx2.TransportError):
            if result := check():
                return result
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause := min(pause * 1.3, 0.15))


def attempt(*arguments):
    """Run a command, and return its exit code and all that it printed."""
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
        return main([str(argument) for argument in arguments]), printed.getvalue()


def command(*arguments):
    code, printed = attempt(*arguments)
    assert code == 0, printed
    return printed


def train(folder, name="points", **sections):
    """Write a model with no history for the points campaign, with these sections changed."""
    pricing = {"list_price": 0.03, "floor": FLOOR, "max_quantity": MAX_QUANTITY}
    sections["pricing"] = pricing | sections.get("pricing", {})
    lines = [
        f"{section}.{key} = {json.dumps(value)}"
        for section, keys in sections.items()
        for key, value in keys.items()
    ]
    campaign = folder.with_suffix(".toml")
    campaign.write_text(CAMPAIGN.format(name=name) + "\n".join(lines))
    command("train", campaign, "--out", folder)
    return folder


def archived(folder):
    """The number of sessions in an archive, and their quantity and revenue."""
    sessions = open_table(folder).read(numbers=["quantity", "revenue"])
    quantity, revenue = (sessions.numbers[name] for name in ("quantity", "revenue"))
    return sessions.rows, quantity[quantity > 0].sum(), round(revenue[revenue > 0].sum(), 2)


def archive_now(model, redis_url, folder):
    command("sidecar", model, "--redis", redis_url, "--archive", folder, "--once", "--archive-only")
    return archived(folder)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Callers:
    """A thread for each job, for the length of a `with` block. Each must end once `_stop` is set."""

    def __init__(self, call, jobs):
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=call, args=job) for job in jobs]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()


class Server:
    """`offerpilot serve`, which starts in the background so that several can start at once."""

    def __init__(self, model, *options, launcher=(), **environment):
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        arguments = ["-m", "offerpilot", "serve", str(model), "--port=0", *map(str, options)]
        self.process = subprocess.Popen(
            [*launcher, sys.executable, *arguments],
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=os.environ | environment,
        )
        self.http = None

    def ready(self):
        if not self.http:
            announcement = self.process.stdout.readline()
            assert announcement, self.log()
            self.url = announcement.split()[2]
            self.http = httpx2.Client(base_url=self.url, timeout=30, verify=False)
        return self

    __enter__ = ready

    def __exit__(self, *_):
        with self.process, self._log:
            self.process.terminate()

    def log(self):
        return os.pread(self._log.fileno(), 2**20, 0).decode()

    def children(self, word):
        children = psutil.Process(self.process.pid).children(recursive=True)
        return [child for child in children if word in command_of(child)]

    def post(self, path, session, **fields):
        return self.http.post(path, json={"session_id": session, **fields})

    def ask(self, session, *eligible, **fields):
        return self.post("/offer", session, **{"context": CONTEXT, "eligible": eligible or None} | fields)

    def offer(self, session, *eligible, **fields):
        reply = self.ask(session, *eligible, **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def outcome(self, session, quantity, **fields):
        return self.post("/outcome", session, quantity=quantity, **fields)

    def sell(self, session, offer_id="off40", quantity=1_000):
        self.offer(session, offer_id)
        assert self.outcome(session, quantity).json()["status"] == "booked"

    def publish(self, model):
        command("publish", model, "--yes", "--redis", self.redis.url)
        self.recovered()

    def recovered(self):
        """Wait until the books can be written."""
        eventually(lambda: self.outcome("nobody", 0).status_code == 404)

    def status(self):
        return self.http.get("/status").json()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == f"offerpilot_{name}" and labels.items() <= s.labels.items()
        )


class RedisServer:
    """A Redis on a loopback port, for a test to kill, stall, fill and restart."""

    def __init__(self, folder, *settings, sentinel=False, password=None):
        Path(folder).mkdir()
        self.port, self.folder, self.flags = free_port(), folder, ["--sentinel"] * sentinel
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = Redis("127.0.0.1", self.port, password=password, retry=Retry(NoBackoff(), 0))
        common = [f"port {self.port}", "bind 127.0.0.1", "logfile redis.log"]
        common += [f"requirepass {password}"] if password else []
        storage = ["appendonly yes", "appendfsync no", 'save ""', "repl-diskless-sync-delay 0"]
        (folder / "redis.conf").write_text("\n".join([*common, *storage * (not sentinel), *settings, ""]))

    def start(self):
        program = shutil.which("redis-server") or "valkey-server"
        self.process = subprocess.Popen([program, "redis.conf", *self.flags], cwd=self.folder)
        eventually(self.client.ping)
        return self

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill

    def replicas(self):
        """How many replicas are in step with this server."""
        links = self.client.info("replication").values()
        return sum(isinstance(link, dict) and link["state"] == "online" for link in links)

    @contextmanager
    def stalled(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def full(self):
        self.client.config_set("maxmemory", 1)
        try:
            yield
        finally:
            self.client.config_set("maxmemory", 0)

    @contextmanager
    def killed(self):
        self.kill()
        try:
            yield
        finally:
            self.start()


@contextmanager
def sentinel_group(folder, replicas=1, password=None):
    """Yields a sentinel that watches the service `books`, and its servers with the primary first."""
    with ExitStack() as stack:
        servers = [stack.enter_context(RedisServer(folder / "primary"))]
        following = f"replicaof 127.0.0.1 {servers[0].port}"
        servers += [
            stack.enter_context(RedisServer(folder / f"replica-{n}", following)) for n in range(replicas)
        ]
        eventually(lambda: servers[0].replicas() == replicas)
        watch = (
            f"sentinel monitor books 127.0.0.1 {servers[0].port} 1",
            "sentinel down-after-milliseconds books 5000",
        )
        yield (
            stack.enter_context(RedisServer(folder / "sentinel", *watch, sentinel=True, password=password)),
            servers,
        )


def fail_over(sentinel):
    """Start a planned failover, as soon as the sentinel knows a replica to promote."""
    eventually(lambda: sentinel.client.execute_command("SENTINEL", "FAILOVER", "books") or True)
