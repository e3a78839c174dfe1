"""The promises, with the desk and the learner driven by hand on a real Redis."""

import asyncio
import csv
import math
from collections import Counter
from contextlib import asynccontextmanager
from types import SimpleNamespace

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offerpilot
from offerpilot.ledger.connection import connect
from offerpilot.ledger.events import read_event
from offerpilot.ledger.store import Store, within
from offerpilot.models import bundle
from offerpilot.models.layer import Beliefs
from offerpilot.policy import decide
from offerpilot.service import choices
from offerpilot.service import desk as desk_module
from offerpilot.service.admin import join
from offerpilot.service.api.metrics import Meters
from offerpilot.service.api.schemas import Refusal
from offerpilot.service.desk import Desk
from offerpilot.service.learner import Learner
from offerpilot.service.ledger import Ledger
from offerpilot.service.status import read_status
from tests.service.support import CONTEXT, FLOOR, FUNDED, PATIENT, PRICES


@asynccontextmanager
async def open_desk(redis_url, model):
    join(redis_url, model, alone=False)
    ledger = Ledger(Store(redis_url, model.campaign.name))
    await ledger.open(within(30))
    desk = Desk(ledger, Meters(model.campaign.name))
    running = asyncio.create_task(desk.run())
    yield desk
    desk.close()
    await running
    await ledger.store.close()


def offer(desk, session, context=CONTEXT, **more):
    return desk.offer(orjson.dumps({"session_id": session, "context": context, **more}))


def outcome(desk, session, quantity, **more):
    return desk.outcome(orjson.dumps({"session_id": session, "quantity": quantity, **more}))


def decisions(redis_url, desk):
    with connect(redis_url, "") as client:
        events = [read_event(fields) for _, fields in client.xrange(desk.ledger.store.keys.events)]
    return [data for kind, data in events if kind == "decision"]


def booking(desk, session, offer_id, reason="thompson", **entry):
    """What a worker with a stale snapshot might send."""
    settings = desk.ledger.settings
    made = choices.as_reported(settings, session, offer_id, 1.0)
    escrow = settings.campaign.escrows[settings.campaign.offer_index(offer_id)]
    return made._replace(entry=made.entry | {"reason": reason, "escrow": escrow, "at": 1.0} | entry)


STEPS = st.one_of(
    st.tuples(
        st.just("offer"),
        st.integers(0, 11),
        st.sampled_from([None, "ann", "bob"]),
        st.sampled_from([None, ["off40"], ["off50"], ["off45", "off50"]]),
    ),
    st.tuples(st.just("outcome"), st.integers(0, 11), st.sampled_from([0, 30_000, 60_000, 60_000])),
    st.tuples(st.just("wait"), st.sampled_from([100, 500, 1_000]), st.booleans()),
)


def test_the_floor_holds_over_any_order_of_offers_outcomes_repeats_and_expiries(
    variant, redis_url, monkeypatch
):
    clock = SimpleNamespace(now=1e9)
    monkeypatch.setattr(desk_module, "time", SimpleNamespace(time=lambda: clock.now))
    monkeypatch.setattr(desk_module, "FRESH_SECONDS", math.inf)

    async def play(steps):
        model = offerpilot.load_model(variant(constraints={"window": 6, "min_share": 0.15}, serving=PATIENT))
        async with open_desk(redis_url, model) as first, open_desk(redis_url, model) as second:
            learner = Learner(first.ledger.store, first.ledger)
            shown, deadlines, bought, late_losses = {}, {}, {}, 0
            opening = [("offer", 99, None, ["off40"]), ("outcome", 99, 60_000)]
            for turn, (step, *details) in enumerate(opening + steps):
                desk = (first, second)[turn % 2]
                try:
                    if step == "offer":
                        session, member, eligible = details
                        answer = await offer(desk, session, member_id=member, eligible=eligible)
                        assert shown.setdefault(session, answer["offer_id"]) == answer["offer_id"]
                        deadlines.setdefault(session, clock.now + 960)
                    elif step == "outcome":
                        session, quantity = details
                        await outcome(desk, session, quantity)
                        if session not in bought and clock.now > deadlines[session]:
                            late_losses += quantity * max(FLOOR - PRICES[shown[session]], 0)
                        assert bought.setdefault(session, quantity) == quantity
                    else:
                        clock.now += details[0]
                        if details[1]:
                            await learner.round(clock.now)
                except Refusal as refusal:
                    assert refusal.code in (404, 409)
                slack = sum(quantity * (PRICES[shown[s]] - FLOOR) for s, quantity in bought.items())
                at_risk = [
                    s for s in shown.keys() - bought if shown[s] == "off50" and clock.now <= deadlines[s]
                ]
                assert slack + late_losses >= 60 * len(at_risk)
                status = await read_status(first.ledger.store)
                assert (status["sessions"], status["slack"]) == (len(shown), slack)

    @given(st.lists(STEPS, min_size=10, max_size=40))
    def check(steps):
        asyncio.run(play(steps))

    check()


def test_the_script_refuses_what_a_stale_snapshot_would_allow(variant, redis_url):
    async def play():
        rules = {"window": 4, "min_share": 0.25, "opening_reserve": 130}
        async with open_desk(redis_url, offerpilot.load_model(variant(constraints=rules))) as desk:
            batch = [
                ("refused", booking(desk, "P2", "off50", expected=-1)),
                ("booked", booking(desk, "a", "off50", "usage_floor", expected=-1)),
                ("refused", booking(desk, "P4", "off45")),
                ("booked", booking(desk, "b", "off40", expected=10)),
                ("booked", booking(desk, "c", "off50", expected=-1, eligible={"off50": True})),
                ("refused", booking(desk, "P1", "off50", "usage_floor")),
            ]
            verdicts, _ = await desk.ledger.commit([made for _, made in batch], deadline=within(30))
            assert [verdict.decode() for verdict in verdicts] == [expected for expected, _ in batch]
            assert (await read_status(desk.ledger.store))["usage_overrides"] == 1

    asyncio.run(play())


def test_a_script_sent_twice_counts_once(variant, redis_url):
    async def play():
        async with open_desk(redis_url, offerpilot.load_model(variant(constraints=FUNDED))) as desk:
            bookings = [booking(desk, "a", "off50"), booking(desk, "b", "off40", "fallback")]
            reports = [{"session": "b", "at": 2.0, "quantity": 1_000}]
            for _ in range(2):
                await desk.ledger.commit(bookings, reports, deadline=within(30))
            status = await read_status(desk.ledger.store)
            assert [status[key] for key in ("sessions", "revenue", "escrow", "stream_events")] == [
                2,
                18,
                60,
                1,
            ]

    asyncio.run(play())


def test_money_stays_exact_past_what_a_double_can_count(variant, redis_url):
    async def play():
        async with open_desk(redis_url, offerpilot.load_model(variant(serving=PATIENT))) as desk:
            store = desk.ledger.store
            await store.call("HSET", store.keys.totals, "revenue:bandit", 2**60, deadline=within(30))
            await offer(desk, "s")
            await outcome(desk, "s", 1, revenue=0.01800001)
            assert int(
                await store.call("HGET", store.keys.totals, "revenue:bandit", deadline=within(30))
            ) == (2**60 + 1_800_001)

    asyncio.run(play())


@pytest.mark.parametrize("case", ["plain", "tied", "one left", "huge lambda"])
def test_logged_probabilities_match_the_sampler(case, variant, redis_url, monkeypatch):
    if case == "huge lambda":
        penalty = decide.penalty
        monkeypatch.setattr(decide, "penalty", lambda *books: penalty(*books)._replace(lam=1e30))
    if case == "tied":
        thompson = decide._thompson
        monkeypatch.setattr(decide, "_thompson", lambda scores, *rest: thompson(scores * 0, *rest))

    async def play():
        model = offerpilot.load_model(variant(constraints={"opening_reserve": 1e7}, serving=PATIENT))
        async with open_desk(redis_url, model) as desk:
            desk.ledger.policy.rng = np.random.default_rng(0)
            eligible = ["off45"] if case == "one left" else None
            answers = await asyncio.gather(*(offer(desk, n, eligible=eligible) for n in range(2_000)))
            return answers, decisions(redis_url, desk)

    answers, logged = asyncio.run(play())
    assert {a["session_id"]: a["propensity"] for a in answers} == {
        e["session_id"]: e["probabilities"][e["offer_id"]] for e in logged
    }
    vectors = np.array([[event["probabilities"][offer_id] for offer_id in PRICES] for event in logged])
    assert np.isfinite(vectors).all() and np.allclose(vectors.sum(1), 1)
    counts = Counter(event["offer_id"] for event in logged)
    errors = np.array([counts[offer_id] for offer_id in PRICES]) - vectors.sum(0)
    assert (abs(errors) <= 4.5 * np.sqrt((vectors * (1 - vectors)).sum(0)) + 1e-9).all()


def test_the_learner_takes_each_session_once_and_in_the_order_decided(variant, redis_url):
    model = offerpilot.load_model(variant(serving=PATIENT))
    quantities = np.array([4_000.0 * (n % 5 == 0) for n in range(40)])

    async def play():
        async with open_desk(redis_url, model) as desk:
            shown = [(await offer(desk, n))["offer_id"] for n in range(40)]
            store, now = desk.ledger.store, desk_module.time.time()
            learner, rival = Learner(store, desk.ledger), Learner(store, desk.ledger)
            for n in reversed(range(40)):
                await outcome(desk, n, quantities[n].item())
                await asyncio.gather(learner.round(now), rival.round(now))
            # Two who both believe that they hold the lease.
            await asyncio.gather(learner.round(now), learner.round(now))
            return shown, await store.call(
                "HGET", store.keys.state, f"beliefs:{model.version}", deadline=within(9)
            )

    shown, stored = asyncio.run(play())
    design = model.design(model.encoder.from_contexts([CONTEXT])[0])[0]
    expected = model.beliefs.learn(design[[model.campaign.offer_index(o) for o in shown]], quantities)
    learned = bundle.loads(Beliefs, stored)
    assert learned.sessions == 40
    assert np.allclose(learned.purchase.mean, expected.purchase.mean, atol=1e-6)


def test_an_outage_does_not_release_the_escrow_of_outcomes_that_it_held_up(variant, redis_url):
    async def play():
        async with open_desk(redis_url, offerpilot.load_model(variant(constraints=FUNDED))) as desk:
            store, escrows = desk.ledger.store, []
            await desk.ledger.commit([booking(desk, "a", "off50")], deadline=within(30))
            await store.call(
                "HSET", store.keys.state, "learner", "gone", "lease_ends", 0, deadline=within(30)
            )
            learner = Learner(store, desk.ledger)
            for now in (5_000, 5_059, 5_061):
                await learner.round(now)
                escrows.append((await read_status(store))["escrow"])
            return escrows

    assert asyncio.run(play()) == [60, 60, 0]


def test_overload_is_shed_and_those_who_waited_too_long_get_the_fallback(variant, redis_url, monkeypatch):
    monkeypatch.setattr(desk_module, "MAX_WAITING", 10)

    async def play():
        async with open_desk(redis_url, offerpilot.load_model(variant())) as desk:
            waiting = [offer(desk, n) for n in range(10)]
            with pytest.raises(Refusal, match="too many"):
                offer(desk, 10)
            desk_module.time.sleep(0.3)  # the event loop is held up, as it is under overload
            assert {answer["reason"] for answer in await asyncio.gather(*waiting)} == {"fallback"}
        return len(decisions(redis_url, desk))

    assert asyncio.run(play()) == 10


def test_status_equals_an_independent_sum_over_the_real_log(shared, redis_url):
    folder = shared / "storefront"
    campaign = offerpilot.load_campaign(folder / "campaign.toml")
    campaign = campaign.model_copy(update={"serving": campaign.serving.model_copy(update=PATIENT)})
    model = offerpilot.train(campaign, folder / "sessions.csv").model
    with open(folder / "sessions.csv") as lines:
        rows = list(csv.DictReader(lines))

    async def visit(desk, row):
        context = {name: float(row[name]) for name in campaign.features.names}
        answer = await offer(desk, row["SESSION_KEY"], context, member_id=row["MEMBER_KEY"])
        await outcome(desk, row["SESSION_KEY"], float(row["POINTS_PURCHASED"]))
        return answer["offer_id"], int(float(row["POINTS_PURCHASED"]))

    async def play():
        sales = []
        async with open_desk(redis_url, model) as desk:
            learner = Learner(desk.ledger.store, desk.ledger)
            for first in range(0, len(rows), 50):
                sales += await asyncio.gather(*(visit(desk, row) for row in rows[first : first + 50]))
                await learner.round(desk_module.time.time())
            await learner.round(desk_module.time.time())
            return sales, await read_status(desk.ledger.store)

    sales, status = asyncio.run(play())
    revenue, quantity = sum(PRICES[o] * q for o, q in sales), sum(q for _, q in sales)
    assert (status["sessions"], status["open_offers"], status["learned_sessions"]) == (10_000, 0, 10_000)
    assert (status["revenue"], status["quantity"]) == (float(revenue), quantity)
    assert status["ppp"] == float(revenue / quantity) >= 0.016
    assert {key: o["sessions"] for key, o in status["offers"].items()} == Counter(o for o, _ in sales)
