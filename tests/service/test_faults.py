"""Faults, most of them under load with two replicas. Every acknowledged outcome must be counted once."""

import signal
from contextlib import ExitStack

import psutil
import pytest

import offerpilot
from offerpilot import InputError
from offerpilot.ledger.store import StorageError
from offerpilot.service.serving import Serving
from tests.faults.support import RedisServer, eventually, free_port
from tests.processes import command_of
from tests.service.support import CONTEXT, FUNDED, PATIENT, Crowd, Replica, command_line_server, least_slack

HASTY = {"deadline_seconds": 0.3}


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


def two_replicas(stack, folder, redis_url):
    urls = [stack.enter_context(offerpilot.serve(folder, redis=redis_url)) for _ in range(2)]
    return urls, Replica(urls[0], folder, redis_url)


def audit(crowd, replica):
    crowd.reconcile(replica)
    outcomes = replica.events("outcome")
    assert sorted(outcome["session_id"] for outcome in outcomes) == sorted(crowd.bought)
    assert least_slack(outcomes) >= 0
    assert any(outcome["offer_id"] == "off50" for outcome in outcomes)
    eventually(lambda: replica.status()["learned_sessions"] == len(crowd.shown))


def test_two_workers_hold_the_floor_against_a_hostile_crowd(variant, redis_url):
    folder = variant(serving=PATIENT)
    with offerpilot.serve(folder, redis=redis_url, workers=2) as url:
        with Crowd([url, url], callers=16) as crowd:
            crowd.wait_for(2_000)
        replica = Replica(url, folder, redis_url)
        audit(crowd, replica)
        assert replica.metric("requests_total", endpoint="offer", code="200") == len(crowd.shown)
        assert replica.metric("request_seconds_count", endpoint="outcome") == len(crowd.bought)
        assert replica.metric("offers_total") == replica.metric("sessions_total") == len(crowd.shown)


def test_killing_workers_and_with_them_the_learner(variant, redis_url):
    folder = variant(serving=PATIENT)
    with (
        command_line_server(folder, "--redis", redis_url, "--workers=2") as (process, first),
        offerpilot.serve(folder, redis=redis_url) as url,
    ):
        second = Replica(url, folder, redis_url)
        with Crowd([str(first.http.base_url), url]) as crowd:
            crowd.wait_for(300)
            learner = second.redis("HGET", second.keys.state, "learner")
            for child in psutil.Process(process.pid).children():
                if "offerpilot.service.runtime.worker" in command_of(child):
                    child.kill()
            crowd.wait_for(300)
        audit(crowd, second)
        assert second.redis("HGET", second.keys.state, "learner") != learner


def test_redis_killed_paused_full_and_emptied_of_scripts(variant, redis):
    with ExitStack() as stack:
        urls, replica = two_replicas(stack, variant(serving=HASTY), redis.url)
        faults = [
            (redis.kill, redis.start),
            (
                lambda: redis.process.send_signal(signal.SIGSTOP),
                lambda: redis.process.send_signal(signal.SIGCONT),
            ),
            (
                lambda: redis.client.config_set("maxmemory", 1),
                lambda: redis.client.config_set("maxmemory", 0),
            ),
        ]
        with Crowd(urls) as crowd:
            crowd.wait_for(300)
            for begin, end in faults:
                begin()
                assert replica.outcome("nobody", 0).status_code == 503
                assert replica.offer("0-0")["reason"] == "fallback"
                assert replica.http.get("/readyz").json() == {"status": "fallback"}
                assert replica.metric("redis_up") == 0
                end()
                crowd.wait_for(200)
            redis.client.script_flush()
            crowd.wait_for(200)
        audit(crowd, replica)


def test_a_sentinel_failover_loses_nothing_that_was_acknowledged(variant, redis, tmp_path):
    with ExitStack() as stack:
        standby = stack.enter_context(RedisServer(tmp_path / "standby", f"replicaof 127.0.0.1 {redis.port}"))
        eventually(lambda: redis.client.info().get("slave0", {}).get("state") == "online")
        watch = [
            f"sentinel monitor books 127.0.0.1 {redis.port} 1",
            "sentinel down-after-milliseconds books 1000",
        ]
        sentinel = stack.enter_context(RedisServer(tmp_path / "sentinel", *watch, sentinel=True))
        urls, replica = two_replicas(
            stack, variant(serving=HASTY), f"redis+sentinel://127.0.0.1:{sentinel.port}/books"
        )
        with Crowd(urls) as crowd:
            crowd.wait_for(400)
            # The primary goes on taking writes that its replica will never see.
            standby.client.config_set("masterauth", "wrong")
            redis.client.client_kill_filter(_type="replica")
            eventually(lambda: replica.outcome("nobody", 0).status_code == 503)
            redis.kill()
            crowd.wait_for(200)
        assert standby.client.info()["role"] == "master"
        audit(crowd, replica)


def test_a_silent_sentinel_is_passed_over_and_sentinels_need_no_password(start, redis, tmp_path):
    redis.client.config_set("requirepass", "p@ss")
    watch = [f"sentinel monitor books 127.0.0.1 {redis.port} 1", "sentinel auth-pass books p@ss"]
    with (
        RedisServer(tmp_path / "a", *watch, sentinel=True) as a,
        RedisServer(tmp_path / "b", *watch, sentinel=True) as b,
    ):
        replica = start(
            redis=f"redis+sentinel://:p%40ss@127.0.0.1:{a.port},127.0.0.1:{b.port}/books", serving=HASTY
        )
        a.process.send_signal(signal.SIGSTOP)
        redis.client.client_kill_filter(_type="normal")
        eventually(lambda: replica.outcome("nobody", 0).status_code == 404)


def test_a_campaign_lives_on_one_node_of_a_cluster(variant, start, tmp_path):
    with ExitStack() as stack:
        buses = [free_port(), free_port()]
        nodes = [
            stack.enter_context(
                RedisServer(tmp_path / str(bus), "cluster-enabled yes", f"cluster-port {bus}")
            )
            for bus in buses
        ]
        for node, slots in zip(nodes, ((0, 8191), (8192, 16383)), strict=True):
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        nodes[0].client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[1].port, buses[1])
        eventually(
            lambda: all(b"cluster_state:ok" in n.client.execute_command("CLUSTER", "INFO") for n in nodes)
        )
        for name in "ab":
            replica = start(variant(name), redis=f"redis+cluster://127.0.0.1:{nodes[0].port}")
            replica.offer("s", eligible=["off40"])
            replica.outcome("s", 1_000)
            assert (
                eventually(lambda r=replica: r.status()["learned_sessions"] and r.status())["revenue"] == 18
            )
        assert all(node.client.dbsize() for node in nodes)


def test_a_fallback_replaces_the_decision_that_timed_out(start, monkeypatch):
    replica, commit = start(), Serving.commit

    async def lose_the_reply(serving, offers=(), *rest, **options):
        verdicts = await commit(serving, offers, *rest, **options)
        if any(offer.transfer.label == "off45" and offer.held for offer in offers):
            raise StorageError("Redis did not answer in time")
        return verdicts

    replica.offer("earlier", member_id="m", eligible=["off45"])
    monkeypatch.setattr(Serving, "commit", lose_the_reply)
    shown = replica.offer("s", member_id="m")
    assert (shown["offer_id"], shown["reason"]) == ("off40", "fallback")
    assert replica.outcome("s", 1_000).status_code == 200
    assert replica.offer("s") == shown
    assert [event["offer_id"] for event in replica.events("decision")[1:]] == ["off45", "off40"]
    assert (replica.status()["sessions"], replica.status()["revenue"]) == (2, 18)


def test_an_outcome_that_names_its_offer_is_booked_as_shown(start):
    replica = start()
    replica.offer("other", eligible=["off45"])
    for session in ("other", "none"):
        for status in ("booked", "repeated"):
            assert replica.outcome(session, 1_000, offer_id="off40").json()["status"] == status
    status = replica.status()
    assert (status["sessions"], status["revenue"], status["offers"]["off45"]["sessions"]) == (2, 36, 0)


def test_without_redis_only_offers_that_cannot_breach_the_floor_are_shown(start, redis):
    replica = start(redis=redis.url, constraints=FUNDED)
    offerpilot.rollout("full", holdout=1e-9, **replica.place)
    replica.offer("first")
    redis.kill()
    assert replica.offer("a", eligible=["off50", "off45"])["offer_id"] == "off45"
    assert replica.ask("b", eligible=["off50"]).status_code == 503
    assert replica.http.get("/status").status_code == 503
    redis.start()
    eventually(lambda: replica.status().get("sessions") == 2)

    redis.client.flushall()
    assert eventually(lambda: replica.status().get("rollout"))["holdout"] == 1e-9
    eventually(lambda: replica.http.get("/readyz").json() == {"status": "ok"})


def test_member_ids_and_contexts_stay_out_of_logs_and_metrics(start, redis, caplog):
    replica = start(redis=redis.url, constraints={"per": "tier"})
    context = CONTEXT | {"tier": "private-tier"}
    replica.offer("private-a", context, member_id="private-member")
    replica.ask("private-b", context | {"balance": "private"}, member_id="private-member")
    metrics = replica.http.get("/metrics").text
    redis.kill()
    replica.offer("private-c", context, member_id="private-member")
    assert "Serving fallbacks" in caplog.text and "private" not in caplog.text + metrics


def test_a_redis_that_may_evict_the_books_is_refused(start, redis):
    redis.client.config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(InputError, match="noeviction"):
        start(redis=redis.url)
