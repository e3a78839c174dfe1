"""Spans of time as a campaign file spells them, such as "90s", "1h" or "7d"."""

import re

UNIT_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
MAX_SECONDS = 366 * UNIT_SECONDS["d"]


def seconds(duration: str) -> float:
    """Raises ValueError, naming the text, unless it is a duration from a second to a year."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", duration.strip().lower())
    if not found or not 1 <= (total := float(found[1]) * UNIT_SECONDS[found[2]]) <= MAX_SECONDS:
        raise ValueError(f'{duration!r} is not a duration from "1s" to "366d", such as "30m" or "1h"')
    return total
