"""The campaign's housekeeper. Every worker runs one, and the lease's holder expires offers and learns."""

import asyncio
import logging
import secrets
from collections import deque
from typing import Any

import numpy as np

from offerpilot.ledger.layout import pack, unpack
from offerpilot.ledger.store import StorageError, Store, within
from offerpilot.models.bundle import dump_posterior, parse_posterior
from offerpilot.policy.breaches import MONITOR
from offerpilot.policy.constraints.floor import CAMPAIGN
from offerpilot.policy.learner import MOST_SESSIONS, NOTICE, Learner
from offerpilot.service.progress import dump_progress, parse_progress
from offerpilot.service.serving import Serving
from offerpilot.service.status import StatusReader

# A round holds up Redis and this worker, so under traffic they are frequent and small.
IDLE_SECONDS, BEHIND_SECONDS = 0.25, 0.002
ROUND_SESSIONS = 128  # what a round should find, at the rate that the last one saw
BREATH_SECONDS = 0.001  # between a round's steps, for the requests that one has held up
HISTORY_SECONDS = 1.0
TIMEOUT_SECONDS = 2.0
LOST = -1

log = logging.getLogger("offerpilot")


class Housekeeper:
    def __init__(self, store: Store, serving: Serving, status: StatusReader) -> None:
        self.store, self.serving, self.status, self.name = store, serving, status, secrets.token_hex(8)
        self._learner: Learner | None = None
        self._token, self._history_due, self._recorded, self._read_at = b"", 0.0, 0, 0.0
        self._next = self._heard = 0  # entries: the next to read, and the first that no learner has read
        # Each entry that has offers still to learn, and its last serial.
        self._needed: deque[tuple[int, int]] = deque()
        self._scopes: dict[bytes, int] = {}

    async def run(self) -> None:
        while True:
            try:
                pause = await self.round()
            except StorageError:  # the batcher reports outages
                pause = IDLE_SECONDS
            except Exception:
                log.exception("The learner failed, and will try again")
                self._learner, pause = None, TIMEOUT_SECONDS
            await asyncio.sleep(pause)

    async def round(self) -> float:
        """Expire, forget and learn what is due. Returns the seconds until the next round."""
        wanted = self._next if self._learner else LOST
        if not (reply := await self.store.run("upkeep", self.name, wanted, deadline=within(TIMEOUT_SECONDS))):
            self._learner = None
            return IDLE_SECONDS
        token, more_chores, more_entries, entries = reply
        learner = self._learner
        if not learner or token != self._token or learner.model is not self.serving.policy.model:
            await self._take_over()
            return BEHIND_SECONDS if self._learner else IDLE_SECONDS
        serial, gap, self._read_at = learner.next_serial, within(0) - self._read_at, within(0)
        old = min(max(self._heard - self._next, 0), len(entries))
        if not (self._read(learner, entries[:old], True) and self._read(learner, entries[old:], False)):
            self._learner = None
            return IDLE_SECONDS
        if learner.due(self.serving.ledger.now()) and self._next >= self._heard:
            await asyncio.sleep(BREATH_SECONDS)
            await self._learn(learner, learner.latest if more_entries else self.serving.ledger.now())
        if within(0) >= self._history_due and self._recorded != self.serving.ledger.version:
            self._history_due, self._recorded = within(HISTORY_SECONDS), self.serving.ledger.version
            await self.status.record_history()
        if more_chores or more_entries or learner.fresh >= MOST_SESSIONS:
            return BEHIND_SECONDS
        gap = max(gap, BEHIND_SECONDS)
        return min(gap * ROUND_SESSIONS / max(learner.next_serial - serial, 1), 2 * gap, IDLE_SECONDS)

    async def _take_over(self) -> None:
        """Whatever is read here is published only if its token is still the latest."""
        self._learner, model, keys = None, self.serving.policy.model, self.store.keys
        fields = "learned", "journal_start", "progress", f"beliefs:{model.version}"
        token, start, stored, posterior = await self.store.call(
            "HMGET", keys.state, *fields, deadline=within(TIMEOUT_SECONDS)
        )
        monitors = await self.store.call("HGETALL", keys.monitors, deadline=within(TIMEOUT_SECONDS))
        if not posterior:
            return
        progress, self._heard = parse_progress(stored)
        learner = Learner(model, parse_posterior(posterior), progress)
        self._token, self._next, self._needed, self._scopes = token or b"", int(start or 0), deque(), {b"": 0}
        scopes = [self._scope(b"" if name == CAMPAIGN.encode() else name) for name in monitors[::2]]
        learner.make_room(len(self._scopes))
        learner.monitors[scopes] = np.frombuffer(b"".join(monitors[1::2]), MONITOR)
        self._learner = learner

    def _scope(self, name: bytes) -> int:
        return self._scopes.setdefault(name, len(self._scopes))

    def _read(self, learner: Learner, entries: list[bytes], again: bool) -> bool:
        """Returns False if the journal does not follow on, as after a failover."""
        offers, notices = [], []
        for entry in entries:
            offered, noticed = unpack(entry)
            if offered:
                self._needed.append((self._next, offered[-1][0]))
            offers += offered
            notices += noticed
            self._next += 1
        offers = [offer for offer in offers if offer[0] >= learner.progress.serial]
        if offers and offers[0][0] != learner.next_serial:
            return False
        if offers:
            _, times, scopes, rows = zip(*offers, strict=True)
            learner.add(
                np.array(times, float), np.array(list(map(self._scope, scopes))), *self._rows(learner, rows)
            )
        if notices:
            table, usable = self._rows(learner, [notice[-1] for notice in notices])
            heard = [
                (n[0], self._scope(n[1]), *n[2:-1], own)
                for n, own in zip(notices, usable.tolist(), strict=True)
            ]
            learner.make_room(len(self._scopes))
            learner.hear(np.array(heard, NOTICE), table, again=again)
        learner.make_room(len(self._scopes))
        return True

    @staticmethod
    def _rows(learner: Learner, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """Design rows, and which are this model's own."""
        version = learner.model.version.encode()
        table = np.zeros((len(rows), learner.model.terms), np.float32)
        usable = np.array([row.startswith(version) for row in rows])
        own = b"".join(row[len(version) :] for row in rows if row.startswith(version))
        table[usable] = np.frombuffer(own, np.float32).reshape(-1, learner.model.terms)
        return table, usable

    async def _learn(self, learner: Learner, now: float) -> None:
        learner.learn(now, MOST_SESSIONS)
        await asyncio.sleep(BREATH_SECONDS)
        outlook, version, token = learner.outlook(now), learner.model.version, secrets.token_hex(8).encode()
        await asyncio.sleep(BREATH_SECONDS)
        while self._needed and self._needed[0][1] < learner.progress.serial:
            self._needed.popleft()
        names, monitors = [name or CAMPAIGN for name in self._scopes], []
        while learner.changed_scopes:
            scope = learner.changed_scopes.pop()
            monitors += [names[scope], learner.monitors[scope].tobytes()]
        fields = "learned", token, "outlook", version.encode() + outlook.pack()
        stored = (
            "progress",
            dump_progress(learner.progress, self._next),
            f"beliefs:{version}",
            dump_posterior(learner.posterior),
        )
        first = self._needed[0][0] if self._needed else self._next
        self._learner = None  # until it is known that Redis took this
        if await self.store.run(
            "learned", self._token, first, pack(monitors), *fields, *stored, deadline=within(TIMEOUT_SECONDS)
        ):
            self._learner, self._token = learner, token
