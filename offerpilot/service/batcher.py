"""Where requests wait. Those already waiting share one decision and one call to Redis, with no timer."""

import asyncio
import logging
from collections import deque
from collections.abc import Sized
from math import inf
from typing import Any

from offerpilot.ledger import layout
from offerpilot.ledger.events import Arm
from offerpilot.ledger.layout import DEFAULT_REVENUE, Offer, Posting
from offerpilot.ledger.redis import Verdict
from offerpilot.ledger.store import StorageError
from offerpilot.service.api.metrics import Meters
from offerpilot.service.backlog import Backlog
from offerpilot.service.decisions import BATCH
from offerpilot.service.offers import reply_of
from offerpilot.service.postings import posting_of, result_of
from offerpilot.service.requests import OfferRequest, PostingRequest, Refusal, Reply, answer
from offerpilot.service.serving import Serving
from offerpilot.service.turns import Turns

MAX_WAITING = 2_048
CROWD = 12  # fewer requests than this do not repay a call to Redis of their own
IDLE_SECONDS = 0.25  # how often an idle worker looks for news, and tells Redis that outcomes can reach it
RETRY_SECONDS = 0.1  # and how often for Redis to return
CATCH_UP_SECONDS = 2.0  # after an outage, for the other workers to book their fallbacks
UNSTORED = "this was not confirmed, because Redis is out of reach; send it again"

log = logging.getLogger("offerpilot")


class Batcher:
    def __init__(self, serving: Serving, meters: Meters) -> None:
        self.serving, self.meters, self.backlog = serving, meters, Backlog()
        self.redis_up = True
        self._offers: deque[OfferRequest] = deque()
        self._postings: deque[PostingRequest] = deque()
        self._loop = asyncio.get_running_loop()
        self._turns = Turns(self._turn, self._waiting, self._crowded)
        self._turned, self._failed = 0.0, -inf

    def offer(self, body: dict[str, Any], reply: Reply) -> None:
        campaign, now = self.serving.settings.campaign, self.serving.ledger.now()
        request = OfferRequest(str(body["session_id"]), body, campaign, now, self._admit(self._offers), reply)
        if self.redis_up:
            self._offers.append(request)
            self._turns.rouse()
        else:
            self._fall_back(request, "redis")

    def post(self, kind: int, body: dict[str, Any], reply: Reply) -> None:
        posting = posting_of(self.serving.settings.campaign, kind, body, self.serving.ledger.now())
        self._postings.append(
            PostingRequest(posting, body.get("list_price"), self._admit(self._postings), reply)
        )
        self._turns.rouse()

    async def run(self) -> None:
        """Take turns until `close` is called and nothing is left that can be booked."""
        heartbeat = asyncio.create_task(self._beat())
        try:
            await self._turns.run()
        finally:
            heartbeat.cancel()

    def close(self) -> None:
        self._turns.close()

    def _waiting(self) -> object:
        return self._offers or self._postings or (self.redis_up and self.backlog)

    def _crowded(self) -> bool:
        """Recovery from a fault, or from a change of settings, goes one turn at a time."""
        many = len(self._offers) + len(self._postings) >= CROWD
        return many and self.redis_up and self.serving.ledger.in_step and not self.backlog

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            if not self.redis_up or self._loop.time() - self._turned >= IDLE_SECONDS:
                self._turns.ask()

    def _admit(self, queue: Sized) -> float:
        if len(queue) >= MAX_WAITING:
            raise Refusal(503, "too many requests are waiting; send this one again")
        return self._loop.time() + self.serving.settings.campaign.serving.deadline_seconds

    async def _turn(self) -> None:
        self._turned, patience = self._loop.time(), self.serving.settings.campaign.serving.deadline_seconds
        cutoff = self._turned + patience / 2  # whoever has used half the deadline leaves Redis too little
        while self._offers and self._offers[0].deadline < cutoff:
            self._fall_back(self._offers.popleft(), "overload")
        while self._postings and self._postings[0].deadline < cutoff:
            self._put_off(self._postings.popleft(), "this waited too long; send it again")
        offers, postings = _take(self._offers), _take(self._postings)
        deadline = min(offers[0].deadline if offers else inf, postings[0].deadline if postings else inf)
        deadline = min(deadline, self._turned + patience)
        try:
            await self._book(offers, postings, deadline)
        except StorageError as error:
            if self.redis_up:
                log.warning("Serving fallbacks: %s", error)
            self.redis_up, self._failed, offers = False, self._loop.time(), [*offers, *self._offers]
            self._offers.clear()
            self._give_up(offers, postings, "redis", UNSTORED)
        except Exception:
            log.exception("Serving fallbacks for %d offers, after a fault in offerpilot itself", len(offers))
            self.serving.ledger.start_over()
            self._give_up(
                offers, postings, "error", "this was not confirmed, after an internal error; send it again"
            )
            await asyncio.sleep(0 if offers else RETRY_SECONDS)
        else:
            if not self.redis_up:
                log.warning("Redis is back; %d fallbacks are left to book", len(self.backlog.offers))
            self.redis_up = True

    async def _book(
        self, requests: list[OfferRequest], postings: list[PostingRequest], deadline: float
    ) -> None:
        serving = self.serving
        if self.backlog:
            late = self.backlog.next([r.session for r in requests] + [p.posting.session for p in postings])
            await serving.commit(*late, deadline=deadline)
            self.backlog.remove(*late)
        offers = serving.decider.decide(requests, round(serving.ledger.lag)) if requests else []
        while serving.decider.unseen:
            self.meters.unseen(serving.decider.unseen.pop()).inc()
        shown = [request.shown for request in postings if request.shown]
        verdicts = await serving.commit(
            offers + shown, [request.posting for request in postings], deadline=deadline
        )
        for request, offer, verdict in reversed(list(zip(requests, offers, verdicts, strict=False))):
            if result := self._decided(request, offer, verdict):
                answer(request, result)
            else:
                self._offers.appendleft(request)
        for posted, verdict in reversed(
            list(zip(postings, verdicts[len(verdicts) - len(postings) :], strict=True))
        ):
            if result := self._settled(posted, verdict):
                answer(posted, result)
            else:
                self._postings.appendleft(posted)

    def _decided(
        self, request: OfferRequest, offer: Offer, verdict: Verdict
    ) -> dict[str, Any] | Refusal | None:
        """The reply, or None if the request must be decided again."""
        match verdict:
            case [b"booked"]:
                return reply_of(request.session, offer.transfer.answer)
            case [b"stored", earlier]:
                return reply_of(request.session, earlier)
            case [b"held", held, price, still_open]:
                request.held, request.held_price, request.held_open = held.decode(), price, still_open
                return None
            case [b"refused"]:
                self.meters.refused.inc()
            case [b"absent"] if not request.denied:
                request.denied = True  # the books have just been read afresh, and may allow one now
            case [b"absent"] if set(request.body.get("eligible") or "*") <= set(
                self.serving.settings.retired
            ):
                return Refusal(409, "every offer in eligible has been retired")
            case [b"absent"]:
                return Refusal(
                    409,
                    "every eligible offer is below the floor, and the slack, earned or expected, is lacking",
                )
        self._turns.drain()
        return None

    def _settled(self, request: PostingRequest, verdict: Verdict) -> dict[str, Any] | Refusal | None:
        """The reply, or None if the offer that the outcome names must be booked first."""
        posting, settings = request.posting, self.serving.settings
        campaign, list_price = settings.campaign, request.list_price
        if request.shown or not posting.label or verdict[0] not in (b"unknown", b"other_offer"):
            return result_of(campaign, posting, verdict)
        if self._price_in_doubt(posting):
            return Refusal(503, "this session's price is not in the books yet; send it again")
        # A lost session's group is certain only at full rollout.
        arm: Arm = "bandit" if settings.rollout.bandit_share == 1 else "control"
        if verdict[0] == b"other_offer":
            arm, known = verdict[2].decode().split(":")[1], verdict[1] / campaign.scale
            list_price = (
                known if known != campaign.price_list.default.list_price[0] / campaign.scale else None
            )
        elif list_price is None and self._list_prices_vary():
            if not posting.quantity:  # a price made up now would be the price of a later purchase
                return result_of(campaign, posting, verdict)
            if posting.revenue == DEFAULT_REVENUE:
                return Refusal(
                    422, "list_price: required, or revenue, since this session's terms are not in the books"
                )
            share = 1 - (settings.offers[posting.label].discount or 0)
            list_price = posting.revenue / campaign.scale / posting.quantity / share or None
        told = OfferRequest(posting.session, {"list_price": list_price}, campaign, posting.at, 0)
        shown = self.serving.decider.reported(told, arm, posting.label)
        most = layout.REVENUE_LIMIT * posting.quantity * max(shown.transfer.list_price, shown.transfer.price)
        if posting.quantity + posting.unfilled > shown.transfer.cap:
            return result_of(campaign, posting, [b"too_many", shown.transfer.cap])
        if posting.revenue > most:
            return result_of(campaign, posting, [b"too_dear", most])
        if posting.kind == layout.ACCEPT:  # nothing was held for it, so the books must cover it now
            shown = shown._replace(transfer=shown.transfer._replace(confirm=True))
        request.shown = shown
        return None

    def _price_in_doubt(self, posting: Posting) -> bool:
        """A worker that missed a publish may have shown the old price, in a fallback not yet booked."""
        unpriced = posting.quantity > 0 and posting.revenue == DEFAULT_REVENUE
        recovering = self._loop.time() - self._failed < CATCH_UP_SECONDS
        return unpriced and recovering and posting.label in self.serving.repriced

    def _list_prices_vary(self) -> bool:
        model = self.serving.policy.model
        return model.campaign.price_list.needs_list_price or not model.price_scale.reference

    def _give_up(
        self, offers: list[OfferRequest], postings: list[PostingRequest], cause: str, detail: str
    ) -> None:
        for request in offers:
            self._fall_back(request, cause)
        for posted in postings:
            self._put_off(posted, detail, keep=cause == "redis")

    def _put_off(self, request: PostingRequest, detail: str, keep: bool = True) -> None:
        """A purchase has happened whether or not it is sent again, and in time however late it is booked."""
        if keep and request.posting.kind == layout.OUTCOME and request.posting.quantity:
            self.backlog.add(request.posting._replace(kind=layout.HELD_UP))
        answer(request, Refusal(503, detail))

    def _fall_back(self, request: OfferRequest, cause: str) -> None:
        if not request.reply:
            return
        if not (offer := self.backlog.offers.get(request.session)):
            try:
                [offer] = self.serving.decider.decide([request], fallback=True)
            except Exception:
                log.exception("Not even a fallback could be made")
                return answer(request, Refusal(503, "no offer could be made, after an internal error"))
            if offer.kind == layout.ASKED:
                return answer(
                    request,
                    Refusal(
                        503, "the books are out of reach, and no eligible offer is at or above the floor"
                    ),
                )
            if not self.backlog.add(offer):
                self.meters.dropped.inc()
        self.meters.fallbacks[cause].inc()
        answer(request, reply_of(request.session, offer.transfer.answer))


def _take[Waiting](queue: deque[Waiting]) -> list[Waiting]:
    return [queue.popleft() for _ in range(min(len(queue), BATCH))]
