"""The constraints, one to a file, in the order that they act. docs/architecture.md shows how to add one.

Each module gives:

    TITLE, REASONS     its name in an explanation, and the `reason` of each of its rulings
    CODE               the bit that stands for it in stored explanations; never reused
    STATE              its fields in the policy's one record of settings and working memory
    settings(campaign) their opening values
    accounts(campaign) its families of accounts, one for each of its LEGS; None where unused
    limit(...)         compiled: cap or bar options, and say what a sale posts to its accounts
    charge(...)        compiled: given the forecast, charge each option's score
    audit(campaign, run) how often a finished run broke its promise, from the run's records alone
"""

from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from typing import Any

from offerpilot.jit import inner
from offerpilot.policy.constraints import budget, floor, min_share, stock, unit_cost, window_risk
from offerpilot.policy.records import Context

# The floor comes first, so that a transfer's first leg is the campaign's account.
CONSTRAINTS: tuple[Any, ...] = (floor, window_risk, budget, stock, unit_cost, min_share)
*FIRST_LEGS, LEGS = accumulate((constraint.LEGS for constraint in CONSTRAINTS), initial=0)

Hook = Callable[[Context], None]


def _chained(name: str) -> Hook:
    """One compiled function that calls this hook of each constraint, with its number and its first leg."""

    def link(earlier: Hook, number: int) -> Hook:
        hook, first_leg = getattr(CONSTRAINTS[number], name), FIRST_LEGS[number]

        def both(context: Context) -> None:
            earlier(context)
            hook(context, number, first_leg)

        # numba links cached code by name and a counter, so one hook could stand in for another of its name.
        both.__qualname__ = f"{name}_up_to_{number}"
        return inner(both)

    numbers = [number for number, constraint in enumerate(CONSTRAINTS) if hasattr(constraint, name)]
    return reduce(link, numbers, inner(lambda context: None))


limit, charge = _chained("limit"), _chained("charge")
