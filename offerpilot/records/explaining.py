"""`explain`: find a session's events, and read what the policy knew when it chose."""

from dataclasses import asdict
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from offerpilot.archive.events import Event
from offerpilot.archive.layout import read_settings
from offerpilot.archive.search import session_events
from offerpilot.errors import InputError
from offerpilot.records.explanation import SessionExplanation
from offerpilot.records.places import Folder, Place, open_places
from offerpilot.records.stream import waiting_events

TERMS = ("list_price", "unit_cost", "max_quantity", "stock", "stock_left", "stock_to_come", "bid_price")
UNITS = ("quantity", "unfilled")


def explain(
    session_id: str | int,
    *,
    redis: str | None = None,
    data_dir: Folder | None = None,
    archive: Folder | None = None,
    campaign: str | None = None,
) -> SessionExplanation:
    """Why a session got its offer, from what was recorded then. Of sessions that share an id, the latest."""
    session = str(session_id)
    with open_places(redis, data_dir, archive, campaign) as places:
        found = [(place.campaign, events) for place in places if (events := _latest_visit(place, session))]
        elsewhere = not (archive or data_dir) and any(p.client.exists(p.keys.archived) for p in places)
    if not found:
        hint = "; it may be in the archive, so give that with --archive" if elsewhere else ""
        hint = hint if redis or data_dir else "; if it is seconds old, give --redis or --data-dir too"
        raise InputError(f"there is no session {session!r}{hint}")
    name, events = max(found, key=lambda pair: pair[1][0][2]["time"])
    return SessionExplanation({"session_id": session, "campaign": name} | _decision(events) | _sequel(events))


def _latest_visit(place: Place, session: str) -> list[Event]:
    # The stream is read first, so an event that moves meanwhile is seen twice rather than never.
    events = waiting_events(place.client, place.keys, "session_id", session) if place.client else []
    if place.archive and not any(kind == "decision" for _, kind, _ in events):
        events[:0] = session_events(place.archive, session)
    began = max((data["time"] for _, kind, data in events if kind == "decision"), default=0)
    memory = read_settings(place.archive).memory_seconds if place.archive else 0
    since = began - max(memory / 2, 1)  # A refund is dated by its own session's decision.
    return [(at, kind, data) for at, kind, data in events if (data.get("began") or data["time"]) >= since]


def _decision(events: list[Event]) -> dict[str, Any]:
    decision = next((data for _, kind, data in reversed(events) if kind == "decision"), {})
    reported = next((data.get("offer_id") for _, kind, data in events if kind == "outcome"), None)
    if not decision or reported not in (None, decision.get("offer_id")):  # as after a Redis fault
        kept = {name: decision[name] for name in ("member_id", "arm", "context") if name in decision}
        decision = kept | {"time": events[0][2]["time"], "offer_id": reported, "reason": "fallback"}
    context, chances = decision.get("context") or {}, decision.get("probabilities") or {}
    offers, effects = [{"offer_id": name, "probability": chance} for name, chance in chances.items()], {}
    if decision.get("why"):
        from offerpilot.policy.explanation import unpack  # slow to import

        unpacked = unpack({"offer_id": None, "price": None} | decision)
        offers, effects = list(map(asdict, unpacked.offers)), unpacked.features
    plain = ("member_id", "offer_id", "price", "reason", "propensity", "eligible", "share", "shadow_offer_id")
    return {
        "time": _iso(decision["time"]),
        "group": decision.get("arm"),
        "model_version": decision.get("model"),
        **{
            name: decision.get(name)
            for name in (*plain, "conversion", "expected_quantity", "penalty", *TERMS)
        },
        "probabilities": chances,
        "offers": offers,
        "features": [
            {"name": name, "value": context.get(name, decision.get(name)), "effect": effect}
            for name, effect in effects.items()
        ],
        "context": {} if decision.get("forgotten") else context,
        "forgotten": bool(decision.get("forgotten")),
    }


def _sequel(events: list[Event]) -> dict[str, Any]:
    """What followed the decision, with repeats counted once, as in the archive's table."""
    distinct = {}
    for _, kind, data in events:
        entry = {"kind": kind, "time": _iso(data["time"]), "revenue": data.get("revenue", 0)}
        entry |= {name: int(data.get(name, 0)) for name in UNITS}
        if kind != "decision":
            distinct[kind, data.get("purchase_id"), data.get("refund_id"), *map(entry.get, UNITS)] = entry
    signed = [(-1 if entry["kind"] == "refund" else 1, entry) for entry in distinct.values()]
    return {
        "events": list(distinct.values()),
        "quantity": sum(sign * entry["quantity"] for sign, entry in signed),
        "revenue": float(sum(sign * Decimal(str(entry["revenue"])) for sign, entry in signed)),
    }


def _iso(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}Z"
