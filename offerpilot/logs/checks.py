"""What a log's cells may hold. Each check sees the rows in the source's order, to name a bad one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.errors import InputError
from offerpilot.tables import Table

MAX_AMOUNT = 1e12


def _not_from_zero(values: np.ndarray) -> np.ndarray:
    return (values < 0) | (values > MAX_AMOUNT)


def check_cells(campaign: Campaign, table: Table, names: dict[str, str], read: dict[str, Any]) -> None:
    needs_list_price = campaign.price_list.needs_list_price
    if needs_list_price and "list_price" not in read:
        raise InputError(
            f"the campaign has no list price for the sessions of {table.origin}; "
            "give list_price under [pricing], or its column under [log]"
        )

    def unpayable(money: np.ndarray) -> np.ndarray:
        return (read["quantity"] > 0) & ((money < 0) | np.isinf(money))

    rules: dict[str, tuple[Callable[[np.ndarray], np.ndarray], str]] = {
        "quantity": (lambda x: ~np.isfinite(x) | (x < 0), "a quantity of 0 or more"),
        "price": (unpayable, "a price of 0 or more"),
        "revenue": (unpayable, "a revenue of 0 or more"),
        "propensity": (lambda x: ~((x > 0) & (x <= 1)), "a propensity above 0 and at most 1"),
        "time": (lambda x: ~np.isfinite(x), "a time"),
        "list_price": (
            lambda x: _not_from_zero(x) | (x == 0) | (np.isnan(x) & needs_list_price),
            "a list price above 0",
        ),
        "unit_cost": (_not_from_zero, "a cost of 0 or more"),
        **dict.fromkeys(("max_quantity", "stock_left", "stock_to_come"), (_not_from_zero, "a count")),
    }
    for role, (is_bad, wanted) in rules.items():
        if role in read and (bad := is_bad(read[role])).any():
            row = int(np.argmax(bad))
            value = None if np.isnan(read[role][row]) else float(read[role][row])
            raise table.column(names[role]).refuse(row, value, f"is not {wanted}")


def check_sessions(table: Table, name: str, hashes: np.ndarray) -> None:
    """Refuse an id that appears twice, as after a join that doubled rows or two exports that overlap."""
    ordered = np.sort(hashes)
    repeated = ordered[1:][(ordered[1:] == ordered[:-1]) & (ordered[1:] != 0)]
    if len(repeated):
        first, second = map(int, np.flatnonzero(hashes == hashes[np.argmax(np.isin(hashes, repeated))])[:2])
        ids = table.read(labels=[name]).labels[name]
        if ids.codes[first] >= 0:  # and not a mark such as NA
            cause = f"is also the session of row {first + 1}; a log has one row per session"
            more = f", and {len(repeated):,} rows repeat one" * (len(repeated) > 1)
            raise table.column(name).refuse(second, ids.levels[ids.codes[first]], cause + more)
        check_sessions(table, name, np.where(ids.codes < 0, 0, hashes))


def check_offers(table: Table, names: dict[str, str], read: dict[str, Any], no_offer: int) -> None:
    offer, logged = read["offer"], read["logged"]

    def refuse(bad: np.ndarray, cause: str) -> None:
        if bad.any():
            row = int(np.argmax(bad))
            raise table.column(names["offer"]).refuse(row, [*logged.levels, None][logged.codes[row]], cause)

    refuse(
        (offer == no_offer) & (read["quantity"] > 0),
        "is the value for no offer, yet the row has a purchase; the list price is an offer with discount = 0",
    )
    if "eligible" in read:
        allowed = read["eligible"][np.arange(len(offer)), offer % no_offer]
        refuse(~allowed & (offer >= 0) & (offer < no_offer), f"is not in the row's {names['eligible']!r}")
