"""The HTTP contract, on a real Redis."""

import json
from datetime import datetime

import pytest

from tests.faults.support import eventually
from tests.service.support import CONTEXT, FUNDED, PRICES


def test_a_session_gets_one_offer_and_is_counted_once(start):
    replica = start()
    offer = replica.offer("s")
    fields = "session_id offer_id discount price max_quantity expires_at propensity reason bid_price"
    assert list(offer) == fields.split()
    assert (offer["price"], offer["max_quantity"]) == (float(PRICES[offer["offer_id"]]), 60_000)
    (event,) = replica.events("decision")
    assert datetime.fromisoformat(offer["expires_at"]).timestamp() == pytest.approx(
        event["time"] + 900, abs=0.01
    )
    other = start(replica.folder)
    assert other.offer("s", CONTEXT | {"balance": 1}) == offer
    assert other.offer("s", eligible=["off50"]) == offer
    assert (replica.status()["sessions"], replica.status()["open_offers"]) == (1, 1)


def test_outcomes_repeat_conflict_and_default_their_revenue(start):
    replica = start()
    for session in "abc":
        replica.offer(session, eligible=["off40"])
    assert replica.outcome("a", 3000.0).json() == {"session_id": "a", "status": "booked"}
    assert replica.outcome("a", 3000, revenue=54, offer_id="off40").json()["status"] == "repeated"
    for contradiction in (
        {"quantity": 0},
        {"quantity": 3000, "revenue": 55},
        {"quantity": 3000, "offer_id": "off45"},
    ):
        assert replica.outcome("a", **contradiction).status_code == 409
    assert replica.outcome("b", 2000, revenue=60).status_code == 200
    assert replica.outcome("c", 0).status_code == 200
    assert replica.outcome("c", 0).json()["status"] == "repeated"
    assert replica.outcome("nobody", 0).status_code == 404
    status = replica.status()
    assert [status[key] for key in ("revenue", "quantity", "ppp", "open_offers")] == [114, 5000, 0.0228, 0]


def test_a_member_keeps_an_offer_while_any_of_their_sessions_is_open(start):
    replica = start()
    replica.offer("a", member_id="m", eligible=["off45"])
    again = replica.offer("b", member_id="m")
    assert (again["offer_id"], again["reason"], again["propensity"]) == ("off45", "repeat", 1)
    replica.outcome("b", 0)
    assert replica.offer("c", member_id="m")["reason"] == "repeat"
    replica.outcome("a", 0)
    replica.outcome("c", 0)
    assert replica.redis("HLEN", replica.keys.claims) == 0
    assert replica.offer("d", member_id="m")["reason"] != "repeat"
    assert replica.metric("refused_decisions_total") == 0


def test_the_opening_reserve_pays_for_as_many_offers_as_it_covers(start):
    replica = start(constraints={"opening_reserve": 120})
    replica.expect_slack(60)
    assert replica.offer("a", member_id="m", eligible=["off50"])["offer_id"] == "off50"
    assert replica.offer("b", eligible=["off50"])["offer_id"] == "off50"
    assert replica.offer("c")["offer_id"] != "off50"
    refusal = replica.ask("d", eligible=["off50"])
    assert (refusal.status_code, "below the floor" in refusal.text) == (409, True)
    assert replica.status()["escrow"] == 120
    replica.outcome("a", 0)
    assert replica.offer("d", eligible=["off50"])["offer_id"] == "off50"


def test_silent_offers_count_toward_shares_and_expire_once(start):
    replica = start(constraints=FUNDED, serving={"offer_seconds": 0.3, "grace_seconds": 0})
    start(replica.folder)
    shown = [replica.offer(f"s{n}")["offer_id"] for n in range(1_000)]
    for first in range(801):
        assert min(map(shown[first : first + 200].count, PRICES)) >= 20
    eventually(lambda: replica.status()["learned_sessions"] == 1_000 and not replica.status()["open_offers"])
    assert sorted(e["session_id"] for e in replica.events("expiry")) == sorted(f"s{n}" for n in range(1_000))
    status = replica.status()
    assert (status["expired_offers"], status["escrow"], status["usage_overrides"]) == (1_000, 0, 0)

    assert replica.outcome("s0", 5_000).json()["status"] == "late"
    assert replica.outcome("s0", 5_000).json()["status"] == "repeated"
    assert replica.outcome("s1", 0).json()["status"] == "booked"
    status = eventually(lambda: replica.status()["learned_purchases"] == 1 and replica.status())
    assert (status["late_outcomes"], status["quantity"], status["expired_offers"]) == (1, 5_000, 1_000)


def test_sessions_are_forgotten_after_retention_and_the_books_are_not(start):
    replica = start(serving={"offer_seconds": 0.5, "grace_seconds": 0, "retention_seconds": 0.2})
    replica.offer("a", member_id="m")
    replica.offer("b", member_id="n")
    replica.outcome("a", 1_000)
    keys = replica.keys
    eventually(lambda: not replica.redis("EXISTS", keys.transfers, keys.claims, keys.deadlines, keys.journal))
    assert replica.outcome("b", 1_000).status_code == 404
    assert (replica.status()["sessions"], replica.status()["quantity"]) == (2, 1_000)


def test_each_segment_earns_its_own_slack_and_their_number_is_bounded(start):
    replica = start(constraints={"per": "route", "max_segments": 2})
    assert "route" in replica.ask("s").json()["detail"]
    for route in ("LHR", "JFK", "CDG"):
        for n in range(30):
            replica.offer(f"{route}{n}", CONTEXT | {"route": route}, eligible=["off40"])
    replica.outcome("LHR0", 60_000)
    replica.outcome("CDG0", 60_000)
    answers = [replica.ask(route, route=route, eligible=["off50"]) for route in ("JFK", "CDG", "LHR")]
    assert [answer.status_code for answer in answers] == [409, 409, 200]
    status = replica.status()
    assert {route: segment["slack"] for route, segment in status["segments"].items()} == {
        "LHR": 120,
        "JFK": 0,
    }
    assert (status["slack"], status["segment_overflows"]) == (240, 30)
    for n in range(1, 30):
        replica.outcome(f"LHR{n}", 0)
    eventually(lambda: replica.redis("HEXISTS", replica.keys.monitors, "segment:LHR"))


def offer_body(balance="1", **more):
    context = json.dumps(CONTEXT | {"balance": "HERE"}).replace('"HERE"', balance)
    return json.dumps({"session_id": "new", "context": "HERE"} | more).replace('"HERE"', context)


BAD = [
    ("/offer", offer_body("NaN"), 422, "balance"),
    ("/offer", offer_body("1e999"), 422, "balance"),
    ("/offer", offer_body("9" * 400), 422, "balance"),
    ("/offer", offer_body('"12"'), 422, "balance"),
    ("/offer", offer_body("true"), 422, "balance"),
    ("/offer", offer_body("[" * 5_000), 422, "JSON"),
    (
        "/offer",
        offer_body().replace("balance", "balanse"),
        422,
        "balance: required (is it misspelt as 'balanse'",
    ),
    ("/offer", offer_body().replace("null", "NaN"), 422, "tier"),
    ("/offer", offer_body().replace("null", "[]"), 422, "tier"),
    ("/offer", offer_body()[:-9], 422, "JSON"),
    ("/offer", offer_body(session_id=""), 422, "session_id"),
    ("/offer", offer_body(session_id="\ud800"), 422, "JSON"),
    ("/offer", offer_body(member_id="m" * 201), 422, "member_id"),
    ("/offer", offer_body(eligible=[]), 422, "eligible"),
    ("/offer", offer_body(eligible=["off99"]), 422, "eligible"),
    ("/offer", offer_body(eligable=["off40"]), 422, "eligable"),
    ("/offer", offer_body(baseline_offer="off99"), 422, "baseline_offer"),
    ("/offer", offer_body(f'"{"x" * 300_000}"'), 413, "too large"),
    ("/offer", b"\xff\xfe", 422, "JSON"),
    ("/offer", "[]", 422, "body"),
    ("/outcome", "", 422, "JSON"),
    ("/outcome", '{"session_id": "s", "quantity": -1}', 422, "quantity"),
    ("/outcome", '{"session_id": "s", "quantity": 60001}', 422, "max_quantity"),
    ("/outcome", '{"session_id": "new", "quantity": 60001, "offer_id": "off40"}', 422, "max_quantity"),
    ("/outcome", '{"session_id": "s", "quantity": 1.5}', 422, "quantity"),
    ("/outcome", '{"session_id": "s", "quantity": NaN}', 422, "quantity"),
    ("/outcome", '{"session_id": "s", "quantity": 0, "revenue": 5}', 422, "revenue"),
    ("/outcome", '{"session_id": "s", "quantity": 1, "revenue": 1e300}', 422, "revenue"),
    ("/outcome", '{"session_id": "s", "quantity": 1, "offer_id": "off99"}', 422, "offer_id"),
]


def test_bad_requests_name_their_cause_and_change_nothing(start):
    replica = start()
    replica.offer("s")
    before = replica.books()
    for path, body, code, cause in BAD:
        reply = replica.http.post(path, content=body)
        assert (reply.status_code, cause in reply.json()["detail"]) == (code, True), (body[:200], reply.text)
    assert replica.books() == before


def test_odd_but_valid_requests_are_served(start):
    replica = start(constraints=FUNDED)
    contexts = [
        CONTEXT,
        dict(reversed(CONTEXT.items())) | {"passport": "X123"},
        CONTEXT | {"tier": "never seen"},
        CONTEXT | {"balance": 1e300, "trips_last_year": -1e300},
        dict.fromkeys(CONTEXT),
    ]
    for n, context in enumerate(contexts):
        session = f'{n} "é\\/{{}}\0\n😀'
        assert replica.offer(session, context, member_id=session, eligible=["off40"])["reason"] != "fallback"
    assert replica.outcome(session, 1).status_code == 200
    plain, shuffled, *_ = replica.events("decision")
    assert shuffled["context"] == CONTEXT
    assert shuffled["conversion"] == pytest.approx(plain["conversion"], rel=0.02)  # the learner moves it
    assert replica.events("outcome")[0]["session_id"] == session
    assert replica.metric("unseen_categories_total", feature="tier") == 1


def test_the_key_guards_everything_but_the_health_checks(start):
    http = start(api_key="secret").http
    for path in ("/status", "/metrics", "/live", "/history", "/openapi.json", "/offer"):
        assert http.get(path).status_code == http.get(path, auth=("", "wrong")).status_code == 401
    assert http.get("/healthz").status_code == http.get("/readyz").status_code == 200
    assert http.get("/live", auth=("anyone", "secret")).status_code == 200
    key = {"Authorization": "Bearer secret"}
    assert http.post("/offer", content=offer_body(), headers=key).status_code == 200
    assert (
        http.post("/offer", content=offer_body(), headers=key | {"Sec-Fetch-Site": "cross-site"}).status_code
        == 403
    )


def test_one_silent_session_does_not_stall_learning(start):
    replica = start()
    replica.offer("silent")
    for n in range(12):
        replica.offer(f"s{n}")
        replica.outcome(f"s{n}", 1_000)
    eventually(lambda: replica.status()["learned_sessions"] == 13)
    assert replica.status()["open_offers"] == 1
    assert replica.outcome("silent", 1_000).json()["status"] == "booked"
    eventually(lambda: replica.status()["learned_purchases"] == 13)
