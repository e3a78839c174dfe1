"""Forecast each option under draws from the posterior, and sample one by Thompson Sampling. Compiled.

    score = chance of a purchase x (margin - the constraints' charges) - their fees

The draws are fixed between two steps of learning, so the logged probabilities are exact, not estimated.
"""

import math

import numpy as np

from offerpilot.jit import Record, inner
from offerpilot.models.layer import LOG_LIMIT
from offerpilot.models.model import BAND_WEIGHTS
from offerpilot.policy.constraints import CONSTRAINTS
from offerpilot.policy.records import ALLOWED, DRAWS, NO_OFFER, Context

CHARGES = len(CONSTRAINTS)
EXPLORATION = 0.01  # shared evenly by the offers left, so that a log can be evaluated later
STRAINED_LAMBDA = 20.0  # blind picks breach windows too, so exploration is halved at this lambda


@inner
def forecast(state: Record, option: Record, terms: np.ndarray, draws: np.ndarray, sizes: np.ndarray) -> None:
    chances, log_scale = option.chances, 0.0
    for draw in range(DRAWS):
        chances[draw] = 0.0
    for term in range(len(terms)):
        value = terms[term]
        log_scale += value * sizes[term]
        for draw in range(DRAWS):
            chances[draw] += value * draws[term, draw]
    option.conversion = option.size = 0.0
    for draw in range(DRAWS):
        chances[draw] = 1 / (1 + math.exp(min(-chances[draw], np.float32(LOG_LIMIT))))
        option.conversion += chances[draw] / DRAWS
    option.scale = max(math.exp(min(log_scale, LOG_LIMIT)), 1.0)
    for band in range(len(BAND_WEIGHTS)):
        option.size += BAND_WEIGHTS[band] * min(option.scale * state.ratios[band], option.cap)


@inner
def in_reach(option: Record, least: float) -> bool:
    return option.barred == ALLOWED and option.avoided == ALLOWED and option.affordable >= least


@inner
def sample(context: Context, least: float, working: np.ndarray) -> int:
    """Give each option in reach the share of draws that it wins, and draw one. No offer scores 0.

    Where no offer is a choice, an offer that is sure to lose money is not explored.
    """
    session, options = context.session, context.options
    best, winner, explored = working[0], working[1], 0
    for draw in range(DRAWS):
        best[draw], winner[draw] = 0.0 if session.may_pass else -np.inf, NO_OFFER
    for offer in range(len(options)):
        option = options[offer]
        if not in_reach(option, least):
            continue
        worth, fee = option.size * (option.price - session.cost), 0.0
        for constraint in range(CHARGES):
            worth, fee = worth - option.charge[constraint], fee + option.fee[constraint] * session.typical
        if worth >= 0 or not session.may_pass:
            option.probability, explored = 1.0, explored + 1
        for draw in range(DRAWS):
            score = option.chances[draw] * worth - fee
            if score > best[draw] or (score == best[draw] and winner[draw] == NO_OFFER):
                best[draw], winner[draw] = score, offer
    explore = EXPLORATION / (1 + session.penalty / STRAINED_LAMBDA) if explored else 0.0
    for offer in range(len(options)):
        wins = 0
        for draw in range(DRAWS):
            wins += winner[draw] == offer
        even = options[offer].probability / max(explored, 1)
        options[offer].probability = wins / DRAWS + explore * (even - wins / DRAWS)
    remaining, chosen, passes = session.uniform, NO_OFFER, 0
    for draw in range(DRAWS):
        passes += winner[draw] == NO_OFFER
    session.propensity = passes / DRAWS * (1 - explore)
    remaining -= session.propensity
    for offer in range(len(options)):
        if remaining >= 0 and options[offer].probability:
            chosen, session.propensity = offer, options[offer].probability
            remaining -= session.propensity
    return chosen
