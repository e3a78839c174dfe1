"""The first pass: the production policy decides each logged session in turn, and learns as it goes.

Where it picks the logged offer it is told the real outcome, and elsewhere a simulated one. The simulation
knows only the sessions before the one at hand. No decision can therefore depend on its own session's
outcome, which is what lets the second pass weigh the frozen decisions without bias. Each session has the
stock that the log says was left.
"""

import numpy as np

from offerpilot.logs import Log
from offerpilot.models.layer import STEP
from offerpilot.models.model import BANDS, Model
from offerpilot.policy.learner import LEAST_SECONDS
from offerpilot.policy.playback import Playback, Stocks, play
from offerpilot.policy.records import NO_OFFER
from offerpilot.policy.traffic import NOMINAL_RATE, Traffic
from offerpilot.progress import Progress

DELAY = 16  # sessions until the policy hears an outcome
CHUNK = 32 * STEP  # sessions whose design is held at once
ACCEPTANCE_QUANTILE = 0.1


def accepted_outcomes(propensity: np.ndarray, seed: int) -> np.ndarray:
    """Which sessions a policy may learn from, should it pick the logged offer.

    Matching and then passing this draw has a chance proportional to target over logging probability,
    as the nonstationary doubly robust method asks (Dudik, Erhan, Langford and Li, 2012).
    """
    scale = np.quantile(propensity, ACCEPTANCE_QUANTILE)
    return np.random.default_rng([seed, 1]).random(len(propensity)) * propensity < scale


def replay(
    model: Model,
    log: Log,
    outcomes: np.ndarray,
    seed: int,
    mask: np.ndarray | None = None,
    bar: Progress | None = None,
) -> Playback:
    """The policy's models learn from every outcome or, with a `mask`, from the real ones within it."""
    # A window or a budget in hours needs the log's clock. Learning keeps its pace in sessions.
    time, pace = None, LEAST_SECONDS
    if log.time is not None and log.time[-1] > log.time[0]:
        time, pace = log.time, LEAST_SECONDS * NOMINAL_RATE * (log.time[-1] - log.time[0]) / len(log)
    stocks = None
    if log.stock is not None and log.stock_left is not None and log.stock_to_come is not None:
        stocks = Stocks(log.stock.codes, log.stock_to_come, log.stock_left)
    return play(
        model,
        model.encoder.from_log(log),
        log.candidates(model.campaign),
        outcomes,
        Traffic.delayed(len(log), DELAY, time),
        segments=None if log.segment is None else log.segment.codes,
        stocks=stocks,
        teaches=None if mask is None else np.where(mask, log.offer, NO_OFFER),
        probabilities=True,
        seed=seed,
        round_seconds=pace,
        on_progress=bar.update if bar else None,
    )


def simulate_outcomes(model: Model, log: Log, seed: int) -> np.ndarray:
    """What each session buys under each offer: as logged, or drawn from a model of the sessions before it."""
    rows, candidates = model.encoder.from_log(log), log.candidates(model.campaign)
    rng, world = np.random.default_rng([seed, 2]), model.posterior
    outcomes = np.empty(candidates.price.shape)
    accepted = log.quantity if log.unfilled is None else log.quantity + log.unfilled
    for first in range(0, len(log), CHUNK):
        designs = model.design(rows[first : first + CHUNK], candidates.rows(slice(first, first + CHUNK)))
        for start in range(0, len(designs), STEP):
            design = designs[start : start + STEP]
            part = slice(first + start, first + start + len(design))
            buys, rank = rng.random((2, len(design), 1))
            size = np.maximum(np.rint(world.size(design) * model.ratios[np.searchsorted(BANDS[1:], rank)]), 1)
            outcomes[part] = (buys < world.conversion(design)) * size
            shown = np.flatnonzero(log.offer[part] < design.shape[1])
            logged = shown, log.offer[part][shown]
            outcomes[part][logged] = np.minimum(accepted[part][shown], model.campaign.pricing.max_quantity)
            world = world.learn(design[logged], outcomes[part][logged])
    return outcomes
