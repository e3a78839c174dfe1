"""Revenue where there is stock: python -m benchmarks.flights [worlds] [rivals] [floors] [published]

Revenue is as realised, against the dynamic programme that knows the truth, on the same passengers.
"""

import heapq
from dataclasses import replace
from functools import cache
from statistics import fmean, stdev

import numpy as np
from scipy.optimize import linprog

from benchmarks.measure import markdown
from benchmarks.worlds import run, served, share
from offerpilot.campaign import parse_campaign
from offerpilot.models.fitting import fit
from offerpilot.models.training import no_history
from offerpilot.policy.playback import Stocks, play
from offerpilot.policy.records import NO_OFFER
from offerpilot.policy.traffic import Traffic
from offerpilot.simulation.flights import DISCOUNTS, FLIGHT_WORLDS
from offerpilot.simulation.trial import Trial

SEEDS = range(10)
# The single-product example of Ferreira, Simchi-Levi and Wang (2018).
PRICES, DEMAND = np.array([29.9, 34.9, 39.9, 44.9]), np.array([0.8, 0.6, 0.3, 0.1])


@cache
def trials(name):
    world = FLIGHT_WORLDS[name]
    return [Trial.of(world, seed, world.sessions, rate=5) for seed in SEEDS]


def worlds():
    def row(name):
        audits = [served(each) for each in trials(name)]
        return [f"`{name}`", share(trials(name), audits), f"{fmean(a.load_factor for a in audits):.1%}"]

    markdown(["World", "Of the programme", "Seats sold"], map(row, FLIGHT_WORLDS))


def best_mix(prices, demand, allowance, uniform):
    """A draw from the linear programme's solution. With two constraints it mixes at most two choices."""
    points = [
        (0.0, 0.0, NO_OFFER),
        *((d, d * p, k) for k, (p, d) in enumerate(zip(prices, demand, strict=True))),
    ]
    best, choice = max((revenue, k) for use, revenue, k in points if use <= allowance)
    for low in points:
        for high in points:
            if low[0] <= allowance < high[0]:
                part = (allowance - low[0]) / (high[0] - low[0])
                if (revenue := low[1] + part * (high[1] - low[1])) > best:
                    best, choice = revenue, high[2] if uniform < part else low[2]
    return choice


def ts_update(each):
    """Beta posteriors per route and offer, from the same history. It hears every outcome a minute late."""
    past, population, rng = each.world.past(each.seed), each.population, np.random.default_rng(each.seed)
    routes, route = np.unique(population.contexts["route"], return_inverse=True)
    counts, ids = np.ones((len(routes), 2, len(DISCOUNTS))), each.world.campaign.offer_ids
    for name, offer, quantity in zip(past["route"], past["offer_id"], past["quantity"], strict=True):
        if offer in ids:
            counts[np.searchsorted(routes, name), int(quantity == 0), ids.index(offer)] += 1
    seats, offers, unheard = population.stocks.seats.copy(), np.full(len(population), NO_OFFER), []
    for i, (flight, to_come) in enumerate(
        zip(population.stocks.code, population.stocks.to_come, strict=True)
    ):
        while unheard and unheard[0][0] <= each.traffic.time[i]:
            counts[heapq.heappop(unheard)[1]] += 1
        if seats[flight]:  # it is spared the seats that are sold and not yet reported
            demand = rng.beta(*counts[route[i]]).tolist()
            offers[i] = best_mix(
                (1 - DISCOUNTS).tolist(), demand, seats[flight] / (to_come + 1), rng.random()
            )
        if offers[i] != NO_OFFER:
            bought = int(population.quantities[i, offers[i]])
            seats[flight] -= bought
            heapq.heappush(unheard, (each.traffic.purchase_at[i], (route[i], 1 - bought, offers[i])))
    return offers


def stock_blind(each):
    population = each.population
    return play(each.model, each.rows, population.candidates, population.quantities, each.traffic).run.offer


def rivals():
    def revenue(choose):
        return fmean(t.judge(t.run_of(choose(t))).revenue / t.oracle for t in trials("cabins"))

    fixed = [revenue(lambda t, k=k: np.full(len(t.population), k)) for k in range(len(DISCOUNTS))]
    found = {
        "offerpilot": fmean(served(t).revenue / t.oracle for t in trials("cabins")),
        "TS-update": revenue(ts_update),
        f"The best fixed discount, {DISCOUNTS[np.argmax(fixed)]:.0%}": max(fixed),
        "Our bandit, blind to stock": revenue(stock_blind),
    }
    markdown(["Policy in `cabins`", "Of the programme"], ([name, f"{x:.3f}"] for name, x in found.items()))


def floors():
    def row(name):
        cells = [f"`{name}`"]
        for settings in ({}, {"confirm": True, "floor_window": "1h"}):
            audits = [served(each, floor_share=0.65, **settings) for each in trials(name)]
            cells += [share(trials(name), audits), sum(a.lowest_slack < 0 for a in audits)]
        return cells

    under = "Runs under the floor"
    markdown(
        ["World", "floor_share 0.65", under, "With confirm and an hour's window", under],
        map(row, FLIGHT_WORLDS),
    )


def published():
    offers = [{"id": str(price), "price": price} for price in PRICES.tolist()]
    fields = {
        "name": "example",
        "pricing": {"max_quantity": 1},
        "offers": offers,
        "constraints": {"min_share": 0},
    }
    campaign = parse_campaign(fields)
    model = fit(campaign, no_history(campaign))

    def ours(buys, stock, seed):
        count = len(buys)
        stocks = Stocks(np.zeros(count, int), np.arange(count)[::-1], seats=np.array([stock]))
        traffic = Traffic.delayed(count, 0, 2.0 * np.arange(count))
        terms, rows = campaign.price_list.candidates(count), np.zeros((count, 0), np.float32)
        made = play(replace(model), rows, terms, buys, traffic, stocks=stocks, seed=seed).run
        return made.sold @ made.price / campaign.scale

    def theirs(buys, stock, seed):
        counts, rng, revenue = np.ones((2, len(PRICES))), np.random.default_rng(seed), 0.0
        for t, wanted in enumerate(buys):
            offer = best_mix(
                PRICES.tolist(), rng.beta(*counts).tolist(), stock / (len(buys) - t), rng.random()
            )
            if offer != NO_OFFER and stock:
                counts[1 - int(wanted[offer]), offer] += 1
                stock, revenue = stock - wanted[offer], revenue + wanted[offer] * PRICES[offer]
        return revenue

    def row(part, count):
        bound = -linprog(-PRICES * DEMAND, [DEMAND, np.ones(len(PRICES))], [part, 1]).fun * count
        seeds = range(max(len(SEEDS), 10_000 // count))  # short runs are noisy
        draws = [1.0 * (np.random.default_rng([s, count]).random((count, 1)) < DEMAND) for s in seeds]
        sides = [
            np.array([f(buys, int(part * count), s) for s, buys in enumerate(draws)]) / bound
            for f in (ours, theirs)
        ]
        error = stdev(sides[0] - sides[1]) / len(seeds) ** 0.5
        return [part, f"{count:,}", len(seeds), *(f"{side.mean():.3f}" for side in sides), f"{error:.3f}"]

    header = [
        "Stock per session",
        "Sessions",
        "Seeds",
        "offerpilot",
        "TS-update",
        "Standard error of the gap",
    ]
    markdown(header, (row(part, count) for part in (0.25, 0.5) for count in (100, 1_000, 10_000)))


if __name__ == "__main__":
    run(worlds, rivals, floors, published)
