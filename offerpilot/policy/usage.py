"""The usage floor (P4): every offer has its share of every full window.

An offer needs `min_count` places in each window, so it must be served again no later than one window
after its `min_count`-th most recent serving. That position is its deadline. No two offers share one,
so serving the earliest deadline first meets them all.
"""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from offerpilot.campaign import Campaign

NO_OFFER = -1
PRICE_AT_DEADLINE = 1.0  # in units of a typical session's score


def opening_window(campaign: Campaign) -> np.ndarray:
    """An imagined window before the first, which gives each offer its deadlines in the first real one."""
    turns = np.tile(np.arange(len(campaign.offers)), campaign.min_count)
    return np.concatenate([np.full(campaign.constraints.window - len(turns), NO_OFFER), turns])


class Usage:
    def __init__(self, campaign: Campaign, position: int = 0, window: np.ndarray | None = None) -> None:
        """`window` holds the offer served at position p in slot p % window, or NO_OFFER."""
        self.length, count = campaign.constraints.window, campaign.min_count
        self.position = position
        self.spare = self.length - count * len(campaign.offers)
        # The bonus falls e-fold over this many decisions: fewer where the floors leave little room.
        self.horizon = 3 * (self.spare / len(campaign.offers) + 1) / max(count, 1)
        # An offer that is short of its share starts out overdue.
        self.deadlines = [deque([position - 1] * count or [math.inf], count or 1) for _ in campaign.offers]
        self.active = count > 0
        if self.active:
            slots = (opening_window(campaign) if window is None else window).tolist()
            oldest = position % self.length
            for deadline, offer in enumerate(slots[oldest:] + slots[:oldest], position):
                if offer != NO_OFFER:
                    self.deadlines[offer].append(deadline)

    def waits(self) -> list[float]:
        """For each offer, how many more decisions may pass it over; negative once it is short."""
        return [deadlines[0] - self.position for deadlines in self.deadlines]

    def due(self, waits: Sequence[float], allowed: Sequence[int], margin: int) -> int | None:
        """The offer that must be served now, if any. Keeping one on time comes before one catching up."""
        if min(waits) > margin:
            return None
        margin = min(margin, self.spare // 2)
        pressing = [(waits[offer] < 0, waits[offer], offer) for offer in allowed if waits[offer] <= margin]
        return min(pressing)[2] if pressing else None

    def prices(self, waits: Sequence[float], typical_score: float) -> list[float]:
        """A bonus that grows as a deadline nears, so that the floor is filled where it costs least."""
        top = PRICE_AT_DEADLINE * typical_score
        return [top * math.exp(-wait / self.horizon) if wait > 0 else top for wait in waits]

    def record(self, offer: int) -> None:
        if self.active:
            self.deadlines[offer].append(self.position + self.length)
        self.position += 1
