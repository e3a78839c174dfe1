"""The usage floor (P4): every offer has its share of every full window.

An offer needs `min_count` places in each window, so it must be served again no later than one window
after its `min_count`-th most recent serving. That position is its deadline. No two offers share one,
so serving the earliest deadline first meets them all.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from functools import cache

import numpy as np

from offerpilot.campaign import Campaign

NO_OFFER = -1
NEVER = 2**62


def opening_window(campaign: Campaign) -> np.ndarray:
    """An imagined window before the first, which gives each offer its deadlines in the first real one."""
    turns = np.tile(np.arange(len(campaign.offers)), campaign.min_count)
    return np.concatenate([np.full(campaign.constraints.window - len(turns), NO_OFFER), turns])


@cache
def _bonuses(length: int, count: int) -> np.ndarray:
    """The bonus for each wait. It fades over a span like the chance variation in a wait."""
    if not count:
        return np.zeros(1)
    bonuses = np.exp(-np.arange(length + 1) / (0.4 * length / count**0.5))
    bonuses[0] = 0.15  # for an offer that is short but cannot yet be forced
    return bonuses


class Usage:
    def __init__(self, campaign: Campaign, position: int = 0, window: np.ndarray | None = None) -> None:
        """`window` holds the offer served at position p in slot p % window, or NO_OFFER."""
        self.length, count, offers = campaign.constraints.window, campaign.min_count, len(campaign.offers)
        self.position, self.escrows = position, campaign.escrows
        self.spare = self.length - count * offers
        self._bonuses = _bonuses(self.length, count)
        # An offer that is short of its share starts out overdue. With no floor, none ever falls due.
        self.deadlines = [deque([position - 1] * count or [NEVER], count or 1) for _ in range(offers)]
        self.active = count > 0
        if self.active:
            slots = (opening_window(campaign) if window is None else window).tolist()
            oldest = position % self.length
            for deadline, offer in enumerate(slots[oldest:] + slots[:oldest], position):
                if offer != NO_OFFER:
                    self.deadlines[offer].append(deadline)

    def waits(self) -> list[int]:
        """For each offer, how many more decisions may pass it over; negative once it is short."""
        position = self.position
        return [deadlines[0] - position for deadlines in self.deadlines]

    def due(self, waits: Sequence[int], allowed: Sequence[int], margin: int, free: int) -> int | None:
        """The offer that must be served now, if any. Keeping one on time comes before one catching up.

        An offer that is short is forced once the `free` slack can escrow all that it lacks. Until then P1
        keeps its windows short whoever gets it, and forcing it on big spenders would only prolong that.
        """
        if min(waits) > margin:
            return None
        margin = min(margin, self.spare // 2)
        pressing = [
            (waits[offer] < 0, waits[offer], offer)
            for offer in allowed
            if waits[offer] <= margin
            and bisect_left(self.deadlines[offer], self.position) * self.escrows[offer] <= max(free, 0)
        ]
        return min(pressing)[2] if pressing else None

    def bonuses(self, waits: Sequence[int]) -> np.ndarray:
        """A bonus that nears one typical score at the deadline, to fill the floor where it costs least."""
        return self._bonuses.take(waits, mode="clip")

    def record(self, offer: int) -> None:
        if self.active:
            self.deadlines[offer].append(self.position + self.length)
        self.position += 1
