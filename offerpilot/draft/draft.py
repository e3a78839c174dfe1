"""Drafting the campaign file."""

import re
import tomllib
from dataclasses import asdict, dataclass
from hashlib import sha256
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
from jinja2 import Environment, PackageLoader

from offerpilot.campaign import Campaign, Constraints, Features, parse_campaign
from offerpilot.draft.columns import Profile, guess_roles, profiles, sentinel, unfit_as_feature
from offerpilot.draft.pricing import draft_pricing
from offerpilot.draft.traffic import traffic
from offerpilot.errors import InputError
from offerpilot.files import atomic_write, exists, identity, keep_inputs
from offerpilot.logs import read_log
from offerpilot.progress import progress
from offerpilot.reports.page import Page
from offerpilot.reports.result import Result
from offerpilot.tables import Source, Table, open_table
from offerpilot.text import number

SAMPLE_ROWS = 50_000
NAME_DIGITS = 6


@dataclass(frozen=True, repr=False)
class Draft(Result):
    """`text` is the campaign file, and `checks` are what the log could not settle."""

    text: str
    checks: list[str]
    path: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"campaign": tomllib.loads(self.text)}

    def rows(self) -> list[dict[str, Any]]:
        return list(tomllib.loads(self.text)["offers"])

    def page(self) -> Page:
        return Page("A draft campaign", "Before you train:", notes=self.checks)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(self.text)}</pre>"

    def __str__(self) -> str:
        if self.path is None:
            return self.text.rstrip()
        return "\n".join([f"Wrote {self.path}. Before you train:", *(f"- {check}" for check in self.checks)])


def init(
    log: Source,
    out: str | PathLike[str] | None = None,
    *,
    name: str | None = None,
    offer: str | None = None,
    quantity: str | None = None,
    price: str | None = None,
    revenue: str | None = None,
    list_price: float | str | None = None,
    unit_cost: float | str | None = None,
    max_quantity: str | None = None,
    eligible: str | None = None,
    stock: str | None = None,
    stock_left: str | None = None,
    stock_to_come: str | None = None,
    no_offer: str | float | None = None,
    floor: float | None = None,
    floor_share: float | None = None,
) -> Draft:
    """Draft a commented campaign file. Columns that are not named are guessed from names and values.

    `list_price` and `unit_cost` are each an amount or a column. `no_offer` is a value of the offer column.
    """
    keep_inputs(out, [log])
    if out is not None and exists(out):
        raise InputError(f"{out} exists; choose another name, or delete it first")
    table = open_table(log)
    if hasattr(table, "settings"):
        raise InputError(f"{table.origin} is an archive; train on it with the campaign file that was served")
    amounts = {"list_price": _amount(list_price), "unit_cost": _amount(unit_cost)}
    named = {"offer": offer, "quantity": quantity, "price": price, "revenue": revenue, "eligible": eligible}
    named |= {"stock": stock, "stock_left": stock_left, "stock_to_come": stock_to_come}
    terms = {"list_price": list_price, "unit_cost": unit_cost, "max_quantity": max_quantity}
    given = {
        role: str(column) for role, column in (named | terms).items() if column and amounts.get(role) is None
    }
    sample = _first_rows(table)
    with progress("Looking at the columns"):
        columns = profiles(sample)
        roles = guess_roles(sample, columns, given)
    checks = ["Keep only features that are known before the offer is shown, and that your caller can send."]
    if floor is None and floor_share is None:
        key = "floor_share" if "list_price" in roles else "floor"
        checks.insert(0, f"Set {key} under [pricing]. Without it, nothing limits the discounts.")
    facts = _features(sample, columns, roles)
    facts |= draft_pricing(table, roles, amounts["list_price"], no_offer, checks)
    facts |= {key: amount for key, amount in amounts.items() if amount is not None}
    facts |= {
        "name": name or _own_name(log, columns),
        "floor": floor,
        "floor_share": floor_share,
        "roles": roles,
    }
    if "time" not in roles:
        checks.append("Set time under [log], unless the rows are oldest first.")
    # The draft is tried on the whole log, so that `train` holds no surprise.
    bare = _parsed(_render(facts, checks)).model_copy(update={"features": Features()})
    try:
        history = read_log(bare, table)
        facts["traffic"] = traffic(history)
        checks += history.notes
    except InputError as error:
        checks.insert(0, f"Training will refuse this log: {error}")
    text = _render(facts, checks)
    if out is not None:
        with atomic_write(out) as draft:
            draft.write_text(text, encoding="utf-8")
    return Draft(text, checks, None if out is None else str(out))


def _amount(given: float | str | None) -> float | None:
    try:
        return None if given is None else float(given)
    except ValueError:
        return None


def _own_name(log: Source, columns: list[Profile]) -> str:
    """A campaign's name keys its books, so two logs that are both called log.csv must give two names."""
    place = identity(log) if isinstance(log, str | PathLike) else "campaign"
    digest = sha256(place.encode(errors="replace"))
    for column in columns:
        digest.update(orjson.dumps(column.labels.levels) + column.labels.codes.tobytes())
    return f"{Path(place).name.split('.')[0][:100]}-{digest.hexdigest()[:NAME_DIGITS]}"


def _render(facts: dict[str, Any], checks: list[str]) -> str:
    defaults = Constraints.model_validate({})
    pages = Environment(loader=PackageLoader("offerpilot"), trim_blocks=True, keep_trailing_newline=True)
    pages.filters["toml"] = lambda value: orjson.dumps(value).decode().replace("\x7f", "\\u007f")
    pages.filters["number"] = number
    return pages.get_template("campaign.toml.jinja").render(
        checks=[re.sub(r"[\s\x00-\x1f\x7f]+", " ", check) for check in checks],
        defaults=defaults,
        min_share=min(defaults.min_share, defaults.window // 2 // len(facts["offers"]) / defaults.window),
        **facts,
    )


def _parsed(text: str) -> Campaign:
    return parse_campaign(tomllib.loads(text), "the draft")


def _first_rows(table: Table) -> Table:
    columns, batches = [table.column(name).name for name in table.columns], []
    for batch in table.batches(columns, SAMPLE_ROWS):
        batches.append(pa.table(batch, columns))
        if sum(map(len, batches)) >= SAMPLE_ROWS:
            break
    if not sum(map(len, batches)):
        raise InputError(f"{table.origin} has no rows")
    sample = open_table(pa.concat_tables(batches, promote_options="permissive"))
    sample.origin, sample.habit = table.origin, table.habit
    return sample


def _features(sample: Table, columns: list[Profile], roles: dict[str, str]) -> dict[str, Any]:
    read = sample.read(numbers=[roles["quantity"]], labels=[roles["offer"]])
    bought, offer = read.numbers[roles["quantity"]] > 0, read.labels[roles["offer"]]
    found: dict[str, Any] = {"numeric": [], "categorical": [], "missing": {}, "left_out": {}}
    for column in columns:
        # A party's size both caps the sale and says something of the buyer.
        if column.name in roles.values() and not column.words.startswith("party"):
            continue
        if reason := unfit_as_feature(column, bought, offer):
            found["left_out"][column.name] = reason
        elif column.numbers is None:
            found["categorical"].append(column.name)
        else:
            found["numeric"].append(column.name)
            if (none := sentinel(column.numbers)) is not None:
                found["missing"][column.name] = none
    return found
