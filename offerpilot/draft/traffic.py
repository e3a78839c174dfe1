"""A span for the floor that fits a log's traffic."""

from typing import NamedTuple

import numpy as np

from offerpilot.campaign.durations import UNIT_SECONDS, seconds
from offerpilot.logs.joining import is_dated
from offerpilot.logs.log import Log

SPANS = ("1h", "6h", "1d", "7d", "30d", "90d")
# Over fewer sessions, chance moves revenue per unit so much that the policy must keep far from the floor.
MIN_SESSIONS = 5_000
QUIET = 0.1  # A span must hold enough for all but this share of sessions, so nights count.


class Traffic(NamedTuple):
    per_hour: float
    floor_window: str


def traffic(log: Log) -> Traffic | None:
    """None unless the log's times are dates, and more than one."""
    times = log.time
    if times is None or not is_dated(log) or times[-1] == times[0]:
        return None
    day = UNIT_SECONDS["d"]
    tick = 0 if (times % day).any() else day  # Dates with no clock tell nothing of an hour.
    length = times[-1] - times[0] + tick

    def held(span: float) -> float:
        if length < 2 * span:
            return len(times) * span / length
        ends = np.flatnonzero(times >= times[0] + span)
        ends = times[ends[:: 1 + len(ends) // MIN_SESSIONS]]
        counts = np.searchsorted(times, ends, "right") - np.searchsorted(times, ends - span, "right")
        return float(np.quantile(counts, QUIET))

    fitting = (span for span in SPANS if seconds(span) >= tick and held(seconds(span)) >= MIN_SESSIONS)
    return Traffic(len(times) * UNIT_SECONDS["h"] / length, next(fitting, SPANS[-1]))
