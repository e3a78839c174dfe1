"""The estimators. With r a session's revenue, w the target's probability of the logged offer over its
propensity, q the model's revenue at the logged offer and m the model's revenue under the target:

    ips                 mean of w r
    snips               sum of w r over sum of w
    rejection_sampling  mean of r over sessions accepted in proportion to w
    model_conditional   mean of m
    doubly_robust       mean of m + w (r - q)

For the doubly robust value, w is capped softly at the cube root of the number of sessions: a little more
trust in the model buys much less noise, and the trust fades as logs grow. Its interval, and so the verdict,
caps w only at the square root, and counts any weight that this takes away beyond luck as unsupported.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from offerpilot.offline_eval.evidence import Evidence
from offerpilot.offline_eval.intervals import Estimate, Sums

ESTIMATORS = ("rejection_sampling", "doubly_robust", "model_conditional", "ips", "snips")
ENVELOPE_QUANTILE = 0.9
SHORTFALL_ERRORS = 3.0  # standard errors by which the mean weight may miss 1 through luck
WEIGHT_TOLERANCE = 0.03
SELECTION_LEFT = 0.1


class Target(NamedTuple):
    """A policy as the estimators see it, for each session."""

    weight: np.ndarray
    modelled: np.ndarray  # expected revenue
    unsupported: np.ndarray  # chance of choosing an offer that the log would hardly ever show


@dataclass(frozen=True)
class Terms:
    """Builds the sums for one part of a period of `sessions` sessions."""

    evidence: Evidence
    sessions: int

    @cached_property
    def ones(self) -> np.ndarray:
        return np.ones(len(self.evidence.offer))

    @cached_property
    def _shown(self) -> np.ndarray:
        rewards = self.evidence.rewards
        return np.arange(0, rewards.size, rewards.shape[1]) + self.evidence.offer

    @cached_property
    def logged(self) -> Target:
        return Target(self.ones, self.evidence.rewards.take(self._shown), 0 * self.ones)

    def target(self, probabilities: np.ndarray) -> Target:
        return Target(
            probabilities.take(self._shown) / self.evidence.propensity,
            np.einsum("ij,ij->i", probabilities, self.evidence.rewards),
            np.einsum("ij,ij->i", probabilities, self.evidence.unsupported),
        )

    def fixed(self, offer: int) -> Target:
        seen = self.evidence
        return Target(
            (seen.offer == offer) / seen.propensity, seen.rewards[:, offer], seen.unsupported[:, offer]
        )

    def sums(self, y: np.ndarray, weight: np.ndarray, d: np.ndarray | None = None) -> Sums:
        return Sums.of(y, self.ones if d is None else d, weight, self.logged.modelled, self.evidence.cluster)

    def capped(self, target: Target, root: int) -> np.ndarray:
        """Weights bent to stay under this root of the number of sessions. Those up to 1 are left alone."""
        if target is self.logged:
            return target.weight
        return target.weight / np.sqrt(
            1 + np.maximum(target.weight - 1, 0) ** 2 / self.sessions ** (2 / root)
        )

    def doubly_robust(self, target: Target, less: Target | None = None) -> Sums:
        """The target's value or, session by session, its difference from another's."""
        weight, steady, modelled = self.capped(target, 2), self.capped(target, 3), target.modelled
        if less is not None:
            weight, steady = weight - self.capped(less, 2), steady - self.capped(less, 3)
            modelled = modelled - less.modelled
        residual = self.evidence.revenue - self.logged.modelled
        sums = self.sums(modelled + weight * residual, weight)
        return replace(sums, shift=float((steady - weight) @ residual))

    def robust(self, target: Target) -> dict[str, Sums]:
        """What a doubly robust estimate and its comparison with the baseline need."""
        seen = self.evidence
        sums = {
            "doubly_robust": self.doubly_robust(target),
            "difference": self.doubly_robust(target, self.logged),
            "model_conditional": self.sums(target.modelled, self.ones),
            "weight": self.sums(self.capped(target, 2), self.ones),
            "unsupported": self.sums(target.unsupported.astype(float), self.ones),
        }
        if seen.share is not None and target is not self.logged:
            # The estimate that would do, had the offers been shown without regard to the customer.
            weight = target.weight * seen.propensity / seen.share
            sums["unadjusted"] = self.sums(weight * seen.revenue, weight, weight)
        return sums

    def weighted(self, target: Target, accepted: np.ndarray) -> dict[str, Sums]:
        """The estimators that use real outcomes alone."""
        revenue, weight = self.evidence.revenue, target.weight
        return {
            "baseline": self.sums(revenue, self.ones),
            "ips": self.sums(weight * revenue, weight),
            "snips": self.sums(weight * revenue, weight, weight),
            "rejection_sampling": self.sums(accepted * revenue, accepted, accepted),
        }


def accept(weight: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rejection sampling: 0 for a rejected session, and otherwise what the accepted one counts for.

    A session is accepted with probability weight / envelope. One freak weight as the envelope would reject
    nearly everything, so it is a high quantile, and a session above it counts for more, which avoids bias.
    """
    sample = np.sort(weight[:: max(1, len(weight) // 4_000)])
    mass = sample.cumsum()
    envelope = sample[np.searchsorted(mass, ENVELOPE_QUANTILE * mass[-1])]
    return (rng.random(len(weight)) * envelope < weight) * np.maximum(weight, envelope)


def merged(parts: list[dict[str, Sums]]) -> dict[str, Sums]:
    return {name: sum((part[name] for part in parts[1:]), first) for name, first in parts[0].items()}


def large_purchase(revenue: np.ndarray, most: float) -> float:
    """The size of the purchases that make up revenue's variance; `most` where none was seen."""
    spent = revenue[revenue > 0]
    return float(spent**2 @ spent / (spent @ spent)) if len(spent) else most


@dataclass(frozen=True)
class Reading:
    """Estimates from the sums over the whole period."""

    sums: dict[str, Sums]
    spend: float  # from `large_purchase`

    @cached_property
    def weights_add_up(self) -> bool:
        """Where propensities are right and the log covers the target's choices, weights average 1."""
        weight = self.sums["weight"]
        return abs(weight.value - 1) <= max(SHORTFALL_ERRORS * weight.se, WEIGHT_TOLERANCE)

    @property
    def overweight(self) -> bool:
        return not self.weights_add_up and self.sums["weight"].value > 1

    @cached_property
    def unsupported(self) -> float:
        """The share of the target's decisions that only the model can speak for."""
        shortfall = 0.0 if self.weights_add_up else 1 - self.sums["weight"].value
        return min(max(self.sums["unsupported"].value, shortfall), 1.0)

    @cached_property
    def doubt(self) -> float:
        """What intervals widen by, beyond chance.

        Unsupported decisions might earn nothing, or twice the usual. Estimated propensities remove most of
        the old policy's choice of customers and never all, so part of what they removed may be left.
        """
        robust = self.sums["doubly_robust"].value
        unadjusted = self.sums.get("unadjusted")
        removed = abs(unadjusted.value - robust) if unadjusted and unadjusted.d else 0.0
        return self.unsupported * max(self.sums["model_conditional"].value, robust) + SELECTION_LEFT * removed

    def difference(self, name: str = "difference") -> Estimate:
        return self.sums[name].estimate(self.spend).widened(self.doubt)

    def value(self, name: str) -> Estimate:
        own = self.difference(name)
        if name == "model_conditional" or "unadjusted" in self.sums or not self.sums[name].squares:
            # An estimate's own spread misses the error of a model that it trusts, of rewards or of
            # propensities, and says nothing where no session has weight.
            robust = self.difference("doubly_robust")
            own = Estimate(own.value, min(own.low, robust.low), max(own.high, robust.high))
        return own.at_least(0.0)
