"""Faults that must not take PPP under the floor, or hold its escrow for longer than an offer lasts."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.conftest import BRIEF
from tests.faults.support import FLOOR, MAX_QUANTITY, Server, eventually

ESCROW = 60  # of one offer at 50% off
LIFE = sum(BRIEF.values())


def earn(server, escrows):
    for n in range(escrows):
        server.sell(f"earning-{n}", "off40", MAX_QUANTITY // 2)


def open_cheap(server, name, wanted):
    """Open up to this many offers at 50% off, with declines between them to satisfy the guardrail."""
    opened = []
    for n in range(2 * wanted):
        if len(opened) < wanted and server.ask(f"{name}-{n}", "off50").status_code == 200:
            opened.append(f"{name}-{n}")
        elif len(opened) < wanted:
            server.sell(f"{name}-decline-{n}", "off40", 0)
    return opened


@pytest.mark.parametrize("fault", ["stalled", "full", "killed"])
def test_purchases_held_up_by_an_outage_still_find_their_escrow(server, brief_model, fault):
    server.publish(brief_model)
    earn(server, 20)
    sessions = open_cheap(server, "before", 20)
    assert len(sessions) == 20

    with getattr(server.redis, fault)(), ThreadPoolExecutor(20) as callers:
        replies = callers.map(lambda session: server.outcome(session, MAX_QUANTITY), sessions)
        assert {reply.status_code for reply in replies} == {503}
        time.sleep(LIFE)
    server.recovered()
    time.sleep(0.3)  # long enough for expiry to have run

    assert open_cheap(server, "after", 2) == []
    receipts = {server.outcome(session, MAX_QUANTITY).json()["status"] for session in sessions}
    assert receipts <= {"booked", "repeated"}
    status = server.status()
    assert status["ppp"] >= FLOOR and status["late_outcomes"] == 0


def test_a_shorter_offer_life_frees_later_escrow_on_time(server, brief_model):
    earn(server, 2)
    assert open_cheap(server, "long", 1)
    server.publish(brief_model)
    assert open_cheap(server, "brief", 1)
    assert server.status()["escrow"] == 2 * ESCROW
    eventually(lambda: server.status()["escrow"] == ESCROW, 3 * LIFE)


def test_a_replica_on_a_wrong_clock_holds_no_escrow_for_days(server, brief_model, tmp_path):
    server.publish(brief_model)
    ahead = "import time; true = time.time; time.time = lambda: true() + 3 * 86_400"
    (tmp_path / "sitecustomize.py").write_text(ahead)
    with Server(brief_model, "--redis", server.redis.url, PYTHONPATH=str(tmp_path)) as wrong:
        earn(server, 3)
        assert open_cheap(wrong, "wrong", 1)
        paid, _ = open_cheap(server, "right", 2)
        assert wrong.outcome(paid, MAX_QUANTITY).json()["status"] == "booked"
        eventually(lambda: server.status()["escrow"] == 0, 3 * LIFE)


def test_revenue_far_above_the_sale_is_refused(server):
    server.offer("s", "off40")
    for quantity, revenue in ((5_000, 9_000), (5_000, 300.01), (0, 90)):
        reply = server.outcome("s", quantity, revenue=revenue)
        assert reply.status_code == 422 and "revenue" in reply.json()["detail"]
    assert server.status()["slack"] == 0
    assert server.outcome("s", 5_000, revenue=300).json()["status"] == "booked"
