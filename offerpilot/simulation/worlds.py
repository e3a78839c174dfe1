"""The built-in worlds. Their forms differ on purpose, so that no one model suits them all."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, ndtr, ndtri, softmax

from offerpilot.campaign import Campaign, parse_campaign
from offerpilot.simulation.flights import FLIGHT_WORLDS
from offerpilot.simulation.world import Contexts, World

LOG = {
    "session": "session_id",
    "member": "member_id",
    "time": "time",
    "offer": "offer_id",
    "quantity": "quantity",
}
TIERS = np.array(["blue", "silver", "gold", "platinum"])
ROUTES = np.array(["AMS-LIS", "LHR-JFK", "CDG-NRT"])
DEPTH = np.array([-2, -1, 0])  # steps of discount below the deepest of the three points offers


def _points(name: str, percents: Sequence[int] = (40, 45, 50), **sections: Any) -> Campaign:
    fields = {
        "name": name,
        "pricing": {"list_price": 0.03, "floor": 0.016, "max_quantity": 60_000},
        "offers": [{"id": f"off{percent}", "discount": percent / 100} for percent in percents],
        "features": {"numeric": ["z0", "z1", "z2", "z3", "tier"]},
        "log": LOG,
    }
    return parse_campaign(fields | sections)


def _normals(rng: np.random.Generator, n: int) -> Contexts:
    return {f"z{i}": rng.standard_normal(n) for i in range(4)} | {"tier": rng.integers(0, 4, n)}


def _logistic(x: Contexts, clock: np.ndarray, response: np.ndarray, depth: np.ndarray = DEPTH) -> np.ndarray:
    base = -2.3 + 1.2 * x["z0"] + 0.3 * x["z1"] - 0.15 * x["tier"] - 0.6 * (clock >= 0)
    return expit(base[:, None] + response[:, None] * depth)


def _response(x: Contexts) -> np.ndarray:
    return np.maximum(0, 0.45 + 0.45 * np.tanh(1.5 * x["z2"]) - 0.12 * (x["tier"] - 1.5))


def _blocks(points: np.ndarray) -> np.ndarray:
    return np.round(points, -3).clip(3_000, 60_000)


def _skewed(pull: np.ndarray) -> np.ndarray:
    """The old policy mostly gives the deepest discount, and most of all to likely buyers."""
    return softmax(np.stack([-2.9 - 0.6 * pull, -1.5 - 0.4 * pull, 0 * pull], axis=1), axis=1)


VARIED = World(
    "some members respond to price and some do not",
    _points("varied"),
    _normals,
    lambda x, clock: _logistic(x, clock, _response(x)),
    lambda x, clock: np.exp(8.75 + 0.35 * x["z3"])[:, None],
    lambda size, rank: _blocks(size * np.exp(0.75 * ndtri(rank))),
    lambda x: _skewed(x["z0"]),
)


def _slump(x: Contexts, clock: np.ndarray) -> np.ndarray:
    """Probit, with an interaction, halved from the middle of the run."""
    base = -1.35 + 0.5 * x["z0"] + 0.25 * x["z0"] * x["z1"] - 0.2 * (x["tier"] == 0)
    response = 0.08 + 0.25 * (x["z2"] > 0.3)
    return ndtr(base[:, None] + response[:, None] * DEPTH) * np.where(clock < 0.5, 1, 0.5)[:, None]


def _shift(x: Contexts, clock: np.ndarray) -> np.ndarray:
    """Constant elasticity. In the middle of the run the price-sensitive and the rest change places."""
    elasticity = np.where((x["z2"] > 0) == (clock < 0.5), 7.0, 1.0)
    base = 0.02 + 0.3 * expit(2 * x["z0"] - 2) + 0.03 * (np.abs(x["z1"]) > 1)
    return base[:, None] * (np.array([0.018, 0.0165, 0.015]) / 0.015) ** -elasticity[:, None]


EIGHT = (30, 34, 38, 41, 44, 46, 48, 50)


def _eight(x: Contexts, clock: np.ndarray) -> np.ndarray:
    """Interested members buy when the discount passes a threshold of their own."""
    interest = 1 - np.exp(-np.exp(-1.9 + 0.9 * x["z0"] - 0.2 * x["z1"] ** 2))
    threshold = 40 + 7 * np.sin(x["z2"]) - 2 * x["tier"]
    return interest[:, None] * ndtr((np.array(EIGHT) - threshold[:, None]) / 10)


def _members(rng: np.random.Generator, n: int) -> Contexts:
    bought_before = rng.random(n) < 0.45
    return {
        "balance": np.round(np.exp(9.8 + 1.1 * rng.standard_normal(n))),
        "trips_last_year": rng.poisson(rng.gamma(1.5, 2.5, n)),
        "days_since_purchase": np.where(bought_before, rng.integers(1, 366, n), 9999),
        "tier": rng.choice(TIERS, n, p=[0.5, 0.27, 0.16, 0.07]),
    }


def _member_conversion(x: Contexts, clock: np.ndarray) -> np.ndarray:
    base = -2.9 + 2.2 * np.exp(-x["days_since_purchase"] / 150) + 0.5 * np.log1p(x["trips_last_year"])
    response = np.where(np.isin(x["tier"], TIERS[2:]), 0.05, 0.3 + 0.6 * (x["balance"] < 15_000))
    return expit(base[:, None] + response[:, None] * (DEPTH + 0.5))


SEATS = parse_campaign(
    {
        "name": "seats",
        "pricing": {"list_price": 400, "floor": 250, "max_quantity": 1},
        "offers": [{"id": f"up{price}", "price": price} for price in (320, 270, 220)],
        "features": {"numeric": ["flight_hours", "fare_paid", "upgrades_last_year"], "categorical": ["tier"]},
        "log": LOG,
    }
)


def _passengers(rng: np.random.Generator, n: int) -> Contexts:
    hours = rng.uniform(1, 13, n).round(1)
    return {
        "flight_hours": hours,
        "fare_paid": np.round((90 + 55 * hours) * np.exp(0.4 * rng.standard_normal(n))),
        "upgrades_last_year": np.where(rng.random(n) < 0.2, np.nan, rng.poisson(0.5, n)),
        "tier": rng.choice(TIERS, n, p=[0.5, 0.27, 0.16, 0.07]),
    }


def _seat_conversion(x: Contexts, clock: np.ndarray) -> np.ndarray:
    """Three in five consider an upgrade, and take it if it costs less than it is worth to them."""
    habit = np.nan_to_num(x["upgrades_last_year"]).clip(0, 2)
    worth = 42 * x["flight_hours"] ** 0.3 * x["fare_paid"] ** 0.15 * 1.15**habit
    spread = np.where(x["tier"] == "blue", 0.25, 0.55)
    return 0.6 * ndtr(np.log(worth[:, None] / np.array(SEATS.prices)) / spread[:, None])


WORLDS = {
    "varied": VARIED,
    "flat": replace(
        VARIED,
        about="all members respond to price alike",
        campaign=_points("flat"),
        conversion=lambda x, clock: _logistic(x, clock, np.full(len(clock), 0.3)),
    ),
    "slump": replace(
        VARIED, about="demand halves in the middle of the run", campaign=_points("slump"), conversion=_slump
    ),
    "shift": replace(
        VARIED,
        about="who responds to price flips in the middle of the run, and baskets grow by half",
        campaign=_points("shift"),
        conversion=_shift,
        size=lambda x, clock: ((7_000 + 4_000 * (x["z3"] > 0)) * (1 + 0.5 * clock.clip(0, 1)))[:, None],
        quantity=lambda size, rank: _blocks(size * -np.log1p(-rank)),
    ),
    "eight": replace(
        VARIED,
        about="eight offers, and deeper discounts sell larger baskets",
        campaign=_points("eight", EIGHT, constraints={"min_share": 0.05}),
        conversion=_eight,
        size=lambda x, clock: np.exp(8.6 + 0.3 * x["z3"])[:, None] * (np.array(EIGHT) / 40) ** 0.5,
        logging=lambda x: softmax(np.outer(0.3 + 0.1 * x["z0"], np.arange(8)), axis=1),
    ),
    "seats": World(
        "seat upgrades, one a passenger, with a floor on revenue per seat",
        SEATS,
        _passengers,
        _seat_conversion,
        lambda x, clock: np.ones((len(clock), 1)),
        lambda size, rank: size + 0 * rank,
        lambda x: _skewed(1 - x["flight_hours"] / 4),
    ),
    "cold": replace(
        VARIED,
        about="no history, and demand that peaks for middling members",
        campaign=_points("cold"),
        conversion=lambda x, clock: (
            (0.03 + 0.2 * np.exp(-((x["z0"] - 0.8) ** 2)))[:, None]
            * (1 + np.outer(0.1 + 0.3 * expit(3 * x["z2"]), DEPTH))
        ),
        history=0,
    ),
    "routes": replace(
        VARIED,
        about="a floor on each of three routes, one of which buys only at a deep discount",
        campaign=_points(
            "routes",
            constraints={"per": "route"},
            features={"numeric": ["z0", "z1", "z2", "z3", "tier"], "categorical": ["route"]},
        ),
        contexts=lambda rng, n: _normals(rng, n) | {"route": rng.choice(ROUTES, n, p=[0.25, 0.45, 0.3])},
        conversion=lambda x, clock: _logistic(x, clock, np.where(x["route"] == ROUTES[0], 0.9, 0.2)),
    ),
    "points": replace(
        VARIED,
        about="loyalty points, with features as an airline would have them",
        campaign=_points(
            "points",
            features={
                "numeric": ["balance", "trips_last_year", "days_since_purchase"],
                "categorical": ["tier"],
                "missing": {"days_since_purchase": 9999},
            },
        ),
        contexts=_members,
        conversion=_member_conversion,
        size=lambda x, clock: (900 * x["balance"] ** 0.2)[:, None],
        logging=lambda x: _skewed(np.log1p(x["trips_last_year"]) - 1.3),
    ),
    **FLIGHT_WORLDS,
}
