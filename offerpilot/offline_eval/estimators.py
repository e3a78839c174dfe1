"""The estimators. With r a session's reward, w the policy's probability of the logged offer over its
propensity, q the model's reward at the logged offer and m the model's reward under the policy:

    ips                 mean of w r
    snips               sum of w r over sum of w
    rejection_sampling  mean of r over sessions accepted in proportion to w
    model_conditional   mean of m
    doubly_robust       mean of m + w (r - q)

The reward is margin, which is revenue where there is no cost. With a stock, each unit is also charged its
bid price, and what the logged sales were charged is added back. No offer is known to earn nothing, so it
needs no support in the log. All but the model assume that the propensities are true, and so that nothing
outside them swayed both the offer and the purchase.

For the doubly robust value, w is capped softly at the cube root of the number of sessions: a little more
trust in the model buys much less noise, and the trust fades as logs grow. Its interval, and so the verdict,
caps w only at the square root, and counts any weight that this takes away beyond luck as unsupported.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from offerpilot.offline_eval.intervals import Sums
from offerpilot.offline_eval.nuisance import Predictions
from offerpilot.offline_eval.sessions import Sessions
from offerpilot.offline_eval.stock import Stocks

ESTIMATORS = ("rejection_sampling", "doubly_robust", "model_conditional", "ips", "snips")
ENVELOPE_QUANTILE, ENVELOPE_SAMPLE = 0.9, 4_000


class Scores(NamedTuple):
    """A policy's terms, for each session."""

    weight: np.ndarray
    capped: np.ndarray  # the weight, as the interval takes it
    no_offer: np.ndarray  # its probability
    unsupported: np.ndarray  # chance of an offer that the log would hardly ever show
    reward: np.ndarray  # real, less the bid price
    unit_reward: np.ndarray  # the reward in one unit of revenue
    charged: np.ndarray  # the bid price of the logged sale
    modelled: np.ndarray
    robust: np.ndarray  # the doubly robust term
    shift: np.ndarray  # what the tighter cap on weights adds to it
    leverage: np.ndarray  # what one more unit of revenue would add to it
    exposure: float = 0.0  # in all, the part of the lift that rests on bid prices


@dataclass(frozen=True)
class Estimators:
    """Scores policies on one part of a period of `period` sessions."""

    sessions: Sessions
    predictions: Predictions
    period: int

    @cached_property
    def units(self) -> np.ndarray:
        """Expected units, [sessions, offers], within what is left."""
        units, left = self.predictions.units, self.sessions.left
        if self.sessions.log.stock_left is None:
            return units
        return np.minimum(units, self.predictions.conversion * left[:, None])

    @cached_property
    def _margins(self) -> np.ndarray:
        return self.units * self.sessions.margin

    @cached_property
    def _logged_units(self) -> np.ndarray:
        return self.sessions.at_offer(self.units) * self.sessions.shown

    @cached_property
    def _price(self) -> np.ndarray:
        return self.sessions.at_offer(self.sessions.price)

    @cached_property
    def expected(self) -> np.ndarray:
        """The model's revenue at the logged offer."""
        return self._logged_units * self._price

    @cached_property
    def _stocks(self) -> Stocks | None:
        return None if np.isinf(self.sessions.left).all() else Stocks(self.sessions, self.predictions)

    @cached_property
    def logged(self) -> Scores:
        sessions = self.sessions
        ones, zeros, earned = np.ones(len(sessions)), np.zeros(len(sessions)), sessions.earned
        unit = 1 - sessions.cost / self._price
        modelled = self.expected * unit + earned * (1 - sessions.kept)
        return Scores(ones, ones, zeros, zeros, earned, unit, zeros, modelled, earned, zeros, unit)

    def score(self, probabilities: np.ndarray) -> Scores:
        """`probabilities` is [sessions, offers]. What a row lacks of 1 is the chance of no offer."""
        sessions, quantity, price = self.sessions, self.sessions.log.quantity, self._price
        bid, correction, exposure = self._stocks.bids(probabilities) if self._stocks else (0.0, 0.0, 0.0)
        weight = sessions.at_offer(probabilities) * sessions.shown / self.predictions.propensity
        capped, steady = self._capped(weight, 2), self._capped(weight, 3)
        charged, unit = bid * quantity, price - sessions.cost - bid
        reward = (sessions.earned - charged) * sessions.kept
        modelled = _dot(probabilities, self._margins) + charged
        if self._stocks:
            modelled -= bid * _dot(probabilities, self.units)
        residual = reward + correction * quantity * sessions.kept - (unit + correction) * self._logged_units
        return Scores(
            weight,
            capped,
            (1 - probabilities @ np.ones(probabilities.shape[1])).clip(0),
            _dot(probabilities, self.predictions.unsupported),
            reward,
            unit / price,
            charged,
            modelled,
            modelled + capped * residual,
            (steady - capped) * residual,
            (capped * (unit + correction) + bid) / price,
            exposure,
        )

    def _capped(self, weight: np.ndarray, root: int) -> np.ndarray:
        """Weights bent to stay under this root of the number of sessions. Those up to 1 are left alone."""
        return weight / np.sqrt(1 + np.maximum(weight - 1, 0) ** 2 / self.period ** (2 / root))

    def sums(self, y: np.ndarray, leverage: np.ndarray, d: np.ndarray | None = None) -> Sums:
        return Sums.mean(y, self.sessions.cluster, d).skewed(leverage, self.expected)

    def difference(self, policy: Scores, other: Scores) -> Sums:
        """The doubly robust difference between two policies, paired by session."""
        sums = self.sums(policy.robust - other.robust, policy.leverage - other.leverage)
        return replace(sums, shift=float(policy.shift.sum() - other.shift.sum()))

    def robust(self, policy: Scores) -> dict[str, Sums]:
        """What a doubly robust estimate, its comparison with the baseline and its checks need."""
        mass = policy.capped + policy.no_offer
        sums = {
            "doubly_robust": replace(
                self.sums(policy.robust, policy.leverage), shift=float(policy.shift.sum())
            ),
            "difference": self.difference(policy, self.logged),
            "model_conditional": self.sums(policy.modelled, self.logged.leverage),
            "weight": Sums.mean(mass, self.sessions.cluster),
            "matches": Sums.mean(policy.capped),
            "unsupported": Sums.mean(policy.unsupported),
            "exposure": Sums.mean(np.array([policy.exposure / self.period])),
        }
        if self.predictions.share is not None and policy is not self.logged:
            # The estimate that would do, had the offers been shown without regard to the customer.
            weight = policy.weight * self.predictions.propensity / self.predictions.share
            sums["unadjusted"] = Sums.mean(
                weight * policy.reward + policy.charged, d=weight + policy.no_offer
            )
        return sums

    def weighted(self, policy: Scores, accepted: np.ndarray) -> dict[str, Sums]:
        """The estimators that use real outcomes alone."""

        def mean(weight: np.ndarray, normalised: bool) -> Sums:
            total = weight + policy.no_offer if normalised else None
            return self.sums(weight * policy.reward + policy.charged, weight * policy.unit_reward, total)

        return {
            "ips": mean(policy.weight, False),
            "snips": mean(policy.weight, True),
            "rejection_sampling": mean(accepted, True),
        }


def _dot(probabilities: np.ndarray, table: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", probabilities, table)


def accept(weight: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rejection sampling: 0 for a rejected session, and otherwise what the accepted one counts for.

    A session is accepted with probability weight / envelope. One freak weight as the envelope would reject
    nearly everything, so it is a high quantile, and a session above it counts for more, which avoids bias.
    """
    sample = np.sort(weight[:: max(1, len(weight) // ENVELOPE_SAMPLE)])
    mass = sample.cumsum()
    envelope = sample[np.searchsorted(mass, ENVELOPE_QUANTILE * mass[-1])]
    return (rng.random(len(weight)) * envelope < weight) * np.maximum(weight, envelope)
