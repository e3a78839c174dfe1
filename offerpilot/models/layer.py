"""The online Bayesian layer: two linear models on the design rows of `design.py`.

Purchases are logistic and quantities log-linear. Each has a Gaussian posterior (a Laplace approximation,
updated by one Newton step a batch) over weights that drift as random walks.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from offerpilot.models.gaussian import Gaussian

STEP = 256  # rows per Newton step
LOG_LIMIT = 30.0  # keeps every exponential finite
DEMAND_MEMORY = 2_000  # sessions
SHOCK_SDS = 3.0  # a batch whose purchases are further than this from expectation is a shock
SHOCK_STEP = 1.5  # the most that such a batch moves the log odds by
LARGE_RATIO = 2.0  # purchases that average more than this times their expectation get a damped step
# The priors of terms in depth are for prices that span this share of their middle, either way.
USUAL_PRICE_SPREAD = 0.09
COLD_WIDTH = 2.0  # with no history, the level and the common response to price are this much less certain


class Prior(NamedTuple):
    mean: float | tuple[float, float]  # a pair is for the purchase score and the quantity score
    sd: float | tuple[float, float]
    drift: float  # variance gained per session
    nil_odds: float  # of having no effect at all


# Standard deviations, which only need the right order of magnitude.
UNKNOWN = 1.0  # a factor of e either way
STRONG, MODERATE, WEAK, FAINT = 0.5, 0.3, 0.1, 0.05
FIXED = 0.001  # the term belongs to the other model
# Drift. The level moves with demand, by about 0.2 in 1,000 sessions; a sudden change is `nowcast`'s job.
LEVEL_DRIFT = 5e-5
RESPONSE_DRIFT = 1e-7  # 0.1 in 100,000 sessions
SLOW_DRIFT = 2e-8  # just enough that no weight is ever frozen
# Odds against a term. Doubtful ones would steer offers by their noise, so they must earn their place.
SURE, EVEN, DOUBTFUL, UNLIKELY = 0, 1, 3, 10
USUAL_RESPONSE = 0.2  # log odds per unit of depth, a price elasticity of about 2

PURCHASE_PRIORS = {
    "level": Prior(0.0, UNKNOWN, LEVEL_DRIFT, SURE),
    "scores": Prior((1.0, 0.0), (MODERATE, WEAK), SLOW_DRIFT, SURE),  # the trees are calibrated
    "covariates": Prior(0.0, STRONG, SLOW_DRIFT, EVEN),
    "bends": Prior(0.0, MODERATE, SLOW_DRIFT, DOUBTFUL),
    "depth": Prior(USUAL_RESPONSE, STRONG, RESPONSE_DRIFT, SURE),
    "depth by scores": Prior(0.0, WEAK, SLOW_DRIFT, UNLIKELY),
    "depth by covariates": Prior(0.0, MODERATE, SLOW_DRIFT, DOUBTFUL),
    "trees by offer": Prior(0.0, (STRONG, FIXED), SLOW_DRIFT, DOUBTFUL),  # few buyers make these noisy
    "offers": Prior(0.0, WEAK, SLOW_DRIFT, UNLIKELY),
}
QUANTITY_PRIORS = {
    "level": Prior(0.0, UNKNOWN, LEVEL_DRIFT / 5, SURE),
    "scores": Prior((0.0, 1.0), (FAINT, MODERATE), SLOW_DRIFT, SURE),
    "covariates": Prior(0.0, WEAK, SLOW_DRIFT, SURE),
    "bends": Prior(0.0, WEAK, 0.0, DOUBTFUL),
    "depth": Prior(0.0, WEAK, SLOW_DRIFT, DOUBTFUL),
    "depth by scores": Prior(0.0, FIXED, 0.0, SURE),
    "depth by covariates": Prior(0.0, FIXED, 0.0, SURE),
    "trees by offer": Prior(0.0, (FIXED, STRONG), SLOW_DRIFT, DOUBTFUL),
    "offers": Prior(0.0, FAINT, 0.0, UNLIKELY),
}


def logistic(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(-logits, LOG_LIMIT)))


def _gaussian(
    priors: dict[str, Prior], level: float, sizes: tuple[int, ...], spread: float, cold: bool
) -> Gaussian:
    columns = []
    for (name, prior), size in zip(priors.items(), sizes, strict=True):
        scale = spread / USUAL_PRICE_SPREAD if name.startswith("depth") else 1.0
        width = COLD_WIDTH if cold and name in ("level", "depth") else 1.0
        factors = scale, scale * width, scale**2, 1
        columns.append([np.broadcast_to(value, size) * by for value, by in zip(prior, factors, strict=True)])
    mean, sd, drift, odds = (np.concatenate(column).astype(float) for column in zip(*columns, strict=True))
    mean[0] = level
    return Gaussian.prior(mean, sd, drift, odds)


@dataclass(frozen=True)
class Posterior:
    """All that is learned while serving: who buys, and how much."""

    purchase: Gaussian
    quantity: Gaussian
    dispersion: float  # variance of a purchase's quantity over its expected quantity
    demand: float  # recent units sold per session
    sessions: int = 0

    @classmethod
    def prior(
        cls, centre: np.ndarray, dispersion: float, covariates: int, offers: int, spread: float, cold: bool
    ) -> Posterior:
        """`centre` is the two levels, and `spread` half the range of prices over their middle."""
        sizes = (1, 2, covariates, covariates, 1, 2, covariates, 2, offers)
        return cls(
            _gaussian(PURCHASE_PRIORS, centre[0], sizes, spread, cold),
            _gaussian(QUANTITY_PRIORS, centre[1], sizes, spread, cold),
            dispersion,
            float(logistic(centre[0]) * np.exp(centre[1])),
        )

    def pruned(self) -> Posterior:
        """The posterior to act on. Learning goes on from the full one, so a pruned term can come back."""
        return replace(self, purchase=self.purchase.pruned(), quantity=self.quantity.pruned())

    def conversion(self, rows: np.ndarray) -> np.ndarray:
        return logistic(rows @ self.purchase.mean)

    def size(self, rows: np.ndarray) -> np.ndarray:
        """Expected quantity given a purchase, before any cap."""
        return np.exp((rows @ self.quantity.mean).clip(-LOG_LIMIT, LOG_LIMIT))

    def learn(self, rows: np.ndarray, quantity: np.ndarray, *, late: bool = False) -> Posterior:
        """The posterior after these sessions, given the design row of the offer that each was shown.

        Sessions must come in the order they were decided: buyers answer sooner than the silent expire,
        so the order of arrival flatters demand. `late` marks purchases already learned as declines.
        """
        posterior = self
        for start in range(0, len(rows), STEP):
            part = slice(start, start + STEP)
            posterior = posterior._step(rows[part].astype(float), quantity[part], late)
        return posterior

    def _step(self, rows: np.ndarray, quantity: np.ndarray, late: bool) -> Posterior:
        count = 0 if late else len(rows)
        bought = quantity > 0
        # A logistic model's curvature ignores the outcome, so turning a decline into a purchase adds 1
        # to its gradient and nothing else.
        likely = np.zeros(len(rows)) if late else self.conversion(rows)
        errors, weights = bought - likely, likely * (1 - likely)
        # After a shock, a plain Newton step would overshoot and then swing to and fro.
        shock = 0.0 if late else (abs(errors.sum()) - SHOCK_SDS * math.sqrt(weights.sum())) / len(rows)
        curvature = (rows.T * np.maximum(weights, shock / SHOCK_STEP)) @ rows
        purchase = self.purchase.aged(count).updated(errors @ rows, curvature)
        amount = self.quantity.aged(count)
        if len(buyers := rows[bought]):  # Gamma quasi-likelihood
            ratio = quantity[bought] / self.size(buyers)
            curvature = max(1, ratio.sum() / len(ratio) / LARGE_RATIO) * buyers.T @ buyers
            amount = amount.updated((ratio - 1) @ buyers / self.dispersion, curvature / self.dispersion)
        demand = self.demand + (quantity.sum() - count * self.demand) / DEMAND_MEMORY
        return Posterior(purchase, amount, self.dispersion, float(demand), self.sessions + count)
