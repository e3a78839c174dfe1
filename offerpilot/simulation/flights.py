"""Worlds of flights, each with a few business seats to sell at check-in."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from offerpilot.campaign import Campaign, parse_campaign
from offerpilot.simulation.world import HIDDEN, MOMENT, SEATS, Contexts, World

ROUTES = np.array(["AMS-LIS", "CDG-ATH", "FRA-DXB", "LHR-JFK", "CDG-NRT", "LHR-SYD"])
LIST_PRICES = np.array([200.0, 300, 450, 600, 900, 1_200])
ROUTE_EFFECTS = np.array([0.4, 0.2, 0, 0, -0.3, -0.5])
DISCOUNTS = np.array([0, 0.15, 0.3, 0.45, 0.6])
PASSENGERS, MOST_SEATS, SHOCK_SD = (60, 180), 20, 0.3
# At five sessions a second, a flight's check-in lasts two hours and this many make an hour.
CHECK_IN_MOMENTS, HOUR_MOMENTS = 36_000, 18_000
DEMAND = HIDDEN + "demand"  # the route's effect and the flight's shock
PARTY_SHARES = [0.55, 0.28, 0.09, 0.08]
FORECAST_ERROR = 0.3
HOURLY_COSTS = 0.05, 0.45  # the range of the airline's own bid price, as a share of the list price


def _campaign(name: str, most: int = 1, **columns: str) -> Campaign:
    log = {"session": "session_id", "member": "member_id", "time": "time", "offer": "offer_id"}
    log |= {
        "quantity": "quantity",
        "propensity": "propensity",
        "list_price": "list_price",
        "no_offer": "none",
    }
    log |= {"stock": "flight", "stock_left": "seats_left", "stock_to_come": "to_come"}
    return parse_campaign(
        {
            "name": name,
            "pricing": {"list_price": 450, "max_quantity": most},
            "offers": [{"id": f"off{round(100 * share)}", "discount": share} for share in DISCOUNTS.tolist()],
            "constraints": {"min_share": 0},
            "features": {"numeric": ["z0", "z1"], "categorical": ["route"]},
            "log": log | columns,
        }
    )


def _passengers(rng: np.random.Generator, n: int) -> Contexts:
    """The passengers of flights whose check-ins overlap, in the order that they come."""
    sizes = rng.integers(PASSENGERS[0], PASSENGERS[1] + 1, n // PASSENGERS[0] + 1)
    flight = np.repeat(np.arange(len(sizes)), sizes)[:n]
    route, seats = rng.integers(len(ROUTES), size=len(sizes)), rng.integers(1, MOST_SEATS + 1, len(sizes))
    demand = ROUTE_EFFECTS[route] + SHOCK_SD * rng.standard_normal(len(sizes))
    moment = flight * np.mean(PASSENGERS) + CHECK_IN_MOMENTS * rng.random(n)
    moment = moment[np.lexsort((moment, flight))]
    to_come = np.searchsorted(flight, flight, "right") - np.arange(n) - 1
    order = np.argsort(moment, kind="stable")
    flight = flight[order]
    return {
        "flight": np.char.add("OP", flight.astype(str)),
        "route": ROUTES[route[flight]],
        "list_price": LIST_PRICES[route[flight]],
        "to_come": to_come[order],
        "z0": rng.standard_normal(n),
        "z1": rng.standard_normal(n),
        SEATS: seats[flight],
        DEMAND: demand[flight],
        MOMENT: moment[order],
    }


def _conversion(x: Contexts, clock: np.ndarray) -> np.ndarray:
    response = 4 * (1 + 0.6 * np.tanh(1.5 * x["z1"]))
    return expit((-4.4 + 0.9 * x["z0"] + x[DEMAND])[:, None] + np.outer(response, DISCOUNTS))


def _with_costs(rng: np.random.Generator, n: int) -> Contexts:
    x = _passengers(rng, n)
    flight, hour = np.unique(x["flight"], return_inverse=True)[1], (x[MOMENT] // HOUR_MOMENTS).astype(int)
    shares = rng.uniform(*HOURLY_COSTS, (flight.max() + 1, CHECK_IN_MOMENTS // HOUR_MOMENTS + 1))
    return x | {"unit_cost": np.round(x["list_price"] * shares[flight, hour % shares.shape[1]])}


def _with_wrong_forecasts(rng: np.random.Generator, n: int) -> Contexts:
    x = _passengers(rng, n)
    flight = np.unique(x["flight"], return_inverse=True)[1]
    error = rng.choice([-FORECAST_ERROR, FORECAST_ERROR], flight.max() + 1)
    return x | {"to_come": np.round(x["to_come"] * (1 + error[flight])).astype(int)}


CABINS = World(
    "flights on six routes, each with 1 to 20 business seats left",
    _campaign("cabins"),
    _passengers,
    _conversion,
    lambda x, clock: np.ones((len(clock), 1)),
    lambda size, rank: size + 0 * rank,
    lambda x: np.full((len(x["z0"]), len(DISCOUNTS)), 1 / len(DISCOUNTS)),
    history=12_000,
    sessions=72_000,
    personal=("z0", "z1"),
)
FLIGHT_WORLDS = {
    "cabins": CABINS,
    "hourly": replace(
        CABINS,
        about="flights whose own bid price, sent as the unit cost, moves by the hour",
        campaign=_campaign("hourly", unit_cost="unit_cost"),
        contexts=_with_costs,
    ),
    "parties": replace(
        CABINS,
        about="flights with parties of up to four, who upgrade together as far as seats allow",
        campaign=_campaign("parties", len(PARTY_SHARES), max_quantity="party"),
        contexts=lambda rng, n: (
            _passengers(rng, n) | {"party": 1 + rng.choice(len(PARTY_SHARES), n, p=PARTY_SHARES)}
        ),
        size=lambda x, clock: x["party"][:, None].astype(float),
        personal=("z0", "z1", "party"),
    ),
    "misjudged": replace(
        CABINS,
        about="flights whose count of passengers to come is 30% too high or too low",
        campaign=_campaign("misjudged"),
        contexts=_with_wrong_forecasts,
    ),
}
