"""The minimum share (P4): every offer has its part of every full window.

An offer needs `min_count` places in each window, so it must be served again no later than one window
after its `min_count`-th most recent serving. That position is its deadline. No two offers share one, so
serving the earliest deadline first meets them all. A bonus that grows as the deadline nears fills the
share where that costs least.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.campaign.file import MAX_OFFERS, MAX_WINDOW
from offerpilot.jit import Record, inner
from offerpilot.ledger.layout import NO_LABEL
from offerpilot.policy.records import ALLOWED, Accounts, Context, ruling
from offerpilot.policy.runs import window_sums
from offerpilot.policy.windows import promptness

if TYPE_CHECKING:
    from offerpilot.policy.runs import Run

TITLE, CODE, REASONS, LEGS = "minimum share", 5, ("usage_floor",), 0
STATE = [
    ("min_count", "i8"),
    ("edition", "i8"),  # of the usage window that the rest was read from
    ("read_to", "i8"),
    ("servings", "i8", MAX_OFFERS),
    ("deadlines", "i8", MAX_WINDOW),  # for each offer, a ring of `min_count`
]

NOTICE = 3  # decisions before a deadline, so that one ineligible session does not miss it
DEADLINE_BONUS = 0.8  # typical scores
BONUS_SPAN = 0.4  # the bonus fades by e over this many standard deviations of a wait
# For an offer that is short but cannot yet be forced; more where its escrow will soon be back.
SHORT_BONUS, PROMPT_BONUS = 0.05, 0.15


def settings(campaign: Campaign) -> dict[str, Any]:
    return {"min_count": campaign.min_count, "edition": -1}


def accounts(campaign: Campaign) -> tuple[Accounts | None, ...]:
    """It reads the ledger's usage window."""
    return ()


@inner
def _catch_up(state: Record, usage: Record, offers: int) -> None:
    count = state.min_count
    if state.edition != usage.edition:
        state.edition, state.read_to = usage.edition, usage.position - usage.length
        for place in range(offers * count):
            state.deadlines[place] = usage.position - 1  # an offer that is short starts out overdue
    for position in range(state.read_to, usage.position):
        offer = usage.labels[position % usage.length]
        if offer != NO_LABEL:
            state.deadlines[offer * count + state.servings[offer] % count] = position + usage.length
            state.servings[offer] += 1
    state.read_to = usage.position


@inner
def charge(context: Context, me: int, first: int) -> None:
    """Keeping one offer on time comes before another's catching up.

    An offer that is short is forced once the accounts can hold all that it lacks. Until then its windows
    stay short whoever gets it, and forcing it on big spenders would only prolong that.
    """
    state, usage, options, count = context.state, context.usage, context.options, context.state.min_count
    if not count:
        return
    _catch_up(state, usage, len(options))
    notice = min(NOTICE + state.lag, (usage.length - count * len(options)) // 2)
    due, urgency = NO_LABEL, (True, usage.length)
    short_bonus = SHORT_BONUS + PROMPT_BONUS * promptness(context.accounts[context.legs[0].account])
    for offer in range(len(options)):
        option, deadlines = options[offer], state.deadlines[offer * count : (offer + 1) * count]
        wait = deadlines[state.servings[offer] % count] - usage.position
        fading = math.exp(-max(wait, 0) * math.sqrt(count) / (BONUS_SPAN * usage.length))
        option.fee[me] = -short_bonus if wait < 0 else -DEADLINE_BONUS * fading
        context.session.short |= wait < 0
        if wait <= notice and option.barred == ALLOWED and (wait < 0, wait) < urgency:
            lacking = 0
            for deadline in deadlines:
                lacking += deadline < usage.position
            if lacking <= option.affordable:
                due, urgency = offer, (wait < 0, wait)
    if due != NO_LABEL:
        options[due].due = ruling(me, 0)


def audit(campaign: Campaign, run: Run) -> dict[str, float]:
    """Windows with an offer short of its share, and the session from which there were no more."""
    shown, window = run.offer[run.offered], campaign.constraints.window
    short = np.zeros(max(len(shown) - window + 1, 0), bool)
    for offer in range(len(campaign.offers) if campaign.min_count else 0):
        short |= window_sums((shown == offer).astype(int), window) < campaign.min_count
    last = np.flatnonzero(run.offered)[np.flatnonzero(short)[-1] + window - 1] + 1 if short.any() else 0
    return {"short_windows": int(short.sum()), "warm_up": int(last)}
