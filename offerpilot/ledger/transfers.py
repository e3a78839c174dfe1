"""A transfer's life in memory, compiled: open, settle, expire, reverse. `lua/transfers.lua` is its twin."""

from typing import NamedTuple

import numpy as np

from offerpilot.jit import Record, inner
from offerpilot.ledger.accounts import hold, post, record_label, release
from offerpilot.ledger.layout import ACCOUNT, DECLINED, LEG, NO_LABEL, OPEN, SOLD, USAGE

NO_MEMBER = -1
TRANSFER = np.dtype(
    [
        ("state", "i8"),
        ("label", "i8"),
        ("member", "i8"),
        *((name, "f8") for name in ("at", "deadline", "price", "cap", "cost", "quantity", "revenue")),
    ]
)
CLAIM = np.dtype([("label", "i8"), ("open", "i8"), ("sticky", "i8"), ("price", "f8"), ("lapses", "f8")])


class Books(NamedTuple):
    accounts: np.ndarray
    usage: np.ndarray  # one record
    transfers: np.ndarray
    legs: np.ndarray  # [transfers, legs]
    claims: np.ndarray

    @classmethod
    def empty(cls, window: list[int], accounts: int, transfers: int, legs: int, members: int) -> Books:
        """`window` holds the labels that the usage window starts with."""
        usage = np.zeros(1, USAGE)
        usage["length"], usage["labels"][0, : len(window)] = len(window), window
        return cls(
            np.zeros(accounts, ACCOUNT),
            usage,
            np.zeros(transfers, TRANSFER),
            np.zeros((transfers, legs), LEG),
            np.zeros(members, CLAIM),
        )


@inner
def claimed(claim: Record, now: float) -> bool:
    return claim.lapses > now and bool(claim.open or claim.sticky)


@inner
def open_transfer(books: Books, slot: int, now: float, lapses: float, sticky: bool, placed: bool) -> None:
    """Enter the transfer and legs already written in `slot`. One with no label closes at once."""
    transfer = books.transfers[slot]
    transfer.state, transfer.quantity, transfer.revenue = OPEN, 0.0, 0.0
    hold(books.accounts, books.legs[slot], now, transfer.deadline)
    if transfer.member != NO_MEMBER:
        claim = books.claims[transfer.member]
        claim.label, claim.price, claim.lapses, claim.sticky = transfer.label, transfer.price, lapses, sticky
        claim.open += 1
    if transfer.label == NO_LABEL:
        close(books, slot, DECLINED)
    elif placed:
        record_label(books.usage[0], transfer.label)


@inner
def close(books: Books, slot: int, state: int) -> None:
    """A hold is released once, however the transfer goes on to change."""
    transfer = books.transfers[slot]
    if transfer.state == OPEN:
        release(books.accounts, books.legs[slot])
        if transfer.member != NO_MEMBER:
            books.claims[transfer.member].open -= 1
    transfer.state = state


@inner
def sell(books: Books, slot: int, quantity: float, revenue: float) -> None:
    """Book a sale or, with negative amounts, a refund."""
    transfer = books.transfers[slot]
    close(books, slot, SOLD)
    post(books.accounts, books.legs[slot], quantity, revenue, transfer.cost)
    transfer.quantity += quantity
    transfer.revenue += revenue
