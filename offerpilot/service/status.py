"""The campaign's figures, for /status, /metrics and the live page."""

import time
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import orjson

from offerpilot.campaign import Campaign
from offerpilot.ledger.store import Store, within
from offerpilot.policy.risk import penalty
from offerpilot.service.ledger import read_books, read_steering
from offerpilot.service.settings import Settings

TIMEOUT_SECONDS = 2.0
HISTORY_POINTS = 900


async def read_status(store: Store, *, segments: bool = True) -> dict[str, Any]:
    """The top level is the bandit's ledger, which the floor is kept on. Other traffic is under `control`."""
    reply = await store.run("status", int(segments), deadline=within(TIMEOUT_SECONDS))
    (stored, steering), packed, window, counters, by_segment, events, waiting_ms, clock = reply
    settings = Settings.parse(stored)
    campaign, rules = settings.campaign, settings.campaign.constraints
    books, totals = read_books(campaign, packed, read_steering(steering)), _counters(counters)

    reasons: dict[str, Counter[str]] = defaultdict(Counter)
    served = Counter({offer_id: -totals[f"withdrawn:bandit:{offer_id}"] for offer_id in settings.offers})
    for name, count in totals.items():
        if name.startswith("shown:"):
            _, arm, reason, offer_id = name.split(":", 3)
            reasons[offer_id][reason] += count
            served[offer_id] += count * (arm == "bandit")
    recent = np.frombuffer(window, "<i2")[: books.position]  # the rest of a first window is imagined
    places = Counter(campaign.offer_ids[offer] for offer in recent.tolist() if offer >= 0)
    floor, expected_quantity = campaign.pricing.floor, totals["expected_quantity"] / 1000
    expected_margin = _ratio(books.expected / campaign.scale, expected_quantity)
    return {
        "campaign": campaign.name,
        "model": settings.models[-1],
        "rollout": settings.rollout.model_dump() | {"bandit_share": settings.rollout.bandit_share},
        **_sales(campaign, totals, "bandit"),
        "open_offers": totals["open:bandit"],
        "purchases": totals["purchases:bandit"],
        "floor": floor,
        "expected_ppp": None if expected_margin is None else (floor or 0) + expected_margin,
        "slack": books.slack / campaign.scale,
        "escrow": books.escrow / campaign.scale,
        "reserve": (books.slack - books.escrow) / campaign.scale,
        "lambda": float(penalty(campaign, books).lam),
        "offers": {
            offer_id: {
                "price": terms.price,
                "retired": offer_id in settings.retired,
                "sessions": served[offer_id],
                "share": _ratio(served[offer_id], books.position),
                "window_share": _ratio(places[offer_id], len(recent)),
                "reasons": reasons[offer_id],
            }
            for offer_id, terms in settings.offers.items()
        },
        "min_share": rules.min_share,
        "usage_overrides": totals["usage_overrides"],
        "window_risk": rules.window_risk,
        "windows": books.steering.windows,
        "windows_breached": books.steering.breached,
        "expired_offers": totals["expired"],
        "late_outcomes": totals["late"],
        "learned_sessions": books.steering.sessions,
        "predicted_purchases": totals["predicted_purchases"] / 1000,
        "learned_purchases": totals["learned_purchases"],
        "learner_lag_seconds": clock - (totals["caught_up"] or clock),
        "sidecar_lag_seconds": waiting_ms / 1000,
        "stream_events": events,
        "control": _sales(campaign, totals, "control")
        | {"open_offers": totals["open:control"], "purchases": totals["purchases:control"]},
        "segments": _segments(campaign, _counters(by_segment)),
        "segment_overflows": totals["segment_overflows"],
    }


async def record_history(store: Store) -> None:
    """Add a point for the live page, if there has been traffic since the last one."""
    status, key = await read_status(store, segments=False), store.keys.history
    point = {name: status[name] for name in ("sessions", "purchases", "revenue", "ppp", "lambda")}
    point["mix"] = {offer_id: offer["window_share"] for offer_id, offer in status["offers"].items()}
    deadline = within(TIMEOUT_SECONDS)
    last = orjson.loads(await store.call("LINDEX", key, -1, deadline=deadline) or "{}")
    if any(point[name] != last.get(name, 0) for name in ("sessions", "purchases")):
        await store.call("RPUSH", key, orjson.dumps(point | {"time": time.time()}), deadline=deadline)
        await store.call("LTRIM", key, -HISTORY_POINTS, -1, deadline=deadline)


async def read_history(store: Store) -> bytes:
    points = await store.call("LRANGE", store.keys.history, 0, -1, deadline=within(TIMEOUT_SECONDS))
    return b"[%b]" % b",".join(points)


def _counters(flat: list[bytes]) -> Counter[str]:
    return Counter({name.decode(): int(value) for name, value in zip(flat[::2], flat[1::2], strict=True)})


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _sales(campaign: Campaign, totals: Counter[str], scope: str) -> dict[str, Any]:
    revenue, quantity = totals[f"revenue:{scope}"], totals[f"quantity:{scope}"]
    return {
        "sessions": totals[f"sessions:{scope}"],
        "revenue": revenue / campaign.scale,
        "quantity": quantity,
        "ppp": _ratio(revenue, quantity * campaign.scale),
    }


def _segments(campaign: Campaign, totals: Counter[str]) -> dict[str, Any]:
    scopes = sorted(name.removeprefix("sessions:") for name in totals if name.startswith("sessions:"))
    return {
        scope.removeprefix("segment:"): _sales(campaign, totals, scope)
        | {"slack": totals[f"slack:{scope}"] / campaign.scale + campaign.constraints.opening_reserve}
        for scope in scopes
    }
