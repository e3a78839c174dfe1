"""Turn requests into offers for the ledger: the policy's choice, the baseline, or the fallback. No I/O."""

from binascii import b2a_base64
from collections import namedtuple
from collections.abc import Sequence
from datetime import UTC, datetime
from math import inf
from typing import Any

import numpy as np
import orjson

from offerpilot.campaign.terms import Candidates
from offerpilot.labels import label
from offerpilot.ledger import layout
from offerpilot.ledger.erasure import claim_key
from offerpilot.ledger.events import Arm
from offerpilot.ledger.layout import LEG_FIELDS, NO_ACCOUNT, Offer, Transfer
from offerpilot.ledger.replica import Replica
from offerpilot.policy import records
from offerpilot.policy.batch import Worksheet, decide_batch
from offerpilot.policy.decide import REASONS, REPEAT
from offerpilot.policy.policy import Policy
from offerpilot.policy.records import BANDIT, BASELINE, FALLBACK, NO_OFFER, NO_STOCK, REPORTED, SHADOW
from offerpilot.service.requests import OfferRequest
from offerpilot.service.settings import Settings

BATCH = 32
OVERFLOW = "overflow"  # the account of sessions whose segment has none
MODES = {"bandit": BANDIT, "shadow": SHADOW, "control": BASELINE, "holdout": BASELINE}
REQUEST_TERMS = ("list_price", "unit_cost", "max_quantity", "eligible")
UNDECIDED = (0,) * (len(records.WORKING) + len(records.DECIDED))
PLAIN_LEG = (0,) * (len(LEG_FIELDS) - 1)
ANSWER = ("offer_id", "discount", "price", "max_quantity", "expires_at", "propensity", "reason", "bid_price")
Decided = namedtuple("Decided", records.SESSION.names or ())  # type: ignore[misc]


def group_account(arm: str) -> str:
    """Traffic outside the bandit's share is only totalled."""
    return f"group:{arm}"


def reply_of(session: str, stored: bytes) -> dict[str, Any]:
    reply: dict[str, Any] = dict(zip(("session_id", *ANSWER), (session, *orjson.loads(stored)), strict=True))
    reply["expires_at"] = datetime.fromtimestamp(reply["expires_at"], UTC)
    return reply


class Decider:
    """For one revision of the settings."""

    def __init__(self, settings: Settings, policy: Policy, replica: Replica) -> None:
        self.settings, self.campaign, self.policy, self.replica = settings, settings.campaign, policy, replica
        self.named: set[str] = (
            set()
        )  # accounts that were opened or pencilled in since the caller last cleared this
        self.unseen: list[str] = []  # likewise, features that had a category which training never saw
        self.penalty = -1.0
        self._sheet = Worksheet.of(policy.model, BATCH)
        self._leg_accounts, self._version = self._sheet.legs["account"], policy.model.version.encode()
        self._indexes = {offer_id: index for index, offer_id in enumerate(self.campaign.offer_ids)}
        self._defaults = {"list_price": self.campaign.pricing.list_price}

    def decide(
        self, requests: Sequence[OfferRequest], lag: int = 0, *, fallback: bool = False
    ) -> list[Offer]:
        """An offer for each of up to BATCH requests. Where none can be made, its kind is ASKED."""
        campaign, sheet, count = self.campaign, self._sheet, len(requests)
        arms = [self._arm(request) for request in requests]
        modes = [(FALLBACK if arm == "bandit" else BASELINE) if fallback else MODES[arm] for arm in arms]
        contexts = [request.context(campaign) for request in requests]
        self._fill(requests, modes, contexts)
        if not fallback:
            encode, rows = self.policy.model.encoder.from_request, []
            for request, context in zip(requests, contexts, strict=True):
                terms = self._defaults if request.body.get("list_price") is None else {}
                rows.append(
                    encode(
                        context,
                        request.body | terms if self.policy.model.encoder.terms else terms,
                        self.unseen,
                    )
                )
            with np.errstate(over="ignore"):  # a feature beyond a single's range is infinite
                sheet.rows[:count] = rows
        self._run(self._candidates(requests), count, lag)
        decided, legs = sheet.sessions[:count].tolist(), sheet.legs[:count].tolist()
        halves = sheet.halves[:count].astype("<f2")
        kind = layout.SHOWN if fallback else layout.DECIDED
        return [
            self._offer(
                i, requests[i], arms[i], contexts[i], Decided._make(decided[i]), legs[i], halves, kind
            )
            for i in range(count)
        ]

    def reported(self, request: OfferRequest, arm: Arm, offer_id: str) -> Offer:
        """An offer that only its outcome tells of. It may have been retired."""
        self._fill([request], [REPORTED if arm == "bandit" else BASELINE], [None])
        self._sheet.sessions["mode"][0], self._sheet.sessions["held"][0] = REPORTED, 0
        candidates, index = (
            self.campaign.price_list.candidates(1, _column([request], "list_price")),
            self._indexes.get(offer_id),
        )
        if index is None:
            terms = self.settings.retired[offer_id]
            followed = terms.discount is not None and request.body["list_price"]
            price = followed * (1 - (terms.discount or 0)) if followed else terms.price
            candidates.price[0, 0], candidates.cap[0, 0] = (
                self.campaign.exact(price),
                candidates.max_quantity[0],
            )
        else:
            candidates.price[0, 0], candidates.cap[0, 0] = (
                candidates.price[0, index],
                candidates.cap[0, index],
            )
        self._run(candidates, 1, 0)
        decided, legs = Decided._make(self._sheet.sessions[0].item()), self._sheet.legs[0].tolist()
        transfer = self._transfer(request, arm, decided, legs, offer_id, "fallback", b"")
        return Offer(request.session, layout.REPORTED, transfer._replace(deadline=transfer.at))

    def _run(self, candidates: Candidates, count: int, lag: int) -> None:
        books = self.replica.accounts, self.replica.usage
        decide_batch(
            self.policy.engine, self._sheet, candidates, *books, count, lag, float(self.campaign.scale)
        )

    def _arm(self, request: OfferRequest) -> Arm:
        """Sessions that share a stock share a group, since one passenger's seat is another's loss."""
        stock, member = request.body.get("stock"), request.body.get("member_id")
        unit = f"stock\0{stock['id']}" if stock else request.session if member is None else str(member)
        return self.settings.rollout.arm(self.campaign.name, unit)

    def _candidates(self, requests: Sequence[OfferRequest]) -> Candidates:
        prices, ids = self.campaign.price_list, self.campaign.offer_ids
        terms = [request.body.get(name) for request in requests for name in REQUEST_TERMS]
        if terms.count(None) == len(terms):
            return prices.default
        eligible = None
        if any(lists := terms[len(REQUEST_TERMS) - 1 :: len(REQUEST_TERMS)]):
            eligible = np.array([[own is None or offer_id in own for offer_id in ids] for own in lists])
        list_price, unit_cost, most = (_column(requests, name) for name in REQUEST_TERMS[:-1])
        return prices.candidates(len(requests), list_price, unit_cost, most, eligible)

    def _fill(self, requests: Sequence[OfferRequest], modes: list[int], contexts: list[Any]) -> None:
        sessions, accounts, per = [], [], self.campaign.constraints.per
        uniforms = self.policy.rng.random(len(requests)).tolist()
        for request, mode, context, uniform in zip(requests, modes, contexts, uniforms, strict=True):
            stock = request.body.get("stock")
            subjects = {
                "campaign": "",
                "segment": label(context[per]) if per and context else None,
                "stock": stock and stock["id"],
            }
            rows = [NO_ACCOUNT] * len(self.policy.families)
            for leg, family in enumerate(self.policy.families):
                if family and mode != BASELINE and subjects[family.per] is not None:
                    name = family.account(subjects[family.per], request.at)
                    rows[leg] = self.replica.row(name, family.most)
                    self.named.add(name)
            held = (
                request.held
                if mode == BANDIT
                else ""
                if mode == FALLBACK
                else request.body.get("baseline_offer")
            )
            closes = stock and stock.get("closes_at")
            supply = (stock["left"], stock["to_come"]) if stock else (NO_STOCK, 0)
            overflow = (
                mode not in (BASELINE, SHADOW) and subjects["segment"] is not None and rows[1] == NO_ACCOUNT
            )
            given = (
                self._indexes.get(held or "", NO_OFFER),
                request.held_price * (mode == BANDIT),
                request.held_open,
                overflow,
                uniform,
            )
            sessions.append(
                (mode, request.at, *supply, inf if closes is None else closes, *given, *UNDECIDED)
            )
            accounts.append(rows)
        self._sheet.sessions[: len(requests)], self._leg_accounts[: len(requests)] = sessions, accounts

    def _transfer(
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
            round(decided.expires - 5e-4, 3),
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
        return None if own in (None, self._defaults["list_price"]) else f"\0{own}"

    def _discount(self, offer_id: str, decided: Any) -> float:
        """As the campaign spells it, unless the price is not that share of the list price."""
        given = self.settings.offers[offer_id].discount
        if given is not None and abs(decided.list_price * (1 - given) - decided.price) <= 1:
            return given
        return round(1 - decided.price / decided.list_price, 9)

    def _offer(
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
        transfer = self._transfer(request, arm, decided, legs, offer_id, reason, row)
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


def _column(requests: Sequence[OfferRequest], name: str) -> np.ndarray | None:
    values = [request.body.get(name) for request in requests]
    return None if values.count(None) == len(values) else np.array(values, float)
