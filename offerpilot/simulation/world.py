"""A world is a rule for making customers; a population is one draw from it, with every outcome known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from offerpilot.campaign import Campaign

Contexts = dict[str, np.ndarray]
HISTORY = -1.0  # the clock reads this in the history, and runs from 0 to 1 over the live sessions
ROW = "\0row"  # a context that only the world itself reads; no log has such a column
RANKS = (np.arange(1_000) + 0.5) / 1_000


@dataclass(frozen=True)
class Population:
    """Arrays are [sessions, offers]."""

    campaign: Campaign
    contexts: Contexts
    conversion: np.ndarray  # true chance of a purchase
    units: np.ndarray  # true expected quantity, counting declines
    quantities: np.ndarray  # what each session would really buy under each offer

    def __len__(self) -> int:
        return len(self.conversion)

    @property
    def segments(self) -> np.ndarray | None:
        per = self.campaign.constraints.per
        return None if per is None else np.unique(self.contexts[per], return_inverse=True)[1]

    def table(self, offers: np.ndarray) -> Contexts:
        """The log that showing these offers would leave, under the campaign's own column names."""
        campaign, columns = self.campaign, self.campaign.log
        index = np.arange(len(self))
        spelling = np.array([o.id if o.logged_as is None else str(o.logged_as) for o in campaign.offers])
        table: dict[str | None, np.ndarray] = {columns.session: index, columns.member: index}
        if columns.time:
            table[columns.time] = np.datetime64("2026-01-01T00:00:00", "ms") + index * np.timedelta64(10, "s")
        table |= {name: values for name, values in self.contexts.items() if name != ROW}
        table |= {columns.offer: spelling[offers], columns.quantity: self.quantities[index, offers]}
        return {name: values for name, values in table.items() if name}


@dataclass(frozen=True)
class World:
    about: str
    campaign: Campaign
    contexts: Callable[[np.random.Generator, int], Contexts]
    conversion: Callable[[Contexts, np.ndarray], np.ndarray]  # of contexts and the clock: [sessions, offers]
    size: Callable[[Contexts, np.ndarray], np.ndarray]  # a buyer's scale: [sessions, offers or 1]
    quantity: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of that scale and a rank between 0 and 1
    logging: Callable[[Contexts], np.ndarray]  # the old policy's probabilities: [sessions, offers]
    history: int = 7_000

    def draw(self, rng: np.random.Generator, clock: np.ndarray) -> Population:
        contexts = self.contexts(rng, len(clock))
        conversion, size = self.conversion(contexts, clock), self.size(contexts, clock)
        # One roll per session for all offers, so that policies compared on a seed meet the same customers.
        bought = rng.random((len(clock), 1)) < conversion
        quantities = bought * self.quantity(size, rng.random((len(clock), 1)))
        grid = np.geomspace(size.min(initial=1), size.max(initial=1), 400)
        mean = np.interp(size, grid, self.quantity(grid[:, None], RANKS).mean(1))
        return Population(self.campaign, contexts, conversion, conversion * mean, quantities)

    def live(self, seed: int, sessions: int) -> Population:
        return self.draw(np.random.default_rng([seed, 1]), np.arange(sessions) / sessions)

    def logged(self, seed: int, clock: np.ndarray) -> tuple[Contexts, Population]:
        """A log of the old policy, with its true probabilities in `propensity`, and the truth behind it."""
        rng = np.random.default_rng([seed, 0])
        population = self.draw(rng, clock)
        chances = self.logging(population.contexts)
        offers = (chances.cumsum(1)[:, :-1] < rng.random((len(clock), 1))).sum(1)
        return population.table(offers) | {"propensity": chances[np.arange(len(clock)), offers]}, population

    def past(self, seed: int, sessions: int | None = None) -> Contexts:
        """The history that a policy is trained on."""
        return self.logged(seed, np.full(self.history if sessions is None else sessions, HISTORY))[0]
