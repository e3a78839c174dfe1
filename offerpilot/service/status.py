"""The campaign's figures, for /status, /metrics and the live page."""

import asyncio
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from offerpilot.campaign import Campaign
from offerpilot.ledger.layout import ACCOUNT, Meta
from offerpilot.ledger.redis import RedisLedger
from offerpilot.ledger.store import StorageError, Store, within
from offerpilot.policy.constraints import budget, floor, stock
from offerpilot.service.offers import OVERFLOW, group_account
from offerpilot.service.progress import parse_progress
from offerpilot.service.recent import Counts, Marks, counts_of, gained, marked
from offerpilot.service.settings import Settings

TIMEOUT_SECONDS = 2.0
HISTORY_POINTS = 900
CHARTED = ("sessions", "purchases", "revenue", "margin")
MARKS = "marks"  # a field of the state
STOCKS_LISTED = 50
GROUPS = ("control", "shadow", "holdout")
EMPTY = np.zeros(1, ACCOUNT)[0]
TALLIES = {
    "usage_overrides": "usage_overrides",
    "expired_offers": "expired",
    "late_outcomes": "late",
    "unfilled": "unfilled",
    "unconfirmed_purchases": "unconfirmed",
    "refused_acceptances": "refused",
    "refunds": "refunds",
}


class StatusReader:
    """It keeps a replica of its own, so that each reading fetches only the accounts that changed."""

    def __init__(self, store: Store) -> None:
        self.store, self._ledger, self._turn = store, RedisLedger(store), asyncio.Lock()
        self._settings: Settings | None = None
        self._ledger.use_labels((), 1)

    async def read(self, *, detail: bool = True) -> dict[str, Any]:
        """The top level is the bandit's, on which the floor is kept. `detail` adds segments and stocks."""
        async with self._turn:
            while True:
                try:
                    (stored, progress, caught_up), meta, flat, events, waited = await self._ledger.read(
                        within(TIMEOUT_SECONDS)
                    )
                except StorageError:
                    self._ledger.start_over()
                    raise
                if self._settings and self._settings.revision == self._ledger.revision:
                    break
                self._settings = Settings.parse(stored)
                self._ledger.start_over()
                self._ledger.use_labels(
                    self._settings.campaign.offer_ids, self._settings.campaign.constraints.window
                )
            tallies = Counter(
                {name.decode(): int(value) for name, value in zip(flat[::2], flat[1::2], strict=True)}
            )
            learned, now = parse_progress(progress or None)[0], self._ledger.now()
            return self._books(self._settings, tallies, detail) | {
                "lambda": float(Meta(*meta).gauge),
                "predicted_purchases": learned.predicted_purchases,
                "learned_purchases": learned.learned_purchases,
                "learner_lag_seconds": max(int(now) - int(caught_up or now), 0),
                "sidecar_lag_seconds": round(waited, 3),
                "stream_events": events,
            }

    async def memory_share(self) -> float | None:
        """Of Redis's `maxmemory`; None where it has none, or will not say."""
        with suppress(StorageError):
            reply = await self.store.call("INFO", "memory", deadline=within(TIMEOUT_SECONDS))
            info = dict(line.split(b":", 1) for line in reply.split() if b":" in line)
            return _ratio(int(info[b"used_memory"]), int(info.get(b"maxmemory", 0)))
        return None

    async def record_history(self) -> None:
        """Add a point for the live page, if there has been traffic since the last one."""
        status, keys, deadline = await self.read(detail=False), self.store.keys, within(TIMEOUT_SECONDS)
        marks, counts, now = await self._marks(), counts_of(status), self._ledger.now()
        if not marks or marks[-1][1] != counts:
            stored = orjson.dumps(marked(marks, counts, now))
            await self.store.call("HSET", keys.state, MARKS, stored, deadline=deadline)
        point = {name: status[name] for name in (*CHARTED, "ppp", "floor")}
        point["control"] = {name: status["control"][name] for name in CHARTED}
        last = orjson.loads(await self.store.call("LINDEX", keys.history, -1, deadline=deadline) or "{}")
        if counts["sessions"] and last != point | {"time": last.get("time")}:
            await self.store.call(
                "RPUSH", keys.history, orjson.dumps(point | {"time": now}), deadline=deadline
            )
            await self.store.call("LTRIM", keys.history, -HISTORY_POINTS, -1, deadline=deadline)

    async def recent(self, status: dict[str, Any]) -> Counts:
        return gained(await self._marks(), counts_of(status), self._ledger.now())

    async def _marks(self) -> Marks:
        stored = await self.store.call("HGET", self.store.keys.state, MARKS, deadline=within(TIMEOUT_SECONDS))
        return orjson.loads(stored or "[]")

    async def history(self) -> bytes:
        points = await self.store.call(
            "LRANGE", self.store.keys.history, 0, -1, deadline=within(TIMEOUT_SECONDS)
        )
        return b"[%b]" % b",".join(points)

    def _account(self, name: str) -> Any:
        replica = self._ledger.replica
        return replica.accounts[replica.rows[name]] if name in replica.rows else EMPTY

    def _family(self, prefix: str) -> dict[str, int]:
        rows = self._ledger.replica.rows.items()
        return {name[len(prefix) + 1 :]: row for name, row in rows if name.startswith(f"{prefix}:")}

    def _books(self, settings: Settings, tallies: Counter[str], detail: bool) -> dict[str, Any]:
        campaign, rules, scale = settings.campaign, settings.campaign.constraints, settings.campaign.scale
        own, accounts = self._account(floor.CAMPAIGN), self._ledger.replica.accounts
        reasons, served = _showings(tallies)
        usage = self._ledger.replica.usage[0]
        recent = usage["labels"][
            : min(usage["position"], rules.window)
        ]  # the rest of a first window is imagined
        places = Counter(campaign.offer_ids[offer] for offer in recent.tolist() if offer >= 0)
        slack, least = own["posted"] + campaign.exact(rules.opening_reserve), _floor(campaign, own)
        over_floor = _ratio(own["expected"] / scale, own["measure"])
        offered = served["bandit"].total() - served["bandit"][""]
        groups = [self._account(group_account(arm)) for arm in GROUPS]
        status = {
            "campaign": campaign.name,
            "model": settings.models[-1],
            "rollout": settings.rollout.model_dump() | {"bandit_share": settings.rollout.bandit_share},
            "baseline_offer": campaign.offer_ids[campaign.default_offer],
            **_sales(campaign, served["bandit"].total(), own),
            "no_offers": dict(reasons[""]),
            "floor": least,
            "floor_share": campaign.pricing.floor_share,
            "expected_ppp": None if over_floor is None else (least or 0) + over_floor,
            "slack": float(slack / scale),
            "escrow": float(own["held"] / scale),
            "reserve": float((slack - own["held"]) / scale),
            "budget": self._budget(campaign),
            "offers": {
                offer_id: {
                    "price": None if campaign.price_list.needs_list_price else terms.price,
                    "retired": offer_id in settings.retired,
                    "sessions": served["bandit"][offer_id],
                    "control_sessions": sum(served[arm][offer_id] for arm in GROUPS),
                    "share": _ratio(served["bandit"][offer_id], offered),
                    "window_share": _ratio(places[offer_id], len(recent)),
                    "reasons": reasons[offer_id],
                }
                for offer_id, terms in settings.offers.items()
            },
            "per": rules.per,
            "events_kept": campaign.serving.drop_events_seconds is None,
            "window": rules.window,
            "min_share": rules.min_share,
            "window_risk": rules.window_risk,
            "windows": int(own["windows"]),
            "windows_breached": int(own["breached"]),
            "learned_sessions": int(own["judged"]),
            **{key: tallies[name] for key, name in TALLIES.items()},
            "control": _sales(campaign, sum(served[arm].total() for arm in GROUPS), *groups),
            "groups": {
                arm: _sales(campaign, served[arm].total(), each)
                for arm, each in zip(GROUPS, groups, strict=True)
            },
            "segment_overflows": int(self._account(OVERFLOW)["count"]),
        }
        if detail:
            status["segments"] = {
                name: _sales(campaign, accounts[row]["count"], accounts[row])
                | {"slack": float(accounts[row]["posted"] / scale + rules.opening_reserve)}
                | {"floor": _floor(campaign, accounts[row])}
                for name, row in sorted(self._family(floor.SEGMENT).items())
            }
            status["stocks"] = self._stocks(campaign)
        return status

    def _budget(self, campaign: Campaign) -> dict[str, Any] | None:
        [family] = budget.accounts(campaign)
        if not (family and campaign.budget):
            return None
        account = self._account(family.account("", self._ledger.now()))
        spent = float(-account["posted"] / campaign.scale) + 0.0
        held = float(account["held"] / campaign.scale)
        return campaign.budget.model_dump() | {
            "spent": spent,
            "escrow": held,
            "left": campaign.budget.discount - spent - held,
        }

    def _stocks(self, campaign: Campaign) -> dict[str, Any]:
        """Those still remembered. It lists the ones whose latest request had the most units left."""
        rows, accounts = self._family(stock.STOCK), self._ledger.replica.accounts
        names, left = list(rows), accounts["reading"][list(rows.values())]
        listed = {
            names[place]: accounts[rows[names[place]]]
            for place in np.argsort(-left, kind="stable")[:STOCKS_LISTED]
        }
        return {
            "count": len(rows),
            "left": int(left.sum()),
            "sold": int(accounts["quantity"][list(rows.values())].sum()),
            "most_left": {
                name: {"left": int(account["reading"])} | _sales(campaign, account["count"], account)
                for name, account in listed.items()
            },
        }


def _showings(tallies: Counter[str]) -> tuple[dict[str, Counter[str]], dict[str, Counter[str]]]:
    """Each offer's showings by reason, and each group's sessions by the offer that stands. No offer is ""."""
    reasons: dict[str, Counter[str]] = defaultdict(Counter)
    served: dict[str, Counter[str]] = defaultdict(Counter)
    for name, count in tallies.items():
        if name.startswith(("shown:", "withdrawn:")):
            _, arm, reason, offer_id = name.removeprefix("withdrawn:").split(":", 3)
            served[arm][offer_id] += count if name.startswith("shown:") else -count
            if name.startswith("shown:"):
                reasons[offer_id][reason] += count
    return reasons, served


def _floor(campaign: Campaign, account: Any) -> float | None:
    """With `floor_share`, the mean floor of the units sold."""
    if not campaign.pricing.floor_share:
        return campaign.pricing.floor
    return _ratio(account["revenue"] - account["posted"], account["quantity"] * campaign.scale)


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _sales(campaign: Campaign, sessions: float, *accounts: Any) -> dict[str, Any]:
    names = "revenue", "cost", "refunded", "quantity", "returned", "purchases", "open"
    revenue, cost, refunded, quantity, returned, purchases, still_open = (
        float(sum(a[name] for a in accounts)) for name in names
    )
    return {
        "sessions": int(sessions),
        "open_offers": int(still_open),
        "purchases": int(purchases),
        "revenue": revenue / campaign.scale,
        "margin": (revenue - cost) / campaign.scale,
        "refunded": refunded / campaign.scale,
        "quantity": int(quantity),
        "gross_revenue": (revenue + refunded) / campaign.scale,
        "gross_quantity": int(quantity + returned),
        "ppp": _ratio(revenue, quantity * campaign.scale),
    }
