"""Every event reaches the archive, as seen through the command line and HTTP."""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count

import pytest

from tests.faults.support import Server, archive_now, archived, eventually, fail_over, sentinel_group, train

STREAM = "offerpilot:{points}:events"


@contextmanager
def sidecar(model, url, folder):
    arguments = ["sidecar", model, "--redis", url, "--archive", folder, "--archive-only"]
    with subprocess.Popen([sys.executable, "-m", "offerpilot", *arguments]) as process:
        try:
            yield process
            assert process.poll() is None, "the sidecar stopped"
        finally:
            process.terminate()


def sell(server, sessions):
    for session in sessions:
        server.sell(session)


def sales(number):
    return number, 1000 * number, 18 * number


def drained(server):
    eventually(lambda: server.status().get("stream_events") == 0)


def test_a_renamed_campaign_gets_the_folder_and_the_old_archive_is_kept(tmp_path):
    state = tmp_path / "state"
    with Server(train(tmp_path / "a", "points"), "--data-dir", state) as server:
        sell(server, range(3))
        drained(server)
        for archiver in server.children("sidecar"):
            archiver.kill()
        sell(server, range(3, 5))
    with Server(train(tmp_path / "b", "points/2"), "--data-dir", state) as server:
        sell(server, range(2))
        drained(server)
    assert (archived(state / "archive"), archived(state / "archive-points")) == (sales(2), sales(5))
    with Server(tmp_path / "a", "--data-dir", state) as server:
        sell(server, [5])
        drained(server)
    assert (archived(state / "archive"), archived(state / "archive-points-2")) == (sales(6), sales(2))


def test_a_stalled_archiver_is_visible_and_loses_nothing(model, tmp_path):
    with Server(model, "--data-dir", tmp_path) as server:
        eventually((tmp_path / "archive/_archive.json").exists)
        (tmp_path / "archive/_events").write_text("in the way")
        sell(server, range(3))
        eventually(lambda: "Cannot archive" in server.log())
        eventually(lambda: server.metric("sidecar_lag_seconds") > 1)
        assert server.status()["stream_events"] == 6
        eventually(lambda: server.http.get("/readyz").json() == {"status": "not archiving"})
        shutil.rmtree(tmp_path / "archive")
        drained(server)
    assert archived(tmp_path / "archive") == sales(3)


def test_a_planned_failover_under_traffic_archives_each_sale_once(model, tmp_path):
    with sentinel_group(tmp_path) as (sentinel, (_, standby)):
        url, folder = f"redis+sentinel://127.0.0.1:{sentinel.port}/books", tmp_path / "archive"
        with Server(model, "--redis", url) as server, sidecar(model, url, folder):
            sell(server, ["first"])
            drained(server)
            fail_over(sentinel)
            promoted = None
            for session in count():
                server.offer(session, "off40")
                eventually(lambda n=session: server.outcome(n, 1000, offer_id="off40").status_code == 200)
                promoted = promoted or (eventually(standby.client.role)[0] == b"master" and time.monotonic())
                if promoted and time.monotonic() > promoted + 2:
                    break
                time.sleep(0.01)
            drained(server)
            assert archived(folder) == sales(session + 2)


def test_a_redis_that_returns_empty_with_its_clock_behind(model, redis, tmp_path):
    with Server(model, "--redis", redis.url) as server, sidecar(model, redis.url, tmp_path / "archive"):
        sell(server, [0])
        redis.client.execute_command("XSETID", STREAM, f"{int(time.time() + 3600) * 1000}-0")  # a fast clock
        sell(server, range(1, 20))
        drained(server)
        redis.client.flushall()
        eventually(lambda: server.status().get("sessions") == 0)
        server.recovered()
        sell(server, range(20, 120))
        drained(server)
    assert archived(tmp_path / "archive") == sales(120)


@pytest.mark.parametrize("drop", [False, True])
def test_events_wait_for_a_sidecar_unless_the_campaign_says_to_drop_them(redis, tmp_path, drop):
    brief = {"offer_seconds": 0.5, "grace_seconds": 0, "retention_seconds": 0}
    model = train(tmp_path / "model", serving=brief | ({"drop_events_seconds": 0.5} if drop else {}))
    with Server(model, "--redis", redis.url) as server:
        for session in range(150):
            server.offer(session, "off40")
        eventually(lambda: server.status()["open_offers"] == 0)
        if drop:
            eventually(lambda: server.status()["stream_events"] < 150)
            return
        time.sleep(2)
        assert server.status()["stream_events"] == 300
    assert archive_now(model, redis.url, tmp_path / "archive") == (150, 0, 0)
