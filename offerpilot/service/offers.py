"""From a decision on the worksheet to what is kept of it: the ledger's transfer, the event and the answer."""

from binascii import b2a_base64
from collections.abc import Sequence
from dataclasses import make_dataclass
from datetime import UTC, datetime
from itertools import compress
from typing import Any

import orjson

from offerpilot.ledger import layout
from offerpilot.ledger.erasure import claim_key
from offerpilot.ledger.events import Arm
from offerpilot.ledger.layout import LEG, LEG_FIELDS, NO_ACCOUNT, Offer, Transfer
from offerpilot.policy.batch import Worksheet, fields_of
from offerpilot.policy.constraints import LEGS
from offerpilot.policy.constraints.floor import SEGMENT_LEG
from offerpilot.policy.decide import REASONS, REPEAT
from offerpilot.policy.records import BANDIT, DECIDED, NO_OFFER, SESSION
from offerpilot.service.requests import OfferRequest
from offerpilot.service.settings import Settings

OVERFLOW = "overflow"  # the account of sessions whose segment has none
PLAIN_LEG = (0,) * (len(LEG_FIELDS) - 1)
NEEDED = {"mode", "overflow", "list_price", "cost", "may_pass", *dict(DECIDED)}
Decided = make_dataclass("Decided", [name for name in SESSION.names or () if name in NEEDED], slots=True)
DECIDED_FIELDS, WHOLE_LEG = fields_of(SESSION, NEEDED), fields_of(LEG, LEG_FIELDS)

Accounts = dict[int, str]  # the name of each leg's account
Entry = tuple[OfferRequest, Arm, dict[str, Any], Accounts]  # the dictionary is its context


def group_account(arm: str) -> str:
    """Traffic outside the bandit's share is only totalled."""
    return f"group:{arm}"


def reply_of(session: str, stored: bytes) -> dict[str, Any]:
    offer_id, discount, price, cap, expires, propensity, reason, bid = orjson.loads(stored)
    return {
        "session_id": session,
        "offer_id": offer_id,
        "discount": discount,
        "price": price,
        "max_quantity": cap,
        "expires_at": datetime.fromtimestamp(expires, UTC),
        "propensity": propensity,
        "reason": reason,
        "bid_price": bid,
    }


class OfferWriter:
    def __init__(self, settings: Settings, sheet: Worksheet) -> None:
        self.penalty = -1.0  # the latest decision's lambda
        # A setting takes several times as long to read from its pydantic model.
        campaign, serving = settings.campaign, settings.campaign.serving
        self._ids, self._terms, self._scale = campaign.offer_ids, settings.offers, campaign.scale
        self._list_price, self._share = campaign.pricing.list_price, settings.rollout.bandit_share
        self._grace, self._sticky = serving.grace_seconds, serving.sticky_seconds
        self._confirm, self._model = serving.confirm, settings.models[-1]
        self._version, self._sheet = self._model.encode(), sheet
        # And a few numbers take several times as long to read from an array as from its memory.
        self._halves = sheet.halves.astype("<f2")
        self._sessions, self._legs = sheet.memory()
        tables = sheet.designs, sheet.probabilities, sheet.out_of_reach, sheet.scales, self._halves.view("u2")
        self._rows = [[row.data for row in rows] for rows in zip(*tables, strict=True)]
        self._used = sheet.used.data

    def offers(self, entries: Sequence[Entry], kind: int) -> list[Offer]:
        self._halves[: len(entries)] = self._sheet.halves[: len(entries)]
        return [self._offer(i, kind, *entry) for i, entry in enumerate(entries)]

    def reported(self, request: OfferRequest, arm: Arm, accounts: Accounts, offer_id: str) -> Offer:
        decided = Decided(*DECIDED_FIELDS.unpack_from(self._sessions))
        transfer = self._transfer(0, request, arm, accounts, decided, offer_id, "fallback", b"")
        return Offer(request.session, layout.REPORTED, transfer._replace(deadline=transfer.at))

    def _offer(
        self, i: int, kind: int, request: OfferRequest, arm: Arm, context: dict[str, Any], accounts: Accounts
    ) -> Offer:
        decided = Decided(*DECIDED_FIELDS.unpack_from(self._sessions, i * DECIDED_FIELDS.size))
        design, probabilities, barred, scales, halves = self._rows[i]
        body, drawn = request.body, decided.mode == BANDIT
        offer_id = "" if decided.offer == NO_OFFER else self._ids[decided.offer]
        reason = (
            "fallback" if kind == layout.SHOWN else REASONS[decided.reason] if drawn or not offer_id else arm
        )
        row = self._version + design if drawn and offer_id else b""
        transfer = self._transfer(i, request, arm, accounts, decided, offer_id, reason, row)
        if not (offer_id or decided.may_pass):
            return Offer(request.session, layout.ASKED, transfer, request.held, request.held_price)
        member = body.get("member_id")
        event = {
            "session_id": request.session,
            "member_id": None if member is None else str(member),
            "time": request.at,
            "arm": arm,
            "share": self._share,
            "offer_id": offer_id or None,
            "price": decided.price / self._scale if offer_id else None,
            "propensity": decided.propensity,
            "probabilities": {offer_id: 1.0} if offer_id else {},
            "reason": reason,
            "model": self._model,
            "context": context,
            "eligible": body.get("eligible"),
        }
        self._add_terms(event, body, decided)
        out_of_reach: Any = ()
        if drawn:
            event["probabilities"] = dict(zip(self._ids, probabilities))  # noqa: B905
            event["conversion"], event["expected_quantity"] = decided.conversion, decided.units
            event["penalty"] = self.penalty = decided.penalty
            event["why"] = b2a_base64(b"".join((scales, halves[: self._used[i]])))[:-1].decode()
            if decided.narrowed:
                out_of_reach = list(compress(self._ids, barred))
        elif decided.shadow != NO_OFFER:
            event["shadow_offer_id"] = self._ids[decided.shadow]
        return Offer(
            request.session,
            kind,
            transfer,
            request.held if drawn else "",
            request.held_price if drawn else 0,
            decided.expires + self._sticky,
            self._sticky > 0,
            drawn and offer_id != "" and decided.reason != REPEAT,
            out_of_reach,
            ("usage_overrides",) if drawn and offer_id and decided.short else (),
            orjson.dumps(event),
        )

    def _transfer(
        self,
        i: int,
        request: OfferRequest,
        arm: Arm,
        accounts: Accounts,
        decided: Any,
        offer_id: str,
        reason: str,
        row: bytes,
    ) -> Transfer:
        body, bandit, legs, scope = request.body, arm == "bandit", [], ""
        for place, name in accounts.items() if bandit else ():
            leg = WHOLE_LEG.unpack_from(self._legs, (i * LEGS + place) * WHOLE_LEG.size)
            if leg[0] != NO_ACCOUNT:
                legs.append((name,) + leg[1:])  # noqa: RUF005
                scope = name if place == SEGMENT_LEG else scope
        price = discount = None
        if offer_id:
            price = decided.price / self._scale
            if self._list_price or body.get("list_price"):
                discount = self._discount(offer_id, decided)
            if decided.overflow or not bandit:
                legs.append((OVERFLOW if bandit else group_account(arm), *PLAIN_LEG))
        answer = (
            offer_id or None,
            discount,
            price,
            int(decided.cap),
            int(decided.expires * 1_000) / 1_000,
            decided.propensity,
            reason,
            round(decided.bid) / self._scale if bandit and decided.bid else 0.0,
        )
        member = body.get("member_id")
        return Transfer(
            layout.OPEN,
            request.at,
            decided.expires + self._grace,
            offer_id,
            decided.price,
            decided.bookable,
            decided.cost,
            decided.list_price,
            bandit and self._confirm,
            f"shown:{arm}:{reason}:{offer_id}",
            orjson.dumps(answer),
            claim_key(str(member), self._goods(body)) if bandit and member is not None else "",
            bandit,
            scope,
            row,
            legs,
        )

    def _goods(self, body: dict[str, Any]) -> str | None:
        """What a member's price is kept for. Without a stock, only the list price tells two flights apart."""
        if stock := body.get("stock"):
            return str(stock["id"])
        own = body.get("list_price")
        return None if own in (None, self._list_price) else f"\0{own}"

    def _discount(self, offer_id: str, decided: Any) -> float:
        """As the campaign spells it, unless the price is not that share of the list price."""
        given = self._terms[offer_id].discount
        if given is not None and abs(decided.list_price * (1 - given) - decided.price) <= 1:
            return given
        return round(1 - decided.price / decided.list_price, 9)

    def _add_terms(self, event: dict[str, Any], body: dict[str, Any], decided: Any) -> None:
        if self._list_price or body.get("list_price"):
            event["list_price"] = decided.list_price / self._scale
        if decided.cost:
            event["unit_cost"] = decided.cost / self._scale
        if body.get("max_quantity"):
            event["max_quantity"] = int(body["max_quantity"])
        if stock := body.get("stock"):
            event["stock"], event["stock_left"] = str(stock["id"]), int(stock["left"])
            event["stock_to_come"], event["bid_price"] = stock["to_come"], round(decided.bid) / self._scale
