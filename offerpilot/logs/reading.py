"""From a table's columns to a checked log."""

from typing import Any

import numpy as np
import pyarrow as pa

from offerpilot.campaign import Campaign, LogColumns
from offerpilot.columns.categories import LabelReader
from offerpilot.columns.cells import Column
from offerpilot.columns.numbers import NumberReader
from offerpilot.columns.times import TimeReader
from offerpilot.errors import InputError
from offerpilot.labels import caseless, label
from offerpilot.logs.archived import as_history
from offerpilot.logs.log import Log, pick
from offerpilot.logs.readers import FeatureReader, IdReader, Matrix, TieBreaker
from offerpilot.tables import Labels, Source, Table, open_table

BATCH_ROWS = 1 << 15
TIE_ROWS = 1 << 12


def read_log(
    campaign: Campaign,
    source: Source | Log,
    *,
    members: bool = False,
    rows: bool = False,
    randomised: bool = False,
) -> Log:
    """Read the columns that the campaign names, and `Log.member` and `Log.row` on request.

    `randomised` asks an archive for only the offers that the bandit drew, if it has enough of them.
    """
    if isinstance(source, Log):
        return source
    table, names, notes = as_history(campaign, open_table(source), randomised)
    read = _scan(campaign, table, names, members)
    if (blank := np.isnan(read["quantity"])).any() and not (read["quantity"] == 0).any():
        # Where no row says 0, an empty cell is how this log says that nothing was bought.
        read["quantity"] = np.where(blank, 0, read["quantity"])
        notes += (f"Read {blank.sum():,} empty cells of {names.quantity!r} as no purchase.",)
    pa.default_memory_pool().release_unused()
    _check(table, names, read)
    read["offer"] = _offers(campaign, read["offer"], table.column(names.offer), names is not campaign.log)
    read["revenue"] = _revenue(campaign, read, read.pop("price", None))
    if rows:
        read["row"] = np.arange(len(read["offer"]))
    if names.time:
        _sort(read, _oldest_first(read["time"], read.pop("session", None)))
    return Log(**read, notes=notes)


def _scan(campaign: Campaign, table: Table, names: LogColumns, members: bool) -> dict[str, Any]:
    """Every column that the log needs, by its role, in one pass over the table."""
    features = campaign.features
    roles: dict[str, tuple[str | None, Any]] = {
        "offer": (names.offer, lambda column: LabelReader(column, None)),
        "quantity": (names.quantity, NumberReader),
        "price": (names.price, NumberReader),
        "revenue": (names.revenue, NumberReader),
        "propensity": (names.propensity, NumberReader),
        "time": (names.time, lambda column: TimeReader(column, names.time_format)),
        "session": (names.session if names.time else None, TieBreaker),
        "member": (names.member if members else None, IdReader),
    }
    readers = {role: (name, kind(table.column(name))) for role, (name, kind) in roles.items() if name}
    if campaign.constraints.per:
        column = table.feature(campaign.constraints.per)
        readers["segment"] = (column.name, LabelReader(column))
    matrix = Matrix(len(features.numeric))
    numeric = [
        (column.name, FeatureReader(column, features.missing.get(features.numeric[i]), matrix, i))
        for i, column in enumerate(map(table.feature, features.numeric))
    ]
    categorical = [(column.name, LabelReader(column)) for column in map(table.feature, features.categorical)]
    rows = table.scan([*readers.values(), *numeric, *categorical], BATCH_ROWS)
    if not rows:
        raise InputError(f"{table.origin} has no rows")
    for _, feature in numeric:
        feature.settle(matrix.finish(rows))
    return {role: reader.finish() for role, (_, reader) in readers.items()} | {
        "numeric": matrix.finish(rows),
        "categorical": [
            reader.finish().without(label(features.missing.get(name)))
            for name, (_, reader) in zip(features.categorical, categorical, strict=True)
        ],
    }


def _check(table: Table, names: LogColumns, read: dict[str, Any]) -> None:
    def unpayable(money: np.ndarray) -> np.ndarray:
        return (read["quantity"] > 0) & ((money < 0) | np.isinf(money))

    rules = {
        "quantity": (lambda x: ~np.isfinite(x) | (x < 0), "is not a quantity of 0 or more"),
        "price": (unpayable, "is not a price of 0 or more"),
        "revenue": (unpayable, "is not a revenue of 0 or more"),
        "propensity": (lambda x: ~((x > 0) & (x <= 1)), "is not a propensity above 0 and at most 1"),
        "time": (lambda x: ~np.isfinite(x), "is not a time"),
    }
    for role, (is_bad, cause) in rules.items():
        if role in read and (bad := is_bad(read[role])).any():
            row = int(np.argmax(bad))
            value = None if np.isnan(read[role][row]) else float(read[role][row])
            raise table.column(getattr(names, role)).refuse(row, value, cause)


def _offers(campaign: Campaign, logged: Labels, column: Column, by_id: bool) -> np.ndarray:
    known = {label(offer.id): index for index, offer in enumerate(campaign.offers)}
    if not by_id:
        known |= {label(o.logged_as): i for i, o in enumerate(campaign.offers) if o.logged_as is not None}
    known = {caseless(spelling): index for spelling, index in known.items()}
    indices = [known.get(caseless(level), known.get(_fraction(level), -1)) for level in logged.levels]
    offer = np.array([*indices, -1], np.int32)[logged.codes]
    if (offer < 0).any():
        row = int(np.argmax(offer < 0))
        spelt = ", ".join(label(o.id if o.logged_as is None else o.logged_as) for o in campaign.offers)
        value = [*logged.levels, None][logged.codes[row]]
        raise column.refuse(row, value, f"is not one of the campaign's offers ({spelt}); see logged_as")
    return offer


def _fraction(level: str) -> str:
    """A spreadsheet's "45%" as "0.45"."""
    return label(level.removesuffix("%").strip() + "e-2") if level.endswith("%") else level


def _revenue(campaign: Campaign, read: dict[str, Any], price: np.ndarray | None) -> np.ndarray:
    """What each session paid: as logged, or else at its offer's price."""
    quantity = read["quantity"]
    bought = np.flatnonzero(quantity)
    listed = quantity[bought] * np.array(campaign.prices)[read["offer"][bought]]
    if price is not None:
        paid = quantity[bought] * price[bought]
    else:
        paid = read["revenue"][bought] if "revenue" in read else listed
    revenue = np.zeros(len(quantity))
    revenue[bought] = np.where(np.isnan(paid), listed, paid)
    return revenue


def _oldest_first(time: np.ndarray, ties: np.ndarray | None) -> np.ndarray | None:
    if (time[1:] > time[:-1]).all():
        return None
    if time[0] > time[-1]:
        order = len(time) - 1 - np.argsort(time[::-1], kind="stable")
    else:
        order = np.argsort(time, kind="stable")
    if ties is not None:
        # In runs that end between two times, which is several times quicker and smaller than one sort.
        ends = np.searchsorted(time, time[order[::TIE_ROWS]], sorter=order)
        for run in np.split(order, np.unique(ends)):
            run[:] = run[np.lexsort((ties[run], time[run]))]
    return order


def _sort(read: dict[str, Any], order: np.ndarray | None) -> None:
    """Reorder a column at a time, so that a large log is never held twice."""
    if order is None:
        return
    for column in read["numeric"].T:
        column[:] = np.ascontiguousarray(column).take(order)
    for role in read.keys() - {"numeric"}:
        read[role] = pick(read[role], order)
