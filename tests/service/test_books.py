"""The promises, with the batcher and the learner driven by hand on a real Redis."""

import asyncio
import csv
import time
from collections import Counter
from contextlib import asynccontextmanager

import numpy as np
import pytest

import offerpilot
from offerpilot.ledger.connection import connect
from offerpilot.ledger.events import read_event
from offerpilot.ledger.layout import OUTCOME
from offerpilot.ledger.store import Store, within
from offerpilot.models.bundle import parse_posterior
from offerpilot.service import batcher as batcher_module
from offerpilot.service.admin import join
from offerpilot.service.api.metrics import Meters
from offerpilot.service.batcher import Batcher
from offerpilot.service.learner import Housekeeper
from offerpilot.service.precompile import compile_everything
from offerpilot.service.requests import Refusal
from offerpilot.service.serving import Serving
from offerpilot.service.status import StatusReader
from offerpilot.service.turns import LANES
from tests.service.support import CONTEXT, FLOOR, PATIENT, PRICES


@asynccontextmanager
async def worker(redis_url, model):
    join(redis_url, model, alone=False)
    serving = Serving(Store(redis_url, model.campaign.name))
    await serving.open(within(30))
    compile_everything(model)
    batcher = Batcher(serving, Meters(model.campaign.name))
    batcher.reader = StatusReader(serving.store)
    running = asyncio.create_task(batcher.run())
    yield batcher
    batcher.close()
    await running
    await serving.store.close()


def housekeeper(batcher):
    return Housekeeper(batcher.serving.store, batcher.serving, batcher.reader)


def reply_to(call, *request):
    reply = asyncio.get_running_loop().create_future()
    call(
        *request, lambda got: reply.set_exception(got) if isinstance(got, Refusal) else reply.set_result(got)
    )
    return reply


def offer(batcher, session, context=CONTEXT, **more):
    return reply_to(batcher.offer, {"session_id": session, "context": context, **more})


def outcome(batcher, session, quantity):
    return reply_to(batcher.post, OUTCOME, {"session_id": session, "quantity": quantity})


def decisions(redis_url, batcher):
    with connect(redis_url, "") as client:
        events = [read_event(fields) for _, fields in client.xrange(batcher.serving.store.keys.events)]
    return [data for kind, data in events if kind == "decision"]


async def learned(batcher, sessions, *housekeepers):
    for _ in range(400):
        await asyncio.gather(*(each.round() for each in housekeepers))
        if (status := await batcher.reader.read())["learned_sessions"] >= sessions:
            return status
        await asyncio.sleep(0.02)


@pytest.mark.parametrize(("reserve", "escrow_binds"), [(6_000, False), (600, True)])
def test_workers_with_stale_books_keep_the_floor_and_the_shares(reserve, escrow_binds, variant, redis_url):
    """Each decides whole batches without seeing the other's, and all who see 50% off take the maximum."""
    model = offerpilot.load_model(
        variant(constraints={"window": 40, "opening_reserve": reserve}, serving=PATIENT)
    )

    async def play():
        async with worker(redis_url, model) as first, worker(redis_url, model) as second:
            for batch in range(12):
                sessions = range(50 * batch, 50 * batch + 50)
                answers = await asyncio.gather(*(offer((first, second)[n % 2], n) for n in sessions))
                units = {"off40": 5_000, "off45": 0, "off50": 60_000}
                await asyncio.gather(
                    *(outcome(first, a["session_id"], units[a["offer_id"]]) for a in answers)
                )
            return decisions(redis_url, first), await first.reader.read()

    logged, status = asyncio.run(play())
    shown = [event["offer_id"] for event in logged]
    short = [n for n in range(len(shown) - 39) if min(map(shown[n : n + 40].count, PRICES)) < 4]
    assert escrow_binds or not short, (
        short[0],
        status["slack"],
        Counter(shown),
        Counter(e["reason"] for e in logged),
    )
    earned = sum(
        units * (PRICES[o] - FLOOR) * shown.count(o) for o, units in (("off40", 5_000), ("off50", 60_000))
    )
    assert status["slack"] == reserve + earned >= 0


def test_a_batch_decided_while_the_last_is_being_booked_counts_that_one_in(variant, redis_url):
    model = offerpilot.load_model(
        variant(constraints={"window": 40, "opening_reserve": 1e7}, serving=PATIENT)
    )

    async def play():
        async with worker(redis_url, model) as batcher:
            store, under_way = batcher.serving.store, [0]
            run = store.run

            async def counted(*script, **options):
                under_way.append(under_way[-1] + 1)
                reply = await run(*script, **options)
                under_way.append(under_way[-1] - 1)
                return reply

            store.run = counted
            await asyncio.gather(*(offer(batcher, n) for n in range(1_000)))
            return batcher, max(under_way)

    batcher, most = asyncio.run(play())
    shown = [event["offer_id"] for event in decisions(redis_url, batcher)]
    assert (most, batcher.serving.ledger.lag, len(shown)) == (LANES, 0, 1_000)
    assert (
        b'refused_decisions_total{campaign="%b"} 0.0' % model.campaign.name.encode()
        in batcher.meters.render(None, True)
    )
    assert all(min(map(shown[n : n + 40].count, PRICES)) >= 4 for n in range(960))


@pytest.mark.parametrize("eligible", [None, ["off45"]])
def test_logged_probabilities_match_the_sampler(eligible, variant, redis_url):
    async def play():
        model = offerpilot.load_model(variant(constraints={"opening_reserve": 1e7}, serving=PATIENT))
        async with worker(redis_url, model) as batcher:
            batcher.serving.policy.rng = np.random.default_rng(0)
            answers = await asyncio.gather(*(offer(batcher, n, eligible=eligible) for n in range(2_000)))
            return answers, decisions(redis_url, batcher)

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
        async with worker(redis_url, model) as batcher:
            shown = [(await offer(batcher, n))["offer_id"] for n in range(40)]
            first, rival = housekeeper(batcher), housekeeper(batcher)
            rival.name = first.name  # both believe that they hold the lease
            for n in reversed(range(40)):
                await outcome(batcher, n, quantities[n].item())
                await asyncio.gather(first.round(), rival.round())
            await learned(batcher, 40, first, rival)
            state, field = batcher.serving.store.keys.state, f"beliefs:{model.version}"
            return shown, await batcher.serving.store.call("HGET", state, field, deadline=within(9))

    shown, stored = asyncio.run(play())
    design = model.design(np.array([model.encoder.from_request(CONTEXT, {}, [])], np.float32))[0]
    expected = model.posterior.learn(design[[model.campaign.offer_index(o) for o in shown]], quantities)
    assert parse_posterior(stored).sessions == 40
    assert np.allclose(parse_posterior(stored).purchase.mean, expected.purchase.mean, atol=1e-6)


def test_overload_is_shed_and_those_who_waited_too_long_get_the_fallback(variant, redis_url, monkeypatch):
    monkeypatch.setattr(batcher_module, "MAX_WAITING", 10)

    async def play():
        async with worker(redis_url, offerpilot.load_model(variant())) as batcher:
            waiting = [offer(batcher, n) for n in range(10)]
            with pytest.raises(Refusal, match="too many"):
                offer(batcher, 10)
            time.sleep(0.3)  # the event loop is held up, as it is under overload
            assert {answer["reason"] for answer in await asyncio.gather(*waiting)} == {"fallback"}
        return len(decisions(redis_url, batcher))

    assert asyncio.run(play()) == 10


def test_a_request_makes_one_call_to_redis_with_segments_and_stock(variant, redis_url):
    async def play():
        model = offerpilot.load_model(variant(constraints={"per": "route"}, serving=PATIENT))
        async with worker(redis_url, model) as batcher:
            store, calls = batcher.serving.store, []
            run = store.run
            store.run = lambda *arguments, **options: (
                calls.append(options["durable"]) or run(*arguments, **options)
            )
            for n in range(6):
                await asyncio.sleep(0.03)
                stock = {"id": f"flight-{n % 4}", "left": 90_000, "to_come": 5}
                await offer(batcher, n, CONTEXT | {"route": n % 3}, member_id=n, stock=stock)
            return calls

    calls = asyncio.run(play())
    assert calls.count(True) == 6 and len(calls) <= 8  # the others are an idle worker's heartbeats


def test_status_equals_an_independent_sum_over_the_real_log(shared, redis_url):
    folder = shared / "storefront"
    campaign = offerpilot.load_campaign(folder / "campaign.toml").changed(**PATIENT)
    model = offerpilot.train(campaign, folder / "sessions.csv").model
    with open(folder / "sessions.csv") as lines:
        rows = list(csv.DictReader(lines))

    async def visit(batcher, row):
        context = {name: float(row[name]) for name in campaign.features.names}
        answer = await offer(batcher, row["SESSION_KEY"], context, member_id=row["MEMBER_KEY"])
        quantity = min(int(float(row["POINTS_PURCHASED"])), answer["max_quantity"])
        await outcome(batcher, row["SESSION_KEY"], quantity)
        return answer["offer_id"], quantity

    async def play():
        sales = []
        async with worker(redis_url, model) as batcher:
            keeper = housekeeper(batcher)
            for first in range(0, len(rows), 50):
                sales += await asyncio.gather(*(visit(batcher, row) for row in rows[first : first + 50]))
                await keeper.round()
            return sales, await learned(batcher, len(rows), keeper)

    sales, status = asyncio.run(play())
    revenue, quantity = sum(PRICES[o] * q for o, q in sales), sum(q for _, q in sales)
    assert (status["sessions"], status["open_offers"], status["learned_sessions"]) == (10_000, 0, 10_000)
    assert (status["revenue"], status["quantity"]) == (float(revenue), quantity)
    assert status["ppp"] == float(revenue / quantity) >= 0.016
    assert {key: o["sessions"] for key, o in status["offers"].items()} == Counter(o for o, _ in sales)
