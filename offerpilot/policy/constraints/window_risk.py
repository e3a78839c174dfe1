"""Risk control (P3): at most `window_risk` of rolling windows may have realised PPP under the floor.

By Chernoff's bound, a window's chance of a breach falls as exp(-theta x its risk-adjusted slack), where a
sale that gains g counts as (1 - exp(-theta g)) / theta: a large loss weighs more than its size. Lambda is
that chance's slope, over the windows still open. The breaches that really happened then correct it, so the
long-run rate does not rest on the models. See `floor.py` for the constants' units.
"""

import math
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

from offerpilot.campaign import Campaign
from offerpilot.jit import Record, inner
from offerpilot.ledger.layout import NO_ACCOUNT, SLOTS, TRANSFERS
from offerpilot.models.model import BAND_WEIGHTS
from offerpilot.policy.constraints import floor
from offerpilot.policy.records import Accounts, Context, bar, ruling
from offerpilot.policy.windows import elapsed, promptness, strain, usefulness

if TYPE_CHECKING:
    from offerpilot.policy.runs import Run

TITLE, CODE, REASONS, LEGS = "window risk", 1, ("window_risk",), 0
STATE = [("risk_sds", "f8"), ("risk_exponent", "f8")]

CHERNOFF_FACTOR = 0.25  # the bound overstates a tail by about four times
RISK_LAMBDA = 1.5  # when windows are just on course
PROMPT_CAUTION = 0.4  # added to that, in proportion, where escrow is soon back and so limits nothing
AVERSION = 1.15  # theta, over the one that is best for a normal sum; slack has a heavier tail
MAX_AVERSION = 8.0  # per worst case; beyond it one rare sale would decide everything
# Until this many sessions are judged, one's slack is taken to have this share of the worst case as its sd.
GUESS_SESSIONS = 200.0
GUESS_SD = 0.042
# Credit is the breaches allowed so far less those that happened, in windows. They come in runs, so some
# is kept in hand.
KEPT_CREDIT = 0.8
CREDIT_SPAN = 2.5  # lambda falls by e for this much credit
DEBT_SPAN = 0.6  # and debt, which breaks the promise while it lasts, raises it that much faster
MAX_LOG_CAUTION = 5.0  # by then revenue has no say at all
# Debt that lambda has not stopped comes from the sales that the shares force. Past this much, and once it
# cannot be a young campaign's bad luck, offers under the floor pause and their shares go short.
MAX_DEBT = 2.0
SETTLED_SESSIONS = 5_000


def settings(campaign: Campaign) -> dict[str, Any]:
    risk = campaign.constraints.window_risk
    if not 0 < risk < 1:
        return {}
    exponent = max(math.log(CHERNOFF_FACTOR / risk), 0)
    return {"risk_sds": -NormalDist().inv_cdf(risk / 2), "risk_exponent": exponent}


def accounts(campaign: Campaign) -> tuple[Accounts | None, ...]:
    """It reads the floor's."""
    return ()


@inner
def _prices(state: Record, account: Record, leg: Record, now: float) -> tuple[float, float]:
    """Lambda and theta in one account. The leg's reading is the worst case."""
    sessions = leg.span
    if leg.timed:
        seen = 1.0
        for slot in range(SLOTS):
            seen += account.buckets[slot, TRANSFERS]
        sessions = seen / min(elapsed(account, leg, now) + 1 / SLOTS, 1.0)
    trust = account.judged / (account.judged + GUESS_SESSIONS)
    sd = math.sqrt(sessions * (trust * account.variance + (1 - trust) * (GUESS_SD * leg.reading) ** 2))
    theta = min(AVERSION * state.risk_sds / sd, MAX_AVERSION / leg.reading)
    caution = min(
        (KEPT_CREDIT - account.credit) / CREDIT_SPAN + max(-account.credit, 0) / DEBT_SPAN, MAX_LOG_CAUTION
    )
    behind = strain(state, account, leg, now, theta, state.risk_exponent, True)
    return RISK_LAMBDA * (1 + PROMPT_CAUTION * promptness(account) ** 2) * behind * math.exp(caution), theta


@inner
def _adjusted(state: Record, scale: float, cap: float, gain: float, theta: float) -> float:
    """The risk-adjusted slack of a purchase that gains `gain` a unit."""
    if scale * state.ratios[0] >= cap:
        return (1 - math.exp(-theta * gain * cap)) / theta
    total = 1.0
    for band in range(len(BAND_WEIGHTS)):
        total -= BAND_WEIGHTS[band] * math.exp(-theta * gain * min(scale * state.ratios[band], cap))
    return total / theta


@inner
def charge(context: Context, me: int, first: int) -> None:
    state, session = context.state, context.session
    lam = reward = theta = best = heaviest = 0.0
    paused = False
    for leg in context.legs[: floor.LEGS]:
        if state.risk_sds and leg.account != NO_ACCOUNT and leg.reading >= 1:
            account = context.accounts[leg.account]
            paused |= account.credit < -MAX_DEBT and account.judged >= SETTLED_SESSIONS
            own = _prices(state, account, leg, session.time)
            reward = max(reward, own[0] * usefulness(account))
            lam, theta = own if own[0] > lam else (lam, theta)
    if not lam:
        return
    for offer in range(len(context.options)):
        option = context.options[offer]
        gain = option.price - session.floor
        if paused and gain < 0 and offer != session.held:
            bar(option, ruling(me, 0))
        adjusted = _adjusted(state, option.scale, option.cap, gain, theta)
        option.charge[me] = -(lam if gain < 0 else reward) * adjusted
        for slot in range(floor.LEGS):
            option.pending[slot] = math.floor(option.conversion * adjusted)
        best = max(best, gain)
        if gain < 0 < option.cap:
            usual = -_adjusted(state, state.basket, option.cap, gain, theta) / min(state.basket, option.cap)
            heaviest = max(heaviest, usual)
    session.typical += lam * state.demand * (best + heaviest)
    session.slope += reward
    session.intercept += reward * session.floor
    session.penalty += lam


def audit(campaign: Campaign, run: Run) -> dict[str, float]:
    """Full windows, and those under the floor net of refunds, where their share is highest."""
    scopes = (run.floor_windows(campaign, run.kept * run.over_floor, scope) for scope in run.scopes)
    worst = max(scopes, key=lambda windows: (windows < 0).sum() / max(len(windows), 1))
    return {"windows": len(worst), "breaches": int((worst < 0).sum())}
