"""A worker's view of the books in Redis, and the one call that changes them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import orjson

from offerpilot.campaign import Campaign
from offerpilot.ledger.store import CampaignLost, StorageError, Store, within
from offerpilot.models import bundle
from offerpilot.models.layer import Beliefs
from offerpilot.models.model import Model
from offerpilot.policy.books import Books
from offerpilot.policy.decide import Policy
from offerpilot.policy.risk import Steering
from offerpilot.policy.usage import Usage
from offerpilot.service.settings import Settings

LAG_MEMORY = 0.98  # the most foreign decisions seen between two snapshots fades by this much per commit


class Entry(TypedDict):
    """A decision as decisions.lua reads it. Money is exact."""

    session: str
    at: float
    expires: float
    bandit: bool
    offer: str
    price: int
    cap: int
    reason: str
    answer: str  # kept for a retry
    escrow: int
    expected: int
    risk: float
    thousandths: int  # of expected quantity
    member: NotRequired[str]
    segment: NotRequired[str]
    held: NotRequired[str]
    eligible: NotRequired[dict[str, bool]]


class Booking(NamedTuple):
    entry: Entry
    event: bytes
    lesson: bytes  # the model's version and the design row, for the learner


class Report(TypedDict):
    """An outcome as outcomes.lua reads it."""

    session: str
    at: float
    quantity: int
    revenue: NotRequired[int]
    offer: NotRequired[str]


class Ledger:
    settings: Settings
    policy: Policy
    books: Books

    def __init__(self, store: Store) -> None:
        self.store = store
        self.segments: dict[str, Books] = {}
        self.seen_at = 0.0  # when the snapshot was taken, on the event loop's clock
        self.lag = 0.0
        self._position: int | None = None
        self._window, self._learned, self._steering = b"", "", Steering.opening()

    async def open(self, deadline: float) -> None:
        await self._follow(None, deadline)
        await self.commit(deadline=deadline)

    def usage(self) -> Usage:
        return Usage(self.settings.campaign, self.books.position, np.frombuffer(self._window, "<i2"))

    async def commit(
        self,
        bookings: Sequence[Booking] = (),
        reports: Sequence[Report] = (),
        segments: Sequence[str] = (),
        *,
        deadline: float,
    ) -> tuple[list[Any], list[Any]]:
        """Return the script's verdict on each booking and report, and take a new snapshot with `segments`."""
        batch = {
            "revision": self.settings.revision,
            "learned": self._learned,
            "decisions": [booking.entry for booking in bookings],
            "outcomes": reports,
            "segments": segments,
        }
        blobs = [blob for booking in bookings for blob in booking[1:]]
        try:
            reply = await self.store.run(
                "commit", orjson.dumps(batch), *blobs, deadline=deadline, durable=bool(bookings or reports)
            )
        except CampaignLost:
            self._learned, self.seen_at = "", 0.0
            await self.store.run(
                "install", *self.settings.installation("", self.policy.model), deadline=deadline
            )
            raise
        revision, decided, settled, *snapshot = reply
        if revision.decode() == self.settings.revision:
            self._take(segments, bool(bookings), *snapshot)
        else:
            await self._follow(self.policy.model, deadline)
            await self.commit(segments=segments, deadline=deadline)
        return decided, settled

    def _take(
        self,
        names: Sequence[str],
        booked: bool,
        before: int,
        books: Any,
        window: bytes,
        segments: Any,
        news: Any,
    ) -> None:
        campaign = self.settings.campaign
        if news:
            self._learned, self._steering = news[0].decode(), read_steering(news[2])
            self.policy.believe(bundle.loads(Beliefs, news[1]))
        if booked and self._position is not None:
            self.lag = max(before - self._position, self.lag * LAG_MEMORY)
        self.books, self._window = read_books(campaign, books, self._steering), window
        self.segments = {
            name: read_books(campaign, packed, read_steering(steering))
            for name, (packed, steering) in zip(names, segments, strict=True)
        }
        self._position, self.seen_at = self.books.position, within(0)

    async def _follow(self, model: Model | None, deadline: float) -> None:
        """Take up the settings in Redis, and the model that they name."""
        state = self.store.keys.state
        if not (stored := await self.store.call("HGET", state, "settings", deadline=deadline)):
            raise StorageError("Redis does not hold this campaign")
        settings = Settings.parse(stored)
        if model is None or model.version != settings.models[-1]:
            if not (
                stored := await self.store.call(
                    "HGET", state, f"model:{settings.models[-1]}", deadline=deadline
                )
            ):
                raise StorageError("the model was withdrawn while it was being loaded")
            self.policy = Policy(bundle.loads(Model, stored))
        self.settings, self.seen_at = settings, 0.0


def read_steering(stored: bytes | None) -> Steering:
    return bundle.loads(Steering, stored) if stored else Steering.opening()


def read_books(campaign: Campaign, packed: Any, steering: Steering) -> Books:
    """Books from a script's snapshot. A segment past `max_segments` has none, and so no slack to spend."""
    if not packed:
        return Books(np.zeros(campaign.constraints.window), np.zeros(campaign.constraints.window), steering)
    position, slack, escrow, expected, *rings = packed
    expectations, risks = (np.frombuffer(ring, "<f8").copy() for ring in rings)
    return Books(expectations, risks, steering, position, slack, escrow, expected)
