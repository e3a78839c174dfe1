"""Fallbacks that customers have seen and Redis has not."""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice

from offerpilot.service.ledger import Booking

MAX_BYTES = 64 * 2**20
ENTRY_BYTES = 1_200  # what a booking takes beside its event
BATCH = 256


class Backlog:
    def __init__(self) -> None:
        self.bookings: OrderedDict[str, Booking] = OrderedDict()
        self._bytes = 0

    def add(self, booking: Booking) -> bool:
        """Keep this booking, if there is room."""
        if self._bytes >= MAX_BYTES:
            return False
        # The copy drops the spare capacity that the serialiser leaves.
        self.bookings[booking.entry["session"]] = booking._replace(event=bytes(memoryview(booking.event)))
        self._bytes += ENTRY_BYTES + len(booking.event)
        return True

    def next(self, urgent: Iterable[str]) -> list[Booking]:
        """The oldest bookings, and those of sessions that are about to be asked for."""
        sessions = dict.fromkeys([*islice(self.bookings, BATCH), *urgent])
        return [self.bookings[session] for session in sessions if session in self.bookings]

    def remove(self, bookings: Iterable[Booking]) -> None:
        for booking in bookings:
            del self.bookings[booking.entry["session"]]
            self._bytes -= ENTRY_BYTES + len(booking.event)
