import json

import pytest

import offerpilot
from offerpilot.archive import search, store
from offerpilot.archive.store import EventStore
from tests.faults.support import Server, attempt, command, eventually
from tests.fixtures import format1
from tests.sidecar.events import CAMPAIGN, DAY, decision, expiry, outcome, refund, stamped

CONTEXT = {"balance": 9000, "trips_last_year": 9, "days_since_purchase": 3, "tier": "silver"}


def test_it_gives_what_was_used_then_from_the_stream_or_the_archive(redis, tmp_path):
    history, first = offerpilot.sample_log("points", 3000), offerpilot.load_campaign("examples/points.toml")
    features = first.features.model_copy(update={"numeric": first.features.numeric[::-1]})
    campaigns = {"a": first, "b": first.model_copy(update={"features": features})}
    versions = {n: offerpilot.train(c, history, out=tmp_path / n).model.version for n, c in campaigns.items()}
    place = "--redis", redis.url
    with Server(tmp_path / "a", *place) as server:
        replies = {"a": server.offer("a", context=CONTEXT, unit_cost=0.0155)}
        offerpilot.publish(tmp_path / "b", redis=redis.url)
        eventually(lambda: server.status()["model"] == versions["b"])
        replies["b"] = server.offer("b", "off40", "off45", context=CONTEXT)
        replies["none"] = server.offer("none", context=CONTEXT, stock={"id": "F1", "left": 0, "to_come": 9})
        server.outcome("a", 1000)
        server.post("/refund", "a", refund_id="r", quantity=400)
        offerpilot.rollout("off", redis=redis.url)
        replies["control"] = server.offer("control", context=CONTEXT)
    found = {name: json.loads(command("explain", name, *place, "--json")) for name in replies}
    for name, reply in replies.items():
        assert all(found[name][key] == reply[key] for key in ("offer_id", "price", "reason", "propensity"))
    assert (found["a"]["model_version"], found["b"]["model_version"]) == (versions["a"], versions["b"])
    assert (found["a"]["quantity"], found["a"]["revenue"]) == (
        600,
        pytest.approx(600 * replies["a"]["price"]),
    )
    shown = next(offer for offer in found["a"]["offers"] if offer["offer_id"] == replies["a"]["offer_id"])
    assert shown["margin"] == pytest.approx(
        found["a"]["expected_quantity"] * (shown["price"] - 0.0155), rel=0.01
    )
    assert all(feature["value"] == CONTEXT[feature["name"]] for feature in found["b"]["features"])
    assert found["b"]["features"][0]["name"] == "days_since_purchase"
    words = {
        "a": "ruled out by the unit cost",
        "b": "not eligible",
        "none": "nothing left",
        "control": "control",
    }
    for name in replies:
        assert words[name] in " ".join(command("explain", name, *place).split())

    command("sidecar", tmp_path / "b", *place, "--archive", tmp_path / "archive", "--once", "--archive-only")
    assert {name: offerpilot.explain(name, archive=tmp_path / "archive").to_dict() for name in found} == found
    assert "--archive" in attempt("explain", "a", *place)[1]


def test_it_follows_a_session_across_files_and_takes_the_latest_with_its_id(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "FILE_BYTES", 1)
    monkeypatch.setattr(search, "FILES_AT_ONCE", 2)
    name, sale = "it's 100%", outcome("it's 100%", 5 * DAY + 1, 3, "low")
    events = [decision(name, 0), outcome(name, 1, 9), decision(name, 5 * DAY, "low"), sale, sale]
    events += [*(expiry(f"s{day}", day * DAY) for day in range(6, 12)), outcome("orphan", 12 * DAY, 1)]
    events += [refund(name, 60 * DAY, 0, 9, 18, "of the first"), refund(name, 61 * DAY, 5 * DAY, 1, 0.9)]
    writer = EventStore(tmp_path, CAMPAIGN)
    for event in stamped(events):
        writer.append([event])
    found = offerpilot.explain(name, archive=tmp_path).to_dict()
    assert (found["offer_id"], found["quantity"], found["revenue"]) == ("low", 2, 2.1)
    assert "outcome alone" in str(offerpilot.explain("orphan", archive=tmp_path))
    assert attempt("explain", "nobody", "--archive", tmp_path)[0] == 2


def test_sessions_of_format_1_are_explained_from_what_they_kept():
    for name, session in list(format1.SESSIONS.items())[::5]:
        if session["archived"]:
            explanation = offerpilot.explain(name, archive=format1.FOLDER / "archive")
            assert explanation.to_dict()["reason"] == session["offer"]["reason"]
            assert f"was shown {session['offer']['offer_id']}" in str(explanation)
            assert "balance" in str(explanation)
