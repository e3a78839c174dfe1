"""Perishable stock, no offer, and what they do to shares, rollout and fallback."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

import offerpilot
from tests.faults.support import RedisServer, eventually
from tests.service.support import verdict

PARTIES = {"max_quantity": 4}


def soon(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def test_the_bid_price_rises_as_seats_go_and_falls_as_passengers_do(airline):
    replica = airline()
    cases = [(1, 150), (5, 150), (5, 40), (5, 0)]
    offers = [replica.seat(n, left, to_come, flight=n) for n, (left, to_come) in enumerate(cases)]
    bids = [offer["bid_price"] for offer in offers]
    assert 600 >= bids[0] > bids[1] > bids[2] > bids[3] == 0
    assert all(offer["price"] >= offer["bid_price"] for offer in offers)
    logged = [(e["stock_left"], e["stock_to_come"], e["bid_price"]) for e in replica.events("decision")]
    assert logged == [(*case, bid) for case, bid in zip(cases, bids, strict=True)]


def test_no_offer_is_a_logged_decision_that_holds_nothing_and_takes_no_share(airline):
    replica = airline(constraints={"min_share": 0.1, "window": 10})
    replica.seat("first", flight="other", eligible=["off15"])
    offers = [
        replica.seat("gone", left=0),
        replica.seat("closed", closes_at=soon(-5).isoformat()),
        replica.seat("long closed", closes_at="1970-01-01T00:00:00Z"),
    ]
    assert [(o["offer_id"], o["max_quantity"], o["reason"]) for o in offers] == [
        (None, 0, reason) for reason in ("sold_out", "closed", "closed")
    ]
    assert replica.seat("gone", left=5) == offers[0]
    assert [(e["offer_id"], e["propensity"]) for e in replica.events("decision")[1:]] == [(None, 1)] * 3
    assert (replica.outcome("gone", 0).status_code, replica.outcome("gone", 1).status_code) == (200, 422)
    status = replica.status()
    assert (status["sessions"], status["open_offers"], status["offers"]["off15"]["window_share"]) == (4, 1, 1)
    assert status["no_offers"] == {"sold_out": 1, "closed": 2}


def test_a_last_seat_is_kept_rather_than_sold_under_its_bid_price(airline):
    replica = airline()
    replica.seat("typical", flight="other")
    offer = replica.seat("a", left=1, to_come=170, eligible=["off60"])
    assert (offer["offer_id"], offer["reason"]) == (None, "bid_price") and offer["bid_price"] > 240


def test_an_offer_is_for_what_is_left_and_ends_by_closing_time(airline):
    replica, closes = airline(pricing=PARTIES), soon(90).astimezone(timezone(timedelta(hours=-5)))
    offer = replica.seat("a", left=2, closes_at=closes.isoformat())
    assert offer["max_quantity"] == 2 and verdict(replica.outcome("a", 3)) == 422
    assert timedelta(0) <= closes - datetime.fromisoformat(offer["expires_at"]) < timedelta(seconds=0.01)
    assert replica.seat("b", left=9, max_quantity=3)["max_quantity"] == 3


def test_a_members_open_offer_does_not_outlive_the_seats(airline):
    replica = airline()
    replica.seat("a", member_id="m")
    assert replica.seat("b", member_id="m", left=0)["reason"] == "sold_out"
    assert replica.seat("c", member_id="m", left=1)["reason"] == "repeat"


def test_unfilled_units_teach_a_yes_and_book_no_sale(airline):
    replica = airline(pricing=PARTIES)
    replica.seat("none"), replica.seat("some", eligible=["off0"])
    assert [verdict(replica.outcome("none", 0, unfilled=n)) for n in (5, 1, 1)] == [422, "booked", "repeated"]
    assert verdict(replica.outcome("some", 1, unfilled=2)) == "booked"
    assert replica.figures("purchases", "quantity", "revenue", "unfilled", "open_offers") == (1, 1, 600, 3, 0)
    eventually(lambda: replica.status()["learned_purchases"] == 2)


def test_every_offer_has_its_share_of_the_offers_made(airline):
    replica = airline(constraints={"min_share": 0.1, "window": 10})
    offers = [replica.seat(n, left=n % 3, to_come=100, flight=n % 7)["offer_id"] for n in range(60)]
    shown = [offer_id for offer_id in offers if offer_id]
    assert len(shown) > 20 and all(len(set(shown[n : n + 10])) == 5 for n in range(len(shown) - 9))


def test_a_flight_has_one_rollout_group(airline):
    replica = airline()
    offerpilot.rollout("50%", **replica.place)
    for n in range(72):
        replica.seat(n, flight=n % 24, member_id=n)
    groups = {(event["stock"], event["arm"]) for event in replica.events("decision")}
    assert len(groups) == 24 and {arm for _, arm in groups} == {"bandit", "control"}


@pytest.mark.parametrize(("stage", "reason"), [("shadow", "shadow"), ("off", "control")])
def test_the_baseline_keeps_to_stock_and_cost(airline, stage, reason):
    replica = airline(pricing=PARTIES)
    offerpilot.rollout(stage, **replica.place)
    offer = replica.seat("a", left=2, to_come=170, baseline_offer="off60")
    assert (offer["price"], offer["max_quantity"], offer["reason"]) == (240, 2, reason)
    assert replica.seat("b", baseline_offer="off60", unit_cost=250)["price"] == 600
    assert replica.seat("c", left=0)["reason"] == "sold_out"
    replica.outcome("a", 2), replica.refund("a", "r", 1)
    status = replica.status()
    assert (status["control"]["revenue"], status["revenue"], status["stocks"]["count"]) == (240, 0, 0)


def test_a_fallback_keeps_the_terms_and_is_booked_with_its_purchase(airline, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        replica = airline(redis=redis.url, pricing=PARTIES)
        redis.kill()
        offer = replica.seat("a", left=2, list_price=900, unit_cost=50)
        assert (offer["price"], offer["max_quantity"], offer["reason"]) == (900, 2, "fallback")
        assert replica.seat("b", left=0)["offer_id"] is replica.seat("c", unit_cost=700)["offer_id"] is None
        assert [verdict(replica.outcome("a", 2)), verdict(replica.refund("a", "r", 1))] == [503, 503]
        redis.start()
        eventually(lambda: replica.status().get("revenue"))
        assert replica.figures("sessions", "revenue", "margin") == (3, 1_800, 1_700)


def test_a_flights_state_goes_away_and_its_sale_can_still_be_refunded(airline):
    replica = airline(serving={"grace_seconds": 0})
    replica.seat("a", closes_at=soon(1).isoformat(), member_id="m", eligible=["off0"])
    replica.outcome("a", 1)
    eventually(lambda: replica.redis("HKEYS", replica.keys.accounts) == [b"campaign"])
    assert verdict(replica.refund("a", "r", 1)) == "booked"
    assert replica.redis("HKEYS", replica.keys.accounts) == [b"campaign"]
    assert replica.figures("revenue", "refunded") == (0, 600)
