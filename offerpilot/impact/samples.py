"""Made-up airline data for each method, with a known answer."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from offerpilot.impact.common.arguments import as_number
from offerpilot.impact.common.columns import one_of, require

type Data = dict[str, np.ndarray]
MAX_SIZE = 20_000_000
TIERS = np.array(["blue", "silver", "gold"])


def bonus(random: np.random.Generator, size: int = 20_000) -> Data:
    """A bonus-points e-mail to a random half. It adds 0.04 to the booking rate: 0.08 for leisure members."""
    tier = random.choice(3, size, p=[0.6, 0.3, 0.1])
    habit = random.normal(size=size)
    leisure, offered = random.random((2, size)) < 0.5
    booked = random.random(size) < 0.05 + 0.05 * tier + 0.3 * expit(2 * habit - 1) + 0.08 * (
        leisure & offered
    )
    seats = booked * (1 + random.poisson(0.5, size))
    return {
        "member": np.arange(1, size + 1),
        "arm": np.where(offered, "bonus", "holdout"),
        "tier": TIERS[tier],
        "traveller": np.where(leisure, "leisure", "business"),
        "past_spend": np.round(400 * np.exp(0.8 * habit + 0.2 * random.normal(size=size)), 2),
        "booked": booked.astype(int),
        "seats": seats,
        "spend": np.round(seats * 200 * np.exp(0.5 * habit + 0.2 * random.normal(size=size)), 2),
    }


def switchback(random: np.random.Generator, size: int = 120) -> Data:
    """Forty flights a day for `size` days, with a coin choosing each day's pricing. The new one adds 400."""
    day = np.repeat(np.arange(size), 40)
    new = (random.random(size) < 0.5)[day]
    demand = 300 * np.sin(day / 9) + random.normal(0, 300, size)[day]
    return {
        "day": np.datetime64("2025-01-01") + day,
        "pricing": np.where(new, "new", "old"),
        "revenue": np.round(20_000 + demand + 400 * new + random.normal(0, 1500, len(day))),
    }


def ramp(random: np.random.Generator, size: int = 40_000) -> Data:
    """Archived sessions at 10% and then 50%, while demand halves. The bandit earns 25% more."""
    member = random.integers(size, size=size)
    share = np.where(np.arange(size) < size // 2, 0.1, 0.5)
    bandit = random.random(size)[member] < share
    keen = random.uniform(0.5, 1.5, size)[member]
    price = np.where(bandit, 0.0165, 0.018)
    chance = keen * np.where(share < 0.5, 0.2, 0.1) * np.where(bandit, 1.25, 1) * 0.018 / price
    quantity = 1000 * (random.random(size) < chance) * random.integers(3, 13, size)
    arm = np.where(bandit, "bandit", "control")
    return {
        "member_id": member,
        "group": arm,
        "share": share,
        "offer_id": np.where(bandit, "off45", "off40"),
        "quantity": quantity,
        "revenue": quantity * price,
    }


def flights(random: np.random.Generator, size: int = 2000) -> Data:
    """Archived upgrade offers on `size` flights, half of them the bandit's. It adds 241 a flight in margin.

    The baseline is 30% off. The bandit gives most first-time buyers 15% off, and the others 45%.
    """
    flight = np.repeat(np.arange(1, size + 1), 40)
    bandit, demand = (random.random(size) < 0.5)[flight - 1], random.uniform(0.5, 1.5, size)[flight - 1]
    list_price = random.choice([300, 600, 900], size)[flight - 1]
    first = random.random(len(flight)) < 0.25
    offer = np.where(bandit, np.where(random.random(len(flight)) < np.where(first, 0.8, 0.1), 0, 2), 1)
    chance = np.where(first, 0.08, np.array([0.04, 0.07, 0.12])[offer])
    quantity, price = 1 * (random.random(len(flight)) < demand * chance), list_price * (0.85 - 0.15 * offer)
    return {
        "member_id": np.arange(1, len(flight) + 1),
        "stock": flight,
        "group": np.where(bandit, "bandit", "control"),
        "share": np.full(len(flight), 0.5),
        "buyer": np.where(first, "first-time", "returning"),
        "offer_id": np.array(["off15", "off30", "off45"])[offer],
        "list_price": list_price,
        "unit_cost": np.full(len(flight), 40),
        "price": price.round(2),
        "quantity": quantity,
        "revenue": (quantity * price).round(2),
    }


def _brought_forward(random: np.random.Generator, size: int) -> tuple[Data, Data]:
    """Members spend 100 now and then for four months. An offer only moves one such purchase."""
    start, day = np.datetime64("2025-01-01T00:00:00"), np.timedelta64(86_400, "s")
    offered, bandit = random.uniform(0, 30, size), random.random(size) < 0.5
    buyer = np.repeat(np.arange(size), random.poisson(random.gamma(4, 0.3, size)))
    planned = random.uniform(0, 125, len(buyer))
    soon = np.flatnonzero((planned > offered[buyer]) & (planned < offered[buyer] + 60))
    soon = soon[np.unique(buyer[soon], return_index=True)[1]]
    moved = soon[random.random(len(soon)) < np.where(bandit, 0.4, 0.1)[buyer[soon]]]
    quantity, kept = np.bincount(buyer[moved], minlength=size), np.delete(np.arange(len(buyer)), moved)
    sessions = {
        "member_id": np.arange(1, size + 1),
        "time": start + offered * day,
        "group": np.where(bandit, "bandit", "control"),
        "share": np.full(size, 0.5),
        "offer_id": np.where(bandit, "off5", "list"),
        "quantity": quantity,
        "revenue": quantity * np.where(bandit, 95, 100),
    }
    return sessions, {
        "member_id": buyer[kept] + 1,
        "time": start + planned[kept] * day,
        "revenue": np.full(len(kept), 100),
    }


def offers(random: np.random.Generator, size: int = 20_000) -> Data:
    """Archived sessions of a bandit whose 5% off only brings forward what would be in `purchases`."""
    return _brought_forward(random, size)[0]


def purchases(random: np.random.Generator, size: int = 20_000) -> Data:
    """The other spending of the members in `offers`, given the same size and seed."""
    return _brought_forward(random, size)[1]


def routes(random: np.random.Generator, size: int = 120) -> Data:
    """`size` routes over 18 months. A forecaster reaches half of them in three waves, and adds 2."""
    first = random.choice([7, 10, 13, 0, 0, 0], size)[:, None]
    month = np.arange(1, 19)
    live = (first > 0) & (month >= first)
    drift = np.cumsum(random.normal(0, 0.4, (size, 18)), axis=1) + random.normal(0, 1, (size, 18))
    index = 100 + random.normal(0, 5, (size, 1)) + 4 * (first > 0) + 3 * np.sin(month / 2) + drift + 2 * live
    return {
        "route": np.repeat(np.arange(1, size + 1), 18),
        "month": np.tile(month, size),
        "go_live": np.repeat(first, 18),
        "live": live.ravel().astype(int),
        "revenue_index": index.ravel().round(2),
    }


def countries(random: np.random.Generator, size: int = 40) -> Data:
    """`size` countries over 48 months. A card starts in country C1 in month 37, and adds 6 to its index."""
    month = np.arange(1, 49)
    forces = np.array(
        [np.ones(48), month / 24, np.sin(month * np.pi / 6), np.cumsum(random.normal(0, 0.3, 48))]
    )
    index = 100 + random.uniform(0, 8, (size, 4)) @ forces + random.normal(0, 1, (size, 48))
    index[0, 36:] += 6
    names = np.char.add("C", np.arange(1, size + 1).astype(str))
    return {
        "country": np.repeat(names, 48),
        "month": np.tile(month, size),
        "revenue_index": index.ravel().round(2),
    }


def status(random: np.random.Generator, size: int = 8000) -> Data:
    """Gold is offered at 50,000 points and 80% claim it. It adds 500 to spend, so the jump is 400."""
    points = np.round(random.gamma(6, 7500, size))
    gold = (points >= 50_000) & (random.random(size) < 0.8)
    spend = 500 + 0.04 * points + 2e-7 * points**2 + 500 * gold + random.normal(0, 500, size)
    return {"points": points.astype(int), "gold": gold.astype(int), "next_spend": spend.round(2)}


def loyalty(random: np.random.Generator, size: int = 10_000) -> Data:
    """Frequent flyers are likelier to join the programme. Joining adds 125 to a member's spend."""
    age, flights = random.integers(18, 80, size), random.poisson(4, size)
    past = np.round(flights * 150 + random.gamma(4, 100, size), 2)
    hub = random.choice(3, size)
    joined = random.random(size) < expit(-3 + 0.01 * age + 0.1 * flights + 0.0008 * past + 0.3 * (hub == 1))
    spend = (
        200
        + 0.7 * past
        + 30 * flights
        + 2 * age
        + 80 * (hub == 1)
        + 125 * joined
        + random.normal(0, 250, size)
    )
    return {
        "member": np.arange(1, size + 1),
        "joined": joined.astype(int),
        "age": age,
        "flights": flights,
        "past_spend": past,
        "hub": np.array(["north", "south", "west"])[hub],
        "spend": spend.round(2),
    }


SAMPLES: dict[str, Callable[..., Data]] = {
    make.__name__: make
    for make in (bonus, switchback, ramp, flights, offers, purchases, routes, countries, status, loyalty)
}


def sample(name: str, size: int | None = None, seed: int = 0) -> Data:
    """Columns of simulated data, by the name of one of the `SAMPLES`."""
    one_of("the sample", name, SAMPLES)
    size, seed = size and as_number("size", size, int), as_number("seed", seed, int)
    most = MAX_SIZE // {"switchback": 40, "flights": 40, "routes": 18, "countries": 48}.get(name, 1)
    require(size is None or 0 < size <= most, f"size must be from 1 to {most:,}")
    require(seed >= 0, "seed cannot be negative")
    return SAMPLES[name](np.random.default_rng(seed), *([size] if size else []))
