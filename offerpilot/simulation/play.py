"""Send a population through a policy, with outcomes that come late."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from offerpilot.logs import read_log
from offerpilot.models.model import Model
from offerpilot.offline_eval.agent import Agent
from offerpilot.simulation.world import Population

MAX_BATCH = 32
CHUNK = 4_096  # sessions scored at a time


class Player(Protocol):
    def choose(self, start: int, stop: int) -> Sequence[int]: ...

    def report(self, quantities: Sequence[float]) -> None: ...


def play(player: Player, population: Population, delay: int) -> np.ndarray:
    """The offer shown to each session. An outcome is reported no sooner than `delay` sessions later."""
    batch = min(max(1, delay // 4), MAX_BATCH)
    offers = np.empty(len(population), int)
    reported = 0
    for start in range(0, len(population), batch):
        stop = min(start + batch, len(population))
        offers[start:stop] = player.choose(start, stop)
        if stop - delay > reported:
            due = np.arange(reported, stop - delay)
            player.report(population.quantities[due, offers[due]].tolist())
            reported = stop - delay
    return offers


class Bandit:
    """The production policy as a player, which keeps what it predicted for each session."""

    def __init__(self, model: Model, population: Population, seed: int) -> None:
        self.model, self.agent = model, Agent(model, seed)
        self.report = self.agent.report
        self.segments = population.segments
        table = population.table(np.zeros(len(population), int))
        self.rows = model.encoder.from_log(read_log(population.campaign, table))
        self.first, self.design = 0, model.design(self.rows[:CHUNK])
        self.conversion: list[float] = []
        self.expected: list[int] = []

    def choose(self, start: int, stop: int) -> list[int]:
        if stop > self.first + len(self.design):
            self.first, self.design = start, self.model.design(self.rows[start : start + CHUNK])
        segments = None if self.segments is None else self.segments[start:stop].tolist()
        decisions = self.agent.decide(self.design[start - self.first : stop - self.first], segments)
        self.conversion += [decision.conversion for decision in decisions]
        self.expected += [decision.expected for decision in decisions]
        return [decision.offer for decision in decisions]
