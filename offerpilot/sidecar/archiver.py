"""From the Redis stream to the archive: write, make durable, and only then trim."""

import contextlib
import logging
from pathlib import Path
from typing import Any

from redis import Redis, RedisError
from redis.exceptions import OutOfMemoryError

from offerpilot.archive.store import EventStore, position
from offerpilot.campaign import Campaign
from offerpilot.errors import InputError
from offerpilot.ledger.connection import connect
from offerpilot.ledger.events import Keys, read_event

BATCH_EVENTS = 20_000
PAGE_EVENTS = 1_000  # Redis serves nothing else while it builds a reply.
LEASE_SECONDS = 60

logger = logging.getLogger(__name__)


class Archiver:
    def __init__(self, campaign: Campaign, url: str, folder: Path) -> None:
        self._name, self._url, self._keys = campaign.name, url, Keys.of(campaign.name)
        self._store = EventStore(folder, campaign)
        self._redis: Redis | None = None

    def step(self) -> int:
        """Archive one batch, and return its size."""
        try:
            if self._redis is None:
                redis = connect(self._url, self._name)
                self._check_continuity(redis)
                self._redis = redis
            self._hold_lease(self._redis)
            entries = self._read(self._redis)
            self._store.append([(entry.decode(), *read_event(fields)) for entry, fields in entries])
            self._trim(self._redis)
        except RedisError:
            self._redis = None
            raise
        return len(entries)

    def _read(self, redis: Any) -> list[Any]:
        entries: list[Any] = []
        while len(entries) < BATCH_EVENTS:
            after = entries[-1][0].decode() if entries else self._store.last_id
            page = redis.xrange(self._keys.events, f"({after}", count=PAGE_EVENTS)
            entries += page
            if len(page) < PAGE_EVENTS:
                break
        return entries

    def _trim(self, redis: Redis) -> None:
        milliseconds, sequence = position(self._store.last_id)
        redis.xtrim(self._keys.events, minid=f"{milliseconds}-{sequence + 1}", approximate=False)
        with contextlib.suppress(OutOfMemoryError):
            redis.set(self._keys.archived, self._store.last_id)

    def _hold_lease(self, redis: Any) -> None:
        """Two archives of one stream would each get part of it."""
        key, own = f"{self._keys.archived}:by", self._store.settings.id.encode()
        holder = redis.get(key)
        with contextlib.suppress(OutOfMemoryError):  # A full Redis needs its stream trimmed most of all.
            holder = holder or redis.set(key, own, ex=LEASE_SECONDS, nx=True, get=True)
        if holder not in (None, own):
            raise InputError(
                f"campaign {self._name!r} is being archived to another folder; use that one, "
                f"or stop its sidecar and wait {LEASE_SECONDS} s"
            )
        redis.expire(key, LEASE_SECONDS)

    def _check_continuity(self, redis: Any) -> None:
        last, folder = self._store.last_id, self._store.folder
        for entry, _ in redis.xrevrange(self._keys.events, last, count=1):
            if not self._store.holds(entry.decode()):
                raise InputError(
                    f"the stream has events from before the end of {folder} that are not in it, so it is "
                    "another Redis or its clock went back; archive to a new folder"
                )
        if position((redis.get(self._keys.archived) or b"0-0").decode()) > position(last):
            logger.warning("earlier events went to another archive, and %s will not have them", folder)
