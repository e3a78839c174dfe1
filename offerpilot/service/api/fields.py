"""What each field of the API means, for the OpenAPI document."""

from typing import Any

from offerpilot.campaign import Campaign
from offerpilot.service.api.metrics import BY_ARM, COUNTERS, GAUGES

SALE = {
    "session_id": "As sent to /offer",
    "quantity": "Whole units bought, up to the offer's `max_quantity`",
    "revenue": "What was paid in all. Default: quantity times the offer's price",
    "purchase_id": "Tells a further purchase in the same session from a retry of the first",
    "offer_id": "The offer that the customer saw. It is booked even if a fault left another in the books",
    "list_price": "As sent to /offer. It is used only if a fault lost that decision",
}
BODIES = {
    "OfferRequest": {
        "session_id": "Your id for this visit. The same id gets the same answer, so a retry is safe",
        "member_id": "Keeps a member in one rollout group, and gives them their open offer again",
        "eligible": "The offers that may be shown. Default: all",
        "baseline_offer": "What to show if this session is outside the bandit's share of the rollout",
        "list_price": "The full price of one unit in this session. Discounts are taken from it",
        "unit_cost": "What giving up one unit costs you. The bandit earns revenue less this",
        "max_quantity": "The most units that this session may buy, such as the party's size",
        "stock": "Units that perish, such as one flight's business seats",
        "context": "What is known of the customer: every feature of the campaign. Other keys are ignored",
    },
    "Stock": {
        "id": "Names the stock, such as a flight and its date",
        "left": "Units still for sale, by your booking system's count",
        "to_come": "Your estimate of the sessions that will come for this stock after this one",
        "closes_at": "When sales end, with a time zone such as Z or +02:00. Offers expire by then",
    },
    "Offer": {
        "session_id": "As sent, in text",
        "offer_id": "The offer to show, or null to show none",
        "discount": "The share off the list price; null with no offer or no list price",
        "price": "What to charge for one unit; null with no offer",
        "max_quantity": "The most units to sell at this price; 0 with no offer",
        "expires_at": "When to stop selling at this price",
        "propensity": "The probability with which this decision was drawn",
        "reason": "What settled it, such as `thompson` (the bandit's own choice), `control` or `sold_out`",
        "bid_price": "What one unit is worth if it is kept for those to come; 0 without `stock`",
    },
    "Outcome": SALE
    | {
        "quantity": SALE["quantity"] + ". 0 is a decline",
        "unfilled": "Units that the customer accepted and you could not supply",
    },
    "Acceptance": SALE,
    "Refund": {
        "session_id": "The session that made the purchase",
        "refund_id": "Your id for this refund. It counts once, so a retry is safe",
        "quantity": "Units given back; 0 corrects the amount alone",
        "revenue": "Money given back. Default: the same share of what was paid",
    },
    "Receipt": {
        "session_id": "As sent, in text",
        "status": "`booked`; `late` if booked after the offer's expiry and grace; `repeated` if known before",
    },
    "Problem": {"detail": "The cause, naming any field that is wrong"},
}
STATUS = {
    "array": {"problems": "What needs attention, each with a `name` and a `text`; empty if all is well"},
    "string": {
        "campaign": "The campaign's name",
        "model": "The version of the model being served",
        "baseline_offer": "What is shown outside the bandit's share, unless the caller names another",
        "per": "The field, such as a route, whose values each keep the floor",
    },
    "boolean": {
        "redis_up": "Whether this replica can write the books",
        "events_kept": "Whether events wait in Redis until they are archived",
    },
    "object": {
        "rollout": "The stage: `share`, `holdout`, `shadow` and the resulting `bandit_share`",
        "control": "Sales outside the bandit's share, under the same names as the bandit's",
        "groups": "The same, for `control`, `shadow` and `holdout` apart",
        "offers": "Each offer's price, sessions and shares, and its showings by reason",
        "no_offers": "Sessions that got no offer, by reason",
        "segments": "Sales, floor and slack for each value of `per`",
        "stocks": "Stocks in memory, their units left and sold, and those with the most left",
        "budget": "The budget for discounts, and what is spent, set aside and left",
        "recent": "What some counters gained in about the last hour, over all groups",
        "retraining": "A lone server's latest step of retraining: its `step`, `time` and `why`",
    },
    "number": {key: f"{meaning}, of the bandit's traffic" for _, key, meaning in BY_ARM.values()}
    | COUNTERS
    | GAUGES
    | {
        "quantity": "Units sold, net of refunds, of the bandit's traffic",
        "floor_share": "The floor as a share of the list price, where it is set so",
        "window": "The sessions over which each offer is owed `min_share`",
        "learned_sessions": "Sessions that the bandit has learned from",
    },
}


def describe(schemas: dict[str, Any], campaign: Campaign) -> None:
    """Give every property of these JSON schemas its description, and add the schema of /status."""
    features, per = campaign.features, campaign.constraints.per
    segment = {per: f"Each {per} keeps the floor by itself. Send it in `context` or beside it"} if per else {}
    context = (
        segment
        | dict.fromkeys(features.audit, "Stored to audit offers by group; the model does not read it")
        | dict.fromkeys(features.numeric, "A feature: a number, or null if unknown")
        | dict.fromkeys(features.categorical, "A feature: a category, or null if unknown")
    )
    for name, schema in schemas.items():
        meanings = context if name == "Context" else segment | BODIES.get(name, {})
        for field, definition in schema["properties"].items():
            definition["description"] = meanings.get(field, "")
    schemas["Status"] = {
        "type": "object",
        "properties": {
            field: {"type": [kind, "null"], "description": meaning}
            for kind, fields in STATUS.items()
            for field, meaning in fields.items()
        },
    }
