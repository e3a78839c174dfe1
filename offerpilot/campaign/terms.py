"""Candidates: what each offer would be for each session. Prices are read from a campaign here alone."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from offerpilot.campaign.file import Campaign

SHARE_DIGITS = 12  # so that 1 - 0.45 and a floor_share of 0.55 give one price


class Candidates(NamedTuple):
    """A row per session. Money is per unit and exact: whole multiples of 1 / `Campaign.scale`."""

    price: np.ndarray  # [sessions, offers]
    cap: np.ndarray  # [sessions, offers]: the most units in one sale, and 0 where the offer is not eligible
    list_price: np.ndarray  # the dearest offer's price where there is no list price
    floor: np.ndarray
    cost: np.ndarray
    max_quantity: np.ndarray  # the session's own cap, before any offer's

    def rows(self, chosen: slice | np.ndarray) -> Candidates:
        return Candidates(*(column[chosen] for column in self))


class PriceList:
    """A campaign's prices, and the builder of its candidates."""

    def __init__(self, campaign: Campaign) -> None:
        pricing, offers = campaign.pricing, campaign.offers
        self.scale = campaign.scale
        self.follows_list = np.array([offer.discount is not None for offer in offers])
        self._shares = (
            np.array([round(1 - (o.discount or 0), SHARE_DIGITS) for o in offers]) * self.follows_list
        )
        self._fixed = np.array([offer.price or 0.0 for offer in offers])
        self._caps = np.array([offer.max_quantity or pricing.max_quantity for offer in offers], float)
        self._pricing = pricing
        self.has_list_price = pricing.list_price is not None
        # Without a default, each session must bring its own; 1 only stands in for the campaign's checks.
        relative = self.follows_list.any() or pricing.floor_share or campaign.budget
        self.needs_list_price = bool(relative) and not self.has_list_price
        self._list_price = pricing.list_price or max(self._fixed.max(), pricing.floor or 0) or 1.0
        self.default = self.candidates(1)

    def candidates(
        self,
        sessions: int,
        list_price: np.ndarray | None = None,
        unit_cost: np.ndarray | None = None,
        max_quantity: np.ndarray | None = None,
        eligible: np.ndarray | None = None,
    ) -> Candidates:
        """Terms are one value a session, in the campaign's currency; None and NaN take the campaign's own.

        `eligible` is a mask, [sessions, offers].
        """
        pricing = self._pricing
        listed = _filled(sessions, list_price, self._list_price)
        most = np.fmin(_filled(sessions, max_quantity, np.inf), pricing.max_quantity)
        cap = np.minimum(most[:, None], self._caps)
        return Candidates(
            self._exact(listed[:, None] * self._shares + self._fixed),
            cap if eligible is None else cap * eligible,
            self._exact(listed),
            self._exact(listed * (pricing.floor_share or 0) + (pricing.floor or 0)),
            self._exact(_filled(sessions, unit_cost, pricing.unit_cost)),
            most,
        )

    def _exact(self, money: np.ndarray) -> np.ndarray:
        return np.rint(money * self.scale)


def _filled(sessions: int, given: np.ndarray | None, default: float) -> np.ndarray:
    return np.full(sessions, float(default)) if given is None else np.where(np.isnan(given), default, given)
