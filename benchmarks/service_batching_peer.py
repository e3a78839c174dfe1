"""The harder peer: Vowpal Wabbit with our routes, our batching, and our connections to callers and to Redis.

Like the other, it keeps no floor and no window, and exports no metrics.
"""

import asyncio
import gc
import os
from collections import deque
from contextlib import asynccontextmanager
from typing import NotRequired

import orjson
from pydantic import TypeAdapter
from starlette.responses import Response
from starlette.routing import Route, Router
from typing_extensions import TypedDict

from benchmarks.service_vowpal import choose, learn, reply
from offerpilot.ledger.store import Store, within
from offerpilot.service.api.routes import CHECK_IN, check_in_routes

BATCH = 32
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


class Visit(TypedDict):
    session_id: str
    member_id: NotRequired[str | None]
    context: dict[str, float | None]


class Outcome(TypedDict):
    session_id: str
    quantity: int


VALIDATORS = {"offer": TypeAdapter(Visit).validator, "outcome": TypeAdapter(Outcome).validator}
waiting, work = deque(), asyncio.Event()


async def take_turns():
    store = Store(os.environ["PEER_REDIS"], "peer")
    digest = await store.call("SCRIPT", "LOAD", COMMIT, deadline=within(5))
    while await work.wait():
        batch = [waiting.popleft() for _ in range(min(len(waiting), BATCH))]
        if not waiting:
            work.clear()
        values = [
            choose(body["context"]) if kind == "offer" else orjson.dumps(body) for kind, body, _ in batch
        ]
        sent = [
            part
            for (kind, body, _), value in zip(batch, values, strict=True)
            for part in (kind, body["session_id"], value)
        ]
        found = await store.call("EVALSHA", digest, 0, *sent, deadline=within(5))
        for (kind, body, respond), value, earlier in zip(batch, values, found, strict=True):
            if kind == "outcome" and earlier:
                learn(earlier, body["quantity"])
            result = reply(body["session_id"], earlier or value) if kind == "offer" else {"status": "booked"}
            respond(200, orjson.dumps(result))
        if waiting:
            await asyncio.sleep(0)


def handle(kind, method, headers, body, respond):
    waiting.append((kind, VALIDATORS[kind].validate_json(body), respond))
    work.set()


@asynccontextmanager
async def lifespan(_):
    turns = asyncio.create_task(take_turns())
    gc.freeze()
    gc.set_threshold(50_000)
    yield {CHECK_IN: handle}
    turns.cancel()


app = Router([*check_in_routes(), Route("/readyz", Response())], lifespan=lifespan)
