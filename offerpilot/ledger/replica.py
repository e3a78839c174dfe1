"""A worker's copy of the books, which the policy decides on. The ledger's replies keep it up to date."""

from array import array
from collections import Counter
from collections.abc import Sequence
from struct import Struct

import numpy as np

from offerpilot.ledger.layout import ACCOUNT, NO_ACCOUNT, NO_LABEL, USAGE

OPENING_ROWS = 16
USAGE_HEADER = Struct("3q")
EMPTY = bytes(ACCOUNT.itemsize)


class Replica:
    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self.names: list[str] = []
        self.accounts = np.zeros(0, ACCOUNT)
        self.usage = np.zeros(1, USAGE)
        self._free: list[int] = []
        self._sizes: Counter[str] = Counter()
        self._window, self._indexes, self._edition = array("h"), dict[bytes, int](), 0
        self._grow()

    def row(self, name: str, most: int = 0) -> int:
        """The account's row, opened if need be; NO_ACCOUNT if its family already has `most`."""
        if (row := self.rows.get(name)) is not None:
            return row
        family = name.partition(":")[0]
        if most and self._sizes[family] >= most:
            return NO_ACCOUNT
        if not self._free:
            self._grow()
        self.rows[name] = row = self._free.pop()
        self.names[row] = name
        self._sizes[family] += 1
        return row

    def take(self, name: str, packed: bytes | bool) -> None:
        """An account as it is stored, or False if it is not."""
        if isinstance(packed, bytes):
            start = self.row(name) * ACCOUNT.itemsize
            self._bytes[start : start + len(packed)] = packed
        elif (row := self.rows.pop(name, None)) is not None:
            self._bytes[row * ACCOUNT.itemsize : (row + 1) * ACCOUNT.itemsize] = EMPTY
            self._sizes[name.partition(":")[0]] -= 1
            self._free.append(row)

    def drop_ended(self, now: float) -> None:
        ends = self.accounts["ends"]
        for row in np.flatnonzero((ends > 0) & (ends < now) & (self.accounts["open"] == 0)).tolist():
            self.take(self.names[row], False)

    def drop_all(self) -> None:
        for name in list(self.rows):
            self.take(name, False)

    def use_labels(self, labels: Sequence[str], window: int) -> None:
        """The window keeps each label as its index here. It must be sent whole again."""
        self._indexes = {label.encode(): index for index, label in enumerate(labels)}
        self._window, self._edition = array("h", [NO_LABEL] * window), self._edition + 1
        self._labels, self._header = self.usage["labels"][0, :window].data, self.usage.view(np.uint8).data

    def take_labels(self, position: int, latest: Sequence[bytes]) -> None:
        """The latest labels up to `position`. What the policy has pencilled in since the last ones goes."""
        window, pencilled = self._window, self._labels
        same = USAGE_HEADER.unpack_from(self._header) == (position, len(window), self._edition)
        for place, label in enumerate(latest, position - len(latest)):
            slot = place % len(window)
            window[slot] = self._indexes.get(label, NO_LABEL)
            same = same and window[slot] == pencilled[slot]
        if not same:  # a new edition makes the policy read the whole window again
            self._edition += 1
            pencilled[:] = window
            USAGE_HEADER.pack_into(self._header, 0, position, len(window), self._edition)

    def _grow(self) -> None:
        before, added = len(self.accounts), max(len(self.accounts) // 2, OPENING_ROWS)
        self.accounts = np.concatenate([self.accounts, np.zeros(added, ACCOUNT)])
        self._bytes = self.accounts.view(np.uint8).data
        self._free += reversed(range(before, before + added))
        self.names += [""] * added
