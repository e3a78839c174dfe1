"""What each column of a log appears to be."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from offerpilot.errors import InputError
from offerpilot.logs.log import TERMS
from offerpilot.logs.prices import TOLERANCE, same_price
from offerpilot.tables import Labels, Table

MAX_CATEGORIES = 200
MAX_GUESSED_OFFERS = 100
MAX_BLANK = 0.6  # A column that is emptier than this is set only with a purchase.
MIN_STEADY = 0.8  # of sales, to fit a column as the list price
SENTINELS = (-1, -99, -999, -9999, 999, 9999, 99999, 999999)

# Words in a column's name that suggest each role, the more telling first.
HINTS = {
    "propensity": ("propensity( score)?$|pscore|action prob\\w*",),
    "eligible": ("eligible|eligibility|allowed offers",),
    "list_price": ("^(list|full|base|standard|regular|undiscounted)( \\w+)? ?(price|fare)",),
    "unit_cost": ("^(unit |marginal |variable )?cost( per \\w+)?$",),
    "stock_left": ("^((stock|\\w*seats|units|rooms|\\w+ seats) (left|remaining|available)|left)$",),
    "stock_to_come": ("to come",),
    "stock": ("^stock( ?(id|key))?$", "^(flight|departure|sailing|train)( ?(id|key))?$"),
    "session": ("^(session|visit|request|impression|check ?in|event)( ?(id|key|uuid|no|number|ref))?$",),
    "member": ("^(member|customer|user|passenger|pax|account|visitor|client|guest)( ?(id|key|no|number))?$",),
    "time": ("^(time|date)$|timestamp|datetime", "time|date|when|at$|ts"),
    "offer": (
        "served|shown|^offer( id)?$",
        "offer|discount|promo\\w*|coupon",
        "arm|action|variant|treatment|item",
    ),
    "quantity": (
        "quantity|qty|units",
        "purchased|bought|sold",
        "purchase|converted|conversion|accepted|click",
    ),
    "max_quantity": ("^max\\w* (quantity|qty|units|seats|points)$|^party( size)?$",),
    "price": ("price|ppp",),
    "revenue": ("revenue|spend|paid|amount|sales",),
}
_BEFOREHAND = r"\b(last|prev\w*|prior|past|predicted|expected|since|histor\w+|lifetime|avg|mean|l\d+m)\b"


@dataclass(frozen=True, eq=False)
class Profile:
    """A column's first rows: as labels, and as numbers if they all are."""

    name: str
    labels: Labels
    numbers: np.ndarray | None

    @property
    def words(self) -> str:
        return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name))).lower()


def profiles(sample: Table) -> list[Profile]:
    found = []
    for name in sample.columns:
        numbers = None
        with contextlib.suppress(InputError):
            numbers = sample.read(numbers=[name]).numbers[name]
        with contextlib.suppress(InputError):
            found.append(Profile(name, sample.read(labels=[name]).labels[name], numbers))
    return found


def guess_roles(sample: Table, columns: list[Profile], given: Mapping[str, str]) -> dict[str, str]:
    """The column of each role under [log]: as given, or the best named of those whose values fit."""
    roles = {role: sample.column(name).name for role, name in given.items()}
    for role, hints in HINTS.items():
        if role in roles or (role in ("price", "revenue") and roles.keys() & {"price", "revenue"}):
            continue
        free = [c for c in columns if c.name not in roles.values() and not re.search(_BEFOREHAND, c.words)]
        named = (c for hint in hints for c in free if re.search(rf"\b({hint})\b", c.words))
        if best := next((c for c in named if _fits(role, c, sample, roles)), None):
            roles[role] = best.name
    if "time" not in roles and (clock := next((c for c in columns if _dates_the_rows(c, sample)), None)):
        roles["time"] = clock.name
    if "stock" not in roles:  # Without a stock's id, these are only features.
        roles = {role: name for role, name in roles.items() if role in given or not role.startswith("stock")}
    for role in ("offer", "quantity"):
        if role not in roles:
            listed = ", ".join(map(repr, sample.columns[:60]))
            raise InputError(f"cannot tell which column is the {role}; name one of {listed} with --{role}")
    if "list_price" not in given and (fare := _scales_prices(sample, columns, roles)):
        roles["list_price"] = fare
    elif "list_price" in roles.keys() - given.keys() and roles.keys() & {"price", "revenue"}:
        column = next(c for c in columns if c.name == roles["list_price"])
        if len(column.labels.levels) > 1:  # It varies and prices do not, as with the ticket's own fare.
            del roles["list_price"]
    return roles


def _scales_prices(sample: Table, columns: list[Profile], roles: Mapping[str, str]) -> str | None:
    """Where each offer was sold at many prices, the column of which they are one share."""
    if not (money := roles.get("price") or roles.get("revenue")):
        return None
    read = sample.read([roles["quantity"], money], [roles["offer"]])
    quantity, paid = read.numbers[roles["quantity"]], read.numbers[money]
    sold = (quantity > 0) & (paid > 0)
    offer, paid = (
        read.labels[roles["offer"]].codes[sold],
        paid[sold] / (1 if "price" in roles else quantity[sold]),
    )

    def steady(shares: np.ndarray) -> int:
        """How many sales were at the same share as their offer's previous one."""
        runs = (shares[offer == code] for code in np.unique(offer))
        return sum(int(same_price(run[1:], run[:-1]).sum()) for run in runs)

    named, taken = roles.get("list_price"), {name for role, name in roles.items() if role != "list_price"}
    best, most = None, max(steady(paid) + 1, MIN_STEADY * (len(paid) - len(np.unique(offer))))
    for column in columns:
        if column.name in taken or column.numbers is None or not sold.any():
            continue
        # A list price is known for declines too, is no less than what was paid, and is not a copy of that.
        fares = np.where(column.numbers > 0, column.numbers, np.nan)
        shares = paid / fares[sold]
        if min(np.mean(fares > 0), np.mean(shares <= 1 + TOLERANCE)) < MIN_STEADY:
            continue
        if column.name == named and steady(shares) >= steady(paid):
            return named
        if steady(shares) >= most and not same_price(shares, 1).all():
            best, most = column.name, steady(shares) + 1
    return best


def _in_order(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _on_calendar(times: np.ndarray) -> bool:
    """Seconds since 1970, and not a count such as the 2 of "deal 2", which also reads as a time."""
    return bool(times.min() > 1e7)


def _dates_the_rows(column: Profile, sample: Table) -> bool:
    """Whether it holds the dates that the log is sorted by, which a date of birth or of travel is not."""
    if column.numbers is None and len(column.labels.levels) > 1:
        with contextlib.suppress(InputError):
            times = sample.read(times=[column.name]).times[column.name]
            return _in_order(times) and _on_calendar(times)
    return False


def _fits(role: str, column: Profile, sample: Table, roles: Mapping[str, str]) -> bool:
    values = column.numbers
    if role == "eligible":
        return any(re.search(r"[,;|\[ ]", level) for level in column.labels.levels)
    if role == "stock":
        return "stock_left" in roles
    if role in ("session", "member"):
        return len(column.labels.levels) > 2
    if role == "offer":
        blank = float(np.mean(column.labels.codes < 0))
        return 0 < len(column.labels.levels) <= MAX_GUESSED_OFFERS and blank < MAX_BLANK
    if role == "time":
        if values is not None:  # Not a duration, such as the time spent on a page.
            return _in_order(values) or _on_calendar(values)
        return all(re.search(r"\d", level) for level in column.labels.levels[:100])
    if values is None:
        return False
    if role in TERMS and role != "max_quantity":  # A term is known for declines too, unlike a sale's cost.
        return bool(np.nanmin(values, initial=np.inf) >= 0 and np.mean(values > 0) > 1 - MAX_BLANK)
    if role == "quantity":
        return bool(
            np.nanmin(values, initial=np.inf) == 0 or (np.isnan(values).any() and not (values < 0).any())
        )
    if role == "propensity":
        return bool(((values > 0) & (values <= 1)).all())
    if "quantity" not in roles:
        return False
    quantity = sample.read(numbers=[roles["quantity"]]).numbers[roles["quantity"]]
    bought = quantity > 0
    if role == "max_quantity":
        return bool(np.nanmin(values, initial=np.inf) >= 1 and not (quantity > values).any())
    if role == "revenue":
        return bool((values[bought] > 0).all() and not (values[~bought] > 0).any())
    # A price paid is blank without a purchase, or takes a few values; a ticket's own price takes many.
    few = len(column.labels.levels) <= MAX_GUESSED_OFFERS
    return bool((values[bought] > 0).all() and (few or not (values[~bought] > 0).any()))


def unfit_as_feature(column: Profile, bought: np.ndarray, offer: Labels) -> str | None:
    """Why a column should not be a feature, if there is a reason."""
    codes, levels = column.labels.codes, len(column.labels.levels)
    if (codes == codes[0]).all():
        return "it has one value"
    if bought.any() and not bought.all():
        usual = np.bincount(codes[~bought] + 1).argmax() - 1
        if np.mean(codes[~bought] == usual) > 0.99 and np.mean(codes[bought] != usual) > 0.1:
            return "it is set only with a purchase, so it looks like an outcome"
        purchase = codes[bought][0]
        if bought.sum() >= 30 and (codes[bought] == purchase).all() and np.mean(codes == purchase) < 0.5:
            return "every purchase has the same value of it, so it looks like an outcome"
    if levels <= len(offer.levels) and len(np.unique([offer.codes, codes], axis=1).T) <= len(offer.levels):
        return "it follows from the offer"
    if levels > MAX_CATEGORIES and (column.numbers is None or re.search(r"\b(id|key)$", column.words)):
        return "it looks like an id, a date or free text"
    return None


def sentinel(values: np.ndarray) -> int | None:
    """A common value that stands apart from the rest and so probably means "none"."""
    for candidate in SENTINELS:
        others = values[(values != candidate) & ~np.isnan(values)]
        if np.mean(values == candidate) >= 0.01 and len(np.unique(others)) > 1:
            apart = others.max() < candidate / 2 if candidate > 0 else others.min() >= 0
            if apart:
                return candidate
    return None
