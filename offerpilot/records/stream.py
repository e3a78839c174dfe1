"""Searching and rewriting the events that wait in Redis for the sidecar."""

import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import orjson
from redis import ResponseError

from offerpilot.archive.events import Event
from offerpilot.errors import InputError
from offerpilot.ledger.events import Keys, read_event

PAGE_EVENTS = 500  # Redis serves nothing else while it builds a reply.
COPY_SECONDS = 600  # how long the copy of a killed run lingers
MAX_MEMORY_SHARE = 0.9

# Add the events that came during the copy, and put it in the stream's place.
# KEYS: the stream, the copy, and the name of who is copying. ARGV: that name, the count and last id copied.
SWAP = """
if redis.call('GET', KEYS[3]) ~= ARGV[1] or redis.call('XLEN', KEYS[2]) ~= tonumber(ARGV[2]) then return 0 end
for _, entry in ipairs(redis.call('XRANGE', KEYS[1], '(' .. ARGV[3], '+')) do
  redis.call('XADD', KEYS[2], entry[1], unpack(entry[2]))
end
redis.call('UNLINK', KEYS[1], KEYS[3])
redis.call('RENAME', KEYS[2], KEYS[1])
redis.call('PERSIST', KEYS[1])
return 1
"""


def waiting_events(client: Any, keys: Keys, field: str, value: str) -> list[Event]:
    """The events in the stream that have this value, oldest first."""
    # Only events that hold the value's longest plain part, which no JSON writer escapes, are parsed.
    found, part = [], max(re.findall(r"[\w-]*", value, re.ASCII), key=len).encode()
    for page in _pages(client, keys):
        for entry, fields in page:
            if part in fields[b"data"] and (event := read_event(fields))[1].get(field) == value:
                found.append((entry.decode(), *event))
    return found


def rewrite_stream(client: Any, keys: Keys, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Replace the stream, in one step, by a copy with the same ids and each event's data changed.

    Redis cannot edit an entry, and keeps the bytes of a trimmed one for as long as its neighbours live.
    So a copy is needed even where nothing changes.
    """
    copy, copier, name = f"{keys.events}:copy", f"{keys.events}:copier", secrets.token_hex(8)
    client.unlink(copy)
    _check_room(client, keys)
    client.set(copier, name, ex=COPY_SECONDS)
    count, last = 0, None
    for page in _pages(client, keys):
        with client.pipeline(transaction=False) as pipe:
            for last, fields in page:
                pipe.xadd(copy, fields | {b"data": orjson.dumps(change(read_event(fields)[1]))}, last)
            pipe.expire(copy, COPY_SECONDS).expire(copier, COPY_SECONDS).execute()
        count += len(page)
    if count and not client.eval(SWAP, 3, keys.events, copy, copier, name, count, last):
        raise InputError("a failover or another `forget` came in between; run this one again")


def _pages(client: Any, keys: Keys) -> Iterator[list[Any]]:
    start = b"-"
    while page := client.xrange(keys.events, start, count=PAGE_EVENTS):
        yield page
        if len(page) < PAGE_EVENTS:
            return
        start = b"(" + page[-1][0]


def _check_room(client: Any, keys: Keys) -> None:
    """A copy that filled Redis would stop it from taking sales."""
    with suppress(ResponseError, KeyError):  # Not every plan tells.
        memory, size = client.info("memory"), client.memory_usage(keys.events) or 0
        if size and 0 < memory["maxmemory"] * MAX_MEMORY_SHARE < memory["used_memory"] + size:
            raise InputError(
                "Redis has no room to rewrite the waiting events; run `offerpilot sidecar` first"
            )
