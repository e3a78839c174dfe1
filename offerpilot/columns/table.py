"""A table's columns by name, whatever holds them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from offerpilot.columns.categories import LabelReader, Labels
from offerpilot.columns.cells import Column, Floats
from offerpilot.columns.numbers import NumberReader
from offerpilot.columns.times import TimeReader
from offerpilot.errors import InputError, suggestion
from offerpilot.labels import label
from offerpilot.progress import progress


@dataclass(frozen=True, eq=False)
class Columns:
    """Columns under the names asked for, in the table's row order. Arrays may be read-only views."""

    rows: int
    numbers: dict[str, Floats]
    labels: dict[str, Labels]
    times: dict[str, Floats]


class Reader(Protocol):
    def add(self, cells: pa.Array, start: int) -> None: ...


def name_key(name: str) -> str:
    """What is left of a column's name without case, spaces and the underscores that stand for them."""
    return re.sub(r"[\s_\ufeff]+", "", name).casefold()


class Table(ABC):
    origin: str
    columns: list[str]
    habit: str | None = None

    @abstractmethod
    def batches(self, names: Sequence[str], most_rows: int | None) -> Iterator[list[pa.Array]]:
        """Runs of rows, as one array for each of `names`, which are spelt as in `columns`."""

    def has(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.columns)

    def column(self, name: str) -> Column:
        found = [c for c in self.columns if c == name]
        found = found or [c for c in self.columns if name_key(c) == name_key(name)]
        if len(found) > 1:
            raise InputError(f"{self.origin} has {len(found)} columns named {name!r}; rename all but one")
        if not found:
            listed = ", ".join(repr(c[:40]) for c in self.columns[:30]) + ", ..." * (len(self.columns) > 30)
            hint = suggestion(name, self.columns) or f"; its columns are {listed}"
            raise InputError(f"{self.origin} has no column {name!r}{hint}")
        return Column(self.origin, found[0], self.habit)

    def feature(self, name: str) -> Column:
        """The column that holds a field of the request's context."""
        return self.column(name)

    def scan(self, readers: Sequence[tuple[str, Reader]], most_rows: int | None = None) -> int:
        """Feed each named column to its reader, in one pass, and count the rows."""
        wanted = [self.column(name).name for name, _ in readers]
        names = list(dict.fromkeys(wanted)) or self.columns[:1]
        rows = 0
        with progress("Reading rows") as bar:
            for batch in self.batches(names, most_rows):
                cells = dict(zip(names, batch, strict=True))
                for name, (_, reader) in zip(wanted, readers, strict=True):
                    reader.add(cells[name], rows)
                rows += len(batch[0])
                bar.update(len(batch[0]))
        return rows

    def read(
        self,
        numbers: Iterable[str] = (),
        labels: Iterable[str] = (),
        times: Iterable[str] = (),
        time_format: str | None = None,
        named: object = None,
    ) -> Columns:
        """Numbers and times are float64, NaN where missing; dates become seconds since 1970, UTC.

        `named` is a label that the user gave, such as a control arm, and so is never a missing value.
        """
        as_numbers = {name: NumberReader(self.column(name)) for name in numbers}
        as_labels = {name: LabelReader(self.column(name), [label(named)]) for name in labels}
        as_times = {name: TimeReader(self.column(name), time_format) for name in times}
        rows = self.scan([*as_numbers.items(), *as_labels.items(), *as_times.items()])
        return Columns(
            rows,
            {name: reader.finish() for name, reader in as_numbers.items()},
            {name: reader.finish() for name, reader in as_labels.items()},
            {name: reader.finish() for name, reader in as_times.items()},
        )
