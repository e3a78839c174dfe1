"""What needs someone's attention, in words, for /status and the live page.

Each check reads the status and returns a sentence, or nothing if all is well. Where an alert in
deploy/prometheus/alerts.yml watches the same thing, it waits longer, since it wakes people.
"""

from collections.abc import Callable
from typing import Any

from offerpilot.text import number

Status = dict[str, Any]

NAMED = 5  # segments or offers in one sentence
ARCHIVER_SECONDS = 15.0  # a working archiver takes events within six
LEARNER_SECONDS = 60
FULL_MEMORY = SPENT_BUDGET = 0.9
# A mishap is a problem once it has happened this often lately, and to this share of the cases.
LEAST_MISHAPS, MISHAP_SHARE = 3, 0.02
# Breaches come in runs, so it takes this many windows to tell that they pass window_risk by this factor.
LEAST_WINDOWS, RISK_FACTOR = 10_000, 3
LEAST_PREDICTED, DRIFT_FACTOR = 100, 1.5

CHECKS: dict[str, Callable[[Status], str | None]] = {}


def find_problems(status: Status) -> list[dict[str, str]]:
    """The most urgent comes first."""
    return [{"name": name, "text": text} for name, check in CHECKS.items() if (text := check(status))]


def _check(check: Callable[[Status], str | None]) -> Callable[[Status], str | None]:
    CHECKS[check.__name__] = check
    return check


def _listed(items: list[str]) -> str:
    return ", ".join(items[:NAMED]) + (f" and {len(items) - NAMED:,} more" if len(items) > NAMED else "")


def _often(status: Status, mishap: str, cases: str) -> str | None:
    """How often it happened lately, such as "7 of 80", if that is too often."""
    count, total = status["recent"][mishap], status["recent"][cases]
    return f"{count:,} of {total:,}" if count >= max(LEAST_MISHAPS, MISHAP_SHARE * total) else None


@_check
def redis_down(status: Status) -> str | None:
    if status["redis_up"]:
        return None
    return "Redis is not taking writes, so offers are fallbacks and sales cannot be booked."


@_check
def under_floor(status: Status) -> str | None:
    if status["slack"] >= 0:
        return None
    return (
        f"The campaign is under its floor, by {number(-status['slack'])} of revenue. "
        "No offer below the floor is made until that is earned back."
    )


@_check
def segments_under_floor(status: Status) -> str | None:
    under = sorted((each["slack"], name) for name, each in status["segments"].items() if each["slack"] < 0)
    named = [f"{name or '(none)'} (short by {number(-slack)})" for slack, name in under]
    return f"Under the floor: {status['per']} {_listed(named)}." if under else None


@_check
def archiver_stalled(status: Status) -> str | None:
    if not status["events_kept"] or (lag := status["sidecar_lag_seconds"]) <= ARCHIVER_SECONDS:
        return None
    return (
        f"The archiver is {lag:,.0f} seconds behind, and {status['stream_events']:,} events are waiting "
        "in Redis. Check that the sidecar is running and can write."
    )


@_check
def redis_filling(status: Status) -> str | None:
    share = status["redis_memory_share"] or 0
    return f"Redis has used {share:.0%} of its memory." if share >= FULL_MEMORY else None


@_check
def fallbacks(status: Status) -> str | None:
    count = _often(status, "fallbacks", "sessions")
    return (
        count and f"{count} recent sessions got a fallback: Redis was out of reach, or the server too busy."
    )


@_check
def learner_stalled(status: Status) -> str | None:
    lag = status["learner_lag_seconds"]
    return f"The bandit's learning is {lag:,} seconds behind." if lag > LEARNER_SECONDS else None


@_check
def late_outcomes(status: Status) -> str | None:
    count = _often(status, "late_outcomes", "purchases")
    return count and (
        f"{count} recent purchases were reported late, so the floor did not cover them. "
        "Report sooner, or raise grace_seconds."
    )


@_check
def unconfirmed_purchases(status: Status) -> str | None:
    count = _often(status, "unconfirmed_purchases", "purchases")
    return count and f"{count} recent purchases skipped /accept, so the floor and budget did not cover them."


@_check
def refused_sales(status: Status) -> str | None:
    if not _often(status, "refused_acceptances", "purchases"):
        return None
    count = status["recent"]["refused_acceptances"]
    return f"/accept lately refused {count:,} sales that the floor or the budget could not cover."


@_check
def budget_spent(status: Status) -> str | None:
    """One that renews is paced to be spent, so only passing it is a problem."""
    if not (budget := status["budget"]):
        return None
    if budget["spent"] <= budget["discount"] * (1 if budget["every"] else SPENT_BUDGET):
        return None
    return f"Discounts have used {number(budget['spent'])} of a budget of {number(budget['discount'])}."


@_check
def offers_starved(status: Status) -> str | None:
    offers, least = status["offers"], status["min_share"]
    if (
        not status["rollout"]["bandit_share"]
        or sum(o["sessions"] for o in offers.values()) < status["window"]
    ):
        return None
    short = [
        f"{name} ({offer['window_share']:.1%})"
        for name, offer in offers.items()
        if not offer["retired"] and (offer["window_share"] or 0) < least
    ]
    if not short:
        return None
    return (
        f"Short of the minimum share of {least * 100:g}%: {_listed(short)}. "
        "Check what callers send as eligible; otherwise the floor or budget cannot cover it yet."
    )


@_check
def windows_breached(status: Status) -> str | None:
    windows, risk = status["recent"]["windows"], status["window_risk"]
    if (
        windows < LEAST_WINDOWS
        or (share := status["recent"]["windows_breached"] / windows) <= RISK_FACTOR * risk
    ):
        return None
    return f"{share:.1%} of recent windows were under the floor, and window_risk allows {risk * 100:g}%."


@_check
def calibration_drift(status: Status) -> str | None:
    real, predicted = status["recent"]["learned_purchases"], status["recent"]["predicted_purchases"]
    if predicted < LEAST_PREDICTED or 1 / DRIFT_FACTOR <= real / predicted <= DRIFT_FACTOR:
        return None
    return (
        f"The model lately predicted {predicted:,.0f} purchases, and there were {real:,.0f}. "
        "Check that purchases are reported, then retrain."
    )


@_check
def segments_full(status: Status) -> str | None:
    if not (count := status["recent"]["segment_overflows"]):
        return None
    return f"{count:,} recent sessions had a {status['per']} past max_segments, and no offer below the floor."


@_check
def retraining_failed(status: Status) -> str | None:
    step = status["retraining"]
    return f"Retraining failed: {step['why']}" if step and step["step"] == "failed" else None
