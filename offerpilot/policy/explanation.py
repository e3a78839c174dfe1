"""Why an offer was chosen, packed small enough to ride in its event.

Three singles (a reference price, and the scales of money and of quantity) are followed by halves: a mask of
the constraints that acted; FEATURES pairs of a column and its effect; then for each offer its price, its
conversion, its quantity, and what each of those constraints charged. An infinite charge bars the offer, and
NaN avoids it. An offer that was not eligible has no quantity. Halves keep three digits.
"""

import math
from binascii import a2b_base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from offerpilot.jit import inner
from offerpilot.models.design import feature_effects
from offerpilot.models.encoding import TERMS
from offerpilot.policy.constraints import CONSTRAINTS
from offerpilot.policy.decide import Engine
from offerpilot.policy.records import DRAWS, REASONS_EACH, Context

FEATURES = 3
SCALES = 3
PRICE_STEPS = 1_000  # to the reference; a half holds whole numbers of these exactly
LEADING, PER_OFFER = 1 + 2 * FEATURES, 3
CODES = np.array([constraint.CODE for constraint in CONSTRAINTS])
BY_CODE = np.argsort(CODES)


@dataclass(frozen=True)
class Valuation:
    """One offer, as the policy saw it. Money is expected per session, in the campaign's currency."""

    offer_id: str
    eligible: bool
    price: float
    conversion: float
    quantity: float  # of a purchase
    margin: float
    charges: dict[str, float]  # by constraint; a negative one favours the offer
    ruled_out_by: str | None
    probability: float


@dataclass(frozen=True)
class Explanation:
    offers: list[Valuation]
    features: dict[str, float]  # what each added to the log odds of a purchase, the largest first


def width(offers: int) -> int:
    return LEADING + offers * (PER_OFFER + len(CONSTRAINTS))


@inner
def _charged(context: Context, offer: int, constraint: int) -> float:
    option = context.options[offer]
    if option.barred >= 0 and option.barred // REASONS_EACH == constraint:
        return np.inf
    if option.avoided >= 0 and option.avoided // REASONS_EACH == constraint:
        return np.nan
    return option.conversion * option.charge[constraint] + option.fee[constraint] * context.session.typical


@inner
def describe(
    engine: Engine,
    context: Context,
    row: np.ndarray,
    columns: np.ndarray,
    scales: np.ndarray,
    halves: np.ndarray,
) -> int:
    """Write the decision just made, and return how many halves that took. `columns` names each input."""
    options, session, mask = context.options, context.session, 0
    scales[0], scales[1], scales[2] = session.list_price, 1.0, 1.0
    for offer in range(len(options)):
        scales[2] = max(scales[2], options[offer].size)
        for constraint in range(len(CODES)):
            charge = _charged(context, offer, constraint)
            if charge != 0:
                mask |= 1 << CODES[constraint]
            if abs(charge) < np.inf:
                scales[1] = max(scales[1], abs(charge) / PRICE_STEPS)
    halves[0], used = mask, LEADING
    for offer in range(len(options)):
        option = options[offer]
        halves[used], halves[used + 1] = PRICE_STEPS * option.price / scales[0], option.conversion
        halves[used + 2], used = PRICE_STEPS * option.size / scales[2], used + PER_OFFER
        for constraint in BY_CODE:
            if mask >> CODES[constraint] & 1:
                halves[used], used = _charged(context, offer, constraint) / scales[1], used + 1

    weights, effects, shown = engine.weights, engine.effects, max(session.offer, 0)
    for term in range(len(weights)):
        weights[term] = (engine.draws[term, 0] + engine.draws[term, DRAWS // 2]) / 2  # a pair around the mean
    feature_effects(engine.predictor, row, shown, engine.design[shown], weights, effects)
    for place in range(1, LEADING, 2):
        halves[place] = halves[place + 1] = 0.0
        largest = -1
        for column in range(len(effects)):
            if abs(effects[column]) > abs(halves[place + 1]):
                largest, halves[place], halves[place + 1] = column, columns[column], effects[column]
        if largest >= 0:
            effects[largest] = 0.0
    return used


def unpack(event: Mapping[str, Any]) -> Explanation:
    """Read a decision event that has a `why`; its `context` and `probabilities` must be in their order."""
    packed = a2b_base64(event["why"])
    reference, money, size = np.frombuffer(packed, "<f4", SCALES).tolist()
    halves = np.frombuffer(packed, "<f2", offset=4 * SCALES).astype(float)
    titles = [CONSTRAINTS[number].TITLE for number in BY_CODE if int(halves[0]) >> CODES[number] & 1]
    table, offers = halves[LEADING:].reshape(-1, PER_OFFER + len(titles)).tolist(), []
    for (offer_id, chance), (steps, conversion, part, *charges) in zip(
        event["probabilities"].items(), table, strict=True
    ):
        price = (
            event["price"] if offer_id == event["offer_id"] else _digits(steps / PRICE_STEPS * reference, 6)
        )
        quantity, charged = part / PRICE_STEPS * size, dict(zip(titles, charges, strict=True))
        rulings = [title for title, value in charged.items() if not math.isfinite(value)]
        offers.append(
            Valuation(
                offer_id,
                quantity > 0 or not all(map(math.isfinite, charges)),
                price,
                _digits(conversion),
                _digits(quantity),
                _digits(conversion * quantity * (price - (event.get("unit_cost") or 0))),
                {
                    title: _digits(value * money)
                    for title, value in charged.items()
                    if value and math.isfinite(value)
                },
                min(rulings, key=lambda title: math.isnan(charged[title]), default=None),  # a bar comes first
                chance,
            )
        )
    names = [*event["context"], *reversed(TERMS)]
    pairs = halves[1:LEADING].reshape(-1, 2).tolist()
    return Explanation(offers, {names[int(column)]: _digits(effect) for column, effect in pairs if effect})


def _digits(value: float, count: int = 3) -> float:
    return float(f"{value:.{count}g}")
