"""What a unit of stock is worth to the policy that is being evaluated.

A sale changes what later sessions can buy. By the performance difference lemma (Kakade and Langford, 2002),
a policy's lift is the sum over the logged sessions of its advantage there, with each unit sold charged at

    bid = V(later sessions, left) - V(later sessions, left - 1)

where V is what that policy would make of the rest of the stock. V is worked out here, from the evaluator's
models. A policy's own opinion of it would credit the policy with its own mistakes.

Assumptions: who comes does not depend on the offers; stocks do not compete; units perish worthless; and a
policy reacts to its stock through the units left over the demand to come. Each stock's demand may be higher
or lower than its features say, by a log-normal factor that its earlier sessions reveal.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from offerpilot.jit import compiled
from offerpilot.offline_eval.nuisance import Predictions
from offerpilot.offline_eval.sessions import Sessions

MAX_LEVELS = 128  # a larger stock is counted in lots
MAX_TAIL_STEPS = 256  # for the sessions that come after a stock's last logged one
# Cover is the log of units left over units wanted. A policy's reaction to it is smoothed over these bins.
COVER_BINS, COVER_STEP, COVER_SMOOTHING = 65, 0.125, 0.04
BACKFITS = 4
STOCK_PRIOR = 2.0  # sales' worth of belief that the policy treats a stock like any other
SHOCK_SDS, SHOCK_PRIOR = np.arange(1, 11) / 10, 0.3  # sds of a stock's hidden log demand, and a usual one
SHOCKS, SHOCK_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
MAX_UNEXPLAINED = 0.3
TINY = 1e-12


class Bids(NamedTuple):
    """For each session, and 0 without a stock."""

    price: np.ndarray
    # The bid prices rest on fitted demand. This is how the lift would move through them, for each unit by
    # which the session's weighted sales beat their prediction: a one-step correction, which also carries
    # their error into the interval.
    correction: np.ndarray
    exposure: float  # the worth of the units that the policy sells more or fewer of, stock by stock


class Stocks:
    """The sessions that have a stock, by stock and then in order of time."""

    def __init__(self, sessions: Sessions, predictions: Predictions) -> None:
        log = sessions.log
        rows = np.flatnonzero(np.isfinite(sessions.left))
        codes = log.stock.codes[rows] if log.stock else rows
        self.sessions, self.rows = len(sessions), rows[np.argsort(codes, kind="stable")]
        _, self.starts, self.stock, self.counts = np.unique(np.sort(codes), True, True, True)
        self.ends, rows = self.starts + self.counts, self.rows
        self.left, sold = sessions.left[rows], log.quantity[rows]
        self.units, self.margin = predictions.units[rows], sessions.margin[rows].clip(0)
        self.offer = sessions.offer[rows]
        self.offered = sessions.shown[rows] & (self.left > 0)
        # Units in a purchase, as a unit sees them: lots of this size give demand its true variance.
        self.lot = max(float(sold @ sold / (sold.sum() or 1)), 1.0)
        self.pace, self.tail = self._to_come(sessions)
        expected = sessions.at_offer(predictions.conversion)[rows] * self.offered
        self.factors, self.belief = self._shocks((sold > 0) * self.offered, expected)

    def _sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.stock, values)

    def _before(self, values: np.ndarray) -> np.ndarray:
        """Each session's total over the earlier ones of its stock."""
        totals = values.cumsum() - values
        return totals - totals[self.starts][self.stock]

    def _to_come(self, sessions: Sessions) -> tuple[np.ndarray, np.ndarray]:
        """For each stock, the sessions that a logged one stands for, and those after its last logged one.

        Counting a stock's later rows beats the caller's estimate, unless the log lacks some of them.
        """
        stated, ones = sessions.log.stock_to_come, np.ones(len(self.counts))
        if stated is None:
            return ones, 0 * ones
        stated = np.nan_to_num(stated[self.rows])
        first, last = stated[self.starts], stated[self.ends - 1]
        if unexplained_share(sessions) > MAX_UNEXPLAINED:
            return np.maximum((first - last) / np.maximum(self.counts - 1, 1), 1), last
        return ones, last

    def _shocks(self, bought: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Factors on demand, and their chances given a purchase now and the stock's earlier sessions."""

        def chances(factors: np.ndarray, sales: np.ndarray, mean: np.ndarray) -> np.ndarray:
            """Poisson log likelihoods plus the log prior, [factors, counts]."""
            return np.log(SHOCK_WEIGHTS)[:, None] + np.outer(np.log(factors), sales) - np.outer(factors, mean)

        totals = self._sum(bought), self._sum(expected)
        options = [np.exp(sd * SHOCKS - sd * sd / 2) for sd in SHOCK_SDS]
        fits = np.array([logsumexp(chances(factors, *totals), axis=0).sum() for factors in options])
        factors = options[np.argmax(fits - (SHOCK_SDS / SHOCK_PRIOR) ** 2 / 2)]
        return factors, softmax(chances(factors, self._before(bought) + 1, self._before(expected)), axis=0)

    def bids(self, probabilities: np.ndarray) -> Bids:
        """For a policy that makes each offer with these probabilities, [sessions, offers]."""
        chances, live = probabilities[self.rows], self.left > 0
        units, margin = (np.einsum("ij,ij->i", chances, x) for x in (self.units, self.units * self.margin))
        prices, corrections = np.zeros((2, self.sessions))
        if not margin.any():
            return Bids(prices, corrections, 0.0)
        # What each session would buy of the policy's usual mix, which is known for sold-out ones too.
        mix = chances[live].mean(0)
        usual = self.units @ mix
        usual_price = (self.units * self.margin) @ mix / (usual + TINY)
        total = self._sum(usual)
        tail = self.tail * total / self.counts
        wanted = (total[self.stock] - self._before(usual) - usual) * self.pace[self.stock] + tail[self.stock]
        cover = np.log(np.maximum(self.left, TINY) / (wanted.clip(0) + self.lot / 2))
        bins = (cover / COVER_STEP + COVER_BINS / 2).clip(0, COVER_BINS - 1).astype(np.intp)
        sells, stock_sells = self._reaction(bins, units, usual * live)
        asks, stock_asks = self._reaction(bins, margin / (usual_price + TINY), units)
        by_factor, most = (
            np.zeros((len(self.factors), len(units))),
            np.maximum.reduceat(self.left, self.starts),
        )
        _fill_bids(
            by_factor,
            np.empty((MAX_LEVELS + 3, len(self.factors))),
            np.log(np.arange(1, MAX_LEVELS + 3)),
            self.ends,
            most,
            self.left,
            usual * self.pace[self.stock],
            usual_price * stock_asks[self.stock],
            tail,
            np.minimum(np.ceil(self.tail), MAX_TAIL_STEPS).astype(np.intp),
            stock_sells,
            sells,
            asks,
            self.factors,
            self.lot,
        )
        price = (self.belief * by_factor).sum(0)
        # Between the factors on either side of the middle one.
        slope = (by_factor[3] - by_factor[1]) / np.log(self.factors[3] / self.factors[1])
        logged = np.arange(len(units)), self.offer
        extra = units - self.units[logged] * self.offered
        dearer = self.margin[logged] * (self._sum(units) / (self._sum(margin) + TINY))[self.stock] - 1
        prices[self.rows] = price
        corrections[self.rows] = -(extra @ slope + extra @ price * dearer) / units.sum()
        return Bids(prices, corrections, float(np.abs(self._sum(extra * price)).sum()))

    def _reaction(self, bins: np.ndarray, real: np.ndarray, usual: np.ndarray) -> tuple[np.ndarray, ...]:
        """Factors for each bin of cover and for each stock, whose product turns `usual` into `real`."""
        distance = np.abs(np.subtract.outer(*[np.arange(COVER_BINS) * COVER_STEP] * 2))
        kernel, by_stock = np.exp(-distance / COVER_SMOOTHING), np.ones(len(self.counts))
        totals, prior = kernel @ np.bincount(bins, real, COVER_BINS), STOCK_PRIOR * self.lot
        for _ in range(BACKFITS):
            by_cover = totals / (kernel @ np.bincount(bins, usual * by_stock[self.stock], COVER_BINS))
            by_stock = (self._sum(real) + prior) / (self._sum(usual * by_cover[bins]) + prior)
        return by_cover, by_stock


def unexplained_share(sessions: Sessions) -> float:
    """Of the units that left their stocks, the share that no logged session bought."""
    rows = np.flatnonzero(np.isfinite(sessions.left))
    if sessions.log.stock is None or not len(rows):
        return 0.0
    rows = rows[np.argsort(sessions.log.stock.codes[rows], kind="stable")]
    same = np.diff(sessions.log.stock.codes[rows]) == 0
    gone = -np.diff(sessions.left[rows])[same].sum()
    return float(1 - sessions.log.quantity[rows[:-1]][same].sum() / gone) if gone > 0 else 0.0


@compiled
def _fill_bids(
    bids: np.ndarray,
    value: np.ndarray,
    log_levels: np.ndarray,
    ends: np.ndarray,
    most: np.ndarray,
    left: np.ndarray,
    demand: np.ndarray,
    margin: np.ndarray,
    tail: np.ndarray,
    tail_steps: np.ndarray,
    stock_sells: np.ndarray,
    sells: np.ndarray,
    asks: np.ndarray,
    factors: np.ndarray,
    least_lot: float,
) -> None:
    """Policy evaluation backwards through each stock's sessions, for each factor on demand.

    `bids` is [factors, sessions]. `value` is working space: V by lots left, in money per unit of a lot.
    """
    start = 0
    for stock in range(len(ends)):
        end, lot = ends[stock], max(least_lot, most[stock] / MAX_LEVELS)
        levels, wanted, mean_margin = int(np.ceil(most[stock] / lot)) + 1, 0.0, 0.0
        value[: levels + 1] = 0.0
        for row in range(start, end):
            mean_margin += margin[row] / (end - start)
        for row in range(end + tail_steps[stock] - 1, start - 1, -1):
            if row >= end:
                units, price = tail[stock] / tail_steps[stock], mean_margin
            else:
                units, price, lots = demand[row], margin[row], max(left[row] / lot, 1.0)
                low, above = int(lots), lots % 1
                for k in range(len(factors) if left[row] > 0 else 0):
                    bids[k, row] = (1 - above) * (value[low, k] - value[low - 1, k])
                    bids[k, row] += above * (value[low + 1, k] - value[low, k])
            log_wanted = np.log((wanted + least_lot / 2) / lot)
            for level in range(levels, 0, -1):
                cover = (log_levels[level - 1] - log_wanted) / COVER_STEP + COVER_BINS / 2
                at = int(min(max(cover, 0), COVER_BINS - 1))
                chance = units * stock_sells[stock] * sells[at] / lot
                for k in range(len(factors)):
                    gain = price * asks[at] - (value[level, k] - value[level - 1, k])
                    value[level, k] += min(chance * factors[k], 1.0) * gain
            wanted += units
        start = end
