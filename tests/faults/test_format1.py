"""What release 0.1.0 stored opens whole: its bundles, its Redis state and its archive."""

import json
from datetime import datetime, timedelta
from itertools import count

import pytest
from redis import Redis

from tests.faults.support import MAX_QUANTITY, Server, archive_now, archived, attempt, command, eventually
from tests.fixtures import format1
from tests.fixtures.format1 import FOLDER, MODELS, SESSIONS, STATUS

BOOKS = (
    *("campaign", "model", "rollout", "sessions", "revenue", "quantity", "ppp", "open_offers", "purchases"),
    *("floor", "expected_ppp", "slack", "escrow", "reserve", "offers", "min_share", "usage_overrides"),
    *("expired_offers", "late_outcomes", "control", "segments", "segment_overflows"),
)
OPEN = {name: session for name, session in SESSIONS.items() if session["state"] == "open"}


def flat(figures, path=""):
    if not isinstance(figures, dict):
        return {path: round(figures, 9) if isinstance(figures, float) else figures}
    return {key: value for name in figures for key, value in flat(figures[name], f"{path}/{name}").items()}


def assert_books_as_saved(server):
    saved, now = flat({name: STATUS[name] for name in BOOKS}), flat(server.status())
    assert {key: now.get(key) for key in saved} == saved


def totals(sessions):
    bought = [(s["outcome"], s["offer"]["price"]) for s in sessions if s["state"] == "purchased"]
    revenue = sum(outcome.get("revenue", outcome["quantity"] * price) for outcome, price in bought)
    return len(sessions), sum(outcome["quantity"] for outcome, _ in bought), round(revenue, 2)


def test_the_archive_opens_as_it_was_stored_and_can_be_trained_on(tmp_path):
    assert archived(FOLDER / "archive") == totals([s for s in SESSIONS.values() if s["archived"]])
    campaign = """name = "points"
        pricing = {list_price = 0.03, floor = 0.016, max_quantity = 60000}
        offers = [{id = "off40", discount = 0.4}, {id = "off50", discount = 0.5}]
        features = {numeric = ["balance", "days_since_purchase"], categorical = ["tier"]}"""
    (tmp_path / "points.toml").write_text(campaign)
    command("train", tmp_path / "points.toml", FOLDER / "archive", "--out", tmp_path / "model")


def test_the_state_opens_whole_and_open_offers_stay_payable(redis, tmp_path):
    format1.load_state(redis.client)
    with Server(FOLDER / "model-2", "--redis", redis.url) as server:
        assert_books_as_saved(server)
        eventually(lambda: server.status()["learned_sessions"] >= STATUS["learned_sessions"] + 8)

        for name, session in SESSIONS.items():
            saved, again = session["offer"], server.http.post("/offer", json=session["request"]).json()
            expiry = datetime.fromisoformat(saved["expires_at"]) + timedelta(seconds=format1.SHIFT)
            assert datetime.fromisoformat(again["expires_at"]) == expiry, name
            assert again.items() >= (saved | {"expires_at": again["expires_at"]}).items()
            if "outcome" in session:
                assert server.http.post("/outcome", json=session["outcome"]).json()["status"] == "repeated"
        assert server.outcome("paid-0", 5).status_code == 409
        assert_books_as_saved(server)

        command("rollout", "full", "--holdout", "0", "--redis", redis.url)
        held = OPEN["cheap-1"]["request"]
        back = server.offer("back", context=held["context"], member_id=held["member_id"])
        assert (back["offer_id"], back["reason"]) == ("off50", "repeat")
        assert server.outcome("back", 0).status_code == 200

        for name in OPEN:
            assert server.outcome(name, MAX_QUANTITY).json()["status"] == "booked"
        assert server.outcome("expired-0", MAX_QUANTITY).json()["status"] == "late"
        paid = [s["offer"]["price"] * MAX_QUANTITY for s in (*OPEN.values(), SESSIONS["expired-0"])]
        _, quantity, revenue = totals(SESSIONS.values())
        expected = len(SESSIONS) + 1, quantity + len(paid) * MAX_QUANTITY, round(revenue + sum(paid), 2)
        status = server.status()
        both = [status[key] + status["control"][key] for key in ("sessions", "quantity", "revenue")]
        assert both == pytest.approx(expected, abs=0.005)
        assert (status["escrow"], status["open_offers"], status["control"]["open_offers"]) == (0, 0, 0)
        assert status["slack"] == pytest.approx(400 + status["revenue"] - 0.016 * status["quantity"])

        earlier = MODELS["model-1"]["version"]
        assert json.loads(command("rollback", "--redis", redis.url, "--json"))["model"] == earlier
        archive = format1.copy_archive(tmp_path / "archive")
        assert archive_now(FOLDER / "model-2", redis.url, archive) == expected
        assert server.offer("then", "off45", context=held["context"])["reason"] != "fallback"


def test_the_state_can_be_changed_before_any_replica_has_opened_it(redis):
    format1.load_state(redis.client)
    shown = json.loads(command("rollout", "off", "--redis", redis.url, "--json"))
    assert (shown["model"], shown["rollout"]["share"]) == (STATUS["model"], 0)
    shown = json.loads(command("publish", FOLDER / "model-1", "--redis", redis.url, "--json"))
    assert (shown["model"], shown["offers"]) == (MODELS["model-1"]["version"], MODELS["model-1"]["offers"])


def test_a_migration_that_is_killed_after_any_step_loses_nothing(redis, monkeypatch):
    format1.load_state(redis.client)
    run_script = Redis.eval

    def run_or_die(*arguments):
        if next(scripts) >= allowed:
            raise KeyboardInterrupt
        return run_script(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Redis, "eval", run_or_die)
        allowed, scripts = 1, count()
        while attempt("rollout", "50%", "--redis", redis.url)[0] and allowed < 100:
            allowed, scripts = allowed + 1, count()
    assert 5 < allowed < 100
    with Server(FOLDER / "model-2", "--redis", redis.url) as server:
        assert_books_as_saved(server)
        assert {server.outcome(name, MAX_QUANTITY).json()["status"] for name in OPEN} == {"booked"}
        assert (server.status()["escrow"], server.status()["open_offers"]) == (0, 0)
