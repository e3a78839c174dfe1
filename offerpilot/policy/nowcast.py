"""Notice a sudden change in demand from outcomes that are still coming in.

Each recent session is expected to have bought by now with its chance times the share of purchases that
are reported so soon. Purchases are taken as Poisson, at a rate with a gamma prior that changes at most
once, at any of several places. The result is the mean over those hypotheses and that of no change, under
which the posterior is right as it is.
"""

import math

import numpy as np

from offerpilot.jit import Record, compiled, inner

HAZARD = 2e-4  # of a change, per session
STRIDE = 32  # sessions between the places that are tried
PRIOR_SHAPE = 2.0  # a change may well halve or double demand
LEAST_SLOPE = 0.2  # of a rate's logarithm against the log odds, where nearly everyone buys


@inner
def _log_evidence(bought: float, expected: float) -> float:
    """Of a stretch with one rate, less what is the same under every hypothesis."""
    prior = PRIOR_SHAPE * math.log(PRIOR_SHAPE) - math.lgamma(PRIOR_SHAPE)
    return (
        prior + math.lgamma(PRIOR_SHAPE + bought) - (PRIOR_SHAPE + bought) * math.log(PRIOR_SHAPE + expected)
    )


@inner
def _chance(session: Record, factor: float) -> float:
    return session.odds * factor / (1 + session.odds * factor)


@compiled
def log_odds_shift(sessions: np.ndarray, level: float, delays: np.ndarray, now: float) -> float:
    """`sessions` are oldest first, with their odds less the `level`; `delays` is a sorted sample."""
    factor, all_bought, all_expected, squares = math.exp(level), 0.0, 0.0, 0.0
    top, weights, rates = 0.0, 1.0, 1.0  # sums over hypotheses, scaled by exp(-top)
    for weighing in range(2):  # the first pass finds the totals
        bought, expected, reported, steady = 0.0, 0.0, 0, _log_evidence(all_bought, all_expected)
        for back in range(1, len(sessions) + 1):
            session = sessions[len(sessions) - back]
            while reported < len(delays) and delays[reported] <= now - session.time:
                reported += 1
            chance = _chance(session, factor)
            bought += session.accepted > 0 and chance > 0
            expected += chance * reported / len(delays)
            if not weighing:
                squares += chance * chance * reported / len(delays)
            elif back % STRIDE == 0:
                before = _log_evidence(all_bought - bought, max(all_expected - expected, 0.0))
                evidence = _log_evidence(bought, expected) + before - steady + math.log(HAZARD * STRIDE)
                fade, top = math.exp(min(top - evidence, 0.0)), max(top, evidence)
                weight, rate = math.exp(evidence - top), (PRIOR_SHAPE + bought) / (PRIOR_SHAPE + expected)
                weights, rates = weights * fade + weight, rates * fade + weight * rate
        all_bought, all_expected = bought, expected
    return math.log(rates / weights) / max(1 - squares / max(all_expected, 1.0), LEAST_SLOPE)
