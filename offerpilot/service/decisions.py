"""Turn requests into offers for the ledger: the policy's choice, the baseline, or the fallback. No I/O."""

from collections.abc import Sequence
from functools import lru_cache
from math import inf
from typing import Any

import numpy as np

from offerpilot.campaign.terms import Candidates
from offerpilot.labels import label
from offerpilot.ledger import layout
from offerpilot.ledger.events import Arm
from offerpilot.ledger.layout import NO_ACCOUNT, Offer
from offerpilot.ledger.replica import Replica
from offerpilot.policy import records
from offerpilot.policy.batch import Worksheet, decide_batch
from offerpilot.policy.policy import Policy
from offerpilot.policy.records import BANDIT, BASELINE, FALLBACK, NO_OFFER, NO_STOCK, REPORTED, SHADOW
from offerpilot.service.offers import Decided, OfferWriter
from offerpilot.service.requests import OfferRequest
from offerpilot.service.settings import Settings

BATCH = 32
TERMS_KEPT = 4_096
MODES = {"bandit": BANDIT, "shadow": SHADOW, "control": BASELINE, "holdout": BASELINE}
REQUEST_TERMS = ("list_price", "unit_cost", "max_quantity", "eligible")
UNDECIDED = (0,) * (len(records.WORKING) + len(records.DECIDED))


class Decider:
    """For one revision of the settings."""

    def __init__(self, settings: Settings, policy: Policy, replica: Replica) -> None:
        self.settings, self.campaign, self.policy, self.replica = settings, settings.campaign, policy, replica
        # The caller clears these: the accounts pencilled in, and the features with a new category.
        self.named: set[str] = set()
        self.unseen: list[str] = []
        self._sheet = Worksheet.of(policy.model, BATCH)
        self.writer = OfferWriter(settings, self._sheet, replica)
        self._leg_accounts = self._sheet.legs["account"]
        self._indexes = {offer_id: index for index, offer_id in enumerate(self.campaign.offer_ids)}
        # A dozen small array operations would be a tenth of a lone request's time, and its terms recur.
        self._lone_candidates = lru_cache(TERMS_KEPT)(
            lambda *terms: self.campaign.price_list.candidates(1, *np.array(terms, float)[:, None])
        )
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
            self.writer.offer(
                i, requests[i], arms[i], contexts[i], Decided._make(decided[i]), legs[i], halves, kind
            )
            for i in range(count)
        ]

    def reported(self, request: OfferRequest, arm: Arm, offer_id: str) -> Offer:
        """An offer that only its outcome tells of. It may have been retired."""
        self._fill([request], [REPORTED if arm == "bandit" else BASELINE], [None])
        self._sheet.sessions["mode"][0], self._sheet.sessions["held"][0] = REPORTED, 0
        candidates = self.campaign.price_list.candidates(1, _column([request], "list_price"))
        index = self._indexes.get(offer_id)
        if index is None:
            terms = self.settings.retired[offer_id]
            followed = terms.discount is not None and request.body["list_price"]
            price = followed * (1 - (terms.discount or 0)) if followed else terms.price
            candidates.price[0, 0] = self.campaign.exact(price)
            candidates.cap[0, 0] = candidates.max_quantity[0]
        else:
            candidates.price[0, 0] = candidates.price[0, index]
            candidates.cap[0, 0] = candidates.cap[0, index]
        self._run(candidates, 1, 0)
        decided, legs = Decided._make(self._sheet.sessions[0].item()), self._sheet.legs[0].tolist()
        transfer = self.writer.transfer(request, arm, decided, legs, offer_id, "fallback", b"")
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
        if len(requests) == 1 and terms[-1] is None:
            return self._lone_candidates(*terms[:-1])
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
            held = {BANDIT: request.held, FALLBACK: ""}.get(mode, request.body.get("baseline_offer"))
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


def _column(requests: Sequence[OfferRequest], name: str) -> np.ndarray | None:
    values = [request.body.get(name) for request in requests]
    return None if values.count(None) == len(values) else np.array(values, float)
