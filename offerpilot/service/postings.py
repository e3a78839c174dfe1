"""Outcomes, acceptances and refunds: from a request to a posting, and from its verdict to a reply."""

from typing import Any

import orjson

from offerpilot.campaign import Campaign
from offerpilot.ledger.layout import (
    ACCEPT,
    DEFAULT_REVENUE,
    MAX_RECEIPTS,
    OUTCOME,
    REFUND,
    REVENUE_LIMIT,
    Posting,
)
from offerpilot.ledger.redis import Verdict
from offerpilot.service.requests import Refusal

KINDS = {"outcome": OUTCOME, "accept": ACCEPT, "refund": REFUND}
RECEIPTS = (b"booked", b"late", b"repeated")


def posting_of(campaign: Campaign, kind: int, body: dict[str, Any], now: float) -> Posting:
    session = str(body["session_id"])
    quantity = int(body["quantity"])
    unfilled = int(body.get("unfilled") or 0)
    event: dict[str, Any] = {"session_id": session, "time": now, "quantity": quantity}
    id_field = "refund_id" if kind == REFUND else "purchase_id"
    if body.get(id_field) is not None:
        event[id_field] = str(body[id_field])
    if unfilled:
        event["unfilled"] = unfilled
    if kind == ACCEPT:
        event["confirmed"] = True
    revenue = DEFAULT_REVENUE if body.get("revenue") is None else campaign.exact(body["revenue"])
    opening = orjson.dumps(event)[:-1] + b","
    return Posting(
        session,
        kind,
        event.get(id_field, ""),
        now,
        quantity,
        revenue,
        unfilled,
        body.get("offer_id") or "",
        opening,
    )


def result_of(campaign: Campaign, posting: Posting, verdict: Verdict) -> dict[str, Any] | Refusal:
    name, *figures = verdict
    if name in RECEIPTS:
        return {"session_id": posting.session, "status": name.decode()}
    refund = posting.kind == REFUND
    match name:
        case b"too_many" if refund:
            return Refusal(
                422, f"quantity: should be at most {figures[0]:.0f}, which is what is left to refund"
            )
        case b"too_many":
            field = "quantity and unfilled together" if posting.unfilled else "quantity"
            return Refusal(422, f"{field}: should be at most max_quantity, {figures[0]:.0f}")
        case b"too_dear":
            why = (
                "is what is left to refund"
                if refund
                else f"is {REVENUE_LIMIT} times this quantity at the list price"
            )
            return Refusal(422, f"revenue: should be at most {figures[0] / campaign.scale:.15g}, which {why}")
        case b"too_often":
            return Refusal(422, f"session_id: a session takes at most {MAX_RECEIPTS} purchases and refunds")
        case b"conflict" if refund:
            return Refusal(409, "this refund_id was already used with other amounts")
        case b"conflict":
            return Refusal(
                409, "this session already has a different outcome; a further purchase needs a purchase_id"
            )
        case b"uncovered":
            limit = "budget" if figures[0].startswith(b"budget") else "floor"
            return Refusal(409, f"the {limit} cannot cover this sale; do not charge for it")
        case b"expired":
            return Refusal(409, "this offer has expired; ask for another")
        case b"unsold":
            return Refusal(409, "this session bought nothing, so there is nothing to refund")
    if refund:
        return Refusal(404, "unknown session_id: it made no purchase, or is past refund_seconds")
    return Refusal(404, "unknown session_id: no offer was made, or it is past retention")
