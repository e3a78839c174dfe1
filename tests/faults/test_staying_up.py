"""What a server must ride out, and what it must say."""

import json
import re
import resource
import shutil
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import pytest

from tests.faults.support import Server, attempt, command, eventually, free_port, train

TIMED = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z "


@pytest.fixture(scope="module")
def lone(model, tmp_path_factory):
    """Two workers with few files each, and the time that the first connection waited for its answer."""
    folder, port = tmp_path_factory.mktemp("lone"), free_port()
    few_files = ["sh", "-c", 'ulimit -n 256; exec "$@"', "sh"]
    options = "--workers=2", f"--port={port}", "--data-dir", folder
    with ExitStack() as stack:
        server = stack.push(Server(model, *options, launcher=few_files))
        while True:
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)) as first:
                began, body = time.monotonic(), b'{"session_id": 1, "context": {"balance": 1, "tier": null}}'
                head = b"POST /offer HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(body)
                first.sendall(head + body)
                server.first_answer, server.first_wait = first.recv(2**16), time.monotonic() - began
                break
            assert server.process.poll() is None, server.log()
            time.sleep(0.01)
        server.folder = folder
        yield server.ready()


def test_the_port_opens_only_once_a_worker_can_answer(lone):
    assert lone.first_answer.startswith(b"HTTP/1.1 200") and lone.first_wait < 0.7


def test_more_silent_connections_than_there_are_files_lock_nobody_out(lone):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4_096)), hard))
    with ExitStack() as stack:
        for _ in range(1_050):
            stack.enter_context(socket.create_connection(("127.0.0.1", lone.http.base_url.port)))
        for _ in range(5):
            assert httpx2.get(f"{lone.url}/status", timeout=3, verify=False).json()["campaign"] == "points"


def test_a_cleaner_that_removes_its_temporary_folders_disables_nothing(lone):
    worker = lone.children("runtime.worker")[0].environ()
    sockets = [
        Path(found.laddr) for found in lone.children("-server ")[0].net_connections("unix") if found.laddr
    ]
    for folder in (sockets[0].parent, worker["PROMETHEUS_MULTIPROC_DIR"]):
        shutil.rmtree(folder)
    eventually(lambda: lone.log().count("starting it again") == 3)
    assert "rollout off" in eventually(lambda: command("rollout", "off", "--data-dir", lone.folder))
    sessions = iter(range(2, 10_000))
    eventually(lambda: lone.offer(next(sessions))["reason"] == "control")
    eventually(lambda: lone.metric("requests_total", endpoint="offer"))
    assert lone.status()["sessions"] >= 1


def test_every_line_of_the_log_has_its_time(lone):
    lines = lone.log().splitlines()
    assert lines and all(re.match(TIMED, line) for line in lines), lines


def test_the_log_tells_of_a_publish_a_rollout_change_and_books_that_were_reset(server, brief_model):
    def logged(pattern, since):
        return eventually(lambda: re.search(f"{TIMED}.*{pattern}", server.log()[since:], re.IGNORECASE), 2)

    since = len(server.log())
    server.publish(brief_model)
    logged(server.status()["model"], since)
    command("rollout", "37%", "--redis", server.redis.url)
    logged("37%", since)
    server.redis.client.flushall()
    logged("books", since)


def test_a_model_that_was_rolled_back_stays_so_after_a_restart(model, tmp_path):
    rejected = train(tmp_path / "rejected", log={"offer": "shown", "quantity": "sold"})
    with Server(model, "--data-dir", tmp_path) as server:
        first = server.status()["model"]
        command("publish", rejected, "--data-dir", tmp_path)
        command("rollback", "--data-dir", tmp_path)
    with Server(rejected, "--data-dir", tmp_path) as server:
        assert server.status()["model"] == first


def test_rollback_after_redis_returns_empty_says_why_it_cannot(server, tmp_path):
    server.publish(train(tmp_path / "next", constraints={"min_share": 0.05}))
    server.redis.client.flushall()
    served = eventually(lambda: server.status().get("model"))
    code, printed = attempt("rollback", "--redis", server.redis.url)
    assert code == 2 and "go back" in printed
    assert json.loads(command("rollout", "--redis", server.redis.url, "--json"))["model"] == served


def test_a_reply_with_no_body_is_sent_and_requests_may_be_pipelined(server):
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), timeout=10) as link:
        link.sendall(b"HEAD /openapi.json HTTP/1.1\r\nHost: a\r\n\r\n")
        assert link.recv(4096).startswith(b"HTTP/1.1 200")
        ask = b"GET /healthz HTTP/1.1\r\nHost: a\r\n"
        link.sendall(ask + b"\r\n" + ask + b"Connection: close\r\n\r\n")
        assert link.makefile("rb").read().count(b'{"status":"ok"}') == 2
