"""The harder peer: Vowpal Wabbit with our routes, our batching, and our connections to callers and to Redis.

Like the other, it keeps no floor and no window, and exports no metrics.
"""

import asyncio
import gc
import os
from collections import deque
from contextlib import asynccontextmanager
from hashlib import sha1
from typing import NotRequired, TypedDict

import orjson
from pydantic import TypeAdapter
from starlette.responses import Response
from starlette.routing import Route, Router

from benchmarks.service_vowpal import choose, learn, reply
from offerpilot.ledger.store import Store, within
from offerpilot.service.api.routes import CHECK_IN, check_in_routes
from offerpilot.service.batcher import CROWD
from offerpilot.service.decisions import BATCH
from offerpilot.service.turns import Turns

COMMIT = """
local found = {}
for i = 1, #ARGV, 3 do
  local kind, key, value = ARGV[i], 'peer:' .. ARGV[i + 1], ARGV[i + 2]
  local earlier
  if kind == 'offer' then earlier = redis.call('SET', key, value, 'NX', 'GET', 'EX', 86400)
  else earlier = redis.call('GETDEL', key) end
  if (kind == 'offer') == not earlier then redis.call('XADD', 'peer:events', '*', kind, value) end
  found[#found + 1] = earlier
end
return found
"""
DIGEST = sha1(COMMIT.encode()).hexdigest()


class Visit(TypedDict):
    session_id: str
    member_id: NotRequired[str | None]
    context: dict[str, float | None]


class Outcome(TypedDict):
    session_id: str
    quantity: int


VALIDATORS = {"offer": TypeAdapter(Visit).validator, "outcome": TypeAdapter(Outcome).validator}
waiting, store = deque(), Store(os.environ["PEER_REDIS"], "peer")


async def turn():
    batch = [waiting.popleft() for _ in range(min(len(waiting), BATCH))]
    values = [choose(body["context"]) if kind == "offer" else orjson.dumps(body) for kind, body, _ in batch]
    sent = [
        part
        for (kind, body, _), value in zip(batch, values, strict=True)
        for part in (kind, body["session_id"], value)
    ]
    found = await store.call("EVALSHA", DIGEST, 0, *sent, deadline=within(5))
    for (kind, body, respond), value, earlier in zip(batch, values, found, strict=True):
        if kind == "outcome" and earlier:
            learn(earlier, body["quantity"])
        result = reply(body["session_id"], earlier or value) if kind == "offer" else {"status": "booked"}
        respond(200, orjson.dumps(result))


@asynccontextmanager
async def lifespan(_):
    def handle(kind, method, headers, body, respond):
        waiting.append((kind, VALIDATORS[kind].validate_json(body), respond))
        turns.rouse()

    await store.call("SCRIPT", "LOAD", COMMIT, deadline=within(5))
    turns = Turns(turn, lambda: waiting, lambda: len(waiting) >= CROWD)
    running = asyncio.create_task(turns.run())
    gc.freeze()
    gc.set_threshold(50_000)
    yield {CHECK_IN: handle}
    turns.close()
    await running


app = Router([*check_in_routes(), Route("/readyz", Response())], lifespan=lifespan)
