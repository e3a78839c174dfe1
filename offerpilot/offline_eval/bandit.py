"""The bandit's decisions on the evaluated sessions, and what it made of them."""

from dataclasses import dataclass

import numpy as np

from offerpilot.logs import Log
from offerpilot.models.model import Model
from offerpilot.offline_eval.replay import replay
from offerpilot.offline_eval.violations import Violations
from offerpilot.progress import Progress

CHECKED_ROWS, CHECKED_AT_ONCE = 20_000, 1_000


@dataclass(frozen=True)
class BanditRun:
    probabilities: np.ndarray  # [sessions, offers]; what a row lacks of 1 is no offer
    revenue: np.ndarray  # this and the next are real or simulated
    quantity: np.ndarray
    simulated_share: float
    outcomes_learned: int
    violations: Violations


def run_bandit(
    model: Model,
    log: Log,
    outcomes: np.ndarray,
    seed: int,
    mask: np.ndarray | None = None,
    bar: Progress | None = None,
) -> BanditRun:
    """Replay the model under its own campaign; see `replay`."""
    played = replay(model, log, outcomes, seed, mask, bar)
    run = played.run
    real = run.offered & (run.offer == log.offer)
    return BanditRun(
        played.probabilities,
        run.sold * run.price / model.campaign.scale,
        run.sold,
        float(np.count_nonzero(run.offered & ~real) / (np.count_nonzero(run.offered) or 1)),
        int(np.count_nonzero(run.offered if mask is None else mask & real)),
        Violations.of(model.campaign, run),
    )


def predicted_revenue(model: Model, log: Log) -> float:
    """What the model, before it adapts, expects a session to earn at its logged offer."""
    log, total, offers = log[:: -(-len(log) // CHECKED_ROWS)], 0.0, len(model.campaign.offers)
    for start in range(0, len(log), CHECKED_AT_ONCE):
        part = log[start : start + CHECKED_AT_ONCE]
        part = part[(part.offer >= 0) & (part.offer < offers)]
        terms, shown = part.candidates(model.campaign), (np.arange(len(part)), part.offer)
        design = model.design(model.encoder.from_log(part), terms)[shown]
        total += np.prod(model.predict(design, cap=terms.cap[shown]), axis=0) @ terms.price[shown]
    return float(total / model.campaign.scale / len(log))
