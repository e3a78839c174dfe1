"""Terms that come with the request: list price, unit cost and caps; and a member's price."""

import time

import pytest

import offerpilot
from tests.faults.support import eventually
from tests.service.support import CONTEXT, FUNDED, PASSENGER, PATIENT, at_once, verdict

STOCK = {"id": "OP1", "left": 3, "to_come": 10}
BAD_TERMS = [
    ({"list_price": 0}, "list_price"),
    ({"list_price": "600"}, "list_price"),
    ({"list_price": 1e18}, "list_price: is too large to book"),
    ({"unit_cost": -1}, "unit_cost"),
    ({"unit_cost": 1e18}, "unit_cost"),
    ({"max_quantity": 0}, "max_quantity"),
    ({"max_quantity": 1.5}, "max_quantity: should be a whole number"),
    ({"stock": "OP1"}, "stock"),
    ({"stock": {"id": "OP1", "left": 3}}, "stock.to_come: required"),
    ({"stock": STOCK | {"id": ""}}, "stock.id"),
    ({"stock": STOCK | {"left": -1}}, "stock.left"),
    ({"stock": STOCK | {"to_come": -1}}, "stock.to_come"),
    ({"stock": STOCK | {"closes_at": "tonight"}}, "stock.closes_at"),
    ({"stock": STOCK | {"closes_at": "2031-05-02T09:15"}}, "stock.closes_at: should end in its time zone"),
    ({"stock": STOCK | {"closes_at": "203105020915"}}, "stock.closes_at: should be a time such as"),
    ({"stock": STOCK | {"seats": 3}}, "stock.seats: not a field"),
]


def test_bad_terms_name_their_field_and_change_nothing(airline):
    replica = airline()
    before = replica.books()
    for terms, cause in BAD_TERMS:
        reply = replica.ask("a", PASSENGER, **terms)
        assert (reply.status_code, reply.json()["detail"][: len(cause)]) == (422, cause)
    assert replica.books() == before and not replica.events("decision")


def test_discounts_follow_the_list_price_and_the_books_keep_the_margin(airline):
    replica = airline()
    offers = [
        replica.offer(n, PASSENGER, eligible=["off30"], **terms)
        for n, terms in enumerate([{}, {"list_price": 899.99, "unit_cost": 40}])
    ]
    assert [(o["price"], o["discount"], o["bid_price"]) for o in offers] == [(315, 0.3, 0), (629.993, 0.3, 0)]
    replica.outcome(0, 1), replica.outcome(1, 1)
    assert replica.figures("revenue", "margin") == (944.993, 904.993)
    logged = [(event["list_price"], event.get("unit_cost")) for event in replica.events("decision")]
    assert logged == [(450, None), (899.99, 40)]


def test_a_campaign_with_no_list_price_needs_one_in_each_request(airline):
    reply = airline(pricing={"list_price": None}).ask("a", PASSENGER)
    assert (reply.status_code, reply.json()["detail"]) == (422, "list_price: required")


def test_nothing_is_priced_under_its_cost_even_when_its_share_is_due(airline):
    replica = airline(pricing={"unit_cost": 400}, constraints={"min_share": 0.1, "window": 10})
    assert {replica.offer(n, PASSENGER, list_price=600)["price"] for n in range(30)} == {600, 510, 420}
    none = replica.offer("dear", PASSENGER, list_price=600, unit_cost=601)
    assert (none["offer_id"], none["price"], none["max_quantity"]) == (None, None, 0)
    assert (none["reason"], none["propensity"]) == ("unit_cost", 1)
    assert replica.offer("free", PASSENGER, unit_cost=0, eligible=["off60"])["price"] == 180


def test_a_lower_cap_shrinks_the_escrow_and_binds_the_outcome(start):
    offers = [{"id": "off40", "discount": 0.4}, {"id": "off45", "discount": 0.45}]
    replica = start(
        constraints=FUNDED, offers=[*offers, {"id": "off50", "discount": 0.5, "max_quantity": 9_000}]
    )
    replica.expect_slack()
    asked = [("off50", None), ("off50", 2_000), ("off40", 10**6)]
    caps = [
        replica.offer(n, eligible=[o], max_quantity=most)["max_quantity"] for n, (o, most) in enumerate(asked)
    ]
    assert (caps, replica.status()["escrow"]) == ([9_000, 2_000, 60_000], 11)
    assert [verdict(replica.outcome(1, units)) for units in (2_001, 2_000)] == [422, "booked"]


def test_a_floor_share_is_kept_on_each_list_price_and_in_each_segment(airline):
    replica = airline(pricing={"floor_share": 0.55}, constraints={"per": "route", "window_risk": 1})
    for n in range(4):
        replica.seat(n, list_price=200, eligible=["off0"]), replica.outcome(n, 1)
    assert replica.figures("slack", "floor") == (360, 110)
    cheap = {"eligible": ["off60"], "list_price": 200}
    elsewhere = replica.offer("other", PASSENGER | {"route": "AMS-LIS"}, stock=STOCK, **cheap)
    assert (elsewhere["offer_id"], elsewhere["reason"]) == (None, "escrow")
    assert replica.seat("dear", eligible=["off60"], list_price=2_500)["offer_id"] is None
    assert replica.seat("cheap", **cheap)["price"] == 80
    assert replica.status()["escrow"] == 30


def test_audit_fields_are_logged_and_optional(start):
    replica = start(features={"audit": ["country"]})
    replica.offer("a", {"country": "PT", "name": "not stored"} | CONTEXT), replica.offer("b")
    assert [event["context"] for event in replica.events("decision")] == [
        CONTEXT | {"country": "PT"},
        CONTEXT,
    ]


def test_a_reload_keeps_its_price_when_there_is_no_second_escrow(start):
    replica = start(constraints={"opening_reserve": 70}, serving=PATIENT)
    replica.expect_slack()
    first = replica.offer("a", member_id="m", eligible=["off50"])
    again = replica.offer("b", member_id="m")
    assert (first["max_quantity"], again["price"], again["reason"]) == (60_000, 0.015, "repeat")
    assert 0 < again["max_quantity"] <= 10_000 and replica.status()["reserve"] >= 0
    assert {replica.offer(n, member_id="m")["price"] for n in range(20)} == {0.015}


def test_a_burst_of_reloads_on_two_replicas_sees_one_price(start):
    first = start(constraints={"opening_reserve": 200}, serving=PATIENT)
    replicas = first, start(first.folder)
    first.expect_slack()
    offers = at_once(lambda n: replicas[n // 4 % 2].offer(n, member_id=n % 4), 32)
    assert [len({offer["price"] for offer in offers[member::4]}) for member in range(4)] == [1] * 4
    assert sum(offer["reason"] == "repeat" for offer in offers) == 28


def test_a_members_price_is_kept_for_one_flight_and_never_leaks_to_another(airline):
    replica = airline()
    assert replica.seat("a", member_id="m", list_price=200, eligible=["off60"])["price"] == 80
    raised = replica.seat("b", member_id="m", list_price=400)
    assert (raised["price"], raised["discount"], raised["reason"]) == (80, 0.8, "repeat")
    assert replica.seat("c", member_id="m", flight="OP2", list_price=1_200)["price"] >= 480
    assert replica.offer("d", PASSENGER, member_id="m", list_price=200, eligible=["off60"])["price"] == 80
    assert replica.offer("e", PASSENGER, member_id="m", list_price=1_200)["price"] >= 480
    assert replica.offer("f", PASSENGER, member_id="m", list_price=200)["reason"] == "repeat"


@pytest.mark.parametrize(("sticky", "kept"), [(0, False), (600, True)])
def test_a_sticky_offer_outlasts_its_expiry_and_a_decline(airline, sticky, kept):
    replica = airline(serving={"offer_seconds": 0.1, "grace_seconds": 0, "sticky_seconds": sticky})
    replica.seat("a", member_id="waits", eligible=["off0"])
    replica.seat("b", member_id="declines", eligible=["off0"]), replica.outcome("b", 0)
    time.sleep(0.1)
    for member in ("waits", "declines"):
        assert (replica.seat(member, member_id=member)["reason"] == "repeat") == kept


def test_a_sticky_offer_goes_away_in_the_end(airline):
    replica = airline(serving={"offer_seconds": 0.1, "grace_seconds": 0, "sticky_seconds": 0.2})
    assert replica.seat("a", member_id="m")["offer_id"]
    eventually(lambda: not replica.redis("HLEN", replica.keys.claims))
    assert replica.seat("b", member_id="m")["reason"] != "repeat"


def test_a_lost_session_is_booked_at_its_own_list_price_or_not_at_all(airline):
    replica = airline()
    assert verdict(replica.outcome("a", 0, offer_id="off30")) == 404
    assert replica.outcome("a", 1, offer_id="off30").json()["detail"].startswith("list_price: required")
    assert verdict(replica.outcome("a", 2, offer_id="off30", list_price=900)) == 422
    assert replica.status()["sessions"] == 0
    assert verdict(replica.outcome("a", 1, offer_id="off30", list_price=900)) == "booked"
    assert verdict(replica.outcome("b", 1, offer_id="off30", revenue=140)) == "booked"
    assert verdict(replica.accept("c", 1, offer_id="off30", list_price=100)) == "booked"
    replica.seat("d", eligible=["off0"])
    assert verdict(replica.outcome("d", 1, offer_id="off30")) == "booked"
    assert replica.figures("sessions", "revenue") == (4, 630 + 140 + 70 + 420)


def test_a_segment_without_books_still_sees_its_baseline_in_shadow(start):
    replica = start(constraints={"per": "tier", "max_segments": 1})
    replica.offer("a", CONTEXT | {"tier": "gold"})
    offerpilot.rollout("shadow", **replica.place)
    assert replica.offer("b", CONTEXT | {"tier": "blue"}, baseline_offer="off50")["offer_id"] == "off50"
