"""From a decision on the worksheet to what is kept of it: the ledger's transfer, the event and the answer."""

from binascii import b2a_base64
from collections import namedtuple
from datetime import UTC, datetime
from typing import Any

import numpy as np
import orjson

from offerpilot.ledger import layout
from offerpilot.ledger.erasure import claim_key
from offerpilot.ledger.events import Arm
from offerpilot.ledger.layout import LEG_FIELDS, NO_ACCOUNT, Offer, Transfer
from offerpilot.ledger.replica import Replica
from offerpilot.policy.batch import Worksheet
from offerpilot.policy.decide import REASONS, REPEAT
from offerpilot.policy.records import BANDIT, NO_OFFER, SESSION
from offerpilot.service.requests import OfferRequest
from offerpilot.service.settings import Settings

OVERFLOW = "overflow"  # the account of sessions whose segment has none
PLAIN_LEG = (0,) * (len(LEG_FIELDS) - 1)
REPLY = (
    "session_id",
    "offer_id",
    "discount",
    "price",
    "max_quantity",
    "expires_at",
    "propensity",
    "reason",
    "bid_price",
)
Decided = namedtuple("Decided", SESSION.names or ())  # type: ignore[misc]


def group_account(arm: str) -> str:
    """Traffic outside the bandit's share is only totalled."""
    return f"group:{arm}"


def reply_of(session: str, stored: bytes) -> dict[str, Any]:
    reply: dict[str, Any] = dict(zip(REPLY, (session, *orjson.loads(stored)), strict=True))
    reply["expires_at"] = datetime.fromtimestamp(reply["expires_at"], UTC)
    return reply


class OfferWriter:
    def __init__(self, settings: Settings, sheet: Worksheet, replica: Replica) -> None:
        self.settings, self.campaign, self._sheet, self.replica = settings, settings.campaign, sheet, replica
        self._version = settings.models[-1].encode()
        self.penalty = -1.0  # the latest decision's lambda

    def transfer(
        self,
        request: OfferRequest,
        arm: Arm,
        decided: Any,
        legs: list[Any],
        offer_id: str,
        reason: str,
        row: bytes,
    ) -> Transfer:
        campaign, names, scale = self.campaign, self.replica.names, self.campaign.scale
        bandit, member = arm == "bandit", request.body.get("member_id")
        booked = [(names[leg[0]], *leg[1:]) for leg in legs if leg[0] != NO_ACCOUNT] if bandit else []
        if offer_id and (decided.overflow or not bandit):
            booked.append((OVERFLOW if bandit else group_account(arm), *PLAIN_LEG))
        price = discount = None
        if offer_id:
            price = decided.price / scale
            if campaign.price_list.has_list_price or request.body.get("list_price"):
                discount = self._discount(offer_id, decided)
        answer = (
            offer_id or None,
            discount,
            price,
            int(decided.cap),
            int(decided.expires * 1_000) / 1_000,
            decided.propensity,
        )
        return Transfer(
            request.at,
            decided.expires + campaign.serving.grace_seconds,
            offer_id,
            decided.price,
            decided.bookable,
            decided.cost,
            decided.list_price,
            bandit and campaign.serving.confirm,
            f"shown:{arm}:{reason}:{offer_id}",
            orjson.dumps((*answer, reason, round(decided.bid) / scale * bandit)),
            claim_key(str(member), self._goods(request.body)) if bandit and member is not None else "",
            bandit,
            names[legs[1][0]] if bandit and legs[1][0] != NO_ACCOUNT else "",
            row,
            booked,
        )

    def _goods(self, body: dict[str, Any]) -> str | None:
        """What a member's price is kept for. Without a stock, only the list price tells two flights apart."""
        if stock := body.get("stock"):
            return str(stock["id"])
        own = body.get("list_price")
        return None if own in (None, self.campaign.pricing.list_price) else f"\0{own}"

    def _discount(self, offer_id: str, decided: Any) -> float:
        """As the campaign spells it, unless the price is not that share of the list price."""
        given = self.settings.offers[offer_id].discount
        if given is not None and abs(decided.list_price * (1 - given) - decided.price) <= 1:
            return given
        return round(1 - decided.price / decided.list_price, 9)

    def offer(
        self,
        i: int,
        request: OfferRequest,
        arm: Arm,
        context: dict[str, Any],
        decided: Any,
        legs: list[Any],
        halves: np.ndarray,
        kind: int,
    ) -> Offer:
        campaign, sheet, body, drawn = self.campaign, self._sheet, request.body, decided.mode == BANDIT
        offer_id = "" if decided.offer == NO_OFFER else campaign.offer_ids[decided.offer]
        reason = (
            "fallback" if kind == layout.SHOWN else REASONS[decided.reason] if drawn or not offer_id else arm
        )
        row = self._version + sheet.designs[i].tobytes() if drawn and offer_id else b""
        transfer = self.transfer(request, arm, decided, legs, offer_id, reason, row)
        if not (offer_id or decided.may_pass):
            return Offer(request.session, layout.ASKED, transfer, b"", request.held, request.held_price)
        member = body.get("member_id")
        event = {
            "session_id": request.session,
            "member_id": None if member is None else str(member),
            "time": request.at,
            "arm": arm,
            "share": self.settings.rollout.bandit_share,
            "offer_id": offer_id or None,
            "price": decided.price / campaign.scale if offer_id else None,
            "propensity": decided.propensity,
            "probabilities": {offer_id: 1.0} if offer_id else {},
            "reason": reason,
            "model": self.settings.models[-1],
            "context": context,
            "eligible": body.get("eligible"),
        }
        self._add_terms(event, body, decided)
        out_of_reach = []
        if drawn:
            event["probabilities"] = dict(
                zip(campaign.offer_ids, sheet.probabilities[i].tolist(), strict=True)
            )
            event["conversion"], event["expected_quantity"] = decided.conversion, decided.units
            event["penalty"] = self.penalty = decided.penalty
            why = sheet.scales[i].tobytes() + halves[i, : sheet.used[i]].tobytes()
            event["why"] = b2a_base64(why, newline=False).decode()
            if decided.narrowed:
                out_of_reach = [campaign.offer_ids[index] for index in np.flatnonzero(sheet.out_of_reach[i])]
        elif decided.shadow != NO_OFFER:
            event["shadow_offer_id"] = campaign.offer_ids[decided.shadow]
        sticky = campaign.serving.sticky_seconds
        return Offer(
            request.session,
            kind,
            transfer,
            orjson.dumps(event),
            request.held if drawn else "",
            request.held_price * drawn,
            decided.expires + sticky,
            sticky > 0,
            drawn and bool(offer_id) and decided.reason != REPEAT,
            out_of_reach,
            ("usage_overrides",) if drawn and offer_id and decided.short else (),
        )

    def _add_terms(self, event: dict[str, Any], body: dict[str, Any], decided: Any) -> None:
        scale = self.campaign.scale
        if self.campaign.price_list.has_list_price or body.get("list_price"):
            event["list_price"] = decided.list_price / scale
        if decided.cost:
            event["unit_cost"] = decided.cost / scale
        if body.get("max_quantity"):
            event["max_quantity"] = int(body["max_quantity"])
        if stock := body.get("stock"):
            event["stock"], event["stock_left"] = str(stock["id"]), int(stock["left"])
            event["stock_to_come"], event["bid_price"] = stock["to_come"], round(decided.bid) / scale
