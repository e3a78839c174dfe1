"""Flights with a few seats each, played out under any rule, so that a policy's true value is known."""

import numpy as np
from scipy.special import expit

from offerpilot.campaign import parse_campaign

DISCOUNTS = np.array([0, 0.15, 0.3, 0.45, 0.6])
OFFERS = [f"off{round(100 * discount)}" for discount in DISCOUNTS]
LIST_PRICES, ROUTE_EFFECTS = np.array([[200, 300, 450, 600, 900, 1200], [0.4, 0.2, 0, 0, -0.3, -0.5]])
MOST_PASSENGERS, MOST_SEATS = 180, 20
TERMS = ("list_price", "unit_cost", "max_quantity", "stock", "stock_left", "stock_to_come")


def campaign(party=1, propensity=True):
    columns = {"offer": "offer", "quantity": "quantity", "no_offer": "none", "time": "time"}
    return parse_campaign(
        {
            "name": "flights",
            "pricing": {"list_price": 450, "max_quantity": party},
            "offers": [{"id": name, "discount": d} for name, d in zip(OFFERS, DISCOUNTS, strict=True)],
            "constraints": {"min_share": 0},
            "features": {"numeric": ["z0", "z1"], "categorical": ["route"]},
            "log": columns | {name: name for name in TERMS} | ({"propensity": "p"} if propensity else {}),
        }
    )


class Flights:
    """Arrays are [flights, passengers], padded. A rule maps (z1, left, to come) to chances of each offer."""

    def __init__(self, rng, count, party=1, cost=0.0, shock=0.3):
        self.rng, self.cost, shape = rng, cost, (count, MOST_PASSENGERS)
        self.route, self.seats = rng.integers(6, size=count), rng.integers(1, MOST_SEATS + 1, count)
        self.to_come = rng.integers(60, MOST_PASSENGERS + 1, (count, 1)) - 1 - np.arange(MOST_PASSENGERS)
        (self.z0, self.z1), self.party = rng.standard_normal((2, *shape)), rng.integers(1, party + 1, shape)
        level = -4.4 + 0.9 * self.z0 + (ROUTE_EFFECTS[self.route] + rng.normal(0, shock, count))[:, None]
        response = 4 * (1 + 0.6 * np.tanh(1.5 * self.z1))
        self.conversion = expit(level[..., None] + response[..., None] * DISCOUNTS)
        self.margin = LIST_PRICES[self.route, None] * (1 - DISCOUNTS) - cost

    def value(self, rule):
        """The exact expected margin a session, by backward induction."""
        left, value = np.arange(MOST_SEATS + 1), np.zeros((len(self.route), MOST_SEATS + 1))
        for t in reversed(range(MOST_PASSENGERS)):
            units = np.minimum(self.party[:, t, None], left)
            chances = rule(self.z1[:, t, None], left, self.to_come[:, t, None].clip(0))
            sales = chances * self.conversion[:, t, None] * (self.to_come[:, t, None, None] >= 0)
            lost = value - np.take_along_axis(value, left - units, 1)
            value = value + (sales * self.margin[:, None]).sum(2) * units - sales.sum(2) * lost
        return value[np.arange(len(value)), self.seats].sum() / (self.to_come >= 0).sum()

    def log(self, rule):
        rows, left, columns = np.arange(len(self.route)), self.seats, []
        for t in range(MOST_PASSENGERS):
            chances = rule(self.z1[:, t], left, self.to_come[:, t].clip(0)) * (left > 0)[:, None]
            chances = np.column_stack([chances, (1 - chances.sum(1)).clip(0)])
            offer = (chances.cumsum(1)[:, :-1] < self.rng.random((len(rows), 1))).sum(1)
            chance = np.append(self.conversion[:, t], 0 * rows[:, None], 1)[rows, offer]
            quantity = (self.rng.random(len(rows)) < chance) * np.minimum(self.party[:, t], left)
            columns.append((offer, quantity, chances[rows, offer].clip(max=1), left))
            left = left - quantity
        real = self.to_come >= 0
        offer, quantity, propensity, left = (np.column_stack(c)[real] for c in zip(*columns, strict=True))
        flight = np.nonzero(real)[0]
        return {
            "time": np.arange(len(flight)),
            "z0": self.z0[real],
            "z1": self.z1[real],
            "route": self.route[flight],
            "list_price": LIST_PRICES[self.route[flight]],
            "unit_cost": np.full(len(flight), self.cost),
            "max_quantity": self.party[real],
            "stock": flight,
            "stock_left": left,
            "stock_to_come": self.to_come[real],
            "offer": np.array([*OFFERS, "none"])[offer],
            "quantity": quantity,
            "p": propensity,
        }


def fixed(chances):
    return lambda z1, left, to_come: np.broadcast_to(chances, (*np.broadcast(z1, left).shape, len(OFFERS)))


def paced(optimism, explore=0.0):
    """Discount more deeply the more seats are left for each passenger. An optimist holds out too long."""

    def rule(z1, left, to_come):
        depth = 2.6 + 2 * np.log((left + 1e-9) / (0.08 * optimism * (to_come + 3))) + 0.8 * np.tanh(1.5 * z1)
        return np.eye(len(OFFERS))[depth.clip(0, 4).round().astype(int)] * (1 - explore) + explore / len(
            OFFERS
        )

    return rule
