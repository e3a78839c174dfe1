"""Drafting the campaign file."""

import math
import re
import tomllib
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from jinja2 import Environment, PackageLoader

from offerpilot.archive import is_archive
from offerpilot.campaign import MAX_OFFERS, Constraints, parse_campaign
from offerpilot.draft.columns import Profile, guess_roles, profiles, sentinel, unfit_as_feature
from offerpilot.errors import InputError
from offerpilot.files import atomic_write, exists
from offerpilot.progress import progress
from offerpilot.tables import Source, Table, open_table

SAMPLE_ROWS = 50_000


@dataclass(frozen=True)
class Draft:
    """`text` is the campaign file, and `checks` are what the log could not settle."""

    text: str
    checks: list[str]
    path: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"campaign": tomllib.loads(self.text)}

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
    list_price: float | None = None,
    floor: float | None = None,
) -> Draft:
    """Draft a commented campaign file. Columns that are not named are guessed from names and values."""
    if out is not None and exists(out):
        raise InputError(f"{out} exists; choose another name, or delete it first")
    if is_archive(log):
        raise InputError(f"{log} is an archive; train on it with the campaign file that was served")
    table = open_table(log)
    sample = _first_rows(table)
    given = {"offer": offer, "quantity": quantity, "price": price, "revenue": revenue}
    with progress("Looking at the columns"):
        columns = profiles(sample)
        roles = guess_roles(sample, columns, {role: column for role, column in given.items() if column})
    checks = ["Keep only features that are known before the offer is shown, and that your caller can send."]
    if floor is None:
        checks.insert(0, "Set floor under [pricing]. Without it, nothing limits the discounts.")
    facts = _pricing(table, roles, list_price, checks) | _features(sample, columns, roles)
    if "time" in roles:
        try:
            table.read(times=[roles["time"]])
        except InputError as error:
            checks.append(f"Set time_format under [log]: {error}")
    else:
        checks.append("Set time under [log], unless the rows are oldest first.")
    defaults = Constraints.model_validate({})
    pages = Environment(loader=PackageLoader("offerpilot"), trim_blocks=True, keep_trailing_newline=True)
    pages.filters["toml"] = lambda value: orjson.dumps(value).decode().replace("\x7f", "\\u007f")
    text = pages.get_template("campaign.toml.jinja").render(
        name=name
        or (Path(log).absolute().name.split(".")[0] if isinstance(log, str | PathLike) else "campaign"),
        floor=floor,
        roles=roles,
        checks=[" ".join(check.split()) for check in checks],
        defaults=defaults,
        min_share=min(defaults.min_share, defaults.window // 2 // len(facts["offers"]) / defaults.window),
        **facts,
    )
    parse_campaign(tomllib.loads(text), "the draft")
    if out is not None:
        with atomic_write(out) as draft:
            draft.write_text(text, encoding="utf-8")
    return Draft(text, checks, None if out is None else str(out))


def _first_rows(table: Table) -> Table:
    columns, batches = [table.column(name).name for name in table.columns], []
    for batch in table.batches(columns, SAMPLE_ROWS):
        batches.append(pa.table(batch, columns))
        if sum(map(len, batches)) >= SAMPLE_ROWS:
            break
    if not sum(map(len, batches)):
        raise InputError(f"{table.origin} has no rows")
    sample = open_table(pa.concat_tables(batches, promote_options="permissive"))
    sample.origin, sample.commas = table.origin, table.commas
    return sample


def _pricing(
    table: Table, roles: dict[str, str], list_price: float | None, checks: list[str]
) -> dict[str, Any]:
    money = roles.get("price") or roles.get("revenue")
    read = table.read(numbers=[roles["quantity"], *filter(None, [money])], labels=[roles["offer"]])
    quantity, logged = read.numbers[roles["quantity"]], read.labels[roles["offer"]]
    if len(logged.levels) > MAX_OFFERS:
        raise InputError(
            f"{roles['offer']!r} has {len(logged.levels):,} values, and {MAX_OFFERS} offers is the limit"
        )
    bought = quantity > 0
    paid = read.numbers[money][bought] if money else np.full(bought.sum(), np.nan)
    paid = paid / quantity[bought] if "revenue" in roles else paid
    priced = paid > 0
    prices = [_median(paid[priced & (logged.codes[bought] == code)]) for code in range(len(logged.levels))]
    discounts = _discounts(logged.levels, "discount" in roles["offer"].lower() or list_price is not None)
    if discounts and list_price is None:
        implied = np.array([price / (1 - d) for price, d in zip(prices, discounts, strict=True) if price])
        list_price = _median(implied)
        if list_price and not np.allclose(implied, list_price, rtol=0.01):
            discounts = list_price = None
    if (discounts and list_price is None) or (not discounts and None in prices):
        what = "list_price" if discounts else "each price that is 1"
        checks.insert(0, f"Replace {what}: the log does not say what was paid, so 1 is a placeholder.")
    offers = [
        {
            "id": f"off{100 * discounts[code]:g}" if discounts and not level[0].isalpha() else level,
            "logged_as": level,
            "discount": discounts[code] if discounts else None,
            "price": prices[code] or 1,
            "sessions": int(np.sum(logged.codes == code)),
            "purchases": int(np.sum(logged.codes[bought] == code)),
        }
        for code, level in enumerate(logged.levels)
    ]
    units = quantity[bought][priced]
    return {
        "offers": offers,
        "list_price": list_price or (1 if discounts else None),
        "max_quantity": math.ceil(quantity[np.isfinite(quantity)].max(initial=1)),
        "ppp": float(f"{np.average(paid[priced], weights=units):.5g}") if len(units) else None,
    }


def _median(values: np.ndarray) -> float | None:
    return float(f"{np.median(values):.7g}") if len(values) else None


def _discounts(levels: list[str], whole_numbers: bool) -> list[float] | None:
    """The offers as discounts, if all are written as 0.4, 40% or off40, or as 40 where that must mean 40%."""
    number = r"(\d\d?(?:\.\d+)?)"
    spellings = [(r"(0(?:\.\d+)?)", 1), (rf"(?:0|{number} ?%(?: off)?)", 100), (rf"off[ _]?{number}", 100)]
    for pattern, whole in spellings + [(number, 100)] * whole_numbers:
        matches = [re.fullmatch(pattern, level, re.IGNORECASE) for level in levels]
        if all(matches):
            return [round(float(match[1] or 0) / whole, 9) for match in matches if match]
    return None


def _features(sample: Table, columns: list[Profile], roles: dict[str, str]) -> dict[str, Any]:
    read = sample.read(numbers=[roles["quantity"]], labels=[roles["offer"]])
    bought, offer = read.numbers[roles["quantity"]] > 0, read.labels[roles["offer"]]
    found: dict[str, Any] = {"numeric": [], "categorical": [], "missing": {}, "left_out": {}}
    for column in columns:
        if column.name in roles.values():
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
