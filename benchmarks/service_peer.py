"""The peer of benchmarks.service: Vowpal Wabbit behind ordinary FastAPI, with one Redis script a request.

It keeps no floor and no window. It dedupes sessions, logs events and learns from each outcome.
"""

import gc
import os

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from redis.asyncio import Redis

from benchmarks.service_vowpal import choose, learn, reply

app = FastAPI()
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
    decision = choose(visit.context)
    earlier = await remember([f"peer:{visit.session_id}", "peer:events"], [decision])
    return Offer(**reply(visit.session_id, earlier or decision))


@app.post("/outcome")
async def outcome(report: Outcome) -> dict[str, str]:
    decision = await settle([f"peer:{report.session_id}", "peer:events"], [report.model_dump_json()])
    if not decision:
        raise HTTPException(404)
    learn(decision, report.quantity)
    return {"status": "booked"}


@app.get("/readyz")
async def ready() -> None:
    pass
