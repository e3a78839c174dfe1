"""Count the windows whose realised PPP was under the floor, as their sessions become known."""

import math

import numpy as np

from offerpilot.jit import Record, compiled, inner
from offerpilot.ledger.layout import NOTE_FIELDS

MAX_BUCKETS = 200  # a window of up to this many sessions is counted exactly, and a longer one to 0.5%
AIM = 0.8  # of window_risk, so that the long-run rate settles under it
MAX_CREDIT = 5.0  # windows: a long calm may not be spent on one long breach
VARIANCE_MEMORY = 4_000  # sessions

# One for the campaign and one for each segment. Stored in this order.
MONITOR = np.dtype(
    [
        *((name, "<f8") for name in (*NOTE_FIELDS, "span", "opened", "latest", "tick", "total")),
        ("ring", "<f8", MAX_BUCKETS),
    ]
)


@inner
def _judge(monitor: Record, time: float, slack: float, span: float, timed: bool, risk: float) -> None:
    at, buckets = time if timed else monitor.judged, MAX_BUCKETS if timed else min(int(span), MAX_BUCKETS)
    tick = math.floor(at * buckets / span)
    if monitor.span != span:
        monitor.span, monitor.opened, monitor.latest, monitor.tick = span, at, at, tick - MAX_BUCKETS
        buckets_to_clear = MAX_BUCKETS
    else:
        buckets_to_clear = buckets
    for passed in range(max(int(monitor.tick), tick - buckets_to_clear) + 1, tick + 1):
        monitor.total -= monitor.ring[passed % buckets_to_clear]
        monitor.ring[passed % buckets_to_clear] = 0.0
    monitor.tick = max(monitor.tick, tick)
    monitor.ring[int(monitor.tick) % buckets] += slack
    monitor.total += slack
    monitor.judged += 1
    monitor.variance += (slack * slack - monitor.variance) / min(monitor.judged, VARIANCE_MEMORY)
    if at - monitor.opened >= (span if timed else span - 1):
        breached, part = monitor.total < 0, min(max(at - monitor.latest, 0.0) / span, 1.0)
        monitor.windows += 1
        monitor.breached += breached
        monitor.credit = min(monitor.credit + (AIM * risk - breached) * part, MAX_CREDIT)
    monitor.latest = at


@compiled
def judge(monitors: np.ndarray, sessions: np.ndarray, span: float, timed: bool, risk: float) -> None:
    """Take in these sessions, in the order of decision. A `scope` other than 0 is a segment's monitor."""
    for session in sessions:
        for scope in range(2 if session.scope else 1):
            _judge(monitors[session.scope * scope], session.time, session.slack, span, timed, risk)


def amend(monitor: Record, slack: float, timed: bool) -> None:
    """A sale or refund of a session already judged is not one more, so it joins the latest."""
    if monitor["span"]:
        buckets = MAX_BUCKETS if timed else min(int(monitor["span"]), MAX_BUCKETS)
        monitor["ring"][int(monitor["tick"]) % buckets] += slack
        monitor["total"] += slack
