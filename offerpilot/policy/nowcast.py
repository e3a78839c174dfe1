"""Notice a sudden change in demand from outcomes that are still coming in.

Each recent session is expected to have bought by now with its chance times the share of purchases that
are reported so soon. At most one change is assumed, at any of several places, to a rate with a gamma
prior; purchases are taken as Poisson. The result is the mean over those hypotheses and that of no change.
"""

import math

import numpy as np

from offerpilot.jit import compiled

HAZARD = 1e-4  # of a change, per session
STRIDE = 32  # sessions between the places that are tried
PRIOR_SHAPE = 2.0  # a change may well halve or double demand
LEAST_SLOPE = 0.2  # of a rate's logarithm against the log odds, where nearly everyone buys


@compiled
def log_odds_shift(sessions: np.ndarray, level: float, delays: np.ndarray, now: float) -> float:
    """`sessions` are oldest first, with their odds less the `level`; `delays` is a sorted sample."""
    factor, reported = math.exp(level), 0
    bought = expected = squares = 0.0
    top, weights, rates, slopes = 0.0, 1.0, 1.0, 1.0  # sums over hypotheses, scaled by exp(-top)
    for back in range(1, len(sessions) + 1):
        session = sessions[len(sessions) - back]
        while reported < len(delays) and delays[reported] <= now - session.time:
            reported += 1
        if session.odds:
            chance = session.odds * factor / (1 + session.odds * factor)
            bought += session.accepted > 0
            expected += chance * reported / len(delays)
            squares += chance * chance * reported / len(delays)
        if back % STRIDE == 0 and expected:
            shape, rate = PRIOR_SHAPE + bought, PRIOR_SHAPE + expected
            evidence = math.lgamma(shape) - math.lgamma(PRIOR_SHAPE) + PRIOR_SHAPE * math.log(PRIOR_SHAPE)
            evidence += expected - shape * math.log(rate) + math.log(HAZARD * STRIDE)
            fade, top = math.exp(min(top - evidence, 0.0)), max(top, evidence)
            weight = math.exp(evidence - top)
            weights, rates = weights * fade + weight, rates * fade + weight * shape / rate
            slopes = slopes * fade + weight * max(1 - squares / expected, LEAST_SLOPE)
    return math.log(rates / weights) / (slopes / weights)
