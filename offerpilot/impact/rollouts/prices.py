"""Who is offered what: the baseline's offer, and the bandit's prices in each group."""

import math
from functools import partial

import numpy as np

from offerpilot.impact.common import subgroups
from offerpilot.impact.common.few_events import effective_units
from offerpilot.impact.common.inference import ALPHA, Difference, p_text
from offerpilot.impact.common.result import Exhibit, Rows
from offerpilot.impact.rollouts import plots
from offerpilot.impact.rollouts.sessions import Sessions
from offerpilot.tables import Labels
from offerpilot.text import number

NO_OFFER = "(no offer)"
MIN_SHARE = 0.05  # Of the control's sessions, for an offer to be named as a baseline.


def baseline_offers(sessions: Sessions) -> list[str]:
    """What the control was shown, commonest first. It is several if the campaign changed."""
    if (offers := sessions.columns.labels.get("offer_id")) is None:
        return []
    counts = np.bincount(offers.codes[sessions.split & ~sessions.bandit] + 1, minlength=1)[1:]
    return [
        offers.levels[code]
        for code in np.argsort(-counts, kind="stable")
        if counts[code] > MIN_SHARE * counts.sum()
    ]


def price_audit(sessions: Sessions, groups: Labels, field: str) -> tuple[Rows, float, str, list[Exhibit]]:
    """A row for each group, the p-value that the bandit prices all alike, a sentence and a table.

    Where list prices vary, groups are compared by their discount, so that dearer routes do not count as bias.
    """
    numbers = sessions.columns.numbers
    if "price" not in numbers or not np.isfinite(numbers["price"][sessions.split & sessions.bandit]).any():
        return [], math.nan, "The archive has no prices to compare.", []
    price, rows = numbers["price"], np.flatnonzero(sessions.split)
    listed = numbers.get("list_price", np.zeros(len(price)))[rows]
    price, bandit, codes, ids = price[rows], sessions.bandit[rows], groups.codes[rows], sessions.ids(rows)
    offered = np.isfinite(price)
    relative = bool((listed[offered] > 0).all())
    level = price / np.where(offered, listed, 1) if relative else price
    mix = _offer_mix(sessions.columns.labels.get("offer_id"), rows[bandit], level[bandit], groups)
    spread = float(level[offered & bandit].var())

    table, effects = [], []
    for code, name in enumerate(groups.levels):
        inside = codes == code
        if not (own := inside & bandit).any():
            continue
        row = {
            "group": name,
            "bandit_price": _mean(price[own & offered]),
            "control_price": _mean(price[inside & ~bandit & offered]),
        }
        row |= {"discount_share": 1 - _mean(level[own & offered])} if relative else {}
        row |= {"dearest_offer_share": next(iter(mix[code].values())), "offers": mix[code]} if mix else {}
        table.append({**row, "no_offer_share": 1 - offered[own].mean()})
        if (own & offered).any():
            effects.append(_mean_price(name, level[own & offered], ids[own & offered], spread))
    p_value = subgroups.differ(effects)[0] if spread else 1.0
    text = _sentence(table, field, p_value, relative)
    figure = partial(plots.offer_mix, table, field) if mix else None
    columns = [key for key in table[0] if key != "offers"]
    return table, p_value, text, [Exhibit(f"Mean price offered, by {field}", table, columns, figure, text)]


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else math.nan


def _mean_price(name: str, prices: np.ndarray, ids: np.ndarray, spread: float) -> subgroups.GroupEffect:
    """Errors are clustered by unit, and never under what the `spread` of all prices gives so few units."""
    scores = np.bincount(ids, prices - prices.mean()) / len(prices)
    units = effective_units(np.bincount(ids).astype(float))
    se = math.sqrt(max(float(scores @ scores) * units / max(units - 1, 1), spread / len(prices)))
    found = Difference(float(prices.mean()), se, max(units - 1, 1))
    return subgroups.GroupEffect(name, partial(found.estimate, None), {}, scores)


def _offer_mix(
    offers: Labels | None, rows: np.ndarray, prices: np.ndarray, groups: Labels
) -> list[dict[str, float]]:
    """Each group's share of sessions at each offer, dearest first."""
    if offers is None or not offers.levels:
        return []
    names, codes = [NO_OFFER, *offers.levels], offers.codes[rows] + 1
    sizes = np.bincount(codes, minlength=len(names))
    means = np.bincount(codes, np.nan_to_num(prices), len(names)) / np.maximum(sizes, 1)
    order = [code for code in np.argsort(-means, kind="stable") if sizes[code]]
    counts = np.bincount(groups.codes[rows] * len(names) + codes, minlength=len(groups.levels) * len(names))
    return [
        {names[code]: row[code] / max(row.sum(), 1) for code in order}
        for row in counts.reshape(-1, len(names))
    ]


def _sentence(table: Rows, field: str, p_value: float, relative: bool) -> str:
    if math.isnan(p_value):
        return ""
    if p_value >= ALPHA:
        return f"The bandit's prices do not differ by {field} beyond chance ({p_text(p_value)})."
    priced = [row for row in table if not math.isnan(row["bandit_price"])]
    priced.sort(key=lambda row: -row["discount_share"] if relative else row["bandit_price"])
    dear, cheap = (
        f"{row['discount_share']:.1%} off" if relative else number(row["bandit_price"])
        for row in (priced[-1], priced[0])
    )
    text = (
        f"The bandit's prices differ by {field} ({p_text(p_value)}): on average it offers "
        f"{dear} to {priced[-1]['group']} and {cheap} to {priced[0]['group']}"
    )
    if "offers" in table[0]:
        text += (
            f", who get its dearest offer {priced[-1]['dearest_offer_share']:.0%} "
            f"and {priced[0]['dearest_offer_share']:.0%} of the time"
        )
    return text + "."
