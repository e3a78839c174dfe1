"""One decision, compiled: the constraints' limits, the forecast, their charges, then the choice."""

import math
from typing import NamedTuple

import numpy as np

from offerpilot.campaign.terms import Candidates
from offerpilot.jit import Record, inner
from offerpilot.ledger.accounts import advance, amount_of, available
from offerpilot.ledger.layout import NO_ACCOUNT
from offerpilot.models.design import Predictor, fill_design
from offerpilot.policy import constraints
from offerpilot.policy.constraints import CONSTRAINTS, LEGS, stock
from offerpilot.policy.records import (
    ALLOWED,
    BANDIT,
    FALLBACK,
    INELIGIBLE,
    NO_OFFER,
    NO_STOCK,
    REASONS_EACH,
    REPORTED,
    SHADOW,
    Context,
    bar,
    ruling,
)
from offerpilot.policy.scoring import CHARGES, forecast, in_reach, sample

# Reasons that are no constraint's follow the rulings.
THOMPSON, REPEAT, BASELINE_SHOWN, NONE_ELIGIBLE = range(CHARGES * REASONS_EACH, CHARGES * REASONS_EACH + 4)
REASONS = {
    number * REASONS_EACH + place: reason
    for number, constraint in enumerate(CONSTRAINTS)
    for place, reason in enumerate(constraint.REASONS)
} | {THOMPSON: "thompson", REPEAT: "repeat", BASELINE_SHOWN: "baseline", NONE_ELIGIBLE: "eligible"}
NOT_WORTH_A_UNIT = CONSTRAINTS.index(stock) * REASONS_EACH + stock.BID_PRICE
HAS_ACCOUNTS = np.array([constraint.LEGS > 0 for constraint in CONSTRAINTS])
FEW_HOLDERS = 4  # with more members who might reload, the last of the slack is shared among them


class Engine(NamedTuple):
    """A policy as arrays, with the space that one decision's working takes."""

    predictor: Predictor
    state: np.ndarray  # one record
    draws: np.ndarray  # [terms, DRAWS] weights for purchases
    sizes: np.ndarray  # weights for quantity
    options: np.ndarray
    prices: np.ndarray
    design: np.ndarray  # [offers, terms]
    working: np.ndarray  # [2, DRAWS]
    weights: np.ndarray  # this and the next are for explanations
    effects: np.ndarray


@inner
def _prepare(context: Context, candidates: Candidates, i: int) -> None:
    session = context.session
    session.list_price, session.floor = candidates.list_price[i], candidates.floor[i]
    session.cost = session.intercept = candidates.cost[i]
    session.slope, session.expires = 1.0, session.time + context.state.offer_seconds
    session.penalty = session.bid = session.typical = session.conversion = session.units = 0.0
    session.may_pass = session.short = session.narrowed = session.overdraws = False
    session.shadow = NO_OFFER
    for leg in context.legs:
        leg.hold = leg.per_unit = leg.per_revenue = leg.limit = leg.expected = leg.guarded = 0.0
        leg.pending = leg.measure = leg.reading = leg.span = leg.timed = leg.keep = 0.0
    for offer in range(len(context.options)):
        option = context.options[offer]
        option.price, option.cap = candidates.price[i, offer], candidates.cap[i, offer]
        if offer == session.held and session.held_price:
            option.price = min(option.price, session.held_price)
        option.barred = ALLOWED if option.cap else INELIGIBLE
        option.avoided = option.due = ALLOWED
        option.probability = option.conversion = option.size = 0.0
        for constraint in range(CHARGES):
            option.charge[constraint] = option.fee[constraint] = 0.0
        for slot in range(LEGS):
            option.hold[slot] = option.expected[slot] = option.guarded[slot] = option.pending[slot] = 0.0
        session.typical = max(session.typical, context.state.demand * option.price)


@inner
def _size_holds(context: Context, option: Record) -> tuple[int, float]:
    """Set the option's worst case in each account. Returns the tightest leg, and such holds open there."""
    option.affordable, tightest, holders = np.inf, 0, 0.0
    for slot in range(LEGS):
        leg = context.legs[slot]
        loss = -amount_of(leg, option.cap, option.cap * option.price)
        if leg.account != NO_ACCOUNT and loss > 0 and not context.state.confirm:
            account, option.hold[slot] = context.accounts[leg.account], loss
            if available(account, leg) / loss < option.affordable:
                option.affordable = available(account, leg) / loss
                tightest = slot
                holders = account.held / loss
    return tightest, holders


@inner
def _escrow(context: Context) -> None:
    """Bar what the accounts cannot hold.

    A member's open offer keeps its price. Short of a second hold, it is shown for fewer units. Short of
    even one unit, it leans on the hold of the member's open session, and overdraws until that one closes.
    """
    session = context.session
    for offer in range(len(context.options)):
        option = context.options[offer]
        tightest, holders = _size_holds(context, option)
        if offer == session.held and option.affordable < (1 if holders <= FEW_HOLDERS else 2):
            if option.cap * option.affordable >= 1:
                option.cap = max(math.floor(option.cap * option.affordable / (holders + 1)), 1)
                _size_holds(context, option)
                option.affordable = 1.0
            elif session.held_open:
                option.affordable, session.overdraws = 1.0, True
        if option.affordable < 1:
            bar(option, ruling(context.state.owners[tightest], 0))


@inner
def _choose(context: Context, working: np.ndarray) -> tuple[int, int]:
    """The offer, and the reason: what forced it, or else the last thing that took any offer away."""
    session, options = context.session, context.options
    if session.held != NO_OFFER and options[session.held].barred == ALLOWED:
        options[session.held].probability = session.propensity = 1.0
        return session.held, REPEAT
    # Some slack is left for a member who returns, and for other workers, if another offer will do.
    least, reason, reachable, spare = 2.0 + context.state.lag // 2, THOMPSON, False, False
    for offer in range(len(options)):
        if options[offer].due != ALLOWED:
            options[offer].probability = session.propensity = 1.0
            return offer, options[offer].due
        reachable = reachable or in_reach(options[offer], 1.0)
        spare = spare or in_reach(options[offer], least)
    for option in options:
        if option.barred >= 0:
            reason = option.barred
    for option in options:
        if option.barred == ALLOWED and option.avoided != ALLOWED:
            reason = option.avoided
    offer = sample(context, least if spare else 1.0, working)
    if offer == NO_OFFER and reachable:
        reason = NOT_WORTH_A_UNIT if session.left != NO_STOCK else _heaviest_charge(options)
    return offer, NONE_ELIGIBLE if offer == NO_OFFER and reason == THOMPSON else reason


@inner
def _heaviest_charge(options: np.ndarray) -> int:
    """The constraint with accounts of its own that charged the most."""
    heaviest, most = 0, 0.0
    for option in options:
        for constraint in range(CHARGES):
            if option.charge[constraint] > most and HAS_ACCOUNTS[constraint]:
                heaviest, most = constraint, option.charge[constraint]
    return ruling(heaviest, 0)


@inner
def _without_policy(context: Context) -> tuple[int, int]:
    """The caller's baseline, the campaign's, or the dearest offer; for a fallback, one that risks nothing."""
    session, options = context.session, context.options
    session.propensity = 1.0
    if session.mode == REPORTED:
        return session.held, BASELINE_SHOWN
    if session.mode != FALLBACK:
        for offer in (session.held, context.state.default_offer):
            if offer != NO_OFFER and options[offer].barred == ALLOWED:
                return offer, BASELINE_SHOWN
    dearest, reason = NO_OFFER, NONE_ELIGIBLE
    for offer in range(len(options)):
        option = options[offer]
        for slot in range(LEGS if session.mode == FALLBACK else 0):
            if amount_of(context.legs[slot], 1.0, option.price) < 0:
                bar(option, ruling(context.state.owners[slot], 0))
        if option.barred == ALLOWED and (dearest == NO_OFFER or option.price > options[dearest].price):
            dearest = offer
        elif option.barred >= 0:
            reason = option.barred
    return dearest, reason if dearest == NO_OFFER else BASELINE_SHOWN


@inner
def _with_policy(engine: Engine, context: Context, row: np.ndarray) -> tuple[int, int]:
    session, options = context.session, context.options
    for leg in context.legs:
        if leg.account != NO_ACCOUNT:
            advance(context.accounts[leg.account], leg, session.time)
    _escrow(context)
    for offer in range(len(options)):
        engine.prices[offer] = options[offer].price
    fill_design(engine.predictor, row, engine.prices, session.list_price, engine.design)
    for offer in range(len(options)):
        forecast(context.state, options[offer], engine.design[offer], engine.draws, engine.sizes)
    constraints.charge(context)
    for option in options:
        session.narrowed |= option.barred != ALLOWED
    return _choose(context, engine.working)


@inner
def decide(engine: Engine, context: Context, row: np.ndarray, candidates: Candidates, i: int) -> None:
    """Fill in the session's decision and its legs, whose accounts the caller has set. Nothing is booked."""
    session, legs, held, shadow = context.session, context.legs, context.session.held, NO_OFFER
    offer, reason = NO_OFFER, NONE_ELIGIBLE
    for turn in range(2 if session.mode == SHADOW else 1):
        session.held = NO_OFFER if session.mode == SHADOW and not turn else held
        shadow = offer
        _prepare(context, candidates, i)
        constraints.limit(context)
        for option in context.options:
            option.full_cap = option.cap
        if session.mode <= SHADOW and not turn:
            offer, reason = _with_policy(engine, context, row)
        else:
            offer, reason = _without_policy(context)
    session.offer, session.reason, session.shadow = offer, reason, shadow
    if offer == NO_OFFER:
        session.price = session.cap = session.bookable = 0.0
        for leg in legs:
            if leg.per_revenue:  # nothing can be sold, so it takes no place in an account of money
                leg.account = NO_ACCOUNT
        return
    option = context.options[offer]
    session.price, session.cap, session.conversion = option.price, option.cap, option.conversion
    session.bookable = option.full_cap
    session.units = legs[0].measure = option.conversion * option.size
    for slot in range(LEGS if session.mode == BANDIT else 0):
        leg = legs[slot]
        leg.hold, leg.expected, leg.pending = option.hold[slot], option.expected[slot], option.pending[slot]
        leg.limit = np.inf if session.overdraws and reason == REPEAT and leg.hold else leg.limit
        leg.guarded = option.guarded[slot] and reason != REPEAT and option.due == ALLOWED
