import os
import random
import socket
import subprocess
import sys
from itertools import count

import httpx
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from offerpilot.archive import event_files
from offerpilot.archive.store import EventStore, read_events
from offerpilot.errors import InputError
from offerpilot.sidecar.archiver import Archiver
from offerpilot.tables import open_table
from tests.sidecar.conftest import wait_for
from tests.sidecar.events import CAMPAIGN, TOML, decision, outcome, stamped

numbers = count()


def sales(sessions):
    for _ in range(sessions):
        i = next(numbers)
        yield from (decision(f"s{i}", i), outcome(f"s{i}", i, 1))


def assert_holds_once(folder, sessions):
    ids = [entry for path in event_files(folder) for entry in read_events(path)["id"].to_pylist()]
    assert len(ids) == len(set(ids)) == 2 * sessions
    assert list(open_table(folder).read(numbers=["revenue"]).numbers["revenue"]) == [2] * sessions


@pytest.fixture
def sidecar(stream, tmp_path):
    (tmp_path / "shop.toml").write_text(TOML)
    started = []

    def start(*options):
        command = ["sidecar", "shop.toml", "--redis", stream.url, "--archive", "archive", *options]
        started.append(subprocess.Popen([sys.executable, "-m", "offerpilot", *command], cwd=tmp_path))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait()


class Killed(BaseException):
    pass


def test_dying_at_each_step_loses_and_doubles_nothing(stream, tmp_path, monkeypatch):
    """Every Redis command, sync and rename is the last thing that some run does."""
    fuse = 0

    def fused(function):
        def call(*args, **options):
            nonlocal fuse
            result, fuse = function(*args, **options), fuse - 1
            if fuse == 0:
                raise Killed
            return result

        return call

    monkeypatch.setattr(os, "fsync", fused(os.fsync))
    monkeypatch.setattr(os, "replace", fused(os.replace))
    monkeypatch.setattr(type(stream.redis), "execute_command", fused(type(stream.redis).execute_command))
    for steps in count(1):
        stream.add(sales(3))
        fuse = steps
        try:
            Archiver(CAMPAIGN, stream.url, tmp_path).step()
            break
        except Killed:
            continue
    fuse = 0
    assert steps > 10
    assert len(stream) == 0
    assert_holds_once(tmp_path, 3 * steps)


def test_kill_9_of_the_sidecar_and_of_redis(stream, sidecar, tmp_path):
    for _ in range(3):
        stream.add(sales(3000))
        before = [(path, path.stat().st_size) for path in event_files(tmp_path / "archive")]
        process = sidecar("--archive-only")
        wait_for(lambda old=before: [(p, p.stat().st_size) for p in event_files(tmp_path / "archive")] != old)
        process.kill()
    process, standby = sidecar("--archive-only"), sidecar("--archive-only")
    wait_for(lambda: len(stream) == 0)
    stream.kill()
    stream.start()
    stream.add(sales(10))
    wait_for(lambda: len(stream) == 0)
    stream.add(sales(10))
    for running in (process, standby):
        running.terminate()
    assert process.wait() == 0
    assert len(stream) == 0, "SIGTERM flushes"
    assert_holds_once(tmp_path / "archive", 9020)


def test_nothing_is_trimmed_when_the_disk_or_the_format_fails(stream, tmp_path):
    archiver = Archiver(CAMPAIGN, stream.url, tmp_path)
    stream.add(sales(2))
    (tmp_path / "_events").write_text("in the way")
    with pytest.raises(OSError):
        archiver.step()
    (tmp_path / "_events").unlink()
    stream.add(sales(1), version=3)
    with pytest.raises(InputError, match="format 3"):
        archiver.step()
    assert len(stream) == 6


def test_a_full_redis_is_still_emptied(stream, tmp_path):
    stream.add(sales(50))
    stream.redis.config_set("maxmemory", 1)
    assert Archiver(CAMPAIGN, stream.url, tmp_path).step() == 100
    assert len(stream) == 0


def test_a_second_folder_cannot_take_part_of_the_stream(stream, tmp_path):
    Archiver(CAMPAIGN, stream.url, tmp_path / "a").step()
    stream.add(sales(1))
    with pytest.raises(InputError, match="another folder"):
        Archiver(CAMPAIGN, stream.url, tmp_path / "b").step()
    assert len(stream) == 2


def test_an_archive_from_the_future_does_not_trim_what_it_never_saw(stream, tmp_path):
    EventStore(tmp_path, CAMPAIGN).append(list(stamped([decision("s", 2e9)])))
    stream.add(sales(1))
    with pytest.raises(InputError, match="new folder"):
        Archiver(CAMPAIGN, stream.url, tmp_path).step()
    assert len(stream) == 2


def test_evaluations_reach_prometheus_and_sessions_reach_other_tools(stream, sidecar, tmp_path):
    draw = random.Random(0)
    for i in range(1000):
        offer = draw.choice(["high", "low"])
        stream.add([decision(f"s{i}", i, offer), outcome(f"s{i}", i, 1, offer)])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    sidecar("--port", str(port), "--policy", "always:high")
    wait_for((tmp_path / "archive/_evaluation.json").exists)
    families = text_string_to_metric_families(
        httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    )
    samples = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert samples["offerpilot_sidecar_archived_events_total", "shop"] == 2000
    assert samples["offerpilot_evaluation_revenue", "value", "shop", "snips", "always:high"] == pytest.approx(
        2
    )
    assert samples["offerpilot_evaluation_verdict", "shop", "always:high", "better"] == 1
    assert (tmp_path / "archive/_evaluation.html").exists()
    wait_for(lambda: list(tmp_path.glob("archive/date=*/sessions.parquet")))
    sessions = pd.read_parquet(tmp_path / "archive")
    assert (len(sessions), sessions.quantity.sum(), sessions.age.mean()) == (1000, 1000, 30)


def test_once_archives_and_exports_what_is_waiting(stream, sidecar, tmp_path):
    stream.add(sales(5))
    assert sidecar("--once", "--archive-only").wait() == 0
    assert len(pd.read_parquet(tmp_path / "archive")) == 5
    stream.kill()
    assert sidecar("--once").wait() == 2
