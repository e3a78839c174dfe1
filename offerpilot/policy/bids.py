"""Bid prices: what one unit of a perishable stock is worth if it is kept for the sessions to come.

With n sessions to come and c sales' worth of stock, the dynamic programme of Gallego and van Ryzin is

    V(n, c) = V(n - 1, c) + gain(cost + bid),    bid = V(n - 1, c) - V(n - 1, c - 1)

where gain(x) is the mean, over recent sessions, of the best offer's chance x (price - x), or 0. Prices are
shares of the list price, and n is measured as *mass*: the revenue that those sessions would bring with no
limit on stock. One table then serves every flight, on the assumption that flights differ in how much
demand they have and not in its shape. Each worker keeps its own, from its own forecasts.
"""

import math

import numpy as np

from offerpilot.jit import Record, inner
from offerpilot.policy.records import INELIGIBLE

POINTS = 40  # steps of the gain curve, from 0 to the list price
COSTS = 10  # steps of cost likewise, each with a table that is built when first needed
MASSES, MAX_MASS = 48, 200.0  # rows, spaced by the square root
SALES = 32  # columns. A larger stock is scaled down to this, where the price is already nearly the fluid one
STEP = 0.1  # of mass, about two sessions' worth; the programme is unstable from about 0.4
MEMORY = 2_000  # sessions
RECENT_PART = 3  # until then the latest third counts most, so that a cold start's guesses fade
REBUILD_PART = 8  # the tables are dropped when this part of the curve's memory is new
FARE_CLASSES, CLASSES_PER_E = 256, 20  # list prices within about 5% share a level of demand
CLASS_PRIOR = 10.0  # sessions

STATE = [
    ("stock_sessions", "f8"),
    ("rebuild_at", "f8"),
    ("gain", "f8", POINTS + 1),
    ("buyers", "f8"),  # mean chance of a purchase, and the units that go with it
    ("bought", "f8"),
    ("class_sessions", "f8", FARE_CLASSES),
    ("class_demand", "f8", FARE_CLASSES),  # its excess over the mean of all, in proportion
    ("built", "i8", COSTS + 1),
    ("values", "f8", SALES + 1),
    ("table", "f4", (COSTS + 1, MASSES + 1, SALES + 1)),
]


@inner
def observe(state: Record, session: Record, options: np.ndarray) -> tuple[float, float]:
    """Take in a session's forecast. Returns the usual mass at its list price, and its excess over that."""
    state.stock_sessions += 1
    memory = min((state.stock_sessions - 1) / RECENT_PART + 1, MEMORY)
    own = chance = units = 0.0
    for point in range(POINTS + 1):
        best = 0.0
        for option in options:
            gain = option.conversion * option.size * (option.price / session.list_price - point / POINTS)
            if option.barred != INELIGIBLE and gain > best:
                best = gain
                if not point:
                    own, chance, units = gain, option.conversion, option.conversion * option.size
        state.gain[point] += (best - state.gain[point]) / memory
    state.buyers += (chance - state.buyers) / memory
    state.bought += (units - state.bought) / memory
    if state.stock_sessions >= state.rebuild_at:
        state.rebuild_at = state.stock_sessions + memory / REBUILD_PART
        for level in range(COSTS + 1):
            state.built[level] = False
    if not state.gain[0]:
        return 0.0, 0.0
    fare = int(math.log(session.list_price) * CLASSES_PER_E) % FARE_CLASSES
    state.class_sessions[fare] += 1
    weight = 1 / min(state.class_sessions[fare] + CLASS_PRIOR, memory + CLASS_PRIOR)
    state.class_demand[fare] += (own / state.gain[0] - 1 - state.class_demand[fare]) * weight
    usual = state.gain[0] * (1 + state.class_demand[fare])
    return usual, own / usual - 1


@inner
def basket(state: Record) -> float:
    """Units in an average sale."""
    return state.bought / state.buyers if state.buyers else 1.0


@inner
def _build(state: Record, level: int) -> None:
    values, mass = state.values, 0.0
    for sales in range(SALES + 1):
        values[sales] = 0.0
    for row in range(MASSES + 1):
        goal = MAX_MASS * (row / MASSES) ** 2
        steps = math.ceil((goal - mass) / STEP)
        for _ in range(steps if state.gain[0] else 0):
            for sales in range(SALES, 0, -1):
                at = min(max(level / COSTS + values[sales] - values[sales - 1], 0.0) * POINTS, POINTS - 1e-9)
                low, high = state.gain[int(at)], state.gain[int(at) + 1]
                values[sales] += (goal - mass) / steps * (low + (high - low) * (at - int(at))) / state.gain[0]
        mass = goal
        for sales in range(1, SALES + 1):
            state.table[level, row, sales] = values[sales] - values[sales - 1]
    state.built[level] = True


@inner
def bid(state: Record, cost: float, mass: float, sales: float) -> float:
    """The last unit's worth as a share of the list price, interpolated in the tables."""
    if sales > SALES:
        mass, sales = mass * SALES / sales, SALES
    by_cost = min(cost, 1 - 1e-9) * COSTS
    by_mass = min(math.sqrt(max(mass, 0.0) / MAX_MASS), 1 - 1e-9) * MASSES
    by_sales = min(max(sales, 1.0), SALES - 1e-9)
    total = 0.0
    for level in range(int(by_cost), math.ceil(by_cost) + 1):
        if not state.built[level]:
            _build(state, level)
        for row in range(int(by_mass), int(by_mass) + 2):
            for column in range(int(by_sales), int(by_sales) + 2):
                weight = (1 - abs(by_cost - level)) * (1 - abs(by_mass - row)) * (1 - abs(by_sales - column))
                total += weight * state.table[level, row, column]
    return max(total, 0.0)
