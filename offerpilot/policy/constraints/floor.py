"""The floor on revenue per unit (P1), and the guardrail on its expected value (P2).

PPP >= floor is linear: slack, the sum of revenue - floor x quantity, must not be negative. The campaign
and each segment have an account of it, and the ledger holds a below-floor offer's worst case there.

Lambda is what a unit of slack is worth in revenue. Both are money, and prices differ by a modest share of
themselves, so its useful range is the same in any campaign. The other constants are in worst cases,
standard deviations or typical scores, so no campaign needs to tune them. Their values were searched
together with those of `window_risk.py`, over the built-in worlds.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.jit import Record, inner
from offerpilot.ledger.accounts import available, headroom
from offerpilot.ledger.layout import GAINS, LOSSES, NO_ACCOUNT, SLOTS, TRANSFERS
from offerpilot.policy.records import Accounts, Context, bar, ruling
from offerpilot.policy.windows import promptness, strain, usefulness

if TYPE_CHECKING:
    from offerpilot.policy.runs import Run

TITLE, CODE, REASONS = "floor", 0, ("escrow", "guardrail")
ESCROW, GUARDRAIL = range(2)
LEGS, SEGMENT_LEG = 2, 1  # the campaign's comes first
STATE = [("reserve", "f8"), ("span", "f8"), ("timed", "f8"), ("guard", "f8")]
CAMPAIGN, SEGMENT = "campaign", "segment"

WORST_CASE_MEMORY = 0.999  # the largest recent worst case fades by this much a session
# With no free slack, earning some is worth this lambda, which fades as this many worst cases come free.
SCARCE_LAMBDA = 4.0
SCARCE_SPAN = 5.0
# Lending the last of the slack costs this many typical scores. Some thus stays free for returning members.
# Where outcomes are prompt it is soon back, and costs less.
RENT = 0.4
PROMPT_RENT = 0.15
RENT_SPAN = 6.0
# This lambda, when windows are just on course, keeps expected slack far enough above zero that the
# guardrail, which is blunt, seldom acts.
GUARD_LAMBDA = 1.5
LEAST_GUARD = 0.25  # of that; the lower that window_risk is, the more of this work its own lambda does
GUARD_SHARPNESS = 0.45  # per standard deviation of a window's expected slack
LEAST_SPREAD = 0.01  # of the worst case; an empty window has none


def settings(campaign: Campaign) -> dict[str, Any]:
    rules = campaign.constraints
    (span, timed), guard = rules.floor_span, GUARD_LAMBDA * max(rules.window_risk, LEAST_GUARD)
    return {"reserve": campaign.exact(rules.opening_reserve), "span": span, "timed": timed, "guard": guard}


def accounts(campaign: Campaign) -> tuple[Accounts | None, ...]:
    rules = campaign.constraints
    return Accounts(CAMPAIGN), Accounts(SEGMENT, "segment", most=rules.max_segments) if rules.per else None


@inner
def limit(context: Context, me: int, first: int) -> None:
    state, session = context.state, context.session
    for leg in context.legs[first : first + LEGS]:
        leg.per_revenue, leg.per_unit, leg.limit = 1.0, -session.floor, state.reserve
        leg.span, leg.timed = state.span, state.timed
        if leg.account != NO_ACCOUNT:
            leg.reading = context.accounts[leg.account].reading * WORST_CASE_MEMORY
        for option in context.options:
            leg.reading = max(leg.reading, (session.floor - option.price) * option.cap)
    for option in context.options:
        if session.overflow and option.price < session.floor:
            bar(option, ruling(me, ESCROW))


@inner
def _prices(state: Record, account: Record, leg: Record, now: float) -> tuple[float, float]:
    """Lambda in one account, and the rent on a unit of escrow. The leg's reading is the worst case."""
    free = max(available(account, leg), 0.0) / leg.reading
    prompt = 1.0 if state.confirm else promptness(account)  # slack that is lent for long earns less
    scarce, rent = (
        SCARCE_LAMBDA * prompt * math.exp(-free / SCARCE_SPAN),
        RENT + prompt * (PROMPT_RENT - RENT),
    )
    turnover = sessions = 0.0
    for slot in range(SLOTS):
        turnover += account.buckets[slot, GAINS] - account.buckets[slot, LOSSES]
        sessions += account.buckets[slot, TRANSFERS]
    spread = turnover / math.sqrt(sessions + 1) + LEAST_SPREAD * leg.reading
    guard = state.guard * strain(state, account, leg, now, GUARD_SHARPNESS / spread, 1.0, False)
    return scarce + guard, rent * math.exp(-free / RENT_SPAN) / leg.reading


@inner
def charge(context: Context, me: int, first: int) -> None:
    session = context.session
    lam = reward = rent = best = worst = 0.0
    for slot in range(first, first + LEGS):
        leg = context.legs[slot]
        if leg.account == NO_ACCOUNT:
            continue
        account = context.accounts[leg.account]
        if leg.reading >= 1:
            own = _prices(context.state, account, leg, session.time)
            lam, rent = max(lam, own[0]), max(rent, own[1])
            reward = max(reward, own[0] * usefulness(account))
        for option in context.options:
            expected = math.floor(option.conversion * option.size * (option.price - session.floor))
            option.expected[slot] = option.pending[slot] = expected
            option.guarded[slot] = option.price < session.floor
            if option.guarded[slot] and headroom(account) + expected < 0:
                option.avoided = ruling(me, GUARDRAIL)
            if option.guarded[slot] and account.posted + leg.limit < 0:  # a refund took back what was spent
                bar(option, ruling(me, ESCROW))
    for option in context.options:
        loss = option.size * (session.floor - option.price)
        option.charge[me] = (lam if loss > 0 else reward) * loss
        option.fee[me] = rent * option.hold[first]
        best, worst = max(best, option.price - session.floor), max(worst, session.floor - option.price)
    session.typical += lam * context.state.demand * (best + worst)
    session.slope += reward
    session.intercept += reward * session.floor
    session.penalty += lam


def audit(campaign: Campaign, run: Run) -> dict[str, float]:
    """The lowest slack of the campaign or any segment, with the reserve, and the sales after which it was
    negative; and the windows whose expected PPP was under the floor. Refunds are left aside."""
    reserve, slack = campaign.exact(campaign.constraints.opening_reserve), run.sold * run.over_floor
    balances = [np.cumsum(slack[run.as_sold(scope)]) + reserve for scope in run.scopes]
    expected = run.floor_windows(campaign, np.floor(run.expected_units * run.over_floor), run.scopes[0])
    return {
        "lowest_slack": min(float(balance.min(initial=reserve)) for balance in balances) / campaign.scale,
        "under_floor": max(int((balance < 0).sum()) for balance in balances),
        "campaign_windows": len(expected),
        "expected_breaches": int((expected < 0).sum()),
    }
