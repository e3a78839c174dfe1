"""A trained model: everything needed to value each offer for a session."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.campaign.terms import Candidates
from offerpilot.jit import laid_out
from offerpilot.models.calibration import Calibration
from offerpilot.models.design import CONSTANTS, Predictor, PriceScale, fill_designs, term_count
from offerpilot.models.encoding import Encoder
from offerpilot.models.layer import Posterior
from offerpilot.models.trees import Trees

# A purchase's quantity is described by its mean within each of these bands of rank, finer in the costly tail.
BANDS = np.array([0, 0.15, 0.3, 0.45, 0.6, 0.72, 0.82, 0.9, 0.95, 0.98, 0.995, 1])
BAND_WEIGHTS = np.diff(BANDS)


@dataclass(frozen=True)
class Model:
    campaign: Campaign
    encoder: Encoder
    purchase: Trees
    calibration: Calibration
    quantity: Trees
    ratios: np.ndarray  # quantity over expected quantity, in each of BANDS
    covariates: np.ndarray
    centre: np.ndarray  # the history's mean purchase and quantity score
    price_scale: PriceScale
    posterior: Posterior  # the online layer as the history left it
    example: dict[str, Any]  # a typical context
    trained_on: int | None = 0  # sessions; None where an earlier release did not count them
    trained_until: float | None = None  # the latest session's time, where the log had times
    version: str = ""

    @property
    def terms(self) -> int:
        return term_count(len(self.covariates), len(self.campaign.offers))

    def predictor(self) -> Predictor:
        """The form that compiled code reads. It holds working space, so threads must not share one."""
        prices, (middle, half_range, reference) = self.campaign.price_list, self.price_scale
        constants = (
            *self.centre,
            middle,
            half_range,
            self.campaign.exact(reference),
            prices.default.list_price[0],
        )
        places = len(self.campaign.offers) + 1
        return Predictor(
            self.purchase.forest,
            self.quantity.forest,
            np.array([self.calibration.scores, self.calibration.logits], float),
            self.covariates,
            prices.follows_list,
            np.array([constants], CONSTANTS),
            np.array([*range(places - 1), np.nan], np.float32),
            np.empty(places, np.float32),
            np.empty((2, places)),
        )

    def design(self, rows: np.ndarray, candidates: Candidates | None = None) -> np.ndarray:
        """The online layer's input, [sessions, offers, terms], by default at the campaign's own terms."""
        candidates = candidates or self.campaign.price_list.candidates(len(rows))
        designs = np.empty((*candidates.price.shape, self.terms), np.float32)
        rows, prices, list_prices = map(laid_out, (rows, candidates.price, candidates.list_price))
        fill_designs(self.predictor(), rows, prices, list_prices, designs)
        return designs

    def predict(
        self, design: np.ndarray, posterior: Posterior | None = None, cap: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The chance of a purchase and the expected quantity given one, for each design row."""
        posterior = (posterior or self.posterior).pruned()
        most = self.campaign.pricing.max_quantity if cap is None else cap[..., None]
        sizes = np.minimum(posterior.size(design)[..., None] * self.ratios, most)
        return posterior.conversion(design), sizes @ BAND_WEIGHTS
