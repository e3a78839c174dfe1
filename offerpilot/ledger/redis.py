"""The ledger in Redis: one script call books a batch and brings the caller's replica up to date."""

import time
from collections.abc import Sequence
from typing import Any

from offerpilot.ledger.layout import Batch, Offer, Posting, pack, unpack
from offerpilot.ledger.replica import Replica
from offerpilot.ledger.store import StorageError, Store

LAG_MEMORY = 0.98  # the most foreign offers seen between two replies fades by this much per commit
SWEEP_SECONDS = 10.0
UNSEEN = -1

Verdict = list[Any]  # its name in bytes, then any figures; lua/offers.lua and lua/postings.lua list them


class RedisLedger:
    """Time is the store's own, so a worker's wrong clock harms nothing."""

    def __init__(self, store: Store) -> None:
        self.store, self.replica = store, Replica()
        self.revision = ""  # of the settings in Redis at the latest reply
        self.outlook: bytes | None = None  # the learner's latest, until the caller takes it
        self.lag, self.in_step, self._doubted = 0.0, False, False
        self._connections = self._resets = self._under_way = self._foreign = 0
        self._news: list[tuple[list[Any], int, list[bytes]]] = []  # accounts, a position and its labels
        self._offset, self._swept = time.time() - time.monotonic(), 0.0
        self.version, self._position, self._token, self._outage = 0, UNSEEN, b"", False

    def now(self) -> float:
        return int((time.monotonic() + self._offset) * 1e6) / 1e6  # as Redis's clock, to the microsecond

    def use_labels(self, labels: Sequence[str], window: int) -> None:
        self.replica.use_labels(labels, window)
        self._reset()

    def start_over(self) -> None:
        """Read everything again: the replica may hold offers that were never booked."""
        self.version, self._doubted, self._news = 0, True, []
        self._reset()

    def _reset(self) -> None:
        self._position, self._token, self.in_step = UNSEEN, b"", False
        self._resets += 1

    async def commit(
        self,
        offers: Sequence[Offer] = (),
        postings: Sequence[Posting] = (),
        *,
        revision: str = "",
        named: Sequence[str] = (),
        gauge: float = -1,
        deadline: float,
    ) -> list[Verdict]:
        """The verdict on each offer and then each posting. `named` accounts are read even if unchanged.

        Calls may overlap. The replica then keeps what is pencilled in until the last one returns.
        """
        if outage := self._outage:
            self.start_over()
        seen, resets = (self.version, self._position, self._token, outage), self._resets
        batch = pack(Batch(revision, *seen, gauge, named, [offer[:-1] for offer in offers], postings))
        events, durable, sent = [offer.event for offer in offers], bool(offers or postings), time.monotonic()
        self._under_way += 1
        try:
            reply = await self.store.run("commit", batch, *events, deadline=deadline, durable=durable)
        except StorageError:
            self._outage = True
            raise
        finally:
            self._under_way -= 1
        verdicts, snapshot = unpack(reply)
        self._outage &= not outage
        if resets != self._resets:  # the snapshot adds to a replica that has since been given up
            return verdicts
        if offers and self._position != UNSEEN:
            self._foreign += snapshot[5] - self._position
            self.lag = max(self._foreign, self.lag * LAG_MEMORY)
        self._take(sent, *snapshot)
        if [b"refused"] in verdicts:  # a failover can leave a window that matches in position alone
            self._position = UNSEEN
        return verdicts

    async def read(self, deadline: float) -> list[Any]:
        """Bring the replica up to date without writing, and return the rest of status.lua's reply."""
        while True:
            sent = time.monotonic()
            batch = pack(Batch("", self.version, self._position, self._token))
            snapshot, *rest = unpack(await self.store.run("status", batch, deadline=deadline))
            self._take(sent, *snapshot)
            if self.in_step:
                return rest

    def _take(
        self,
        sent: float,
        revision: bytes,
        now: float,
        version: int,
        in_step: bool,
        accounts: list[Any],
        _: int,
        position: int,
        labels: list[bytes],
        outlook: Any,
    ) -> None:
        # The store read its clock between sending and receiving.
        self._offset = min(max(self._offset, now - time.monotonic()), now - sent)
        self.revision = revision.decode()
        self.version = version
        self._position = position
        self._news.append((accounts, position, labels))
        if not (self._under_way and self.in_step):
            self._update(now)
        self.in_step = in_step
        if outlook:
            self._token, self.outlook = outlook[0], outlook[1] or None
        # After a failover, the versions already seen may stand for other changes.
        if self._connections and self._connections != self.store.connections:
            self.start_over()
        self._connections = self.store.connections

    def _update(self, now: float) -> None:
        if self._doubted:
            self._doubted = False
            self.replica.drop_all()
        for accounts, position, labels in self._news:
            for place in range(0, len(accounts), 2):
                self.replica.take(accounts[place].decode(), accounts[place + 1])
            self.replica.take_labels(position, labels)
        self._news, self._foreign = [], 0
        if abs(now - self._swept) > SWEEP_SECONDS:
            self._swept = now
            self.replica.drop_ended(now)
