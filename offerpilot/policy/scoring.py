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
        self.demand = max(beliefs.demand, 1e-9)
        self.dearest, self.spread = float(self.prices.max()), float(np.ptp(self.prices))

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
        # A buyer's risk-adjusted slack, (1 - E exp(-theta g)) / theta, weighs a large loss above its mean.
        # It is plain slack as theta nears 0.
        theta = np.maximum(theta, 1e-30)
        adjusted = np.expm1(bands * (-theta * self.margins)[:, :, None]) @ BAND_WEIGHTS / -theta
        typical = self.demand * (self.dearest + lam * self.spread)
        worth, cost = (size * self.prices + lam * adjusted) / typical, rent * self.escrows
        scores = (chances * worth[:, :, None] - cost[:, :, None]).transpose(0, 2, 1).copy()
        expected = np.floor(units * self.margins).astype(np.int64)
        tables = lam[:, 0], conversion, units, expected, conversion * adjusted
        return zip(scores, *(table.tolist() for table in tables), strict=True)
