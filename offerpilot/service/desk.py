"""Where requests wait. Those already waiting share one prediction and one call to Redis, with no timer."""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from offerpilot.ledger.store import StorageError, within
from offerpilot.service import choices
from offerpilot.service.api.metrics import Meters
from offerpilot.service.api.schemas import Offer, Receipt, Refusal, Schemas
from offerpilot.service.backlog import Backlog
from offerpilot.service.choices import Visit
from offerpilot.service.ledger import Booking, Ledger, Report

BATCH = 32
MAX_WAITING = 2_048
FRESH_SECONDS = 0.02  # an older snapshot is renewed before deciding on it
IDLE_SECONDS = 0.1  # how often an idle desk looks for news, or for Redis to return
UNSTORED = "the outcome was not stored, because Redis is out of reach; send it again"

log = logging.getLogger("offerpilot")


@dataclass(slots=True)
class Sale:
    """One /outcome request on its way through the desk."""

    report: Report
    deadline: float
    reply: "asyncio.Future[Receipt]"
    shown: Booking | None = None  # to book first, where the ledger has another offer or none


Waiting = TypeVar("Waiting", Visit, Sale)


class Desk:
    def __init__(self, ledger: Ledger, meters: Meters) -> None:
        self.ledger, self.meters = ledger, meters
        self.schemas = Schemas(ledger.settings)
        self.redis_up = True
        self.backlog = Backlog()
        self._visits: deque[Visit] = deque()
        self._sales: deque[Sale] = deque()
        self._loop = asyncio.get_running_loop()
        self._work = asyncio.Event()
        self._closing = False

    @property
    def _patience(self) -> float:
        return self.ledger.settings.campaign.serving.deadline_seconds

    def offer(self, body: bytes) -> "asyncio.Future[Offer]":
        deadline = self._admit(self._visits)
        request = self.schemas.read_offer(body)
        member = request.get("member_id")
        visit = Visit(
            str(request["session_id"]),
            None if member is None else str(member),
            request["context"],
            request.get("eligible"),
            request.get("baseline_offer"),
            self.schemas.settings.campaign,
            time.time(),
            deadline,
            self._loop.create_future(),
        )
        if self.redis_up:
            self._visits.append(visit)
            self._work.set()
        else:
            self._fall_back(visit, "redis")
        return visit.reply

    def outcome(self, body: bytes) -> "asyncio.Future[Receipt]":
        deadline = self._admit(self._sales)
        request = self.schemas.read_outcome(body)
        report = Report(session=str(request["session_id"]), at=time.time(), quantity=int(request["quantity"]))
        if request.get("revenue") is not None:
            report["revenue"] = self.ledger.settings.campaign.exact(request["revenue"])
        if request.get("offer_id") is not None:
            report["offer"] = request["offer_id"]
        sale = Sale(report, deadline, self._loop.create_future())
        self._sales.append(sale)
        self._work.set()
        return sale.reply

    def _admit(self, queue: deque[Waiting]) -> float:
        if len(queue) >= MAX_WAITING:
            raise Refusal(503, "too many requests are waiting; send this one again")
        return self._loop.time() + self._patience

    async def run(self) -> None:
        """Take turns until `close` is called and nothing is left that can be booked."""
        while True:
            await self._turn()
            await asyncio.sleep(0)  # the replies go out before the next batch is scored
            if self._visits or self._sales or (self.backlog.bookings and self.redis_up):
                continue
            if self._closing:
                return
            self._work.clear()
            timer = self._loop.call_later(IDLE_SECONDS, self._work.set)
            await self._work.wait()
            timer.cancel()

    def close(self) -> None:
        self._closing = True
        self._work.set()

    async def _turn(self) -> None:
        # Whoever has used half the deadline by waiting leaves Redis too little of it.
        cutoff = within(self._patience / 2)
        while self._visits and self._visits[0].deadline < cutoff:
            self._fall_back(self._visits.popleft(), "overload")
        while self._sales and self._sales[0].deadline < cutoff:
            _answer(self._sales.popleft(), Refusal(503, "the outcome waited too long; send it again"))
        visits, sales = _take(self._visits), _take(self._sales)
        deadline = min((waiting.deadline for waiting in visits + sales), default=within(self._patience))
        try:
            await self._book(visits, sales, deadline)
        except Exception as error:
            if self.redis_up:
                log.warning("Serving fallbacks: %s", error, exc_info=not isinstance(error, StorageError))
            self.redis_up = False
            for visit in (*visits, *self._visits):
                self._fall_back(visit, "redis")
            self._visits.clear()
            for sale in sales:
                _answer(sale, Refusal(503, UNSTORED))
        else:
            if not self.redis_up:
                log.warning("Redis is back; %d fallbacks are left to book", len(self.backlog.bookings))
            self.redis_up = True

    async def _book(self, visits: list[Visit], sales: list[Sale], deadline: float) -> None:
        ledger = self.ledger
        if self.backlog.bookings:
            shown = self.backlog.next([v.session for v in visits] + [s.report["session"] for s in sales])
            await ledger.commit(shown, deadline=deadline)
            self.backlog.remove(shown)
        chosen = await self._choose(visits, deadline) if visits else []
        bookings = chosen + [sale.shown for sale in sales if sale.shown]
        decided, settled = await ledger.commit(bookings, [sale.report for sale in sales], deadline=deadline)
        if self.schemas.settings is not ledger.settings:
            self.schemas = Schemas(ledger.settings)
        again = [row[0] for row in zip(visits, chosen, decided, strict=False) if self._decided(*row)]
        self._visits.extendleft(reversed(again))
        self._sales.extendleft(
            reversed([s for s, v in zip(sales, settled, strict=True) if self._settled(s, v)])
        )

    async def _choose(self, visits: list[Visit], deadline: float) -> list[Booking]:
        ledger = self.ledger
        segments = list({segment for visit in visits if (segment := visit.segment(ledger.settings.campaign))})
        if segments or ledger.seen_at < within(-FRESH_SECONDS) or any(visit.denied for visit in visits):
            await ledger.commit(segments=segments, deadline=deadline)
        bookings, unseen = choices.choose(ledger, visits)
        self.meters.count_unseen(unseen)
        return bookings

    def _decided(self, visit: Visit, booking: Booking, verdict: Any) -> bool:
        """Answer the visit, or return True if it must be decided again."""
        if verdict == b"booked":
            return _answer(visit, choices.offer_of(visit.session, booking.entry["answer"]))
        if verdict == b"refused":
            self.meters.refused.inc()
        elif verdict == b"absent":
            if visit.denied:
                return _answer(visit, choices.denial(self.ledger.settings.campaign, visit))
            visit.denied = True
        elif verdict[0] == b"stored":
            return _answer(visit, choices.offer_of(visit.session, verdict[1]))
        elif verdict[0] == b"held":
            visit.held = verdict[1].decode() or None
        return True

    def _settled(self, sale: Sale, verdict: Any) -> bool:
        """Answer the outcome, or return True if the offer that it names must be booked first."""
        report = sale.report
        if verdict in (b"booked", b"late", b"repeated"):
            return _answer(sale, {"session_id": report["session"], "status": verdict.decode()})
        if verdict == b"conflict":
            return _answer(sale, Refusal(409, "this session already has a different outcome"))
        if verdict[0] == b"too_many":
            return _answer(sale, Refusal(422, f"quantity: should be at most max_quantity, {verdict[1]}"))
        if "offer" not in report:
            return _answer(
                sale, Refusal(404, "unknown session_id: no offer was made, or it is past retention")
            )
        sale.shown = choices.as_reported(
            self.ledger.settings, report["session"], report["offer"], report["at"]
        )
        return True

    def _fall_back(self, visit: Visit, cause: str) -> None:
        booking = self.backlog.bookings.get(visit.session)
        if not booking:
            try:
                booking = choices.fallback(self.ledger.settings, visit)
            except Refusal as refusal:
                _answer(visit, refusal)
                return
            if not self.backlog.add(booking):
                self.meters.dropped.inc()
        self.meters.fallbacks[cause].inc()
        _answer(visit, choices.offer_of(visit.session, booking.entry["answer"]))


def _take(queue: deque[Waiting]) -> list[Waiting]:
    return [queue.popleft() for _ in range(min(len(queue), BATCH))]


def _answer(waiting: Visit | Sale, result: Any) -> bool:
    """Reply, unless the caller has gone. Returns False: there is nothing more to do for this request."""
    with suppress(asyncio.InvalidStateError):
        if isinstance(result, Refusal):
            waiting.reply.set_exception(result)
        else:
            waiting.reply.set_result(result)
    return False
