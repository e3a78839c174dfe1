import json
import os
import threading
from itertools import count

import pandas as pd
import pytest

import offerpilot
from offerpilot.archive.events import read_events
from offerpilot.archive.export import export_sessions
from offerpilot.archive.store import EventStore
from offerpilot.sidecar.archiver import Archiver
from tests.faults.support import Server, archived, attempt, command, eventually
from tests.fixtures import format1
from tests.sidecar.conftest import Killed, fuse
from tests.sidecar.events import CAMPAIGN, DAY, decision, outcome, stamped

MEMBER, SECRET = "member-O'Hara-7", "a-telling-tier"


def traces(folder):
    """The files under a folder that hold the member's id or feature."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    texts = {
        p: str(read_events(p).to_pydict()).encode() if p.suffix == ".parquet" else p.read_bytes()
        for p in files
    }
    return [path for path, text in texts.items() if b"Hara-7" in text or SECRET.encode() in text]


def visit(session, at):
    context = {"age": 31, "price": 5, "tier": SECRET, "route": "YUL"}
    return decision(session, at, member_id=MEMBER, context=context, why=SECRET), outcome(session, at, 2)


def test_a_member_leaves_no_trace_on_a_lone_server_that_goes_on_serving(model, tmp_path):
    with Server(model, "--data-dir", tmp_path) as server:
        for session in ("bought", "open"):
            server.offer(session, "off40", member_id=MEMBER, context={"balance": 1, "tier": SECRET})
            if session == "bought":
                server.outcome(session, 1000)
        eventually(lambda: server.status()["stream_events"] == 0)
        assert traces(tmp_path / "redis") and traces(tmp_path / "archive/_events")
        done, sessions = threading.Event(), count()

        def others():
            while not done.wait(0.005):
                server.sell(next(sessions))

        traffic = threading.Thread(target=others)
        traffic.start()
        try:
            receipt = command("forget", MEMBER, "--data-dir", tmp_path, "--json")
        finally:
            done.set()
            traffic.join()
        assert (json.loads(receipt)["sessions"], MEMBER in receipt) == (2, False)
        assert server.outcome("open", 1000).json()["status"] == "booked"
        status, total = server.status(), next(sessions) + 2
        assert (status["sessions"], status["revenue"]) == (total, 18 * total)
    assert (traces(tmp_path), archived(tmp_path / "archive")) == ([], (total, 1000 * total, 18 * total))
    assert "forgotten" in command("explain", "bought", "--data-dir", tmp_path)
    assert "No session" in command("forget", MEMBER, "--data-dir", tmp_path)


def test_a_kill_at_each_step_is_finished_by_the_next_run(stream, tmp_path, monkeypatch):
    def totals():
        export_sessions(tmp_path)
        return pd.read_parquet(tmp_path).groupby("segment").revenue.sum().to_dict()

    store, others = EventStore(tmp_path, CAMPAIGN), (decision("other", 5), outcome("other", 6, 1))
    store.append(list(stamped([*visit("a", 0), *others, *visit("b", DAY), *visit("c", 5 * DAY)])))
    archiver = Archiver(store, stream.url)
    archiver.step()
    assert totals() == {"YUL": 12, "YYZ": 2}
    stream.add(visit("waiting", 5 * DAY + 1))
    light = fuse(monkeypatch)
    for steps in count(1):
        light(steps)
        try:
            offerpilot.forget(MEMBER, redis=stream.url, archive=tmp_path)
            break
        except Killed:
            continue
    light(0)
    assert (steps > 6, traces(tmp_path)) == (True, [])
    assert archiver.step() == 2
    assert (totals(), traces(tmp_path)) == ({"YUL": 16, "YYZ": 2}, [])
    assert list(pd.read_parquet(tmp_path).tier.dropna()) == ["gold"]


def test_with_no_sidecar_yet_the_stream_keeps_its_order_and_ids(stream, tmp_path):
    stream.add([*visit("a", 0), *(decision(f"s{i}", i) for i in range(1200))])
    before = stream.redis.xrange(stream.keys.events)
    assert offerpilot.forget(MEMBER, redis=stream.url).sessions == 1
    after = stream.redis.xrange(stream.keys.events)
    assert (after[0][0], after[1:], stream.redis.ttl(stream.keys.events)) == (before[0][0], before[1:], -1)
    assert SECRET not in str(after) and "Hara" not in str(after)

    Archiver(EventStore(tmp_path, CAMPAIGN), stream.url).step()
    code, printed = attempt("forget", MEMBER, "--redis", stream.url)
    assert (code, "--archive" in printed) == (2, True)


def test_a_format_1_archive_changes_only_in_that_member(tmp_path):
    before = pd.read_parquet(format1.copy_archive(tmp_path))
    member, totals = before.member_id.dropna().iloc[0], archived(tmp_path)
    assert offerpilot.forget(member, archive=tmp_path).sessions == (before.member_id == member).sum()
    after, others = pd.read_parquet(tmp_path), before.member_id != member
    pd.testing.assert_frame_equal(after[others], before[others])
    assert after[~others][["member_id", "balance", "tier"]].isna().all().all()
    assert (archived(tmp_path), offerpilot.forget(member, archive=tmp_path).sessions) == (totals, 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [((), "say where"), (("--archive", "."), "not an archive"), (("--data-dir", "."), "no campaign")],
)
def test_a_wrong_place_is_refused(options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cause in attempt("forget", "m", *options)[1]
    assert os.listdir() == []


def test_a_format_1_state_is_cleared_too(redis, tmp_path):
    def holders():
        return [key for key in redis.client.scan_iter() if member.encode() in redis.client.dump(key)]

    format1.load_state(redis.client)
    redis.client.config_set("rdbcompression", "no")
    member = format1.SESSIONS["cheap-1"]["request"]["member_id"]
    assert holders()
    assert offerpilot.forget(member, redis=redis.url, archive=format1.copy_archive(tmp_path / "a")).sessions
    assert holders() == []
