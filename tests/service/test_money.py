"""Money after the offer: confirming, further purchases, refunds and budgets."""

import time
from collections import Counter
from itertools import count

import offerpilot
from tests.faults.support import eventually
from tests.service.support import FUNDED, PATIENT, at_once, verdict

CONFIRM = PATIENT | {"confirm": True}
BRIEF = PATIENT | {"offer_seconds": 0.1, "grace_seconds": 0}


def sell(replica, session, offer_id, quantity):
    replica.offer(session, eligible=[offer_id])
    assert replica.outcome(session, quantity).status_code == 200


def test_with_confirm_the_floor_is_checked_at_the_sale(start):
    replica = start(serving=CONFIRM)
    sell(replica, "earns", "off40", 10_000)
    replica.expect_slack()
    for session in "ab":
        replica.offer(session, eligible=["off50"])
    assert replica.figures("slack", "escrow", "unconfirmed_purchases") == (20, 0, 1)
    refusal = replica.accept("a", 20_001)
    assert refusal.status_code == 409 and "floor" in refusal.json()["detail"]
    replies = [replica.accept("a", 20_000), replica.accept("a", 20_000), replica.outcome("a", 20_000)]
    assert list(map(verdict, replies)) == ["booked", "repeated", "repeated"]
    assert [verdict(replica.accept("b", 1)), verdict(replica.outcome("b", 1_000))] == [409, "booked"]
    assert replica.figures("slack", "unconfirmed_purchases", "refused_acceptances") == (-1, 2, 2)


def test_without_confirm_an_open_offer_is_always_accepted_and_any_other_is_checked(start):
    replica = start(constraints={"opening_reserve": 60}, serving=PATIENT)
    replica.expect_slack()
    replica.offer("a", eligible=["off50"]), replica.offer("b", eligible=["off40"])
    assert verdict(replica.accept("a", 60_000)) == "booked"
    assert verdict(replica.accept("a", 1, purchase_id="more")) == 409
    assert [verdict(replica.accept(session, 1, offer_id="off50")) for session in ("b", "lost")] == [409, 409]
    assert verdict(replica.accept("unknown", 1)) == 404
    assert replica.figures("slack", "quantity") == (0, 60_000)


def test_an_expired_offer_cannot_be_accepted_but_its_purchase_is_booked(start):
    replica = start(serving=BRIEF)
    replica.offer("a")
    eventually(lambda: replica.status()["expired_offers"])
    assert [verdict(replica.accept("a", 1)), verdict(replica.outcome("a", 1))] == [409, "late"]


def test_buyers_racing_on_two_replicas_spend_the_slack_once(start):
    first = start(constraints={"opening_reserve": 50}, serving=CONFIRM)
    replicas = first, start(first.folder)
    first.expect_slack(60)
    for n in range(24):
        first.offer(n, eligible=["off50"])
    verdicts = at_once(lambda n: verdict(replicas[n % 2].accept(n, 10_000)), 24)
    assert (Counter(verdicts), first.status()["slack"]) == ({"booked": 5, 409: 19}, 0)


def test_a_second_purchase_needs_an_id_of_its_own(start):
    replica = start()
    sell(replica, "a", "off40", 1_000)
    further = [{}, {"purchase_id": 2}, {"purchase_id": "2"}]
    assert [verdict(replica.outcome("a", 1_000, **more)) for more in further] == [
        "repeated",
        "booked",
        "repeated",
    ]
    assert verdict(replica.outcome("a", 500, purchase_id=2)) == verdict(replica.outcome("a", 500)) == 409
    assert replica.figures("sessions", "purchases", "revenue") == (1, 2, 36)
    assert verdict(replica.refund("a", "all", 2_000)) == "booked"


def test_refunds_count_once_and_never_for_more_than_was_bought(start):
    replica = start()
    replica.offer("open")
    replica.offer("a", eligible=["off40"]), replica.outcome("a", 10_000, revenue=200)
    assert [verdict(replica.refund("a", "r1", 2_500)) for _ in range(2)] == ["booked", "repeated"]
    assert verdict(replica.refund("a", "r2", 0, revenue=10)) == "booked"
    assert replica.figures("quantity", "revenue", "refunded", "slack") == (7_500, 140, 60, 20)
    names = "revenue_total", "quantity_total", "refunded_total", "net_revenue"
    assert [replica.metric(name) for name in names] == [200, 10_000, 60, 140]  # no counter has fallen
    before = replica.books()
    refusals = [
        replica.refund("a", "r1", 100),
        replica.refund("open", "r3", 1),
        replica.refund("unknown", "r3", 1),
        replica.refund("a", "r3", 7_501),
        replica.refund("a", "r3", 1, revenue=140.01),
        replica.refund("a", "r3", 0),
    ]
    assert list(map(verdict, refusals)) == [409, 409, 404, 422, 422, 422]
    assert replica.figures("revenue", "refunds") == (before["revenue"], before["refunds"])
    assert verdict(replica.refund("a", "r3", 7_500)) == "booked"
    assert replica.figures("quantity", "revenue", "slack", "ppp") == (0, 0, 0, None)
    assert [event["revenue"] for event in replica.events("refund")] == [50, 10, 140]


def test_a_sale_past_retention_can_be_refunded_and_is_not_booked_twice(start):
    replica = start(serving=BRIEF | {"retention_seconds": 1})
    sell(replica, "a", "off40", 1_000), replica.refund("a", "early", 100)
    eventually(lambda: not replica.redis("HLEN", replica.keys.transfers))
    assert verdict(replica.outcome("a", 1_000, offer_id="off40")) == "repeated"
    refunds = [("early", 100), ("late", 400), ("late", 400), ("over", 501)]
    assert [verdict(replica.refund("a", *refund)) for refund in refunds] == [
        "repeated",
        "booked",
        "repeated",
        422,
    ]
    assert replica.figures("quantity", "revenue") == (500, 9)


def test_a_sale_is_forgotten_after_refund_seconds(start):
    replica = start(serving=BRIEF | {"retention_seconds": 0.5, "refund_seconds": 1})
    sell(replica, "a", "off40", 1_000)
    eventually(lambda: not replica.redis("EXISTS", replica.keys.transfers, replica.keys.sales))
    assert (verdict(replica.refund("a", "r", 1)), replica.status()["revenue"]) == (404, 18)


def test_slack_that_a_refund_takes_back_is_earned_before_more_is_spent(start):
    for serving in (PATIENT, CONFIRM):
        replica = start(serving=serving, constraints={"window": 10})
        sell(replica, "earns", "off40", 60_000), sell(replica, "spends", "off50", 30_000)
        replica.refund("earns", "r", 60_000)
        assert replica.status()["slack"] == -30
        offers = [replica.offer(n) for n in range(25)]
        assert not any(o["offer_id"] == "off50" or o["reason"] == "fallback" for o in offers)
        sell(replica, "earns again", "off40", 60_000)
        assert replica.offer("again", eligible=["off50"])["price"] == 0.015


def test_callers_racing_on_two_replicas_hold_the_last_of_a_budget_once(airline, start):
    first = airline(budget={"discount": 1_000})
    replicas = first, start(first.folder)
    offers = at_once(lambda n: replicas[n % 2].seat(n, flight=n, eligible=["off30"]), 32)
    assert Counter(offer["offer_id"] or offer["reason"] for offer in offers) == {"off30": 5, "budget": 27}
    winners = [offer["session_id"] for offer in offers if offer["offer_id"]]
    for session in winners:
        first.outcome(session, 1)
    assert first.status()["budget"] == {
        "discount": 1_000,
        "every": None,
        "spent": 900,
        "escrow": 0,
        "left": 100,
    }
    first.refund(winners[0], "r", 1)
    assert first.seat("refunded", eligible=["off30"])["price"] == 420


def test_buyers_racing_on_two_replicas_confirm_the_last_of_a_budget_once(airline, start):
    first = airline(budget={"discount": 5_400}, serving=CONFIRM)
    replicas = first, start(first.folder)
    assert all(first.seat(n, flight=n, eligible=["off30"])["offer_id"] for n in range(40))
    replies = at_once(lambda n: replicas[n % 2].accept(n, 1), 40)
    assert Counter(map(verdict, replies)) == {"booked": 30, 409: 10}
    assert all("budget" in reply.json()["detail"] for reply in replies if reply.status_code == 409)
    later = count(40)  # a replica hears of the other's sales with its next reply
    eventually(lambda: first.seat(next(later))["price"] == 600)


def test_a_spent_budget_overrides_the_shares(airline):
    for serving in ({}, CONFIRM):
        replica = airline(
            budget={"discount": 1}, serving=serving, constraints={"min_share": 0.1, "window": 10}
        )
        offers = [replica.seat(n, flight=n) for n in range(25)]
        assert {(offer["price"], offer["reason"] == "fallback") for offer in offers} == {(600, False)}


def test_a_budget_renews_and_covers_only_the_bandit(airline):
    replica = airline(budget={"discount": 1_000, "every": "2s"}, constraints={"min_share": 0.2, "window": 5})
    time.sleep(-time.time() % 2)
    assert replica.seat("a", eligible=["off15"])["price"] == 510
    replica.outcome("a", 1)
    assert replica.status()["budget"]["spent"] == 90
    eventually(lambda: replica.status()["budget"]["left"] == 1_000)
    offerpilot.rollout("off", **replica.place)
    replica.seat("b", baseline_offer="off60"), replica.outcome("b", 1)
    assert replica.status()["budget"]["spent"] == 0


def test_a_new_floor_window_or_budget_is_published_over_the_same_books(start, variant):
    replica = start(constraints=FUNDED, budget={"discount": 2_000}, serving=PATIENT)
    sell(replica, "a", "off40", 60_000), replica.offer("open", eligible=["off50"])

    def publish(window, budget):
        constraints = FUNDED | {"floor_window": window}
        folder = variant(replica.name, constraints=constraints, budget={"discount": budget}, serving=PATIENT)
        offerpilot.publish(folder, redis=replica.redis_url, yes=True)

    publish("1h", 1_700)
    assert replica.offer("b")["reason"] == "budget"
    assert verdict(replica.outcome("open", 60_000)) == "booked"
    publish(1_000_000, 5_000)
    assert replica.offer("c", eligible=["off40"])["price"] == 0.018
    status = replica.status()
    assert (status["revenue"], status["budget"]["spent"], status["budget"]["escrow"]) == (1_980, 1_620, 720)
