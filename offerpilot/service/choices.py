"""Turn waiting requests into bookings: the policy's choice, the baseline, or the fallback. No I/O."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, cast

import numpy as np
import orjson

from offerpilot.campaign import Campaign
from offerpilot.labels import label
from offerpilot.ledger.events import Arm, DecisionEvent
from offerpilot.models.model import Model
from offerpilot.policy.decide import Decision, Session
from offerpilot.service.api.schemas import Offer, Refusal
from offerpilot.service.ledger import Booking, Entry, Ledger
from offerpilot.service.settings import Settings


@dataclass(slots=True)
class Visit:
    """One /offer request on its way through the desk."""

    session: str
    member: str | None
    context: dict[str, Any]
    eligible: list[str] | None
    baseline: str | None
    checked_for: Campaign
    at: float
    deadline: float
    reply: "asyncio.Future[Offer]"
    scored_by: Model | None = None
    design: Any = None  # that model's rows for it, one per offer
    held: str | None = None  # the member's open offer, once the ledger has named it
    denied: bool = False  # the last snapshot allowed none of its eligible offers

    def features(self, campaign: Campaign) -> dict[str, Any]:
        """The context. If a model was published since it was checked, what that one adds is missing."""
        if campaign is self.checked_for:
            return self.context
        before, after = self.checked_for.features, campaign.features
        kept = {*before.numeric} & {*after.numeric} | {*before.categorical} & {*after.categorical}
        return {name: self.context[name] if name in kept else None for name in after.names}

    def segment(self, campaign: Campaign) -> str | None:
        per = campaign.constraints.per
        return f"segment:{label(self.context[per])}" if per else None

    def arm(self, settings: Settings) -> Arm:
        return settings.rollout.arm(settings.campaign.name, self.member or self.session)

    def allowed(self, campaign: Campaign) -> Sequence[int]:
        if self.eligible is None:
            return range(len(campaign.offers))
        return [index for index, offer_id in enumerate(campaign.offer_ids) if offer_id in self.eligible]


def choose(ledger: Ledger, visits: Sequence[Visit]) -> tuple[list[Booking], list[str]]:
    """A booking for each visit, and the features with unseen categories."""
    settings, campaign = ledger.settings, ledger.settings.campaign
    arms = [visit.arm(settings) for visit in visits]
    asked = [visit for visit, arm in zip(visits, arms, strict=True) if arm in ("bandit", "shadow")]
    unseen = _score(ledger.policy.model, asked)
    decisions = iter(_decide(ledger, asked) if asked else ())
    bookings, version = [], settings.models[-1].encode()
    for visit, arm in zip(visits, arms, strict=True):
        decision = next(decisions) if arm in ("bandit", "shadow") else None
        if arm == "bandit" and decision:
            lesson = version + visit.design[decision.offer].tobytes()
            offer_id = campaign.offer_ids[decision.offer]
            bookings.append(_booking(settings, visit, arm, offer_id, decision.reason, decision, lesson))
        elif arm != "bandit" and (baseline := _baseline(campaign, visit)):
            bookings.append(_booking(settings, visit, arm, baseline, arm, decision))
        else:
            # Nothing is allowed, but this may be a retry, so the ledger is asked for an earlier answer.
            bookings.append(Booking(cast(Entry, {"session": visit.session}), b"", b""))
    return bookings, unseen


def fallback(settings: Settings, visit: Visit) -> Booking:
    """What can be shown without the books: control's baseline, or an offer that cannot breach the floor."""
    campaign, arm = settings.campaign, visit.arm(settings)
    offer_id = _dearest(campaign, visit) if arm == "bandit" else _baseline(campaign, visit)
    if not offer_id or (arm == "bandit" and campaign.escrows[campaign.offer_index(offer_id)]):
        raise Refusal(503, "the books are out of reach, and no eligible offer is at or above the floor")
    return _booking(settings, visit, arm, offer_id, "fallback")


def denial(campaign: Campaign, visit: Visit) -> Refusal:
    if not visit.allowed(campaign):
        return Refusal(409, "every offer in eligible has been retired")
    return Refusal(409, "every offer in eligible is below the floor, and the slack to pay for one is lacking")


def as_reported(settings: Settings, session: str, offer_id: str, now: float) -> Booking:
    """A booking for an offer that only its outcome tells of. Its arm is certain only at full rollout."""
    arm: Arm = "bandit" if settings.rollout.bandit_share == 1 else "control"
    return Booking(_entry(settings, session, now, arm, offer_id, "fallback", 1.0) | {"at": 0}, b"", b"")


def offer_of(session: str, answer: str | bytes) -> Offer:
    offer_id, discount, price, cap, expires, propensity, reason = orjson.loads(answer)
    return {
        "session_id": session,
        "offer_id": offer_id,
        "discount": discount,
        "price": price,
        "max_quantity": cap,
        "expires_at": datetime.fromtimestamp(expires, UTC),
        "propensity": propensity,
        "reason": reason,
    }


def _score(model: Model, visits: Sequence[Visit]) -> list[str]:
    """Run the trees, once however often a visit is decided. Returns the features with unseen categories."""
    fresh = [visit for visit in visits if visit.scored_by is not model]
    if not fresh:
        return []
    rows, unseen = model.encoder.from_contexts([visit.features(model.campaign) for visit in fresh])
    for visit, design in zip(fresh, model.design(rows), strict=True):
        visit.design, visit.scored_by = design, model
    return unseen


def _decide(ledger: Ledger, visits: Sequence[Visit]) -> list[Decision | None]:
    design = np.array([visit.design for visit in visits])
    sessions = [_session(ledger, visit) for visit in visits]
    # A margin for other workers is no reason to turn a customer away.
    lag = 0 if any(visit.denied for visit in visits) else round(ledger.lag)
    return ledger.policy.decide(design, ledger.books, ledger.usage(), sessions, lag)


def _session(ledger: Ledger, visit: Visit) -> Session:
    campaign = ledger.settings.campaign
    segment = visit.segment(campaign)
    return Session(
        None if visit.eligible is None else visit.allowed(campaign),
        campaign.offer_ids.index(visit.held) if visit.held in campaign.offer_ids else None,
        ledger.segments[segment] if segment else None,
    )


def _dearest(campaign: Campaign, visit: Visit) -> str | None:
    allowed = visit.allowed(campaign)
    return campaign.offer_ids[max(allowed, key=campaign.prices.__getitem__)] if allowed else None


def _baseline(campaign: Campaign, visit: Visit) -> str | None:
    for offer_id in (visit.baseline, campaign.offer_ids[campaign.default_offer]):
        if offer_id in campaign.offer_ids and (visit.eligible is None or offer_id in visit.eligible):
            return offer_id
    return _dearest(campaign, visit)


def _entry(
    settings: Settings, session: str, at: float, arm: Arm, offer_id: str, reason: str, propensity: float
) -> Entry:
    campaign = settings.campaign
    discount, price = settings.offers[offer_id]
    cap, expires = campaign.pricing.max_quantity, round(at + campaign.serving.offer_seconds, 3)
    return {
        "session": session,
        "at": at,
        "expires": expires,
        "bandit": arm == "bandit",
        "offer": offer_id,
        "price": campaign.exact(price),
        "cap": cap,
        "reason": reason,
        "answer": orjson.dumps((offer_id, discount, price, cap, expires, propensity, reason)).decode(),
        "escrow": 0,
        "expected": 0,
        "risk": 0,
        "thousandths": 0,
    }


def _booking(
    settings: Settings,
    visit: Visit,
    arm: Arm,
    offer_id: str,
    reason: str,
    decision: Decision | None = None,
    lesson: bytes = b"",
) -> Booking:
    campaign = settings.campaign
    drawn = decision if arm == "bandit" else None
    probabilities = (
        dict(zip(campaign.offer_ids, drawn.probabilities, strict=True)) if drawn else {offer_id: 1.0}
    )
    entry = _entry(settings, visit.session, visit.at, arm, offer_id, reason, probabilities[offer_id])
    event: DecisionEvent = {
        "session_id": visit.session,
        "member_id": visit.member,
        "time": visit.at,
        "arm": arm,
        "share": settings.rollout.bandit_share,
        "offer_id": offer_id,
        "price": settings.offers[offer_id].price,
        "propensity": probabilities[offer_id],
        "probabilities": probabilities,
        "reason": reason,
        "model": settings.models[-1],
        "context": visit.context,
        "eligible": visit.eligible,
    }
    if drawn:
        entry["escrow"], entry["expected"] = campaign.escrows[drawn.offer], drawn.expected
        entry["risk"], entry["thousandths"] = drawn.risk, round(drawn.quantity * 1000)
        event["conversion"], event["expected_quantity"] = drawn.conversion, drawn.quantity
        event["penalty"] = drawn.penalty
    elif decision:
        event["shadow_offer_id"] = campaign.offer_ids[decision.offer]
    # Lua reads a JSON null as true, so what is absent is left out.
    if visit.member:
        entry["member"] = visit.member
    if visit.held:
        entry["held"] = visit.held
    if visit.eligible is not None:
        entry["eligible"] = dict.fromkeys(visit.eligible, True)
    if segment := visit.segment(campaign):
        entry["segment"] = segment
    return Booking(entry, orjson.dumps(event), lesson)
