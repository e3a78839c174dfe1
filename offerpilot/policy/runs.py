"""A finished run of sessions as an auditor sees it: what was shown and sold, and nothing of the books."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.policy.records import NO_OFFER


def window_sums(values: np.ndarray, window: int) -> np.ndarray:
    """The total of each full window, along the first axis."""
    totals = np.concatenate([np.zeros((1, *values.shape[1:]), values.dtype), values.cumsum(0)])
    return totals[window:] - totals[:-window]


@dataclass(frozen=True)
class Run:
    """One value a session, in the order of decision. Money is exact and per unit."""

    time: np.ndarray
    offer: np.ndarray  # or NO_OFFER
    price: np.ndarray
    list_price: np.ndarray
    floor: np.ndarray
    cost: np.ndarray
    left: np.ndarray  # of its stock, or NO_STOCK
    expected_units: np.ndarray  # as the policy forecast
    sold: np.ndarray
    kept: np.ndarray  # sold and not refunded
    sold_at: np.ndarray
    segment: np.ndarray | None = None

    @cached_property
    def offered(self) -> np.ndarray:
        return self.offer != NO_OFFER

    @cached_property
    def over_floor(self) -> np.ndarray:
        return self.price - self.floor

    @cached_property
    def scopes(self) -> list[np.ndarray]:
        """The offers of the whole campaign, and then of each segment."""
        rows = np.flatnonzero(self.offered)
        if self.segment is None:
            return [rows]
        grouped = rows[np.argsort(self.segment[rows], kind="stable")]
        return [rows, *np.split(grouped, np.flatnonzero(np.diff(self.segment[grouped])) + 1)]

    def as_sold(self, rows: np.ndarray) -> np.ndarray:
        """The sales among these rows, in the order that they were booked."""
        sales = rows[self.sold[rows] > 0]
        return sales[np.argsort(self.sold_at[sales], kind="stable")]

    def floor_windows(self, campaign: Campaign, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The total of `values` in the full `floor_window` that ends at each of these rows."""
        span, timed = campaign.constraints.floor_span
        if not timed or not len(rows):
            return window_sums(values[rows], int(span))
        totals, time = np.concatenate([[0], values[rows].cumsum()]), self.time[rows]
        return (totals[1:] - totals[np.searchsorted(time, time - span, "right")])[time - span >= time[0]]
