"""Accounts and their windows in memory, compiled.

A transfer has one leg for each account that it touches. While the transfer is open, a leg holds its worst
case. A sale posts `per_revenue` x revenue + `per_unit` x quantity, so any linear rule is an account. Amounts
are whole numbers in doubles, exact up to 2^53. `lua/accounts.lua` is the same arithmetic in Redis.

A window is a ring of buckets over the last `span` transfers or seconds, so its length costs nothing.
"""

import math

import numpy as np

from offerpilot.jit import Record, inner
from offerpilot.ledger.layout import (
    BUCKETS,
    GAINS,
    LATEST,
    LOSSES,
    NO_ACCOUNT,
    PENDING,
    REALISED,
    SLOTS,
    TRANSFERS,
)


@inner
def available(account: Record, leg: Record) -> float:
    return account.posted + leg.limit - account.held


@inner
def place(account: Record, leg: Record, now: float) -> float:
    """Where the next transfer falls, in buckets."""
    return (now if leg.timed else account.count) * BUCKETS / leg.span


@inner
def advance(account: Record, leg: Record, now: float) -> None:
    """Move the window on. It starts afresh if its span has changed, or its clock has jumped."""
    if not leg.span:
        return
    tick = math.floor(place(account, leg, now))
    first, last = int(account.tick) + 1, tick
    if account.span != leg.span or account.timed != leg.timed or account.tick - tick > BUCKETS:
        account.span, account.timed = leg.span, leg.timed
        account.opened = now if leg.timed else account.count
        first = tick - BUCKETS
    for passed in range(max(first, last - BUCKETS), last + 1):
        bucket = account.buckets[passed % SLOTS]
        account.net -= bucket[GAINS] + bucket[LOSSES]
        for field in range(len(bucket)):
            bucket[field] = 0.0
        account.tick = passed


@inner
def headroom(account: Record) -> float:
    """How much the next transfer may be expected to lose. Of the leaving bucket, only losses count."""
    leaving = account.buckets[(int(account.tick) - BUCKETS) % SLOTS]
    return min(account.expected, account.net - leaving[GAINS])


@inner
def admits(accounts: np.ndarray, legs: np.ndarray, now: float) -> bool:
    for leg in legs:
        if leg.account != NO_ACCOUNT:
            account = accounts[leg.account]
            advance(account, leg, now)
            if leg.hold and leg.hold > available(account, leg):
                return False
            if leg.guarded and headroom(account) + leg.expected < 0:
                return False
    return True


@inner
def hold(accounts: np.ndarray, legs: np.ndarray, now: float, deadline: float) -> None:
    for leg in legs:
        if leg.account == NO_ACCOUNT:
            continue
        account = accounts[leg.account]
        advance(account, leg, now)
        account.held += leg.hold
        account.expected += leg.expected
        account.measure += leg.measure
        account.reading = leg.reading
        account.count += 1
        account.open += 1
        if leg.keep:
            account.ends = max(account.ends, deadline + leg.keep)
        if leg.span:
            leg.tick = account.tick
            bucket = account.buckets[int(leg.tick) % SLOTS]
            bucket[TRANSFERS] += 1
            bucket[LATEST] = now
            bucket[GAINS if leg.expected > 0 else LOSSES] += leg.expected
            bucket[PENDING] += leg.pending
            account.net += leg.expected


@inner
def _amend(account: Record, leg: Record, field: int, amount: float) -> None:
    """Add to the leg's bucket, if that is still in the window."""
    if leg.span and leg.span == account.span and 0 <= account.tick - leg.tick <= BUCKETS:
        account.buckets[int(leg.tick) % SLOTS, field] += amount


@inner
def release(accounts: np.ndarray, legs: np.ndarray) -> None:
    for leg in legs:
        if leg.account != NO_ACCOUNT:
            account = accounts[leg.account]
            account.held -= leg.hold
            account.open -= 1
            _amend(account, leg, PENDING, -leg.pending)
            leg.hold = 0.0


@inner
def amount_of(leg: Record, quantity: float, revenue: float) -> float:
    return leg.per_revenue * revenue + leg.per_unit * quantity


@inner
def uncovered(accounts: np.ndarray, legs: np.ndarray, quantity: float, revenue: float) -> int:
    """The first account that this sale would take past its limit, or NO_ACCOUNT."""
    for leg in legs:
        amount = amount_of(leg, quantity, revenue)
        if (
            leg.account != NO_ACCOUNT
            and amount < 0
            and available(accounts[leg.account], leg) + leg.hold < -amount
        ):
            return leg.account
    return NO_ACCOUNT


@inner
def post(accounts: np.ndarray, legs: np.ndarray, quantity: float, revenue: float, unit_cost: float) -> None:
    """Book a sale or, with negative amounts, reverse part of one."""
    for leg in legs:
        if leg.account != NO_ACCOUNT:
            account, amount = accounts[leg.account], amount_of(leg, quantity, revenue)
            account.posted += amount
            account.purchases += quantity > 0
            account.quantity += quantity
            account.revenue += revenue
            account.cost += quantity * unit_cost
            account.refunded -= min(revenue, 0.0)
            account.returned -= min(quantity, 0.0)
            _amend(account, leg, REALISED, amount)


@inner
def record_label(usage: Record, label: int) -> None:
    usage.labels[usage.position % usage.length] = label
    usage.position += 1
