"""A budget for discounts (P6): the sum of (list price - price) x quantity may not pass it.

Each period has an account, to which a sale posts revenue - list price x quantity; the budget is how far
that may go below zero. A sale counts in the period of its offer. A budget that renews is paced by dual
descent: the price of a unit of discount rises exponentially with how far spending is ahead of the clock.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.campaign.durations import seconds
from offerpilot.jit import inner
from offerpilot.ledger.accounts import available
from offerpilot.ledger.layout import NO_ACCOUNT
from offerpilot.policy.records import Accounts, Context, bar, ruling
from offerpilot.policy.windows import outstanding

if TYPE_CHECKING:
    from offerpilot.policy.runs import Run

TITLE, CODE, REASONS, LEGS = "budget", 2, ("budget",), 1
STATE = [("budget", "f8"), ("period", "f8")]
BUDGET = "budget"

# The price moves by e for this many standard deviations of what is left to spend. Less would chase each
# sale, and more would leave money unspent.
PACING_SDS = 1.0
MAX_LOG_PRICE = 10.0


def settings(campaign: Campaign) -> dict[str, Any]:
    if not campaign.budget:
        return {}
    every = campaign.budget.every
    return {"budget": campaign.exact(campaign.budget.discount), "period": seconds(every) if every else 0}


def accounts(campaign: Campaign) -> tuple[Accounts | None, ...]:
    return (Accounts(BUDGET, period=settings(campaign)["period"]) if campaign.budget else None,)


@inner
def limit(context: Context, me: int, first: int) -> None:
    state, leg = context.state, context.legs[first]
    if state.budget:
        context.session.may_pass = True
        leg.per_revenue, leg.per_unit, leg.limit = 1.0, -context.session.list_price, state.budget
        leg.span, leg.timed, leg.keep = state.lifetime, True, state.period


@inner
def charge(context: Context, me: int, first: int) -> None:
    state, session, leg = context.state, context.session, context.legs[first]
    if leg.account == NO_ACCOUNT:
        return
    account = context.accounts[leg.account]
    left = account.posted + state.budget + outstanding(state, account, session.time)
    price = deepest = 0.0
    for option in context.options:
        deepest = max(deepest, session.list_price - option.price)
    if state.period and deepest:
        end = (math.floor(session.time / state.period) + 1) * state.period
        planned = state.budget * (end - session.time) / max(end - account.opened, end - session.time)
        sale = deepest * state.basket
        price = math.exp(
            min((planned - left) / (PACING_SDS * math.sqrt(sale * planned) + sale), MAX_LOG_PRICE)
        )
    for option in context.options:
        discount = option.size * (session.list_price - option.price)
        option.expected[first] = option.pending[first] = -math.ceil(option.conversion * discount)
        option.charge[me] = price * discount
        if state.confirm and discount > max(min(left, available(account, leg)), 0):  # /accept would refuse it
            bar(option, ruling(me, 0))
    session.typical += price * state.demand * deepest
    session.slope += price
    session.intercept += price * session.list_price


def audit(campaign: Campaign, run: Run) -> dict[str, float]:
    """The largest share of its budget that any period spent, net of refunds."""
    if not (own := settings(campaign)):
        return {}
    period = np.unique(run.time // (own["period"] or math.inf), return_inverse=True)[1]
    spent = np.bincount(period, run.kept * (run.list_price - run.price))
    return {"budget_spent": float(spent.max() / own["budget"])}
