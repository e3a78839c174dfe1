"""The peer of benchmarks.service: Vowpal Wabbit behind ordinary FastAPI, with one Redis script a request.

It keeps no floor and no window. It dedupes sessions, logs events and learns from each outcome.
"""

import gc
import os
import random

import orjson
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from redis.asyncio import Redis
from vowpalwabbit import Workspace

PRICES = {"off40": 0.018, "off45": 0.0165, "off50": 0.015}
OFFER_IDS = list(PRICES)

app = FastAPI()
bandit = Workspace("--cb_explore_adf -q UA --quiet")
redis = Redis.from_url(os.environ["PEER_REDIS"])
remember = redis.register_script("""
local earlier = redis.call('SET', KEYS[1], ARGV[1], 'NX', 'GET', 'EX', 86400)
if not earlier then redis.call('XADD', KEYS[2], '*', 'decision', ARGV[1]) end
return earlier
""")
settle = redis.register_script("""
local decision = redis.call('GETDEL', KEYS[1])
if decision then redis.call('XADD', KEYS[2], '*', 'outcome', ARGV[1]) end
return decision
""")
gc.freeze()


class Visit(BaseModel):
    session_id: str
    member_id: str | None = None
    context: dict[str, float | None]


class Offer(BaseModel):
    session_id: str
    offer_id: str
    price: float
    propensity: float


class Outcome(BaseModel):
    session_id: str
    quantity: int


@app.post("/offer")
async def offer(visit: Visit) -> Offer:
    shared = "shared |U " + " ".join(f"{k}:{v}" for k, v in visit.context.items() if v is not None)
    chances = bandit.predict([shared, *(f"|A {offer_id}" for offer_id in OFFER_IDS)])
    choice = random.choices(range(len(chances)), chances)[0]
    decision = orjson.dumps([shared, choice, chances[choice]])
    if earlier := await remember([f"peer:{visit.session_id}", "peer:events"], [decision]):
        _, choice, _ = orjson.loads(earlier)
    offer_id = OFFER_IDS[choice]
    return Offer(
        session_id=visit.session_id, offer_id=offer_id, price=PRICES[offer_id], propensity=chances[choice]
    )


@app.post("/outcome")
async def outcome(report: Outcome) -> dict[str, str]:
    decision = await settle([f"peer:{report.session_id}", "peer:events"], [report.model_dump_json()])
    if not decision:
        raise HTTPException(404)
    shared, choice, chance = orjson.loads(decision)
    lines = [f"|A {offer_id}" for offer_id in OFFER_IDS]
    lines[choice] = f"0:{-report.quantity * PRICES[OFFER_IDS[choice]] / 1000}:{chance} {lines[choice]}"
    bandit.learn([shared, *lines])
    return {"status": "booked"}


@app.get("/readyz")
async def ready() -> None:
    pass
