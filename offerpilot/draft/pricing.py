"""The offers and their prices, from what a log's buyers paid."""

import math
import re
from typing import Any

import numpy as np

from offerpilot.campaign import MAX_OFFERS
from offerpilot.columns.categories import LabelReader
from offerpilot.columns.numbers import NumberReader
from offerpilot.errors import InputError
from offerpilot.labels import find_word, label
from offerpilot.logs.prices import TOLERANCE
from offerpilot.tables import Labels, Table

RECENT_SALES = 51  # An offer's price is the median of its last so many in the file, in case it has changed.
MIN_BLANK_SHARE = 0.01  # With fewer empty offer cells than this, they are faults and not an arm.
# How logs spell the arm that got no discount, or no offer at all.
NOTHING = re.compile("|none|no[ _-]?(?:offer|discount)|control|n/?a|null|nan|-", re.IGNORECASE)


def draft_pricing(
    table: Table, roles: dict[str, str], list_price: float | None, no_offer: object, checks: list[str]
) -> dict[str, Any]:
    """What the draft says under [pricing] and [[offers]]. A term with one value leaves `roles` for there."""
    read, logged = _read(table, roles)
    quantity = read["quantity"]
    constants = {role: _constant(read.get(role)) for role in ("list_price", "unit_cost")}
    for role in (role for role, value in constants.items() if value is not None):
        del roles[role], read[role]
    list_price, varies = list_price or constants["list_price"], "list_price" in read
    bought = quantity > 0
    units, sold = quantity[bought], logged.codes[bought]
    paid = (
        read["revenue"][bought] / units if "revenue" in read else read.get("price", quantity * np.nan)[bought]
    )
    listed = read["list_price"][bought] if varies else np.ones(len(units))
    priced = (paid > 0) & (listed > 0)
    none = _no_offer(logged, sold, no_offer, roles["offer"])
    codes = [code for code in range(len(logged.levels)) if code != none]
    if not codes:
        raise InputError(f"column {roles['offer']!r} names no offer")
    levels = [logged.levels[code] for code in codes]
    prices = [_median((paid / listed)[priced & (sold == code)][-RECENT_SALES:]) for code in codes]
    in_percent = "discount" in roles["offer"].lower() or list_price is not None or varies
    discounts, list_price = _discounts(
        _written_discounts(levels, in_percent), prices, 1 if varies else list_price
    )
    if varies and not discounts:
        discounts = [0.0] * len(levels)
        checks.insert(
            0, "Set each offer's discount: the log does not say what was paid, so 0 is a placeholder."
        )
    elif (discounts and list_price is None) or (not discounts and None in prices):
        what = "list_price" if discounts else "each price that is 1"
        checks.insert(0, f"Replace {what}: the log does not say what was paid, so 1 is a placeholder.")
    if varies:
        checks.append(f"Send each session's list_price to /offer, as in {roles['list_price']!r}.")
    offers = [
        {
            "id": _offer_id(level, discounts[i] if discounts else None),
            "logged_as": level,
            "discount": discounts[i] if discounts else None,
            "price": prices[i] or 1,
            "sessions": int(np.sum(logged.codes == code)),
            "purchases": int(np.sum(sold == code)),
        }
        for i, (code, level) in enumerate(zip(codes, levels, strict=True))
    ]
    caps = np.append(quantity, read.get("max_quantity", []))
    earned = (paid * units)[priced].sum() / (listed * units)[priced].sum() if priced.any() else None
    return {
        "offers": offers,
        "no_offer": None if none is None else logged.levels[none],
        "list_price": None if varies else list_price or (1 if discounts else None),
        "unit_cost": constants["unit_cost"],
        "max_quantity": math.ceil(caps[np.isfinite(caps)].max(initial=1)),
        "earned": earned and float(f"{earned:.5g}"),
    }


def _read(table: Table, roles: dict[str, str]) -> tuple[dict[str, np.ndarray], Labels]:
    wanted = roles.keys() & {"quantity", "price", "revenue", "list_price", "unit_cost", "max_quantity"}
    readers = {role: NumberReader(table.column(roles[role])) for role in wanted}
    offers = LabelReader(table.column(roles["offer"]), named=None)
    table.scan([(roles["offer"], offers), *((roles[role], reader) for role, reader in readers.items())])
    logged = offers.finish()
    if np.mean(logged.codes < 0) >= MIN_BLANK_SHARE:
        logged = Labels(logged.codes + 1, ["", *logged.levels])
    if len(logged.levels) > MAX_OFFERS:
        raise InputError(
            f"{roles['offer']!r} has {len(logged.levels):,} values, and {MAX_OFFERS} offers is the limit"
        )
    return {role: reader.finish() for role, reader in readers.items()}, logged


def _constant(values: np.ndarray | None) -> float | None:
    known = np.empty(0) if values is None else values[~np.isnan(values)]
    return float(known[0]) if len(known) and not np.ptp(known) else None


def _no_offer(logged: Labels, sold: np.ndarray, given: object, column: str) -> int | None:
    """The level for no offer. One with purchases is the list price instead, whatever it is called."""
    if given is None:
        unsold = (i for i, level in enumerate(logged.levels) if NOTHING.fullmatch(level) and i not in sold)
        return next(unsold, None)
    if (code := find_word(logged.levels, label(given))) is None:
        raise InputError(f"column {column!r} has no value {given!r}")
    return code


def _median(values: np.ndarray) -> float | None:
    return float(f"{np.median(values):.7g}") if len(values) else None


def _written_discounts(levels: list[str], in_percent: bool) -> list[float] | None:
    """The offers as discounts, if all are written as 0.4, 40% or off40, or as 40 where that must mean 40%."""
    number = r"(\d\d?(?:\.\d+)?)"
    spellings = [(r"(0\.\d+)", 1), (rf"{number} ?%(?: off)?", 100), (rf"off[ _]?{number}", 100)]
    for pattern, whole in spellings + [(number, 100)] * in_percent:
        matches = [re.fullmatch(f"{pattern}|0|{NOTHING.pattern}", level, re.IGNORECASE) for level in levels]
        if all(matches):
            return [round(float(match[1] or 0) / whole, 9) for match in matches if match]
    return None


def _discounts(
    written: list[float] | None, prices: list[float | None], list_price: float | None
) -> tuple[list[float] | None, float | None]:
    """Each offer's discount and the list price, or no discounts if the offers are better given as prices."""
    if written:
        implied = np.array([price / (1 - d) for price, d in zip(prices, written, strict=True) if price])
        reference = list_price or _median(implied)
        if reference is None or np.allclose(implied, reference, rtol=TOLERANCE):
            return written, reference
    known = [price for price in prices if price]
    if (
        list_price
        and known
        and max(known) <= list_price * (1 + TOLERANCE)
        and (written or None not in prices)
    ):
        paid = [price and max(0, round(1 - price / list_price, 3)) for price in prices]
        return [(written or [])[i] if d is None else d for i, d in enumerate(paid)], list_price
    # What the user says stands, and the check of the whole log then reports the misfit.
    return (written, list_price) if list_price else (None, None)


def _offer_id(level: str, discount: float | None) -> str:
    return f"off{100 * discount:g}" if discount is not None and level[:1].isdigit() else level or "none"
