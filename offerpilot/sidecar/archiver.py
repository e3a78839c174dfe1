"""From the Redis stream to the archive: write, make durable, and only then trim."""

import contextlib
import logging
import time
from typing import Any

from redis import Redis, RedisError
from redis.exceptions import OutOfMemoryError

from offerpilot.archive.layout import id_at, position
from offerpilot.archive.locks import events_lock
from offerpilot.archive.store import EventStore
from offerpilot.errors import InputError
from offerpilot.ledger.connection import connect
from offerpilot.ledger.events import Keys, read_event
from offerpilot.service.published import published_campaign

BATCH_EVENTS = 20_000
PAGE_EVENTS = 1_000  # Redis serves nothing else while it builds a reply.
LEASE_SECONDS = 60
RECONNECT_SECONDS = 5.0  # A primary that was replaced may go on answering, with a stream that stands still.

# Trim a page only if its last entry is still the one that was read: Redis may be another by now.
# ARGV: that entry's id and data, and the id after it.
TRIM = """
local entry = redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[1])[1]
for _, value in ipairs(entry and entry[2] or {}) do
  if value == ARGV[2] then
    redis.call('XTRIM', KEYS[1], 'MINID', ARGV[3])
    return redis.pcall('SET', KEYS[2], ARGV[1]) and 1
  end
end
return 0
"""

logger = logging.getLogger(__name__)


def lease_key(keys: Keys) -> str:
    """Holds the id of the archive that the stream is going to."""
    return f"{keys.archived}:by"


class Archiver:
    """Always reads the stream from its start, so it trusts nothing about the order of ids over time."""

    def __init__(self, store: EventStore, url: str) -> None:
        self.store, self._url = store, url
        self._keys = Keys.of(store.settings.campaign)
        self._redis: Redis | None = None
        self._connected_at: float | None = None

    def step(self) -> int:
        """Archive one batch, and return how many events it took from the stream."""
        try:
            redis = self._connection()
            self._hold_lease(redis)
            with events_lock(self.store.folder):
                pages = self._read(redis)
                self.store.append([(i.decode(), *read_event(fields)) for page in pages for i, fields in page])
                self._trim(redis, pages)
        except RedisError:
            self._redis = None
            raise
        return sum(map(len, pages))

    def _connection(self) -> Redis:
        if self._redis is None or time.monotonic() > (self._connected_at or 0) + RECONNECT_SECONDS:
            self._redis = connect(self._url, self.store.settings.campaign)
            if self._connected_at is None:
                self._warn_of_other_archive(self._redis)
            self._connected_at = time.monotonic()
            if campaign := published_campaign(self._redis, self._keys):
                with events_lock(self.store.folder):
                    self.store.follow(campaign)
        return self._redis

    def _read(self, redis: Any) -> list[list[Any]]:
        pages: list[list[Any]] = []
        while len(pages) * PAGE_EVENTS < BATCH_EVENTS:
            start = b"(" + pages[-1][-1][0] if pages else "-"
            if page := redis.xrange(self._keys.events, start, count=PAGE_EVENTS):
                pages.append(page)
            if len(page) < PAGE_EVENTS:
                break
        return pages

    def _trim(self, redis: Any, pages: list[list[Any]]) -> None:
        for *_, (entry, fields) in pages:
            after = id_at(position(entry.decode()) + 1)
            if not redis.eval(TRIM, 2, self._keys.events, self._keys.archived, entry, fields[b"data"], after):
                return

    def _hold_lease(self, redis: Any) -> None:
        """Two archives of one stream would each get part of it."""
        key, own = lease_key(self._keys), self.store.settings.id.encode()
        holder = redis.get(key)
        with contextlib.suppress(OutOfMemoryError):  # A full Redis needs its stream trimmed most of all.
            holder = holder or redis.set(key, own, ex=LEASE_SECONDS, nx=True, get=True)
            redis.set(self._keys.archived, "0-0", nx=True)
        if holder not in (None, own):
            raise InputError(
                f"campaign {self.store.settings.campaign!r} is being archived to another folder; "
                f"use that one, or stop its sidecar and wait {LEASE_SECONDS} s"
            )
        redis.expire(key, LEASE_SECONDS)

    def _warn_of_other_archive(self, redis: Any) -> None:
        archived = position((redis.get(self._keys.archived) or b"0-0").decode())
        if archived > position(self.store.last_id) and not self.store.settings.deleted_through:
            logger.warning("earlier events went to another archive, so %s lacks them", self.store.folder)
