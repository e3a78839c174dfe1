"""The first pass: the production policy decides each logged session in turn, and learns as it goes.

Where it picks the logged offer it is told the real outcome, and elsewhere a simulated one. The simulation
knows only the sessions before the one at hand. No decision can therefore depend on its own session's
outcome, which is what lets the second pass weigh the frozen decisions without bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.logs import Log
from offerpilot.models.model import BANDS, Model
from offerpilot.offline_eval.agent import Agent
from offerpilot.progress import Progress

BATCH = 32
STRIDE = 128  # sessions between updates of the simulation
CHUNK = 8 * STRIDE  # sessions whose design is held at once
ACCEPTANCE_QUANTILE = 0.1


@dataclass(frozen=True)
class Replay:
    """Frozen decisions, and how they turned out."""

    probabilities: np.ndarray  # [sessions, offers]
    offer: np.ndarray
    quantity: np.ndarray  # real or simulated
    expected: np.ndarray  # units that the policy expected to sell
    learned: np.ndarray  # whether the policy's models were told the outcome

    def revenue(self, campaign: Campaign) -> np.ndarray:
        return self.quantity * np.array(campaign.prices)[self.offer]


def real_lessons(propensity: np.ndarray, seed: int) -> np.ndarray:
    """Which sessions a policy may learn from, should it pick the logged offer.

    Matching and then passing this draw has a chance proportional to target over logging probability,
    as the nonstationary doubly robust method asks (Dudik, Erhan, Langford and Li, 2012).
    """
    scale = np.quantile(propensity, ACCEPTANCE_QUANTILE)
    return np.random.default_rng([seed, 1]).random(len(propensity)) * propensity < scale


def replay(
    model: Model,
    log: Log,
    seed: int,
    lessons: Sequence[np.ndarray | None] = (None,),
    bar: Progress | None = None,
) -> list[Replay]:
    """One replay for each of `lessons`: None learns from every outcome, a mask from real ones within it."""
    rng = np.random.default_rng([seed, 2])
    players = [_Player(model, log, seed, mask) for mask in lessons]
    world = model.beliefs
    for first in range(0, len(log), CHUNK):
        designs = model.design(model.encoder.from_log(log[first : first + CHUNK]))
        for start in range(0, len(designs), STRIDE):
            design = designs[start : start + STRIDE]
            rows = slice(first + start, first + start + len(design))
            buys, rank = rng.random((2, len(design), 1))
            size = world.size(design) * model.ratios[np.searchsorted(BANDS[1:], rank)]
            outcomes = (buys < world.conversion(design)) * size
            logged = (np.arange(len(design)), log.offer[rows])
            outcomes[logged] = log.quantity[rows]
            outcomes = np.minimum(outcomes, model.campaign.pricing.max_quantity)
            for player in players:
                player.play(design, outcomes, rows.start)
            world = world.learn(design[logged], outcomes[logged])
        if bar:
            bar.update(len(designs))
    return [player.record for player in players]


class _Player:
    def __init__(self, model: Model, log: Log, seed: int, lessons: np.ndarray | None) -> None:
        self.agent, self.log, self.lessons = Agent(model, seed), log, lessons
        count = len(log)
        probabilities = np.empty((count, len(model.campaign.offers)))
        self.record = Replay(
            probabilities, np.empty(count, np.intp), np.empty(count), np.empty(count), np.ones(count, bool)
        )

    def play(self, design: np.ndarray, outcomes: np.ndarray, first: int) -> None:
        """Decide these sessions, given what each offer would sell in each."""
        record, segment, rows = self.record, self.log.segment, slice(first, first + len(design))
        segments = None if segment is None else segment.codes[rows].tolist()
        # The offer whose outcome in each session would be a real lesson, or -1.
        real = None if self.lessons is None else np.where(self.lessons[rows], self.log.offer[rows], -1)
        decisions, sales = [], outcomes.tolist()
        for start in range(0, len(design), BATCH):
            batch = slice(start, start + BATCH)
            made = self.agent.decide(design[batch], segments and segments[batch])
            offers = [decision.offer for decision in made]
            sold = [sale[offer] for sale, offer in zip(sales[batch], offers, strict=True)]
            self.agent.report(sold, None if real is None else (real[batch] == offers).tolist())
            decisions += made
        record.offer[rows] = [decision.offer for decision in decisions]
        record.probabilities[rows] = [decision.probabilities for decision in decisions]
        record.expected[rows] = [decision.quantity for decision in decisions]
        record.quantity[rows] = outcomes[np.arange(len(design)), record.offer[rows]]
        record.learned[rows] = real is None or real == record.offer[rows]
