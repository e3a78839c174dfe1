"""Perishable stock: no offer for what is gone or closed (P5), and a bid price on each unit that is sold.

The caller's booking system owns the count. A stock's account only remembers its open offers, and how its
sessions and sales compare with the models' forecast. `bids.py` turns that into a price.
"""

from typing import TYPE_CHECKING, Any

from offerpilot.campaign import Campaign
from offerpilot.jit import inner
from offerpilot.ledger.layout import NO_ACCOUNT
from offerpilot.policy import bids
from offerpilot.policy.records import NO_STOCK, Accounts, Context, bar, ruling
from offerpilot.policy.windows import outstanding

if TYPE_CHECKING:
    from offerpilot.policy.runs import Run

TITLE, CODE, REASONS, LEGS = "bid price", 3, ("bid_price", "sold_out", "closed"), 1
BID_PRICE, SOLD_OUT, CLOSED = range(3)
STATE = [("stock_seconds", "f8"), *bids.STATE]
STOCK = "stock"

MAX_STOCKS = 50_000  # beyond this many at once, a new one is priced with no memory of its own
IDLE_SECONDS = 6 * 3_600  # a stock that does not say when it closes is forgotten after this long unasked
# A stock's own sessions count for as much as others at its list price once there are this many of them.
PRIOR_SESSIONS = 30.0
# Demand differs between flights by about 30% more than features explain, which is a gamma prior worth
# 1 / 0.3^2 purchases.
PRIOR_PURCHASES = 11.0
PENDING_UNIT = 1e6  # the ledger sums whole numbers, so chances are held in millionths


def settings(campaign: Campaign) -> dict[str, Any]:
    return {"stock_seconds": min(IDLE_SECONDS, max(campaign.serving.retention_seconds, 1))}


def accounts(campaign: Campaign) -> tuple[Accounts | None, ...]:
    return (Accounts(STOCK, "stock", most=MAX_STOCKS),)


@inner
def limit(context: Context, me: int, first: int) -> None:
    state, session, leg = context.state, context.session, context.legs[first]
    if session.left == NO_STOCK:
        return
    session.may_pass = True
    session.expires = max(min(session.expires, session.closes_at), session.time)
    leg.span, leg.timed, leg.reading = state.lifetime, True, session.left
    leg.keep = max(min(state.stock_seconds, session.closes_at - session.expires), 1.0)
    for option in context.options:
        option.cap = min(option.cap, session.left)
        if session.time >= session.closes_at or not session.left:
            bar(option, ruling(me, CLOSED if session.left else SOLD_OUT))


@inner
def charge(context: Context, me: int, first: int) -> None:
    state, session, leg = context.state, context.session, context.legs[first]
    if session.left == NO_STOCK:
        return
    demand, leg.measure = bids.observe(state, session, context.options)
    basket, left = bids.basket(state), session.left
    if leg.account != NO_ACCOUNT:
        account = context.accounts[leg.account]
        likely = outstanding(state, account, session.time) / PENDING_UNIT
        forecast = max(account.expected / PENDING_UNIT - likely, 0.0)
        demand *= 1 + (account.measure + leg.measure) / (account.count + 1 + PRIOR_SESSIONS)
        demand *= (PRIOR_PURCHASES + account.purchases) / (PRIOR_PURCHASES + forecast)
        left -= likely * basket
    # The other constraints' charges apply to later sales too, and act on them as a cost would.
    unit = session.slope * session.list_price
    mass, cost = session.to_come * demand / basket, session.intercept / unit
    if session.left:
        session.bid = session.list_price * bids.bid(state, cost, mass, left / basket)
    for option in context.options:
        middle = left - (option.size - basket) / 2  # a large party also takes the dearer seats behind
        option.charge[me] = option.size * unit * bids.bid(state, cost, mass, middle / basket)
        option.expected[first] = option.pending[first] = round(option.conversion * PENDING_UNIT)


def audit(campaign: Campaign, run: Run) -> dict[str, float]:
    return {"without_stock": int((run.offered & (run.left == 0)).sum())}
