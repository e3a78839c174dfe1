"""From a table's columns to a checked log."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa

from offerpilot.campaign import Campaign
from offerpilot.columns.categories import LabelReader
from offerpilot.columns.numbers import NumberReader
from offerpilot.columns.times import TimeReader
from offerpilot.errors import InputError
from offerpilot.labels import label
from offerpilot.logs.archived import as_history
from offerpilot.logs.checks import check_cells, check_offers, check_sessions
from offerpilot.logs.log import RETIRED, TERMS, Log, pick
from offerpilot.logs.offers import OfferNames
from offerpilot.logs.prices import Sales, same_price, todays_prices
from offerpilot.logs.readers import FeatureReader, IdReader, ListReader, Matrix, TieBreaker
from offerpilot.tables import Labels, Source, Table, open_table

if TYPE_CHECKING:
    from offerpilot.archive.sessions import ArchiveTable

BATCH_ROWS = 1 << 15
TIE_ROWS = 1 << 12


def read_log(
    campaign: Campaign,
    source: Source | Log,
    *,
    members: bool = False,
    sessions: bool = False,
    rows: bool = False,
    randomised: bool = False,
) -> Log:
    """Read the columns that the campaign names, and `Log.member`, `Log.session` and `Log.row` on request.

    `randomised` is for an evaluation. It leaves out retired and repriced offers, and asks an archive for
    only the offers that the bandit drew, if it has enough of them.
    """
    if isinstance(source, Log):
        return source
    table = open_table(source)
    names = campaign.log.model_dump(exclude_none=True, exclude={"time_format", "no_offer"})
    notes: tuple[str, ...] = ()
    if archived := hasattr(table, "settings"):
        table, names, notes = as_history(campaign, cast("ArchiveTable", table), randomised)
    if not members:
        names.pop("member", None)
    if archived and not sessions:
        del names["session"]  # An archive is in order, and may reuse an id after its retention.
    read = _scan(campaign, table, names, None if archived else campaign.log.time_format)
    if (blank := np.isnan(read["quantity"])).any() and not (read["quantity"] == 0).any():
        # Where no row says 0, an empty cell is how this log says that nothing was bought.
        read["quantity"] = np.where(blank, 0, read["quantity"])
        notes += (f"Read {blank.sum():,} empty cells of {names['quantity']!r} as no purchase.",)
    pa.default_memory_pool().release_unused()
    check_cells(campaign, table, names, read)
    _name_offers(campaign, table, names, read, archived)
    if "session" in read and not archived:
        check_sessions(table, names["session"], read["session"])
    if not sessions:
        read.pop("session", None)
    read["row"] = np.arange(len(read["offer"]), dtype=np.int64 if rows else np.uint32)
    if "time" in read:
        _sort(read, _oldest_first(read["time"], read.pop("ties", None)))
    _price(campaign, table, names, read, archived)
    logged = read.pop("logged")
    if not rows:
        del read["row"]
    return _with_old_offers(Log(**read, notes=notes), logged, table.origin, keep=not randomised)


def _scan(campaign: Campaign, table: Table, names: dict[str, str], time_format: str | None) -> dict[str, Any]:
    """Every column that the log needs, by its role, in one pass over the table."""
    features = campaign.features
    kinds: dict[str, Any] = {
        "offer": lambda column: LabelReader(column, named=None),
        "time": lambda column: TimeReader(column, time_format),
        "session": IdReader,
        "member": IdReader,
        "eligible": ListReader,
        "stock": LabelReader,
    }
    readers = {
        role: (name, kinds.get(role, NumberReader)(table.column(name))) for role, name in names.items()
    }
    if names.keys() >= {"session", "time"}:
        readers["ties"] = (names["session"], TieBreaker(table.column(names["session"])))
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
    read = {role: reader.finish() for role, (_, reader) in readers.items()}
    for role in read.keys() & {*TERMS, "unfilled"}:
        if not (read[role].levels if isinstance(read[role], Labels) else not np.isnan(read[role]).all()):
            del read[role]
    if "unfilled" in read:
        read["unfilled"] = np.nan_to_num(read["unfilled"])
    return read | {
        "numeric": matrix.finish(rows),
        "categorical": [
            reader.finish().without(label(features.missing.get(name)))
            for name, (_, reader) in zip(features.categorical, categorical, strict=True)
        ],
    }


def _name_offers(
    campaign: Campaign, table: Table, names: dict[str, str], read: dict[str, Any], archived: bool
) -> None:
    offers, logged = OfferNames(campaign, archived), read["offer"]
    read["logged"], read["offer"] = logged, offers.shown(logged)
    if "eligible" in read:
        read["eligible"] = offers.eligible(read["eligible"], table.column(names["eligible"]), logged)
    if not archived:
        check_offers(table, names, read, offers.no_offer)


def _price(
    campaign: Campaign, table: Table, names: dict[str, str], read: dict[str, Any], archived: bool
) -> None:
    """Work out `revenue`, and `price` for the sessions that were not shown today's."""
    offer, quantity, logged = read["offer"], read["quantity"], read["logged"]
    price, revenue, bought = read.pop("price", None), read.pop("revenue", None), np.flatnonzero(quantity)
    shown = today = todays_prices(campaign, offer, read.get("list_price"))
    if archived:
        shown = np.where(np.isnan(price) | (np.abs(price - today) <= 1 / campaign.scale), today, price)
    elif price is not None or revenue is not None:
        column = table.column(names["revenue" if price is None else "price"])
        if price is None:
            price = np.divide(revenue, quantity, out=np.full(len(offer), np.nan), where=quantity > 0)
        listed = np.broadcast_to(campaign.price_list.default.list_price / campaign.scale, len(offer))
        if "list_price" in read:
            listed = np.where(np.isnan(read["list_price"]), listed, read["list_price"])
        shown = Sales(offer, logged.codes, quantity, price, today, listed, read["row"]).shown(column)
    if not archived and (unknown := _not_retired(campaign, read, shown)).any():
        at = np.flatnonzero(unknown)[np.argmin(read["row"][unknown])]
        value = [*logged.levels, None][logged.codes[at]]
        raise OfferNames(campaign, archived).unknown(
            table.column(names["offer"]), int(read["row"][at]), value
        )
    usual = quantity[bought] * shown[bought]
    paid = revenue[bought] if revenue is not None else usual if price is None else (quantity * price)[bought]
    read["revenue"] = np.zeros(len(offer))
    read["revenue"][bought] = np.where(np.isnan(paid), usual, paid)
    if (differs := (shown != today) & ~np.isnan(shown) & (offer != len(campaign.offers))).any():
        read["price"] = np.where(differs, shown, np.nan)


def _not_retired(campaign: Campaign, read: dict[str, Any], shown: np.ndarray) -> np.ndarray:
    """A file's unknown offers are retired ones only if it shows their price, and they are not misspelt."""
    offer = read["offer"]
    unknown = offer == RETIRED
    if not unknown.any() or unknown.all():
        return unknown
    rows = np.flatnonzero(unknown)
    doubtful = np.isnan(shown[rows]) | (read["logged"].codes[rows] < 0)
    listed = read["list_price"][rows] if "list_price" in read else None
    for unseen in set(range(len(campaign.offers))) - set(np.unique(offer)):
        doubtful |= same_price(shown[rows], todays_prices(campaign, np.full(len(rows), unseen), listed))
    unknown[rows] = doubtful
    return unknown


def _with_old_offers(log: Log, logged: Labels, origin: str, keep: bool) -> Log:
    """Say which sessions were shown a retired offer or an earlier price, and keep them or leave them out."""
    if log.price is None:
        return log
    old = ~np.isnan(log.price)
    which = ", ".join(logged.levels[code] for code in np.unique(logged.codes[old]))
    sessions = f"{np.count_nonzero(old):,} sessions of retired or repriced offers ({which})"
    if keep:
        return replace(log, notes=(*log.notes, f"Read {sessions} at the price that was shown."))
    if old.all():
        raise InputError(f"{origin} has only {sessions}; evaluate it with the prices that were served")
    propensity = log.propensity
    if propensity is not None:
        # While the old offers ran, the others had more of the sessions that are kept than was logged.
        span = slice(int(np.argmax(old)), len(old) - int(np.argmax(old[::-1])))
        propensity = propensity.copy()
        propensity[span] /= np.maximum(propensity[span], 1 - old[span].mean())
    return replace(log, price=None, propensity=propensity, notes=(*log.notes, f"Left out {sessions}."))[~old]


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
