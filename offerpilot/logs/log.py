"""The sessions that training and evaluation work on."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.campaign.terms import Candidates
from offerpilot.tables import Labels

RETIRED = -1  # an offer that the campaign no longer has; its rows still teach the response to price
# The optional columns that have one name under [log], in an archive and in a `Log`.
TERMS = ("list_price", "unit_cost", "max_quantity", "eligible", "stock", "stock_left", "stock_to_come")


@dataclass(frozen=True, eq=False)
class Log:
    """Sessions, oldest first, with features in the campaign's order."""

    numeric: np.ndarray  # float32, sessions by features; NaN is missing
    categorical: list[Labels]
    offer: np.ndarray  # index into the campaign's offers; their count for no offer, and RETIRED
    quantity: np.ndarray  # units sold, net of refunds
    revenue: np.ndarray
    time: np.ndarray | None = None
    propensity: np.ndarray | None = None
    segment: Labels | None = None
    member: np.ndarray | None = None  # uint64 hash of the id; 0 is missing
    row: np.ndarray | None = None  # each session's row in the source, from 0
    notes: tuple[str, ...] = ()  # what the user should know of how the source was read
    # The terms of each session, in the campaign's currency. None and NaN stand for the campaign's own.
    price: np.ndarray | None = None  # per unit, as shown; set only for a repriced or retired offer
    list_price: np.ndarray | None = None
    unit_cost: np.ndarray | None = None
    max_quantity: np.ndarray | None = None
    eligible: np.ndarray | None = None  # bool, sessions by offers
    unfilled: np.ndarray | None = None  # units accepted that could not be supplied; never NaN
    stock: Labels | None = None  # missing for a session without one
    stock_left: np.ndarray | None = None
    stock_to_come: np.ndarray | None = None
    session: np.ndarray | None = None  # hashed like `member`

    def __len__(self) -> int:
        return len(self.offer)

    def candidates(self, campaign: Campaign) -> Candidates:
        """What each offer would have been for each session, at the campaign's present prices."""
        terms = self.list_price, self.unit_cost, self.max_quantity, self.eligible
        return campaign.price_list.candidates(len(self), *terms)

    def __getitem__(self, rows: slice | np.ndarray) -> Log:
        return Log(*(pick(getattr(self, field.name), rows) for field in fields(self)))


def pick(value: Any, rows: slice | np.ndarray) -> Any:
    """Some rows of one of a log's fields."""
    if isinstance(value, list):
        return [labels[rows] for labels in value]
    return value[rows] if isinstance(value, np.ndarray | Labels) else value
