"""The ledger in memory, by name: the contract of the scripts in `lua/`, on the compiled books.

The simulator and the replay number their sessions, and so call `transfers.py` directly. This form adds what
names need: repeats, receipts and verdicts. It keeps no journal and no events, and forgets nothing.
"""

from collections.abc import Sequence
from typing import Any

from offerpilot.jit import compiled
from offerpilot.ledger import layout
from offerpilot.ledger.accounts import admits, uncovered
from offerpilot.ledger.layout import (
    DECLINED,
    EXPIRED,
    NO_ACCOUNT,
    NO_LABEL,
    OPEN,
    SOLD,
    Offer,
    Posting,
    Rules,
)
from offerpilot.ledger.transfers import NO_MEMBER, Books, claimed, close, open_transfer, sell

MAX_LEGS = 8
_admits, _uncovered, _claimed, _close, _open, _sell = (
    compiled(function.py_func)  # type: ignore[union-attr]
    for function in (admits, uncovered, claimed, close, open_transfer, sell)
)


class MemoryLedger:
    """`size` bounds the transfers, the accounts and the members alike."""

    def __init__(self, rules: Rules, window: Sequence[str], size: int = 1_000) -> None:
        self.rules, self.labels, self.accounts = rules, {"": NO_LABEL}, dict[str, int]()
        self.books = Books.empty([self._label(label) for label in window], size, size, MAX_LEGS, size)
        self._members: dict[str, int] = {}
        self._slots: dict[str, int] = {}
        self._made: list[layout.Transfer] = []
        self._receipts: dict[tuple[str, bool, str], tuple[float, ...]] = {}

    def commit(self, offers: Sequence[Offer] = (), postings: Sequence[Posting] = ()) -> list[list[Any]]:
        verdicts = [self._book(offer) for offer in offers]
        verdicts += [self._reverse(p) if p.kind == layout.REFUND else self._settle(p) for p in postings]
        return [[name.encode(), *rest] for name, *rest in verdicts]

    def expire(self, now: float) -> None:
        for slot, transfer in enumerate(self.books.transfers[: len(self._made)]):
            if transfer["state"] == OPEN and transfer["deadline"] <= now:
                _close(self.books, slot, EXPIRED)

    def _label(self, label: str) -> int:
        return self.labels.setdefault(label, len(self.labels) - 1)

    def _book(self, offer: Offer) -> tuple[Any, ...]:
        made, books, slot = offer.transfer, self.books, len(self._made)
        if offer.session in self._slots:
            return "stored", self._made[self._slots[offer.session]].answer
        member = self._members.setdefault(made.member, len(self._members)) if made.member else NO_MEMBER
        books.legs[slot]["account"] = NO_ACCOUNT
        for place, (name, *fields) in enumerate(made.legs):
            books.legs[slot, place] = self.accounts.setdefault(name, len(self.accounts)), *fields
        if offer.kind in (layout.DECIDED, layout.ASKED):
            label, price = "", 0.0
            if member != NO_MEMBER and _claimed(claim := books.claims[member], made.at):
                label, price = list(self.labels)[claim["label"] + 1], float(claim["price"])
            if (label, price) != (offer.held, offer.held_price):
                return "held", label.encode(), price, bool(label and claim["open"])
            if offer.kind == layout.ASKED:
                return ("absent",)
            # Checking moves a window on, which a refusal must not.
            if not (_admits(books.accounts.copy(), books.legs[slot], made.at) and self._keeps_usage(offer)):
                return ("refused",)
        terms = made.at, made.deadline, made.price, made.cap, made.cost
        books.transfers[slot] = (
            OPEN,
            self._label(made.label),
            member if made.label else NO_MEMBER,
            *terms,
            0,
            0,
        )
        _open(books, slot, made.at, offer.lapses, offer.sticky, made.journaled)
        self._slots[offer.session] = slot
        self._made.append(made)
        return ("booked",)

    def _keeps_usage(self, offer: Offer) -> bool:
        usage = self.books.usage[0]
        window = usage["labels"][: usage["length"]]
        leaving = window[usage["position"] % len(window)]
        spared = [self._label(label) for label in ("", offer.transfer.label, *offer.out_of_reach)]
        return not offer.protects or leaving in spared or (window == leaving).sum() != self.rules.least

    def _settle(self, posting: Posting) -> tuple[Any, ...]:
        if (slot := self._slots.get(posting.session)) is None:
            return ("unknown",)
        made, state = self._made[slot], self.books.transfers[slot]["state"]
        if posting.label and posting.label != made.label:
            return ("conflict",) if state == SOLD else ("other_offer", made.list_price, made.tally.encode())
        if posting.quantity + posting.unfilled > made.cap:
            return "too_many", made.cap
        revenue = (
            posting.quantity * made.price if posting.revenue == layout.DEFAULT_REVENUE else posting.revenue
        )
        if revenue > (most := layout.REVENUE_LIMIT * posting.quantity * max(made.list_price, made.price)):
            return "too_dear", most
        if not posting.quantity + posting.unfilled:
            if state in (SOLD, DECLINED):
                return ("conflict" if state == SOLD else "repeated",)
            _close(self.books, slot, DECLINED)
            return ("booked",)
        key, receipt = (posting.session, False, posting.id), (posting.quantity, revenue, posting.unfilled)
        if key in self._receipts:
            return ("repeated" if self._receipts[key] == receipt else "conflict",)
        late, amounts = posting.at > made.deadline, (float(posting.quantity), float(revenue))
        if posting.kind == layout.ACCEPT and late:
            return ("expired",)
        if posting.kind == layout.ACCEPT and (made.confirm or state != OPEN):
            short = _uncovered(self.books.accounts, self.books.legs[slot], *amounts)
            if short != NO_ACCOUNT:
                return "uncovered", list(self.accounts)[short].encode()
        _sell(self.books, slot, *amounts)
        self._receipts[key] = receipt
        return ("late" if late else "booked",)

    def _reverse(self, posting: Posting) -> tuple[Any, ...]:
        slot, key = self._slots.get(posting.session), (posting.session, True, posting.id)
        if slot is None or self.books.transfers[slot]["state"] != SOLD:
            return ("unknown" if slot is None else "unsold",)
        bought, paid = self.books.transfers[["quantity", "revenue"]][slot].item()
        given = posting.revenue != layout.DEFAULT_REVENUE
        if earlier := self._receipts.get(key):
            same = earlier[0] == posting.quantity and (not given or earlier[1] == posting.revenue)
            return ("repeated" if same else "conflict",)
        if posting.quantity > bought:
            return "too_many", bought
        revenue = posting.revenue if given else int(paid * (posting.quantity / bought) + 0.5)
        if revenue > paid:
            return "too_dear", paid
        _sell(self.books, slot, -float(posting.quantity), -float(revenue))
        self._receipts[key] = posting.quantity, revenue
        return ("booked",)
