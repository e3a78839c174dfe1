"""A log as the models meet it: each row with the price that was really shown."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.campaign.terms import Candidates
from offerpilot.models.design import PriceScale
from offerpilot.models.encoding import Encoder
from offerpilot.models.model import Model

if TYPE_CHECKING:
    from offerpilot.logs import Log

SAME_PRICE = 1e-3  # a price this close to the offer's own, in proportion, differs only by rounding
STRAY_PRICES = 0.005  # the share of rows at either end that does not stretch the scale of depth


@dataclass(frozen=True)
class History:
    """The sessions that saw an offer. Their candidates have one more column: the price that was shown."""

    rows: np.ndarray
    candidates: Candidates
    shown: np.ndarray  # the offer; that last column where it has since been repriced or retired
    accepted: np.ndarray  # units, supplied or not

    @classmethod
    def of(cls, campaign: Campaign, encoder: Encoder, log: Log) -> History:
        offers = len(campaign.offers)
        if (log.offer == offers).any():
            log = log[log.offer < offers]
        candidates = log.candidates(campaign)
        price = candidates.price[np.arange(len(log)), log.offer]
        shown = (
            price if log.price is None else np.where(np.isnan(log.price), price, log.price * campaign.scale)
        )
        if "list_price" not in encoder.terms and campaign.price_list.has_list_price:
            # One list price, maybe not today's: each offer stands at what it costs today.
            candidates = campaign.price_list.candidates(len(log), None, None, log.max_quantity)
            price = candidates.price[np.arange(len(log)), log.offer]
        same = (log.offer >= 0) & (np.abs(shown - price) <= SAME_PRICE * price)
        accepted = log.quantity if log.unfilled is None else log.quantity + log.unfilled
        return cls(
            encoder.from_log(log),
            candidates._replace(price=np.column_stack([candidates.price, np.where(same, price, shown)])),
            np.where(same, log.offer, offers),
            np.minimum(accepted, campaign.pricing.max_quantity),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | np.ndarray) -> History:
        return History(self.rows[rows], self.candidates.rows(rows), self.shown[rows], self.accepted[rows])

    def design(self, model: Model) -> np.ndarray:
        """The design row of what each session was shown."""
        return model.design(self.rows, self.candidates)[np.arange(len(self)), self.shown]

    def shares(self, reference: float) -> np.ndarray:
        """Each shown price as a share of `reference`, in exact money, or else of its own list price."""
        return self.candidates.price[:, -1] / (reference or self.candidates.list_price)


def price_scale(campaign: Campaign, history: History, log: Log, one_list_price: bool) -> PriceScale:
    """The span of the history's prices, or of the campaign's where the history tried only one."""
    default = campaign.price_list.default
    reference = default.list_price[0] if one_list_price else 0.0
    if one_list_price and log.list_price is not None and not np.isnan(log.list_price).all():
        reference = campaign.exact(np.nanmax(log.list_price))
    low = high = 0.0
    if len(history):
        low, high = np.quantile(history.shares(reference), [STRAY_PRICES, 1 - STRAY_PRICES])
    if high - low <= SAME_PRICE * high:
        own = default.price[0] / (reference or default.list_price[0])
        low, high = own.min(), own.max()
    return PriceScale(float(high + low) / 2, float(high - low) / 2 or 1.0, float(reference) / campaign.scale)
