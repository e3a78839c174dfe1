import json
import random
import socket
import subprocess
import sys
import time
from itertools import count

import httpx2
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from offerpilot.archive.events import read_events
from offerpilot.archive.layout import event_files
from offerpilot.archive.store import EventStore
from offerpilot.errors import InputError
from offerpilot.sidecar.archiver import Archiver
from offerpilot.tables import open_table
from tests.sidecar.conftest import Killed, fuse, wait_for
from tests.sidecar.events import CAMPAIGN, DAY, START, TOML, decision, outcome, stamped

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


def test_dying_at_each_step_loses_and_doubles_nothing(stream, tmp_path, monkeypatch):
    light = fuse(monkeypatch)
    for steps in count(1):
        stream.add(sales(3))
        light(steps)
        try:
            Archiver(EventStore(tmp_path, CAMPAIGN), stream.url).step()
            break
        except Killed:
            continue
    light(0)
    assert steps > 8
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
    standby.wait()  # either may have won the lock
    assert len(stream) == 0, "SIGTERM flushes"
    assert_holds_once(tmp_path / "archive", 9020)


def test_nothing_is_trimmed_when_the_disk_or_the_format_fails(stream, tmp_path):
    archiver = Archiver(EventStore(tmp_path, CAMPAIGN), stream.url)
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
    assert Archiver(EventStore(tmp_path, CAMPAIGN), stream.url).step() == 100
    assert len(stream) == 0


def test_a_second_folder_cannot_take_part_of_the_stream(stream, tmp_path):
    Archiver(EventStore(tmp_path / "a", CAMPAIGN), stream.url).step()
    stream.add(sales(1))
    with pytest.raises(InputError, match="another folder"):
        Archiver(EventStore(tmp_path / "b", CAMPAIGN), stream.url).step()
    assert len(stream) == 2


def test_a_stream_whose_ids_go_back_or_repeat_is_archived_once(stream, tmp_path, monkeypatch):
    monkeypatch.setattr("offerpilot.archive.store.FILE_BYTES", 700)
    history, other = list(stamped(sales(6))), list(stamped(sales(4)))
    same_ids = [(old[0], *new[1:]) for old, new in zip(history[4:], other, strict=True)]
    behind = [(f"5-{n}", *event) for n, event in enumerate(sales(3))]
    for entries, sessions in ((history, 6), (history[:4] + same_ids, 10), (behind, 13), (behind, 13)):
        stream.redis.delete(stream.keys.events)
        for entry, kind, data in entries:
            stream.redis.xadd(stream.keys.events, {"v": 2, "kind": kind, "data": json.dumps(data)}, entry)
        Archiver(EventStore(tmp_path, CAMPAIGN), stream.url).step()
        assert len(stream) == 0
        assert_holds_once(tmp_path, sessions)


def test_a_redis_replaced_between_reading_and_trimming_keeps_its_events(stream, tmp_path, monkeypatch):
    store = EventStore(tmp_path, CAMPAIGN)
    append = store.append

    def replace_redis(events):
        monkeypatch.undo()
        stream.redis.flushall()
        for number, (kind, data) in enumerate(sales(2)):
            stream.redis.xadd(
                stream.keys.events, {"v": 2, "kind": kind, "data": json.dumps(data)}, f"5-{number}"
            )
        append(events)

    stream.add(sales(3))
    monkeypatch.setattr(store, "append", replace_redis)
    archiver = Archiver(store, stream.url)
    assert (archiver.step(), archiver.step()) == (6, 4)
    assert_holds_once(tmp_path, 5)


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
        httpx2.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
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


def test_old_days_are_deleted_with_what_is_left_of_their_sessions(stream, sidecar, tmp_path):
    midnight = time.time() // DAY * DAY - START
    events = [decision("old", midnight - 9 * DAY), decision("edge", midnight - 2 * DAY - 1)]
    events += [outcome("edge", midnight - 2 * DAY + 1, 1), decision("kept", midnight - 2 * DAY + 2)]
    EventStore(tmp_path / "archive", CAMPAIGN).append(list(stamped(events)))
    assert sidecar("--once", "--archive-only").wait() == 0
    assert len(pd.read_parquet(tmp_path / "archive")) == 3
    assert sidecar("--once", "--archive-only", "--keep-days", "2").wait() == 0
    assert list(pd.read_parquet(tmp_path / "archive").session_id) == ["kept"]
    assert open_table(tmp_path / "archive").read(labels=["session_id"]).labels["session_id"].levels == [
        "kept"
    ]
    assert len(event_files(tmp_path / "archive")) == 1
