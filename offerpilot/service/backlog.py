"""What customers have seen or done, and Redis has not: fallbacks, and outcomes that got a 503."""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice

from offerpilot.ledger.layout import Offer, Posting

MAX_BYTES = 64 * 2**20
ENTRY_BYTES = 1_500  # what a record takes beside its event
BATCH = 256


class Backlog:
    def __init__(self) -> None:
        self.offers: OrderedDict[str, Offer] = OrderedDict()
        self.outcomes: OrderedDict[tuple[str, str, float], Posting] = OrderedDict()
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self.offers or self.outcomes)

    def add(self, record: Offer | Posting) -> bool:
        """Keep this record, if there is room."""
        if self._bytes >= MAX_BYTES:
            return False
        if isinstance(record, Offer):
            # The copies drop the spare capacity that the serialiser leaves.
            transfer = record.transfer._replace(answer=bytes(memoryview(record.transfer.answer)))
            self.offers[record.session] = record._replace(
                transfer=transfer, event=bytes(memoryview(record.event))
            )
        elif self.outcomes.setdefault(_key(record), record) is not record:
            return True
        self._bytes += ENTRY_BYTES + len(record.event)
        return True

    def next(self, urgent: Iterable[str]) -> tuple[list[Offer], list[Posting]]:
        """The oldest records, with the offers of their sessions and of those about to be asked for."""
        outcomes = list(islice(self.outcomes.values(), BATCH))
        sessions = dict.fromkeys(
            [*islice(self.offers, BATCH), *urgent, *(outcome.session for outcome in outcomes)]
        )
        return [self.offers[session] for session in sessions if session in self.offers], outcomes

    def remove(self, offers: list[Offer], outcomes: list[Posting]) -> None:
        for offer in offers:
            self._bytes -= ENTRY_BYTES + len(self.offers.pop(offer.session).event)
        for outcome in outcomes:
            self._bytes -= ENTRY_BYTES + len(self.outcomes.pop(_key(outcome)).event)


def _key(outcome: Posting) -> tuple[str, str, float]:
    return outcome.session, outcome.id, outcome.quantity
