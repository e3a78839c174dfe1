"""The yardstick where there is stock: the dynamic programme that knows the truth.

It knows each flight's hidden demand, its costs and its number of passengers, and hears outcomes at once. It
does not know who comes next or whether they buy. It ignores the floor and the shares.
"""

import numpy as np

from offerpilot.jit import compiled
from offerpilot.policy.records import NO_OFFER
from offerpilot.simulation.world import SEATS, Population, World

SAMPLE = 2_000  # passengers that stand for those to come
POINTS = 60  # steps of each gain curve, from 0 to the list price


def best_offers(world: World, population: Population) -> np.ndarray:
    """The programme's offer to each of these passengers."""
    contexts, terms, stocks = population.contexts, population.candidates, population.stocks
    assert stocks
    sample = world.contexts(np.random.default_rng(0), SAMPLE)
    people, clock = {name: sample[name] for name in world.personal}, np.zeros(SAMPLE)
    parties = world.size(people, clock)[:, 0].astype(int)
    party = world.size(contexts, np.zeros(len(population)))
    offers, order = np.full(len(population), NO_OFFER), np.argsort(stocks.code, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(stocks.code[order])) + 1):
        first, listed = rows[0], terms.list_price[rows[0]]
        flight = {name: np.broadcast_to(values[first], SAMPLE) for name, values in contexts.items()}
        gains = np.zeros((parties.max() + 1, POINTS + 2))
        _gain_curves(world.conversion(flight | people, clock), terms.price[first] / listed, parties, gains)
        values, costs = np.zeros((len(rows) + 1, int(contexts[SEATS][first]) + 1)), terms.cost[rows] / listed
        _solve(gains, costs, values)
        chosen, margins = offers[rows], terms.price[rows] / listed - costs[:, None]
        _follow(
            values, margins, population.conversion[rows], population.quantities[rows], party[rows, 0], chosen
        )
        offers[rows] = chosen
    return offers


@compiled
def _gain_curves(conversion: np.ndarray, prices: np.ndarray, parties: np.ndarray, gains: np.ndarray) -> None:
    """For each size of party, the mean of its best chance x (price - x) at each x."""
    for i in range(len(conversion)):
        for point in range(POINTS):
            best = 0.0
            for offer in range(len(prices)):
                best = max(best, conversion[i, offer] * (prices[offer] - point / POINTS))
            gains[parties[i], point] += best / len(conversion)


@compiled
def _solve(gains: np.ndarray, costs: np.ndarray, values: np.ndarray) -> None:
    """values[t, c] is the worth of c seats when passenger t is next."""
    for t in range(len(costs) - 1, -1, -1):
        for seats in range(1, values.shape[1]):
            values[t, seats] = values[t + 1, seats]
            for party in range(1, len(gains)):
                taken = min(party, seats)
                at = (
                    min(costs[t] + (values[t + 1, seats] - values[t + 1, seats - taken]) / taken, 1.0)
                    * POINTS
                )
                low, high = gains[party, int(at)], gains[party, int(at) + 1]
                values[t, seats] += taken * (low + (high - low) * (at - int(at)))


@compiled
def _follow(
    values: np.ndarray,
    margins: np.ndarray,
    conversion: np.ndarray,
    quantities: np.ndarray,
    party: np.ndarray,
    offers: np.ndarray,
) -> None:
    seats = values.shape[1] - 1
    for t in range(len(offers)):
        if not seats:
            return
        taken, most = min(int(party[t]), seats), 0.0
        bid = (values[t + 1, seats] - values[t + 1, seats - taken]) / taken
        for offer in range(margins.shape[1]):
            if conversion[t, offer] * (margins[t, offer] - bid) > most:
                offers[t], most = offer, conversion[t, offer] * (margins[t, offer] - bid)
        if offers[t] != NO_OFFER and quantities[t, offers[t]]:
            seats -= taken
