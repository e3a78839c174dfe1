"""From a session's features and prices to the online layer's design row for each offer. Compiled.

context   1, purchase score, quantity score, covariates, and each one's bend: its bounded form less itself
response  the offer's depth of discount times 1, the two scores and the bounded covariates
offer     what the trees add for this offer (purchase, quantity), then one indicator per offer
"""

import math
from typing import NamedTuple

import numpy as np

from offerpilot.jit import compiled, inner
from offerpilot.models.covariates import standardised
from offerpilot.models.trees import Forest, attribute, raw_scores

LEADING = 3  # the level and the two scores
# A response to price levels off, and extreme members, who spend the most, must not be extrapolated to.
BOUND, BOUND_SLOPE = 1.5, 1.2
# Far outside the history's prices only the common slope is trusted: a personal one could change sign.
PERSONAL_DEPTH = 1.5


class PriceScale(NamedTuple):
    """Depth of discount runs from -1 at the history's dearest price to 1 at its cheapest."""

    middle: float  # of prices as shares of the list price
    half_range: float
    reference: float  # the history's one list price, in the campaign's currency; 0 if it had many


class Predictor(NamedTuple):
    """A model as arrays, with the space that one session's working takes."""

    purchase: Forest
    quantity: Forest
    calibration: np.ndarray  # [2, knots]: raw scores, and their log odds
    covariates: np.ndarray
    follows_list: np.ndarray  # per offer, whether it is given as a discount
    constants: np.ndarray  # one CONSTANTS record
    indices: np.ndarray  # of the offers, and then NaN for a retired one
    depths: np.ndarray  # per offer, as are the scores
    scores: np.ndarray  # [2, offers]


CONSTANTS = np.dtype(
    [(name, "f8") for name in ("purchase", "quantity", "middle", "half_range", "reference", "list_price")]
)


def term_count(covariates: int, offers: int) -> int:
    return 2 * LEADING + 3 * covariates + 2 + offers


@inner
def _depth(predictor: Predictor, offer: int, price: float, list_price: float) -> float:
    """A model that saw one list price compares money with money, unless the session brings another."""
    constants = predictor.constants[0]
    follows = offer < len(predictor.follows_list) and predictor.follows_list[offer]
    own = not constants.reference or (follows and list_price != constants.list_price)
    return (constants.middle - price / (list_price if own else constants.reference)) / constants.half_range


@inner
def _calibrated(calibration: np.ndarray, score: float) -> float:
    """Log odds: linear between knots, and flat beyond the ends."""
    low, high = 0, calibration.shape[1] - 1
    if score <= calibration[0, low] or score >= calibration[0, high]:
        return calibration[1, low if score <= calibration[0, low] else high]
    while high - low > 1:
        middle = (low + high) // 2
        if calibration[0, middle] <= score:
            low = middle
        else:
            high = middle
    slope = (calibration[1, high] - calibration[1, low]) / (calibration[0, high] - calibration[0, low])
    return calibration[1, low] + slope * (score - calibration[0, low])


@inner
def fill_design(
    predictor: Predictor, row: np.ndarray, prices: np.ndarray, list_price: float, design: np.ndarray
) -> None:
    """Write `design`, [len(prices), terms]. A price beyond the campaign's offers is a retired offer's."""
    count, offers, constants = len(prices), len(predictor.follows_list), predictor.constants[0]
    depths, scores, width = predictor.depths[:count], predictor.scores, len(predictor.covariates)
    for offer in range(count):
        depths[offer] = _depth(predictor, offer, prices[offer], list_price)
    raw_scores(predictor.purchase, row, depths, predictor.indices, scores[0])
    raw_scores(predictor.quantity, row, depths, predictor.indices, scores[1])
    purchase = quantity = 0.0
    for offer in range(count):
        scores[0, offer] = _calibrated(predictor.calibration, scores[0, offer]) - constants.purchase
        scores[1, offer] -= constants.quantity
        if offer < offers:
            purchase, quantity = purchase + scores[0, offer] / offers, quantity + scores[1, offer] / offers

    context, response = design[0], LEADING + 2 * width
    context[0], context[1], context[2] = 1.0, purchase, quantity
    for j in range(width):
        value = standardised(predictor.covariates[j], row)
        bounded = BOUND * (1 - 2 / (math.exp(2 * BOUND_SLOPE * value) + 1))  # tanh, but quicker
        context[LEADING + j], context[LEADING + width + j] = value, bounded - value
    own = response + LEADING + width
    for offer in range(count):
        terms, personal = design[offer], min(max(depths[offer], -PERSONAL_DEPTH), PERSONAL_DEPTH)
        for j in range(response):
            terms[j] = context[j]
        terms[response] = depths[offer]
        terms[response + 1], terms[response + 2] = personal * purchase, personal * quantity
        for j in range(width):
            terms[response + LEADING + j] = personal * (context[LEADING + j] + context[LEADING + width + j])
        terms[own], terms[own + 1] = scores[0, offer] - purchase, scores[1, offer] - quantity
        for other in range(offers):
            terms[own + 2 + other] = other == offer


@inner
def feature_effects(
    predictor: Predictor, row: np.ndarray, offer: int, terms: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """What each feature adds to the log odds of buying `offer`, against an average session.

    It follows `fill_design` for the same session. The trees' part is scaled by the calibration's mean slope.
    """
    calibration, width = predictor.calibration, len(predictor.covariates)
    for column in range(len(out)):
        out[column] = 0.0
    slope = (calibration[1, -1] - calibration[1, 0]) / max(calibration[0, -1] - calibration[0, 0], 1e-9)
    depth, index = predictor.depths[offer], predictor.indices[offer]
    attribute(predictor.purchase, row, depth, index, weights[1] * slope, out)
    for j in range(width):
        for term in (LEADING + j, LEADING + width + j, 2 * LEADING + 2 * width + j):
            out[predictor.covariates[j].column] += weights[term] * terms[term]


@compiled
def fill_designs(
    predictor: Predictor, rows: np.ndarray, prices: np.ndarray, list_prices: np.ndarray, designs: np.ndarray
) -> None:
    for i in range(len(rows)):
        fill_design(predictor, rows[i], prices[i], list_prices[i], designs[i])
