"""The online Bayesian layer: two linear models on top of the trees' calibrated scores.

Both read the same design row for a session and an offer:

    context   1, purchase score, quantity score, traits, and each trait's bend: its bounded form less itself
    response  the offer's depth of discount times 1, the two scores and the bounded traits
    offer     what the trees add for this offer (purchase, quantity), then one indicator per offer
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from offerpilot.models.posterior import Posterior

STEP = 128  # rows per Newton step
LOG_LIMIT = 30.0  # keeps every exponential finite

# Per kind of term: prior mean, prior sd, variance gained per session, and prior odds of being nil.
# The level drifts fastest: demand does, and an error in it shifts every offer alike and so costs little.
PURCHASE_TERMS = {
    "level": (0.0, 1.0, 2e-4, 0),
    "scores": ((1.0, 0.0), (0.3, 0.1), 2e-8, 0),
    "traits": (0.0, 0.5, 2e-8, 1),
    "bends": (0.0, 0.3, 1e-8, 2),
    "depth": (0.2, 0.4, 1e-7, 0),
    "depth by scores": (0.0, 0.1, 1e-8, 10),
    "depth by traits": (0.0, 0.25, 3e-8, 3),
    "trees by offer": (0.0, (0.5, 0.001), 1e-8, 3),
    "offers": (0.0, 0.15, 1e-8, 10),
}
QUANTITY_TERMS = {
    "level": (0.0, 1.0, 1e-5, 0),
    "scores": ((0.0, 1.0), (0.05, 0.3), 1e-8, 0),
    "traits": (0.0, 0.15, 1e-8, 0),
    "bends": (0.0, 0.1, 0.0, 2),
    "depth": (0.0, 0.1, 1e-8, 3),
    "depth by scores": (0.0, 0.001, 0.0, 0),
    "depth by traits": (0.0, 0.001, 0.0, 0),
    "trees by offer": (0.0, (0.001, 0.5), 1e-8, 3),
    "offers": (0.0, 0.05, 1e-9, 10),
}


def chance(logits: np.ndarray) -> np.ndarray:
    """The logistic function; several times faster than SciPy's on a batch of draws."""
    return 1 / (1 + np.exp(np.minimum(-logits, LOG_LIMIT)))


def design(scores: np.ndarray, traits: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """[sessions, offers, terms], from centred tree scores shaped [sessions, offers, 2]."""
    sessions, offers, _ = scores.shape
    overall = scores.sum(1) / offers
    # A response to price levels off, and extreme members, who spend the most, must not be extrapolated to.
    bounded = 1.5 * np.tanh(1.2 * traits)
    context = np.concatenate([np.ones((sessions, 1)), overall, traits, bounded - traits], axis=1)
    response = np.concatenate([context[:, :3], bounded], axis=1)
    first, last = context.shape[1], context.shape[1] + response.shape[1]
    rows = np.empty((sessions, offers, last + 2 + offers), np.float32)
    rows[:, :, :first] = context[:, None]
    rows[:, :, first:last] = response[:, None] * depths[:, None]
    rows[:, :, last:-offers] = scores - overall[:, None]
    rows[:, :, -offers:] = np.eye(offers)
    return rows


def _prior(terms: dict, level: float, traits: int, offers: int) -> Posterior:
    sizes = (1, 2, traits, traits, 1, 2, traits, 2, offers)
    mean, sd, drift, odds = (
        np.concatenate([np.broadcast_to(value, size) for value, size in zip(values, sizes, strict=True)])
        for values in zip(*terms.values(), strict=True)
    )
    mean[0] = level
    return Posterior.prior(mean, sd, drift, odds)


@dataclass(frozen=True)
class Beliefs:
    """All that is learned while serving: who buys, and how much."""

    purchase: Posterior
    quantity: Posterior
    dispersion: float  # variance of a purchase's quantity over its expected quantity
    demand: float  # recent units sold per session
    sessions: int = 0

    @classmethod
    def prior(cls, centre: np.ndarray, dispersion: float, traits: int, offers: int) -> "Beliefs":
        return cls(
            _prior(PURCHASE_TERMS, centre[0], traits, offers),
            _prior(QUANTITY_TERMS, centre[1], traits, offers),
            dispersion,
            float(chance(centre[0]) * np.exp(centre[1])),
        )

    def pruned(self) -> "Beliefs":
        """The beliefs to act on. Learning goes on from the full ones, so a pruned term can come back."""
        return replace(self, purchase=self.purchase.pruned(), quantity=self.quantity.pruned())

    def conversion(self, rows: np.ndarray) -> np.ndarray:
        return chance(rows @ self.purchase.mean)

    def size(self, rows: np.ndarray) -> np.ndarray:
        """Expected quantity given a purchase, before the campaign's cap."""
        return np.exp((rows @ self.quantity.mean).clip(-LOG_LIMIT, LOG_LIMIT))

    def learn(self, rows: np.ndarray, quantity: np.ndarray, *, late: bool = False) -> "Beliefs":
        """Beliefs after these sessions, given the design row of the offer that each was shown.

        Sessions must come in the order they were decided: buyers answer sooner than the silent expire,
        so the order of arrival flatters demand. `late` marks purchases already learned as declines.
        """
        beliefs = self
        for start in range(0, len(rows), STEP):
            part = slice(start, start + STEP)
            beliefs = beliefs._step(rows[part].astype(float), quantity[part], late)
        return beliefs

    def _step(self, rows: np.ndarray, quantity: np.ndarray, late: bool) -> "Beliefs":
        count = 0 if late else len(rows)
        bought = quantity > 0
        # A logistic model's curvature ignores the outcome, so turning a decline into a purchase adds 1
        # to its gradient and nothing else.
        likely = np.zeros(len(rows)) if late else self.conversion(rows)
        errors, weights = bought - likely, likely * (1 - likely)
        # After a shock far beyond chance, a plain Newton step would overshoot and then swing to and fro.
        shock = (abs(errors.sum()) - 3 * math.sqrt(weights.sum())) / len(rows)
        curvature = (rows.T * np.maximum(weights, shock / 1.5)) @ rows
        purchase = self.purchase.aged(count).updated(errors @ rows, curvature)
        amount = self.quantity.aged(count)
        if len(buyers := rows[bought]):
            # Gamma quasi-likelihood. Extra curvature damps the step after purchases far above expectation.
            ratio = quantity[bought] / self.size(buyers)
            curvature = max(1, ratio.sum() / len(ratio) / 2) * buyers.T @ buyers
            amount = amount.updated((ratio - 1) @ buyers / self.dispersion, curvature / self.dispersion)
        demand = self.demand + (quantity.sum() - count * self.demand) / 2_000
        return Beliefs(purchase, amount, self.dispersion, float(demand), self.sessions + count)
