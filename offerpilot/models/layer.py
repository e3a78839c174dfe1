"""The online Bayesian layer: two linear models on top of the trees' calibrated scores.

Both read the same design row for a session and an offer:

    context   1, purchase score, quantity score, traits
    response  the offer's depth of discount times each context term
    offer     what the trees add for this offer (purchase, quantity), then one indicator per offer
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from offerpilot.models.posterior import Posterior

STEP = 64  # rows per Newton step
LOGIT_LIMIT = 20.0

# Per kind of term: prior mean, prior sd, and variance gained per session. The level moves fastest,
# because demand does, and because an error in it shifts every offer alike and so costs little.
PURCHASE_TERMS = {
    "level": (0.0, 1.0, 1.5e-4),
    "scores": ((1.0, 0.0), (0.3, 0.1), 1e-7),
    "traits": (0.0, 0.3, 1e-7),
    "depth": (0.2, 0.4, 3e-6),
    "depth by scores": (0.0, 0.05, 2e-8),
    "depth by traits": (0.0, 0.15, 2e-7),
    "trees by offer": ((0.3, 0.0), (0.3, 0.001), 1e-7),
    "offers": (0.0, 0.07, 1e-7),
}
QUANTITY_TERMS = {
    "level": (0.0, 1.0, 1e-5),
    "scores": ((0.0, 1.0), (0.05, 0.3), 1e-8),
    "traits": (0.0, 0.15, 1e-8),
    "depth": (0.0, 0.05, 2e-8),
    "depth by scores": (0.0, 0.01, 0.0),
    "depth by traits": (0.0, 0.01, 0.0),
    "trees by offer": ((0.0, 0.3), (0.001, 0.3), 1e-8),
    "offers": (0.0, 0.02, 1e-8),
}


def design(scores: np.ndarray, traits: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """[sessions, offers, terms], from centred tree scores shaped [sessions, offers, 2]."""
    sessions, offers, _ = scores.shape
    width = 3 + traits.shape[1]
    overall = scores.sum(1, keepdims=True) / offers
    rows = np.empty((sessions, offers, 2 * width + 2 + offers), np.float32)
    rows[:, :, 0] = 1
    rows[:, :, 1:3] = overall
    rows[:, :, 3:width] = traits[:, None]
    rows[:, :, width : 2 * width] = rows[:, :, :width] * depths[:, None]
    rows[:, :, 2 * width : -offers] = scores - overall
    rows[:, :, -offers:] = np.eye(offers)
    return rows


def _prior(terms: dict, level: float, traits: int, offers: int) -> Posterior:
    sizes = (1, 2, traits, 1, 2, traits, 2, offers)
    mean, sd, drift = (
        np.concatenate([np.broadcast_to(value, size) for value, size in zip(values, sizes, strict=True)])
        for values in zip(*terms.values(), strict=True)
    )
    mean[0] = level
    return Posterior.prior(mean, sd, drift)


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
            float(expit(centre[0]) * np.exp(centre[1])),
        )

    def conversion(self, rows: np.ndarray) -> np.ndarray:
        return expit((rows @ self.purchase.mean).clip(-LOGIT_LIMIT, LOGIT_LIMIT))

    def size(self, rows: np.ndarray) -> np.ndarray:
        """Expected quantity given a purchase, before the campaign's cap."""
        return np.exp((rows @ self.quantity.mean).clip(-LOGIT_LIMIT, 30))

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
        chance = np.zeros(len(rows)) if late else self.conversion(rows)
        purchase = self.purchase.aged(count).updated(rows, bought - chance, chance * (1 - chance))
        amount = self.quantity.aged(count)
        if bought.any():
            # Gamma quasi-likelihood. The larger of the expected and observed curvature damps the step
            # after a purchase far above what was expected.
            ratio = quantity[bought] / self.size(rows[bought])
            curvature = np.full(len(ratio), max(1, ratio.mean() / 2))
            amount = amount.updated(rows[bought], (ratio - 1) / self.dispersion, curvature / self.dispersion)
        demand = self.demand + (quantity.sum() - count * self.demand) / 2_000
        return Beliefs(purchase, amount, self.dispersion, float(demand), self.sessions + count)
