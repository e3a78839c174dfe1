"""What one decision is worked out on: its session, and an option for each candidate."""

from typing import Literal, NamedTuple

import numpy as np

from offerpilot.jit import Record, inner
from offerpilot.models.model import BAND_WEIGHTS

DRAWS = 16
DELAY_QUANTILES = 16
MAX_CONSTRAINTS = MAX_LEGS = 8
REASONS_EACH = 4  # a ruling is its constraint's number times this, plus the place of its reason
NO_OFFER = NO_STOCK = -1
ALLOWED, INELIGIBLE = -1, -2

# How a session is answered.
BANDIT = 0
SHADOW = 1  # the baseline, with the bandit's choice noted beside it
BASELINE = 2
FALLBACK = 3  # the dearest offer that can cost no account anything
REPORTED = 4  # the caller says that it showed `held`

# Money is exact and per unit, and times are in seconds.
GIVEN = [
    ("mode", "i8"),
    ("time", "f8"),
    ("left", "f8"),  # of its stock, or NO_STOCK
    ("to_come", "f8"),
    ("closes_at", "f8"),
    ("held", "i8"),  # the member's open offer, or outside the bandit the caller's baseline; or NO_OFFER
    ("held_price", "f8"),
    ("held_open", "i8"),  # rather than only sticky
    ("overflow", "i8"),  # its segment has no account, so nothing can be held for it
    ("uniform", "f8"),  # the random number that picks the offer
]
WORKING = [
    *((name, "f8") for name in ("list_price", "floor", "cost")),
    ("overdraws", "i8"),
    ("may_pass", "i8"),  # whether no offer is a choice
    # So far a unit sold at a price scores slope x price - intercept.
    ("slope", "f8"),
    ("intercept", "f8"),
    ("typical", "f8"),  # the size of an average session's score, which is the unit of fees
]
DECIDED = [
    ("offer", "i8"),
    ("reason", "i8"),
    ("price", "f8"),
    ("cap", "f8"),
    ("bookable", "f8"),  # a sale above a cap that was cut for want of slack has still happened
    ("expires", "f8"),
    ("propensity", "f8"),
    ("conversion", "f8"),
    ("units", "f8"),  # expected, counting declines
    ("penalty", "f8"),  # lambda: what a unit of slack is worth
    ("bid", "f8"),
    ("shadow", "i8"),
    ("short", "i8"),  # whether an offer is short of its share
    ("narrowed", "i8"),  # whether any offer was out of reach
]
SESSION = np.dtype(GIVEN + WORKING + DECIDED)

OPTION = np.dtype(
    [
        ("price", "f8"),
        ("cap", "f8"),
        ("full_cap", "f8"),
        ("barred", "i8"),  # a ruling that nothing overrides; or ALLOWED, or INELIGIBLE
        ("avoided", "i8"),  # a ruling that yields to a share that is due, and to a member's open offer
        ("due", "i8"),  # the ruling that demands this offer
        ("affordable", "f8"),  # how many such offers the accounts could hold
        ("conversion", "f8"),
        ("scale", "f8"),  # a buyer's expected quantity before the cap
        ("size", "f8"),  # and after it
        ("probability", "f8"),
        ("chances", "f4", DRAWS),
        ("charge", "f8", MAX_CONSTRAINTS),  # money that each constraint takes from the score of a purchase
        ("fee", "f8", MAX_CONSTRAINTS),  # typical scores that it takes whether or not there is one
        *((name, "f8", MAX_LEGS) for name in ("hold", "expected", "guarded", "pending")),  # as in a leg
    ]
)

# What every constraint may read. Each adds its own `STATE` to this record.
SHARED_STATE = [
    ("confirm", "i8"),
    ("offer_seconds", "f8"),
    ("lifetime", "f8"),  # with the grace period
    ("default_offer", "i8"),
    ("lag", "i8"),  # decisions that other workers may book before this one
    ("demand", "f8"),  # units sold per session
    ("basket", "f8"),  # an average buyer's `scale`
    ("ratios", "f8", len(BAND_WEIGHTS)),
    ("delays", "f8", DELAY_QUANTILES),  # of purchases, rising
    ("owners", "i8", MAX_LEGS),  # the constraint that each leg belongs to
]


class Accounts(NamedTuple):
    """A family of accounts: one for the campaign, or for each segment or stock, renewed each `period`."""

    prefix: str
    per: Literal["campaign", "segment", "stock"] = "campaign"
    period: float = 0.0
    most: int = 0  # that may exist at once; 0 for no limit

    def account(self, subject: object, now: float) -> str:
        """The name of the one for this segment or stock at this time."""
        name = self.prefix if self.per == "campaign" else f"{self.prefix}:{subject}"
        return f"{name}:{now // self.period * self.period:.0f}" if self.period else name


class Context(NamedTuple):
    """What a constraint's hooks work on."""

    state: Record
    session: Record
    options: np.ndarray
    legs: np.ndarray
    accounts: np.ndarray
    usage: Record


@inner
def ruling(constraint: int, reason: int) -> int:
    return constraint * REASONS_EACH + reason


@inner
def bar(option: Record, why: int) -> None:
    if option.barred == ALLOWED:
        option.barred = why


@inner
def still_to_come(state: Record, age: float) -> float:
    """The share of purchases that take longer than `age` to be reported."""
    later = 0
    for delay in state.delays:
        later += delay > age
    return later / DELAY_QUANTILES
