"""What the counters gained in about the last hour, so that a problem clears once its cause has gone."""

from typing import Any

RECENT_SECONDS, SLOT_SECONDS = 3_600, 600
COUNTERS = (
    "late_outcomes",
    "unconfirmed_purchases",
    "refused_acceptances",
    "segment_overflows",
    "windows",
    "windows_breached",
    "predicted_purchases",
    "learned_purchases",
)
Counts = dict[str, float]
Marks = list[tuple[float, Counts]]  # when each slot with traffic ends, and its last counts


def counts_of(status: dict[str, Any]) -> Counts:
    counts = {name: status[name] + status["control"][name] for name in ("sessions", "purchases")}
    counts["fallbacks"] = sum(offer["reasons"].get("fallback", 0) for offer in status["offers"].values())
    return counts | {name: status[name] for name in COUNTERS}


def marked(marks: Marks, counts: Counts, now: float) -> Marks:
    """With these counts as the current slot's, and without the slots that are no longer needed."""
    end = (now // SLOT_SECONDS + 1) * SLOT_SECONDS
    return [*_old(marks, now)[-1:], *(m for m in marks if now - RECENT_SECONDS < m[0] < end), (end, counts)]


def gained(marks: Marks, counts: Counts, now: float) -> Counts:
    """Since the last slot that ended an hour ago or more."""
    before = old[-1][1] if (old := _old(marks, now)) else {}
    return {name: count - before.get(name, 0) for name, count in counts.items()}


def _old(marks: Marks, now: float) -> Marks:
    return [mark for mark in marks if mark[0] <= now - RECENT_SECONDS]
