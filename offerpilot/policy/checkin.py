"""A check-in flow in memory, compiled: it asks the policy, books in the ledger and reports outcomes."""

from typing import NamedTuple

import numpy as np

from offerpilot.campaign.terms import Candidates
from offerpilot.jit import Record, compiled, inner
from offerpilot.ledger.accounts import amount_of, uncovered
from offerpilot.ledger.layout import DECLINED, EXPIRED, NO_ACCOUNT, OPEN
from offerpilot.ledger.transfers import NO_MEMBER, Books, claimed, close, open_transfer, sell
from offerpilot.policy.decide import Engine, decide
from offerpilot.policy.records import BANDIT, NO_OFFER, NO_STOCK, Context
from offerpilot.policy.traffic import DECLINE, EXPIRY, PURCHASE

ANY_OFFER = -2
ARRIVAL = np.dtype(
    [
        *((name, "f8") for name in ("time", "uniform", "left", "to_come")),  # `left` is NO_STOCK without one
        ("stock", "i4"),  # where the run keeps the count itself, its place in `seats`
        ("member", "i4"),
        ("scope", "i4"),
        ("overflow", "i4"),
        ("teaches", "i4"),  # the offer whose outcome the models may learn from; or ANY_OFFER
    ],
    align=True,
)
SERVED = np.dtype(
    [
        *((name, "i4") for name in ("offer", "reason", "serial")),
        ("dearer", "i4"),  # the member had an open offer: -1 if this one is no dearer, and 1 if it is
        *((name, "f8") for name in ("price", "cap", "left", "conversion", "units", "bid", "penalty")),
        *((name, "f8") for name in ("sold", "sold_at", "refunded", "unfilled", "refused")),
    ]
)
CURSOR = np.dtype([(name, "i8") for name in ("session", "event", "serial", "offers", "notices")])


class Script(NamedTuple):
    """A run's input. Arrays have a row per session."""

    arrivals: np.ndarray
    rows: np.ndarray
    candidates: Candidates
    accounts: np.ndarray  # [sessions, legs]
    quantities: np.ndarray  # [sessions, offers]: what each would buy
    events: np.ndarray
    seats: np.ndarray  # per stock
    sticky_seconds: float


class Output(NamedTuple):
    served: np.ndarray
    probabilities: np.ndarray  # [sessions, offers], or empty where they are not wanted
    session: np.ndarray  # one record to work in
    cursor: np.ndarray  # one record
    designs: np.ndarray  # the row of each transfer's offer
    # The journal of this stretch: the sessions that got an offer, and the notices with their transfers.
    offers: np.ndarray
    notices: np.ndarray
    notice_slots: np.ndarray


@inner
def _offer(engine: Engine, books: Books, script: Script, out: Output, i: int) -> None:
    arrival = script.arrivals[i]
    session = out.session[0]
    served = out.served[i]
    slot = i % len(books.transfers)
    session.mode, session.time, session.uniform = BANDIT, arrival.time, arrival.uniform
    session.left = arrival.left if arrival.stock == NO_STOCK else script.seats[arrival.stock]
    session.to_come, session.closes_at, session.overflow = arrival.to_come, np.inf, arrival.overflow
    session.held, session.held_price = NO_OFFER, 0.0
    if arrival.member != NO_MEMBER and claimed(books.claims[arrival.member], arrival.time):
        claim = books.claims[arrival.member]
        session.held, session.held_price, session.held_open = claim.label, claim.price, claim.open > 0
    legs = books.legs[slot]
    for leg in range(len(legs)):
        legs[leg].account = script.accounts[i, leg]
    context = Context(engine.state[0], session, engine.options, legs, books.accounts, books.usage[0])
    decide(engine, context, script.rows[i], script.candidates, i)

    transfer, offered = books.transfers[slot], session.offer != NO_OFFER
    transfer.label, transfer.member = session.offer, arrival.member if offered else NO_MEMBER
    transfer.at, transfer.deadline = arrival.time, arrival.time + engine.state[0].lifetime
    transfer.price, transfer.cap, transfer.cost = session.price, session.cap, session.cost
    until = session.expires + script.sticky_seconds
    open_transfer(books, slot, arrival.time, until, script.sticky_seconds > 0, True)
    served.offer = session.offer
    served.reason = session.reason
    served.price = session.price
    served.cap = session.cap
    served.left, served.bid, served.penalty = session.left, session.bid, session.penalty
    served.conversion, served.units = session.conversion, session.units
    if session.held != NO_OFFER and offered:
        served.dearer = 1 if session.price > session.held_price else -1
    for offer in range(len(engine.options) if len(out.probabilities) else 0):
        out.probabilities[i, offer] = engine.options[offer].probability
    if offered:
        cursor = out.cursor[0]
        served.serial, out.offers[cursor.offers] = cursor.serial, i
        cursor.serial, cursor.offers = cursor.serial + 1, cursor.offers + 1
        for term in range(engine.design.shape[1]):
            out.designs[slot, term] = engine.design[session.offer, term]


@inner
def _purchase(books: Books, script: Script, served: Record, i: int, wanted: float, confirm: bool) -> None:
    slot, stock = i % len(books.transfers), script.arrivals[i].stock
    supplied = wanted if stock == NO_STOCK else min(wanted, script.seats[stock])
    if (
        confirm
        and uncovered(books.accounts, books.legs[slot], supplied, supplied * served.price) != NO_ACCOUNT
    ):
        served.refused = supplied
        return
    sell(books, slot, supplied, supplied * served.price)
    served.sold, served.unfilled = supplied, wanted - supplied
    if stock != NO_STOCK:
        script.seats[stock] -= supplied


@inner
def _happen(engine: Engine, books: Books, script: Script, out: Output, event: Record) -> None:
    i, slot, served = event.session, event.session % len(books.transfers), out.served[event.session]
    if served.offer == NO_OFFER:
        return
    wanted, accepted, posted = min(script.quantities[i, served.offer], served.cap), 0.0, 0.0
    if event.kind == PURCHASE and wanted:
        _purchase(books, script, served, i, wanted, engine.state[0].confirm)
        if served.refused:
            return
        accepted, posted, served.sold_at = wanted, served.sold, event.time
    elif books.transfers[slot].state == OPEN and (
        event.kind == EXPIRY or (event.kind == DECLINE and not wanted)
    ):
        close(books, slot, EXPIRED if event.kind == EXPIRY else DECLINED)
    elif event.kind > EXPIRY and served.sold:
        sell(books, slot, -served.sold, -served.sold * served.price)
        served.refunded, posted = served.sold, -served.sold
    else:
        return
    cursor, arrival = out.cursor[0], script.arrivals[i]
    notice, out.notice_slots[cursor.notices] = out.notices[cursor.notices], slot
    notice.serial, notice.scope, notice.delay = served.serial, arrival.scope, event.time - arrival.time
    notice.accepted, notice.slack = accepted, amount_of(books.legs[slot, 0], posted, posted * served.price)
    notice.usable = arrival.teaches == ANY_OFFER or arrival.teaches == served.offer
    cursor.notices += 1


@compiled
def advance_run(engine: Engine, books: Books, script: Script, out: Output, until: float, most: int) -> float:
    """Go on until that time, `most` more sessions, or a full journal. Returns the time; inf at the end."""
    cursor, sessions, events = out.cursor[0], len(script.arrivals), len(script.events)
    cursor.offers = cursor.notices = 0
    last, latest = cursor.session + most, -np.inf
    while True:
        arrives = script.arrivals[cursor.session].time if cursor.session < sessions else np.inf
        happens = script.events[cursor.event].time if cursor.event < events else np.inf
        now = min(arrives, happens)
        if now == np.inf or cursor.session >= last or cursor.notices == len(out.notices):
            return now
        if now > until and cursor.offers + cursor.notices:
            return max(until, latest)
        latest = now
        if happens < arrives:
            _happen(engine, books, script, out, script.events[cursor.event])
            cursor.event += 1
        else:
            _offer(engine, books, script, out, cursor.session)
            cursor.session += 1
