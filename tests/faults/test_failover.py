"""Replicas of Redis, Sentinel, Cluster, and the commands that managed plans refuse."""

import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from itertools import count

import pytest
from redis import RedisError

from offerpilot.ledger.connection import connect
from tests.faults.support import (
    RedisServer,
    Server,
    attempt,
    command,
    eventually,
    fail_over,
    free_port,
    sentinel_group,
)

QUIET_SECONDS = 11.5
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
HALF_REQUESTS = (b"", b"POST /offer HTTP/1.1\r\nHost", b"POST /offer HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")


@pytest.fixture(scope="module", autouse=True)
def left_alone(model, tmp_path_factory):
    """Servers behind Sentinel, with one and two replicas, that have a quiet spell while other tests run."""
    with ExitStack() as stack:
        servers = {}
        for replicas in (1, 2):
            sentinel, _ = stack.enter_context(
                sentinel_group(tmp_path_factory.mktemp("group"), replicas, "p&ss")
            )
            url = f"redis+sentinel://127.0.0.1:{sentinel.port}/books?sentinel_password=p%26ss"
            servers[replicas] = stack.push(Server(model, "--redis", url))
            servers[replicas].sentinel = sentinel
        for server in servers.values():
            for n in range(150):
                server.ready().offer(n, "off40")
        address = "127.0.0.1", servers[1].http.base_url.port
        callers = [stack.enter_context(socket.create_connection(address, 5)) for _ in range(4)]
        for caller, sent in zip(callers, (*HALF_REQUESTS, HEALTH + b"\r\n"), strict=True):
            caller.sendall(sent)
        ends = time.monotonic() + QUIET_SECONDS

        def after_the_quiet():
            time.sleep(max(ends - time.monotonic(), 0))
            return servers, callers

        yield after_the_quiet


def test_a_hung_replica_costs_at_most_ten_seconds(server, tmp_path):
    with RedisServer(tmp_path / "replica", f"replicaof 127.0.0.1 {server.redis.port}") as replica:
        eventually(server.redis.replicas)
        time.sleep(1.5)  # a new replica is noticed within a second of its first word
        server.sell("before")
        with replica.stalled():
            began, sessions = time.monotonic(), count()
            assert server.offer("during")["reason"] == "fallback"
            assert server.outcome("during", 1_000).status_code == 503
            eventually(lambda: server.offer(next(sessions))["reason"] != "fallback")
            assert 8 < time.monotonic() - began < 11
            for n in range(10):
                time.sleep(0.1)
                server.sell(f"alone-{n}")
        server.redis.client.replicaof("no", "one")
    server.redis.kill()  # the next test's primary has never had a replica
    server.redis.start()


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_planned_failover_after_a_quiet_spell_keeps_every_acknowledged_sale(left_alone, replicas):
    server = left_alone()[0][replicas]
    fail_over(server.sentinel)
    for n in range(150):
        eventually(lambda n=n: server.outcome(n, 1_000).status_code == 200)
        time.sleep(0.01)
    status = server.status()
    assert (status["purchases"], status["revenue"]) == (150, 150 * 18)
    # The sentinel's choice is the one that must have them, whatever the server is reading.
    assert "+promoted-slave" in (server.sentinel.folder / "redis.log").read_text()
    primary = server.sentinel.client.sentinel_get_master_addr_by_name("books", return_responses=True)
    with socket.create_connection(primary) as promoted:
        promoted.sendall(b"CLIENT LIST\r\n")
        assert b"cmd=eval" in promoted.recv(2**16)


def test_connections_that_send_nothing_or_half_a_request_are_closed(left_alone):
    *halves, finished = left_alone()[1]
    for caller in halves:
        with suppress(ConnectionResetError):
            assert caller.recv(1) == b""
    finished.sendall(HEALTH + b"Connection: close\r\n\r\n")
    assert finished.makefile("rb").read().count(b"200 OK") == 2


def test_a_redis_that_refuses_info_and_wait_is_served(model, redis):
    redis.client.execute_command("ACL SETUSER plan on >pw ~* +@all -info -wait -role -config -client")
    with Server(model, "--redis", redis.url.replace("//", "//plan:pw@")) as server:
        server.sell("s")
        assert server.status()["revenue"] == 18 and "refuses WAIT" in server.log()


def test_a_redis_that_refuses_a_commit_is_refused_at_start(model, redis):
    redis.client.execute_command("ACL SETUSER plan on >pw ~* +@all -xadd")
    code, printed = attempt("serve", model, "--port=0", "--redis", redis.url.replace("//", "//plan:pw@"))
    assert code == 2 and "xadd" in printed.lower()


def certify(name, folder, *options):
    key, certificate = folder / f"{name}.key", folder / f"{name}.pem"
    request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}".split()
    subprocess.run([*request, "-keyout", key, "-out", certificate, *options], check=True, capture_output=True)
    return key, certificate


def test_a_cluster_over_tls_is_reached_by_the_name_in_its_certificate(model, tmp_path):
    (signer, authority), (_, stranger) = certify("authority", tmp_path), certify("stranger", tmp_path)
    signed = "-CA", authority, "-CAkey", signer, "-addext", "subjectAltName=DNS:localhost"
    (key, certificate), port = certify("localhost", tmp_path, *signed), free_port()
    tls = [f"tls-port {port}", f"tls-key-file {key}", f"tls-cert-file {certificate}", "tls-auth-clients no"]
    tls += [f"tls-ca-cert-file {authority}", "tls-cluster yes"]
    cluster = ["cluster-enabled yes", f"cluster-port {free_port()}", "cluster-announce-ip 127.0.0.1"]
    with RedisServer(tmp_path / "node", *tls, *cluster) as node:
        node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        eventually(lambda: b"cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO"))
        url = f"rediss+cluster://localhost:{port}?ssl_ca_certs={authority}"
        with Server(model, "--redis", url) as server:
            server.sell("s")
        assert "rollout off" in command("rollout", "off", "--redis", url, "--campaign", "points")
        for wrong in (
            f"localhost:{port}?ssl_ca_certs={stranger}",
            f"127.0.0.1:{port}?ssl_ca_certs={authority}",
        ):
            with pytest.raises(RedisError, match="CERTIFICATE_VERIFY_FAILED"):
                connect(f"rediss://{wrong}", "points").ping()
