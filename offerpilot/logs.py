"""A campaign's history, read from a table and checked."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offerpilot.campaign import Campaign, LogColumns
from offerpilot.errors import InputError
from offerpilot.labels import label
from offerpilot.tables import Labels, Source, Table, open_table
from offerpilot.tables.categories import LabelReader
from offerpilot.tables.cells import Column, as_text, plain
from offerpilot.tables.numbers import NumberReader, read_numbers
from offerpilot.tables.times import TimeReader


@dataclass(frozen=True, eq=False)
class Log:
    """Sessions, oldest first. `offer` indexes the campaign's offers; features are in the campaign's order."""

    numeric: np.ndarray
    categorical: list[Labels]
    offer: np.ndarray
    quantity: np.ndarray
    revenue: np.ndarray
    time: np.ndarray | None = None
    propensity: np.ndarray | None = None
    segment: Labels | None = None
    member: Labels | None = None

    def __len__(self) -> int:
        return len(self.offer)

    def __getitem__(self, rows: slice | np.ndarray) -> "Log":
        def pick(value: Any) -> Any:
            if isinstance(value, list):
                return [labels[rows] for labels in value]
            return None if value is None else value[rows]

        return Log(*(pick(getattr(self, field.name)) for field in fields(self)))


def read_log(campaign: Campaign, source: Source | Log, *, members: bool = False) -> Log:
    """Read the columns that the campaign names. Member ids are costly, so they are read only on request."""
    if isinstance(source, Log):
        return source
    table, names = open_table(source), campaign.log
    log, ties = _read(campaign, table, names, members)
    if log.time is not None:
        _sort(log, _oldest_first(log.time, ties))
    return log


def _read(
    campaign: Campaign, table: Table, names: LogColumns, members: bool
) -> tuple[Log, np.ndarray | None]:
    features, per = campaign.features, campaign.constraints.per
    member = names.member if members else None
    amounts = (names.quantity, names.price, names.revenue, names.propensity)
    as_numbers = {name: NumberReader(table.column(name)) for name in amounts if name}
    categories = (names.offer, *features.categorical, per, member)
    as_labels = {name: LabelReader(table.column(name)) for name in categories if name}
    as_times = {name: TimeReader(table.column(name), names.time_format) for name in [names.time] if name}
    as_keys = {name: _TieBreaker(table.column(name)) for name in [names.session] if name and names.time}
    matrix = _Matrix(len(features.numeric))
    as_features = {
        name: _FeatureReader(table.column(name), features.missing.get(name), matrix, index)
        for index, name in enumerate(features.numeric)
    }
    groups: list[dict[str, Any]] = [as_numbers, as_labels, as_times, as_keys, as_features]
    rows = table.scan([pair for group in groups for pair in group.items()])
    if not rows:
        raise InputError(f"{table.origin} has no rows")
    numbers = {name: reader.finish() for name, reader in as_numbers.items()}
    labels = {name: reader.finish() for name, reader in as_labels.items()}
    time = as_times[names.time].finish() if names.time else None

    def check(name: str, values: np.ndarray, good: np.ndarray, cause: str) -> None:
        if not good.all():
            row = int(np.argmin(good))
            raise table.column(name).refuse(row, None if np.isnan(values[row]) else float(values[row]), cause)

    offer = _offers(campaign, labels[names.offer], table.column(names.offer))
    quantity = numbers[names.quantity]
    check(names.quantity, quantity, (quantity >= 0) & (quantity < np.inf), "is not a quantity of 0 or more")
    if money := names.revenue or names.price:
        paid = np.where(quantity > 0, numbers[money], 0)
        check(money, paid, ~((paid < 0) | np.isinf(paid)), "is not an amount of 0 or more")
        revenue = paid if names.revenue else np.multiply(paid, quantity, out=paid)
    else:
        revenue = np.full(rows, np.nan)
    unstated = np.isnan(revenue)
    revenue[unstated] = quantity[unstated] * np.array(campaign.prices)[offer[unstated]]
    if names.propensity:
        chance = numbers[names.propensity]
        check(
            names.propensity, chance, (chance > 0) & (chance <= 1), "is not a propensity above 0 and up to 1"
        )
    if names.time and time is not None:
        check(names.time, time, np.isfinite(time), "is not a time")
    log = Log(
        numeric=matrix.finish(rows),
        categorical=[_without(labels[name], features.missing.get(name)) for name in features.categorical],
        offer=offer,
        quantity=quantity,
        revenue=revenue,
        time=time,
        propensity=numbers.get(names.propensity or ""),
        segment=labels.get(per or ""),
        member=labels.get(member or ""),
    )
    return log, next((reader.finish() for reader in as_keys.values()), None)


def _offers(campaign: Campaign, logged: Labels, column: Column) -> np.ndarray:
    known = {label(offer.id): index for index, offer in enumerate(campaign.offers)}
    known |= {label(o.logged_as): index for index, o in enumerate(campaign.offers) if o.logged_as is not None}
    offer = np.array([*(known.get(level, -1) for level in logged.levels), -1], np.int32)[logged.codes]
    if (offer < 0).any():
        row = int(np.argmax(offer < 0))
        spelt = ", ".join(label(o.id if o.logged_as is None else o.logged_as) for o in campaign.offers)
        value = [*logged.levels, None][logged.codes[row]]
        raise column.refuse(row, value, f"is not one of the campaign's offers ({spelt}); see logged_as")
    return offer


def _without(labels: Labels, sentinel: object) -> Labels:
    if label(sentinel) not in labels.levels:
        return labels
    gone, codes = labels.levels.index(label(sentinel)), labels.codes
    levels = labels.levels[:gone] + labels.levels[gone + 1 :]
    return Labels(np.where(codes == gone, -1, codes - (codes > gone)).astype(np.int32), levels)


class _Matrix:
    """Rows of float32 that grow in place, so that the features are never held twice."""

    def __init__(self, width: int) -> None:
        self._values = np.empty((0, width), np.float32)

    def put(self, index: int, start: int, values: np.ndarray) -> None:
        end = start + len(values)
        if end > len(self._values):
            self._values.resize((end, self._values.shape[1]), refcheck=False)
        self._values[start:end, index] = values

    def finish(self, rows: int) -> np.ndarray:
        return self._values if self._values.size else np.empty((rows, 0), np.float32)


@dataclass
class _FeatureReader:
    column: Column
    sentinel: float | str | None
    matrix: _Matrix
    index: int

    def add(self, cells: pa.Array, start: int) -> None:
        values = read_numbers(cells, self.column, start)
        if self.sentinel is not None:
            values = np.where(values == self.sentinel, np.nan, values)
        if (huge := np.abs(values) > np.finfo(np.float32).max).any():
            row = int(np.argmax(huge))
            raise self.column.refuse(start + row, float(values[row]), "is too large for a feature")
        self.matrix.put(self.index, start, values)


class _TieBreaker:
    """The last eight bytes of each session id as a number: counters keep their order, at 8 bytes a row."""

    def __init__(self, column: Column) -> None:
        self._column, self._keys = column, bytearray()

    def add(self, cells: pa.Array, start: int) -> None:
        text = pc.ascii_lpad(pc.utf8_trim_whitespace(as_text(plain(cells), self._column)).fill_null(""), 8)
        tails = pc.binary_slice(text.cast(pa.large_binary()), -8).cast(pa.binary(8))
        self._keys += memoryview(tails.buffers()[1])[: 8 * len(tails)]

    def finish(self) -> np.ndarray:
        return np.frombuffer(self._keys, ">u8").byteswap(inplace=True).view("<u8")


def _oldest_first(time: np.ndarray, ties: np.ndarray | None) -> np.ndarray | None:
    if (time[1:] > time[:-1]).all():
        return None
    keys = [time] if ties is None else [ties, time]
    if time[0] > time[-1]:
        return len(time) - 1 - np.lexsort([key[::-1] for key in keys])
    return np.lexsort(keys)


def _sort(log: Log, order: np.ndarray | None) -> None:
    """Reorder a column at a time, so that a large log is never held twice."""
    if order is None:
        return
    for column in log.numeric.T:
        column[:] = column[order]
    for field in fields(log)[1:]:
        value = getattr(log, field.name)
        if value is not None:
            ordered = [labels[order] for labels in value] if isinstance(value, list) else value[order]
            object.__setattr__(log, field.name, ordered)
