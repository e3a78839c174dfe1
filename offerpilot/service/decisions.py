"""Turn requests into offers for the ledger: the policy's choice, the baseline, or the fallback. No I/O."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain, count
from math import inf
from typing import Any

import numpy as np

from offerpilot.campaign.terms import Candidates
from offerpilot.jit import entry_point
from offerpilot.labels import label
from offerpilot.ledger import layout
from offerpilot.ledger.events import Arm
from offerpilot.ledger.layout import LEG, NO_ACCOUNT, Offer
from offerpilot.ledger.replica import Replica
from offerpilot.policy.batch import Worksheet, decide_batch, fields_of
from offerpilot.policy.constraints import LEGS
from offerpilot.policy.constraints.floor import SEGMENT_LEG
from offerpilot.policy.policy import Policy
from offerpilot.policy.records import (
    BANDIT,
    BASELINE,
    FALLBACK,
    GIVEN,
    NO_OFFER,
    NO_STOCK,
    REPORTED,
    SESSION,
    SHADOW,
)
from offerpilot.service.offers import Accounts, OfferWriter
from offerpilot.service.requests import OfferRequest
from offerpilot.service.settings import Settings

BATCH = 24
TERMS_KEPT = 4_096
UNIFORMS_AT_ONCE = 1_024
MODES = {"bandit": BANDIT, "shadow": SHADOW, "control": BASELINE, "holdout": BASELINE}
REQUEST_TERMS = ("list_price", "unit_cost", "max_quantity", "eligible")
GIVEN_FIELDS, LEG_ACCOUNTS = fields_of(SESSION, dict(GIVEN)), fields_of(LEG, ["account"], LEGS)


class Decider:
    """For one revision of the settings."""

    def __init__(self, settings: Settings, policy: Policy, replica: Replica) -> None:
        self.settings, self.campaign, self.policy, self.replica = settings, settings.campaign, policy, replica
        # The caller clears these: the accounts pencilled in, and the features with a new category.
        self.named: set[str] = set()
        self.unseen: list[str] = []
        self._sheet = sheet = Worksheet.of(policy.model, BATCH)
        self._sessions, self._legs = sheet.memory()
        self.writer = OfferWriter(settings, sheet)
        self._decide_batch: Callable[..., None] | None = None
        campaign, prices = self.campaign, self.campaign.price_list
        self._indexes = {offer_id: index for index, offer_id in enumerate(campaign.offer_ids)}
        self._families = [(leg, family) for leg, family in enumerate(policy.families) if family]
        self._per, self._scale, self._prices = campaign.constraints.per, float(campaign.scale), prices
        self._all_bandit, self._encoder = settings.rollout.bandit_share == 1, policy.model.encoder
        self._uniforms = chain.from_iterable(policy.rng.random(UNIFORMS_AT_ONCE).tolist() for _ in count())
        # A dozen small array operations would be a tenth of a lone request's time, and its terms recur.
        self._lone_candidates = lru_cache(TERMS_KEPT)(
            lambda *terms: prices.candidates(1, *np.array(terms, float)[:, None])
        )

    def decide(
        self, requests: Sequence[OfferRequest], lag: int = 0, *, fallback: bool = False
    ) -> list[Offer]:
        """An offer for each of up to BATCH requests. Where none can be made, its kind is ASKED."""
        entries, rows = [], []
        for i, request in enumerate(requests):
            arm = "bandit" if self._all_bandit else self._arm(request)
            mode = (FALLBACK if arm == "bandit" else BASELINE) if fallback else MODES[arm]
            context = request.context(self.campaign)
            entries.append((request, arm, context, self._enter(i, request, mode, context)))
            if not fallback:
                rows.append(self._encoder.from_request(context, self._terms(request.body), self.unseen))
        if rows:
            self._sheet.rows[: len(rows)] = rows
        self._run(self._candidates(requests), len(requests), lag)
        return self.writer.offers(entries, layout.SHOWN if fallback else layout.DECIDED)

    def reported(self, request: OfferRequest, arm: Arm, offer_id: str) -> Offer:
        """An offer that only its outcome tells of. It may have been retired."""
        accounts = self._enter(0, request, REPORTED if arm == "bandit" else BASELINE, None)
        self._sheet.sessions["mode"][0], self._sheet.sessions["held"][0] = REPORTED, 0
        candidates = self._prices.candidates(1, _column([request], "list_price"))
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
        return self.writer.reported(request, arm, accounts, offer_id)

    def _run(self, candidates: Candidates, requests: int, lag: int) -> None:
        accounts, usage = self.replica.accounts, self.replica.usage
        arguments = self.policy.engine, self._sheet, candidates, accounts, usage, requests, lag, self._scale
        self._decide_batch = self._decide_batch or entry_point(decide_batch, *arguments)
        self._decide_batch(*arguments)

    def _arm(self, request: OfferRequest) -> Arm:
        """Sessions that share a stock share a group, since one passenger's seat is another's loss."""
        stock, member = request.body.get("stock"), request.body.get("member_id")
        unit = f"stock\0{stock['id']}" if stock else request.session if member is None else str(member)
        return self.settings.rollout.arm(self.campaign.name, unit)

    def _terms(self, body: dict[str, Any]) -> dict[str, Any]:
        """Those that the model reads, if it reads any."""
        if self._encoder.terms and body.get("list_price") is None:
            return body | {"list_price": self.campaign.pricing.list_price}
        return body

    def _candidates(self, requests: Sequence[OfferRequest]) -> Candidates:
        terms: list[Any] = []
        for request in requests:
            terms += map(request.body.get, REQUEST_TERMS)
        if terms.count(None) == len(terms):
            return self._prices.default
        if len(requests) == 1 and terms[-1] is None:
            return self._lone_candidates(*terms[:-1])
        eligible, ids = None, self.campaign.offer_ids
        if any(lists := terms[len(REQUEST_TERMS) - 1 :: len(REQUEST_TERMS)]):
            eligible = np.array([[own is None or offer_id in own for offer_id in ids] for own in lists])
        list_price, unit_cost, most = (_column(requests, name) for name in REQUEST_TERMS[:-1])
        return self._prices.candidates(len(requests), list_price, unit_cost, most, eligible)

    def _enter(self, i: int, request: OfferRequest, mode: int, context: dict[str, Any] | None) -> Accounts:
        """Write what is given of a session in row `i` of the worksheet."""
        stock, rows, accounts = request.body.get("stock"), [NO_ACCOUNT] * LEGS, {}
        segment = label(context[self._per]) if self._per and context else None
        subjects = {"campaign": "", "segment": segment, "stock": stock and stock["id"]}
        for leg, family in self._families if mode != BASELINE else ():
            if (subject := subjects[family.per]) is not None:
                accounts[leg] = name = family.account(subject, request.at)
                rows[leg] = self.replica.row(name, family.most)
                self.named.add(name)
        LEG_ACCOUNTS.pack_into(self._legs, i * LEG_ACCOUNTS.size, *rows)
        left, to_come, closes_at = NO_STOCK, 0, None
        if stock:
            left, to_come, closes_at = stock["left"], stock["to_come"], stock.get("closes_at")
        held = request.held if mode == BANDIT else mode != FALLBACK and request.body.get("baseline_offer")
        GIVEN_FIELDS.pack_into(
            self._sessions,
            i * GIVEN_FIELDS.size,
            mode,
            request.at,
            left,
            to_come,
            inf if closes_at is None else closes_at,
            self._indexes.get(held or "", NO_OFFER),
            request.held_price if mode == BANDIT else 0,
            request.held_open,
            segment is not None and rows[SEGMENT_LEG] == NO_ACCOUNT and mode not in (BASELINE, SHADOW),
            next(self._uniforms),
        )
        return accounts


def _column(requests: Sequence[OfferRequest], name: str) -> np.ndarray | None:
    values = [request.body.get(name) for request in requests]
    return None if values.count(None) == len(values) else np.array(values, float)
