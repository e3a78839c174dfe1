"""The price that each session was shown, where a log's prices paid say that it was not today's.

An offer is taken to hold one price, or one share of the list price, for a long run of sessions at a time.
Declines, which seldom record a price, then take the price of the run around them.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.columns.cells import Column
from offerpilot.logs.log import RETIRED
from offerpilot.text import number

TOLERANCE = 0.01  # of a price, for rounding
MIN_RUN = 5  # sales in a row at one price, to show that it was the offer's
MIN_COVERED = 0.7  # of an offer's sales in such runs; with fewer, its price varies by something unknown
MAX_PRICES = 12  # of one offer in one log, for the same reason
MAX_REPRICE = 3  # Prices this many times today's, or as much less, suggest other units or another route.
MAX_STRAY_SHARE = 0.05  # of the revenue may be unexplained, such as discounts that were not applied
FEW_STRAYS = 2
CHUNK_CELLS = 1 << 20


def todays_prices(campaign: Campaign, offer: np.ndarray, list_price: np.ndarray | None) -> np.ndarray:
    """Each session's offer at the campaign's present prices; NaN for a retired offer and for none."""
    prices, count = campaign.price_list, len(campaign.offers)
    if list_price is None:
        return np.append(prices.default.price[0] / prices.scale, np.nan)[offer]
    today, step = np.empty(len(offer)), CHUNK_CELLS // count
    for rows in (slice(start, start + step) for start in range(0, len(offer), step)):
        priced = prices.candidates(len(offer[rows]), list_price[rows]).price
        today[rows] = priced[np.arange(len(priced)), offer[rows] % count] / prices.scale
    return np.where((offer == RETIRED) | (offer == count), np.nan, today)


@dataclass(frozen=True)
class Sales:
    """A file's sessions, oldest first. Prices are per unit, and NaN where unknown."""

    offer: np.ndarray
    logged: np.ndarray  # a code for each offer, which also tells retired ones apart
    quantity: np.ndarray
    recorded: np.ndarray  # paid, or on a decline perhaps shown
    today: np.ndarray
    list_price: np.ndarray
    row: np.ndarray

    def shown(self, column: Column) -> np.ndarray:
        """Each session's price. Raises InputError unless it explains nearly all that was paid."""
        priced = ~np.isnan(self.recorded)
        paid = priced & (self.quantity > 0)
        # A decline's cell may hold the price shown or a filler, and the purchases tell which.
        for evidence in (paid | (self.recorded > 0), paid):
            shown = self._by_runs(evidence)
            if not len(strays := self._unexplained(shown, paid)):
                return shown
        at = strays[0]
        cause = (
            f"a unit is not this offer's price, {number(self.today[at])}, and {len(strays):,} of "
            f"{np.count_nonzero(paid):,} purchases do not fit the campaign. Check its prices, and whether "
            "the column is a price or a revenue. Where list prices vary, name their column as list_price "
            "under [log]"
        )
        raise column.refuse(int(self.row[at]), round(float(self.recorded[at]), 9), cause)

    def _by_runs(self, evidence: np.ndarray) -> np.ndarray:
        shown = self.today.copy()
        for code in np.unique(self.logged[evidence & ~same_price(self.recorded, self.today)]):
            rows = np.flatnonzero(self.logged == code)
            known, retired = np.flatnonzero(evidence[rows]), self.offer[rows[0]] == RETIRED
            for base in (self.list_price[rows], np.ones(len(rows))) if retired else (self.today[rows],):
                multiple = _steps(self.recorded[rows[known]] / base[known], known, len(rows))
                if multiple is not None:
                    shown[rows] = base * np.where(same_price(multiple, 1), 1, multiple)
                    break
        return shown

    def _unexplained(self, shown: np.ndarray, paid: np.ndarray) -> np.ndarray:
        """The purchases that do not fit these prices, if they are too many to pass over."""
        rows = np.flatnonzero(paid & ~np.isnan(shown))
        price, units, expected, today = (
            self.recorded[rows],
            self.quantity[rows],
            shown[rows],
            self.today[rows],
        )
        moved = (expected != today) & (self.offer[rows] != RETIRED)
        far = (expected > today * MAX_REPRICE) | (expected < today / MAX_REPRICE)
        odd = moved & (far | same_price(expected, self.list_price[rows]))
        # One offer may move far, or to the list price. When several do, the column or the campaign is wrong.
        if len(np.unique(self.offer[rows[odd]])) > 1:
            return rows[odd]
        if moved.any() and not same_price(price, today).any():
            return rows[moved]
        stray = ~same_price(price, expected)
        gap = np.abs(price - expected)[stray] @ units[stray]
        serious = np.count_nonzero(stray) > FEW_STRAYS and gap > MAX_STRAY_SHARE * (price @ units)
        return rows[stray] if serious else rows[:0]


def same_price(price: np.ndarray, other: np.ndarray | float) -> np.ndarray:
    return np.abs(price - other) <= TOLERANCE * other


def _steps(values: np.ndarray, at: np.ndarray, length: int) -> np.ndarray | None:
    """A step function over `length` places through the values seen `at` some, or None if there is none."""
    edges = np.flatnonzero(np.r_[True, ~same_price(values[1:], values[:-1]), True])
    long = np.flatnonzero(np.diff(edges) >= min(MIN_RUN, max(len(values), FEW_STRAYS + 1)))
    starts, ends = edges[long], edges[long + 1]
    if (ends - starts).sum() < MIN_COVERED * len(values):
        return None
    levels = values[(starts + ends) // 2]
    firsts = np.flatnonzero(np.r_[True, ~same_price(levels[1:], levels[:-1])])
    if len(firsts) > MAX_PRICES:
        return None
    prices = [np.median(values[starts[a] : ends[b - 1]]) for a, b in pairwise([*firsts, len(starts)])]
    changes = (at[ends[firsts[1:] - 1] - 1] + at[starts[firsts[1:]]] + 1) // 2
    return np.repeat(prices, np.diff([0, *changes, length]))
