"""A world is a rule for making customers; a population is one draw from it, with every outcome known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.campaign.terms import Candidates
from offerpilot.policy.playback import Stocks
from offerpilot.policy.records import NO_OFFER

Contexts = dict[str, np.ndarray]
HISTORY = -1.0  # the clock reads this in the history, and runs from 0 to 1 over the live sessions
# Contexts that only the world itself reads; no log has such columns.
HIDDEN = "\0"
ROW = HIDDEN + "row"
SEATS = HIDDEN + "seats"  # that the session's stock began with
MOMENT = HIDDEN + "moment"  # in seconds, were there one session a second
RANKS = (np.arange(1_000) + 0.5) / 1_000
LOG_START, LOG_GAP = np.datetime64("2026-01-01T00:00:00", "ms"), np.timedelta64(10_000, "ms")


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

    @cached_property
    def segments(self) -> np.ndarray | None:
        per = self.campaign.constraints.per
        return None if per is None else np.unique(self.contexts[per], return_inverse=True)[1]

    @cached_property
    def candidates(self) -> Candidates:
        columns = self.campaign.log
        terms = (
            self.contexts.get(name or "")
            for name in (columns.list_price, columns.unit_cost, columns.max_quantity)
        )
        return self.campaign.price_list.candidates(len(self), *terms)

    @cached_property
    def stocks(self) -> Stocks | None:
        columns = self.campaign.log
        if SEATS not in self.contexts:
            return None
        _, first, code = np.unique(self.contexts[str(columns.stock)], return_index=True, return_inverse=True)
        return Stocks(code, self.contexts[str(columns.stock_to_come)], seats=self.contexts[SEATS][first])

    def sales(self, offers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each session buys if outcomes are instant, and what was left of its stock before."""
        wanted = np.where(offers == NO_OFFER, 0, self.quantities[np.arange(len(self)), offers])
        if not (stocks := self.stocks):
            return wanted, np.full(len(self), np.inf)
        order = np.argsort(stocks.code, kind="stable")
        before = wanted[order].cumsum() - wanted[order]
        left = np.empty(len(self))
        left[order] = before[np.searchsorted(stocks.code[order], stocks.code[order])] - before
        left = np.maximum(left + self.contexts[SEATS], 0)
        return np.minimum(wanted, left), left

    def table(self, offers: np.ndarray) -> Contexts:
        """The log that showing these offers would leave, under the campaign's own column names."""
        campaign, columns = self.campaign, self.campaign.log
        index, (quantity, left) = np.arange(len(self)), self.sales(offers)
        spelling = [o.id if o.logged_as is None else str(o.logged_as) for o in campaign.offers]
        table: dict[str | None, np.ndarray] = {columns.session: index, columns.member: index}
        table[columns.time] = LOG_START + self.contexts.get(MOMENT, index) * LOG_GAP
        table |= {name: values for name, values in self.contexts.items() if not name.startswith(HIDDEN)}
        if self.stocks:
            table[columns.stock_left] = left.astype(int)
        shown = np.array([*spelling, str(columns.no_offer or "")])[np.where(left > 0, offers, NO_OFFER)]
        table |= {columns.offer: shown, columns.quantity: quantity}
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
    sessions: int = 30_000  # live ones, by default
    personal: tuple[str, ...] = ()  # with stock, the contexts that are the passenger's and not the flight's

    def draw(self, rng: np.random.Generator, clock: np.ndarray, who: np.ndarray | None = None) -> Population:
        """`who` gives each session the contexts of that one, so a returning member is the same person."""
        contexts = self.contexts(rng, len(clock))
        if who is not None:
            contexts = {name: values[who] for name, values in contexts.items()}
        conversion, size = self.conversion(contexts, clock), self.size(contexts, clock)
        # One roll per session for all offers, so that policies compared on a seed meet the same customers.
        bought = rng.random((len(clock), 1)) < conversion
        quantities = bought * self.quantity(size, rng.random((len(clock), 1)))
        grid = np.geomspace(size.min(initial=1), size.max(initial=1), 400)
        mean = np.interp(size, grid, self.quantity(grid[:, None], RANKS).mean(1))
        return Population(self.campaign, contexts, conversion, conversion * mean, quantities)

    def live(self, seed: int, sessions: int, who: np.ndarray | None = None) -> Population:
        return self.draw(np.random.default_rng([seed, 1]), np.arange(sessions) / sessions, who)

    def logged(self, seed: int, clock: np.ndarray) -> tuple[Contexts, Population]:
        """A log of the old policy, with its true probabilities in `propensity`, and the truth behind it."""
        rng = np.random.default_rng([seed, 0])
        population = self.draw(rng, clock)
        chances = self.logging(population.contexts)
        offers = (chances.cumsum(1)[:, :-1] < rng.random((len(clock), 1))).sum(1)
        propensity = np.where(population.sales(offers)[1] > 0, chances[np.arange(len(clock)), offers], 1.0)
        return population.table(offers) | {"propensity": propensity}, population

    def past(self, seed: int, sessions: int | None = None) -> Contexts:
        """The history that a policy is trained on."""
        return self.logged(seed, np.full(self.history if sessions is None else sessions, HISTORY))[0]
