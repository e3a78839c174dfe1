"""The ledger's records. Fields are stored by position, so their order is part of the state format.

Lua reads them by the same names: `scripts.py` turns `leg.hold` into its index. Money is exact.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgpack
import numpy as np

from offerpilot.campaign.file import MAX_WINDOW

BUCKETS = 25  # to a window; one more holds the part that is leaving it
SLOTS = BUCKETS + 1
BUCKET_FIELDS = ("transfers", "latest", "gains", "losses", "pending", "realised")
TRANSFERS, LATEST, GAINS, LOSSES, PENDING, REALISED = range(len(BUCKET_FIELDS))

ACCOUNT_FIELDS = (
    "posted",
    "held",
    "expected",  # the sum of each leg's field of this name, as is `measure`
    "measure",
    "reading",  # the latest leg's
    "count",  # transfers ever opened
    "open",
    "purchases",
    "quantity",  # this and the next two are net of refunds
    "revenue",
    "cost",
    "refunded",
    "returned",  # the units of those refunds
    "span",
    "timed",
    "opened",  # where the window began: a time or a count
    "tick",  # the number of the newest bucket
    "net",  # the window's gains and losses together
    "ends",  # when the account may be deleted; 0 is never
)
# The learner's findings, which the ledger only carries to the workers.
NOTE_FIELDS = ("judged", "windows", "breached", "credit", "variance")
ACCOUNT = np.dtype(
    [
        *((name, "<f8") for name in ACCOUNT_FIELDS + NOTE_FIELDS),
        ("buckets", "<f8", (SLOTS, len(BUCKET_FIELDS))),
    ]
)

LEG_FIELDS = (
    "account",
    "hold",
    "per_unit",
    "per_revenue",
    "limit",  # how far the account may go below zero
    "expected",  # what the leg is expected to post
    "guarded",  # refuse it if that would take the account's expected sum, or its window's, below zero
    "pending",  # stands in the window until the transfer closes
    "measure",
    "reading",
    "span",  # of the account's window; 0 for none
    "timed",
    "keep",  # seconds that the account outlives the transfer's deadline; 0 is for ever
    "tick",  # set by the ledger
)
LEG = np.dtype([(name, "i8" if name == "account" else "f8") for name in LEG_FIELDS])
NO_ACCOUNT = NO_LABEL = -1

# The labels of the latest transfers; the one made at position p is in slot p % length.
USAGE = np.dtype([("position", "i8"), ("length", "i8"), ("edition", "i8"), ("labels", "i2", MAX_WINDOW)])

OPEN, EXPIRED, DECLINED, SOLD = range(4)  # a transfer's state
NO_SERIAL = -1
CHORES_A_SECOND = 4  # things that fall due together share one entry
MAX_ARGUMENTS = 4_000  # to one command from Lua, whose `unpack` fails near twice this
MAX_RECEIPTS = 100  # purchases and refunds in one session
REVENUE_LIMIT = 2  # times the quantity at the list price; more is a mistake of units


class Transfer(NamedTuple):
    """An offer from when it is made until it is forgotten."""

    state: int
    at: float
    deadline: float
    label: str  # the offer's id; empty for no offer
    price: float
    cap: float
    cost: float
    list_price: float
    confirm: bool  # it holds nothing, so `accept` must check it
    tally: str
    answer: bytes  # kept for a retry
    member: str
    journaled: bool  # it takes a place in the usage window, and the learner hears of it
    scope: str  # this and `row` are only carried to the learner
    row: bytes
    legs: list[tuple[Any, ...]]  # each has LEG_FIELDS, and names its account
    serial: int = NO_SERIAL  # this and the rest are set by the ledger
    quantity: float = 0
    revenue: float = 0
    receipts: Any = ()  # by kind and id: quantity, revenue, unfilled, and any verdict not yet told


DECIDED = 0  # book it if the books still allow it
SHOWN = 1  # the customer has seen it, in place of what the same request may have booked
REPORTED = 2  # an outcome names it, in place of anything booked
ASKED = 3  # book nothing, but return any earlier answer


class Offer(NamedTuple):
    session: str
    kind: int
    transfer: Transfer
    held: str = ""  # the member's claim as the caller believes it, and its price
    held_price: float = 0
    lapses: float = 0  # when the member's claim does
    sticky: bool = False
    protects: bool = False  # refuse it if a label that it could have been falls below its least places
    out_of_reach: Any = ()
    tallies: Any = ()  # counters to add one to, beside the transfer's own
    event: bytes = b""  # sent apart from the rest, since Lua hashes every byte of each string that it makes


OUTCOME, ACCEPT, REFUND = range(3)
HELD_UP = 3  # a purchase whose caller got no answer; their retry gets the first verdict, not `repeated`
DEFAULT_REVENUE = -1


class Posting(NamedTuple):
    session: str
    kind: int
    id: str
    at: float
    quantity: float
    revenue: float = DEFAULT_REVENUE
    unfilled: float = 0
    label: str = ""  # the offer that the customer saw, if the caller says
    event: bytes = b"{"  # its opening fields, which the ledger completes


class Claim(NamedTuple):
    """What a member was last offered. It stands while one of their transfers is open, or if sticky."""

    label: str
    price: float
    lapses: float
    sticky: bool
    open: int


class Rules(NamedTuple):
    """What the ledger must know of a campaign."""

    scale: int
    window: int
    least: int  # places in the window for each label
    grace: float
    retention: float
    refund_seconds: float
    event_seconds: float  # negative keeps events until they are archived


class Batch(NamedTuple):
    revision: str  # of the settings that the offers were decided under
    version: int  # this and the next two say what the caller has already seen
    position: int
    outlook: bytes
    outage: bool = False  # the caller has been failing to reach the books
    gauge: float = -1  # a figure for `status` to show, if not negative
    named: Any = ()  # accounts to return even if they do not change
    offers: Any = ()
    postings: Any = ()


class Meta(NamedTuple):
    version: int = 0  # of the latest change to an account
    position: int = 0  # in the usage window
    serial: int = 0
    alive: float = 0  # when the books were last known to take writes
    resume: float = 0  # when expiry goes on after an outage
    gauge: float = 0
    places: Any = ()  # in the usage window, by label


pack: Callable[[Any], bytes] = msgpack.Packer(use_bin_type=False).pack  # Lua's MessagePack has no bytes


def unpack(packed: bytes) -> Any:
    """Text comes back as bytes."""
    return msgpack.unpackb(packed, raw=True)
