"""Value every offer for a batch of sessions, under draws from the posterior.

score = sampled revenue + lambda x risk-adjusted slack - rent on the offer's escrow

Scores are in units of a typical session's, so that bonuses and rents suit any campaign.
"""

from collections.abc import Iterator

import numpy as np

from offerpilot.models.layer import Beliefs, chance
from offerpilot.models.model import BAND_WEIGHTS, Model

DRAWS = 16
WIDTH = 0.3  # the usage floor and a moving lambda explore too, so draws of full width only cost revenue

# For one session: scores [draws, offers], and lambda; then for each offer the chance of a
# purchase, the expected units, the expected slack and the risk-adjusted slack.
Valuation = tuple[np.ndarray, float, list[float], list[float], list[int], list[float]]


class Scorer:
    """Holds one set of draws, so that the probabilities which the policy logs are exact, not estimated."""

    def __init__(self, model: Model, beliefs: Beliefs, rng: np.random.Generator) -> None:
        self.model, self.beliefs = model, beliefs.pruned()
        self.draws = self.beliefs.purchase.draws(rng, DRAWS, WIDTH)
        self.prices = np.array(model.campaign.exact_prices, float)
        self.margins = self.prices - model.campaign.exact_floor
        self.escrows = np.array(model.campaign.escrows, float)
        # A typical score spans what the dearest offer earns from an average session and the cheapest risks.
        basket, demand = model.quantities(np.exp(model.centre[1])), max(beliefs.demand, 1e-9)
        self.typical_revenue, self.typical_gain = demand * self.prices.max(), demand * self.margins.max()
        self.typical_loss = basket * self.margins.min()
        self.typical_weights = BAND_WEIGHTS * demand / (basket @ BAND_WEIGHTS)

    def forecast(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Drawn chances of a purchase [sessions, offers, draws], and quantities [sessions, offers, bands]."""
        chances = chance(design.reshape(-1, design.shape[2]) @ self.draws)
        return chances.reshape(*design.shape[:2], DRAWS), self.model.quantities(self.beliefs.size(design))

    def value(self, design: np.ndarray, penalties: np.ndarray) -> Iterator[Valuation]:
        """`penalties` holds one `Penalty` per session."""
        lam, theta, rent = penalties.T[:, :, None]
        chances, bands = self.forecast(design)
        conversion, size = chances.sum(2) / DRAWS, bands @ BAND_WEIGHTS
        units = conversion * size
        theta = np.maximum(theta, 1e-30)
        adjusted = _risk_adjusted(bands * self.margins[:, None], theta[:, :, None]) @ BAND_WEIGHTS
        at_risk = -_risk_adjusted(self.typical_loss, theta) @ self.typical_weights
        typical = self.typical_revenue + lam * (at_risk[:, None] + self.typical_gain)
        worth, cost = (size * self.prices + lam * adjusted) / typical, rent * self.escrows
        scores = (chances * worth[:, :, None] - cost[:, :, None]).transpose(0, 2, 1).copy()
        expected = np.floor(units * self.margins).astype(np.int64)
        tables = lam[:, 0], conversion, units, expected, conversion * adjusted
        return zip(scores, *(table.tolist() for table in tables), strict=True)


def _risk_adjusted(slack: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """(1 - exp(-theta g)) / theta: plain slack as theta nears 0, else a large loss weighs extra."""
    return np.expm1(slack * -theta) / -theta
