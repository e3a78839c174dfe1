"""The event stream, which the service writes and the sidecar archives, and the names of its Redis keys.

Each entry has three fields: `v` (FORMAT), `kind` and `data`, a JSON object. Times are seconds since
the epoch, and money is in the campaign's own currency.

A session has a `decision`, and then an `outcome` or an `expiry`. More outcomes may follow either: a
purchase after a decline or an expiry, and further purchases. Their amounts add up, less any `refund`.
Format 2 only adds kinds and fields to format 1, and lets a decision have no offer.

After a Redis fault it may have a second decision, which replaces the first; its decision may follow
its outcome or be absent; and its outcome may name another offer, which is then the one that was shown.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict
from urllib.parse import quote

import orjson

from offerpilot.errors import InputError

FORMAT = 2

Arm = Literal["bandit", "control", "shadow", "holdout"]


class DecisionEvent(TypedDict):
    session_id: str
    member_id: str | None
    time: float
    arm: Arm  # every arm but "bandit" was shown its baseline offer
    share: float  # the chance, at that time, that a member was in the bandit arm
    offer_id: str | None  # None is no offer
    price: float | None
    propensity: float  # of offer_id, given the arm
    probabilities: dict[str, float]  # by offer id; an offer left out had none, and no offer has the rest
    reason: str
    model: str
    context: dict[str, Any]  # the features in the campaign's order, then audit fields and `per`
    eligible: list[str] | None
    conversion: NotRequired[float]  # the policy's predicted chance of a purchase
    expected_quantity: NotRequired[float]
    penalty: NotRequired[float]  # lambda
    shadow_offer_id: NotRequired[str]  # what the bandit would have shown
    list_price: NotRequired[float]  # the session's, or else the campaign's
    unit_cost: NotRequired[float]  # likewise; absent where it is 0
    max_quantity: NotRequired[int]  # only where the request gave one
    stock: NotRequired[str]
    stock_left: NotRequired[int]
    stock_to_come: NotRequired[float]
    bid_price: NotRequired[float]
    why: NotRequired[str]  # see policy/explanation.py; absent where the policy did not run


class OutcomeEvent(TypedDict):
    session_id: str
    time: float
    offer_id: str | None
    quantity: int
    revenue: float
    late: bool
    purchase_id: NotRequired[str]
    unfilled: NotRequired[int]
    confirmed: NotRequired[bool]  # true if it came through /accept


class RefundEvent(TypedDict):
    session_id: str
    time: float
    began: float  # the time of the session's decision, which may be long past its retention
    refund_id: str
    quantity: int  # given back; 0 only corrects an amount
    revenue: float


class ExpiryEvent(TypedDict):
    session_id: str
    time: float


class Keys(NamedTuple):
    """One campaign's keys. They share a hash tag, so a cluster keeps them on one node."""

    state: str  # hash: settings, models, what was learned, and the learner's lease
    accounts: str  # hash
    changes: str  # sorted set: each account, by the version of its latest change
    usage: str  # list: the labels of the usage window
    tallies: str  # hash: counters
    transfers: str  # hash: a record per session
    sales: str  # hash: those that are past retention and can still be refunded
    claims: str  # hash: each member's open offer
    deadlines: str  # sorted set: batches of sessions, by when they expire
    chores: str  # sorted set: batches of things to delete, by when
    journal: str  # list: offers and outcomes, until they are learned
    monitors: str  # hash: the learner's count of breaches, per account
    history: str  # list: recent totals, for the live page
    events: str  # stream; the learner does not read it, so the sidecar may trim all that it has archived
    archived: str  # string: id of the last event archived

    @classmethod
    def of(cls, campaign_name: str) -> Keys:
        return cls(*(key_of(campaign_name, name) for name in KEY_NAMES))


KEY_NAMES = (
    *("state", "accounts", "changes", "usage", "tallies", "transfers", "sales", "claims"),
    *("deadlines", "chores", "journal", "monitors", "history", "events", "archived"),
)


def key_of(campaign_name: str, name: str) -> str:
    return f"offerpilot:{{{quote(campaign_name, safe='')}}}:{name}"


def read_event(fields: Mapping[bytes, bytes]) -> tuple[str, dict[str, Any]]:
    """A stream entry's kind and data."""
    if int(fields[b"v"]) > FORMAT:
        raise InputError(f"an event has format {int(fields[b'v'])}, and this release reads format {FORMAT}")
    return fields[b"kind"].decode(), orjson.loads(fields[b"data"])
