"""The bandit's decisions on the evaluated sessions, and what it made of them."""

from dataclasses import dataclass, replace

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.logs import Log
from offerpilot.models.model import Model
from offerpilot.offline_eval.replay import replay
from offerpilot.offline_eval.violations import Violations
from offerpilot.progress import Progress

CHECKED_ROWS, CHECKED_AT_ONCE = 20_000, 1_000


@dataclass(frozen=True)
class BanditRun:
    probabilities: np.ndarray  # [sessions, offers]; what a row lacks of 1 is no offer
    bid: np.ndarray  # each session's bid price, in the campaign's currency
    revenue: np.ndarray  # this and the next are real or simulated
    quantity: np.ndarray
    simulated_share: float
    outcomes_learned: int
    violations: Violations


def run_bandit(
    model: Model,
    campaign: Campaign,
    log: Log,
    seed: int,
    teaching: list[np.ndarray | None],
    bar: Progress | None = None,
) -> list[BanditRun]:
    """A run for each of `teaching`: None learns from every outcome, and a mask from real ones within it."""
    return [
        BanditRun(
            played.probabilities,
            played.served["bid"] / campaign.scale,
            played.run.sold * played.run.price / campaign.scale,
            played.run.sold,
            float((played.run.offered & (played.run.offer != log.offer)).mean()),
            int((played.run.offered if mask is None else mask & (played.run.offer == log.offer)).sum()),
            Violations.of(campaign, played.run),
        )
        for mask, played in zip(
            teaching, replay(replace(model, campaign=campaign), log, seed, teaching, bar), strict=True
        )
    ]


def predicted_revenue(model: Model, log: Log) -> float:
    """What the model, before it adapts, expects a session to earn at its logged offer."""
    log, total = log[:: -(-len(log) // CHECKED_ROWS)], 0.0
    for start in range(0, len(log), CHECKED_AT_ONCE):
        part = log[start : start + CHECKED_AT_ONCE]
        shown = model.design(model.encoder.from_log(part))[np.arange(len(part)), part.offer]
        total += np.prod(model.predict(shown), axis=0) @ np.array(model.campaign.prices)[part.offer]
    return float(total / len(log))
