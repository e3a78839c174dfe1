"""A trained model: everything needed to value each offer for a session."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.models import layer
from offerpilot.models.calibration import Calibration
from offerpilot.models.encoding import Encoder
from offerpilot.models.traits import Traits
from offerpilot.models.trees import Trees, with_offers

# A purchase's quantity is described by its mean within each of these bands of rank, finer in the costly tail.
BANDS = np.array([0, 0.15, 0.3, 0.45, 0.6, 0.72, 0.82, 0.9, 0.95, 0.98, 0.995, 1])
BAND_WEIGHTS = np.diff(BANDS)


def offer_depths(campaign: Campaign) -> np.ndarray:
    """Each offer's depth of discount, from -1 for the dearest to 1 for the cheapest."""
    prices = np.array(campaign.prices)
    return (prices.max() + prices.min() - 2 * prices) / (np.ptp(prices) or 1)


@dataclass(frozen=True)
class Model:
    campaign: Campaign
    encoder: Encoder
    purchase: Trees
    calibration: Calibration
    quantity: Trees
    ratios: np.ndarray  # quantity over expected quantity, in each of BANDS
    traits: Traits
    centre: np.ndarray  # the history's mean purchase and quantity score
    beliefs: layer.Beliefs  # the online layer as the history left it
    example: dict[str, Any]  # a typical context
    version: str = ""

    @cached_property
    def _depths(self) -> np.ndarray:
        return offer_depths(self.campaign)

    def design(self, rows: np.ndarray) -> np.ndarray:
        """The online layer's float32 input, [sessions, offers, terms], for rows from the encoder."""
        inputs = with_offers(rows, self._depths)
        scores = np.stack([self.calibration(self.purchase(inputs)), self.quantity(inputs)], axis=2)
        return layer.design(scores - self.centre, self.traits(rows), self._depths)

    def quantities(self, size: np.ndarray) -> np.ndarray:
        """What a buyer of this expected size takes in each band, along a new last axis."""
        return np.minimum(size[..., None] * self.ratios, self.campaign.pricing.max_quantity)

    def predict(
        self, design: np.ndarray, beliefs: layer.Beliefs | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The chance of a purchase and the expected quantity given one, for each design row."""
        beliefs = (beliefs or self.beliefs).pruned()
        return beliefs.conversion(design), self.quantities(beliefs.size(design)) @ BAND_WEIGHTS
