"""Readings of an account's window that several constraints need."""

import math

from offerpilot.jit import Record, inner
from offerpilot.ledger.accounts import place
from offerpilot.ledger.layout import BUCKETS, GAINS, LATEST, LOSSES, PENDING, REALISED, SLOTS
from offerpilot.policy.records import still_to_come

MAX_SHORTFALL = 4.0  # a window this far behind is lost, and no longer worth ever more to save
MANY_OPEN = 200.0  # offers; about a window's worth
FULL_USE = 0.125  # of the slack that a window earns, spent by its offers under the floor


@inner
def promptness(account: Record) -> float:
    """1 where outcomes come at once, and near 0 where thousands of offers are open."""
    return 1 / (1 + account.open / MANY_OPEN)


@inner
def usefulness(account: Record) -> float:
    """The part of lambda that it is worth paying to earn slack: none, if the window's offers spend none.

    Where outcomes are slow, lambda stays high long after it has stopped the sales that raised it.
    """
    gains = losses = 0.0
    for slot in range(SLOTS):
        gains, losses = gains + account.buckets[slot, GAINS], losses - account.buckets[slot, LOSSES]
    used = min(losses / (FULL_USE * (gains + 1)), 1.0)
    return used + (1 - used) * promptness(account)


@inner
def outstanding(state: Record, account: Record, now: float) -> float:
    """What the open transfers are still likely to post. One that has long been silent is a likely decline."""
    total = 0.0
    for slot in range(SLOTS):
        if account.buckets[slot, PENDING]:
            total += account.buckets[slot, PENDING] * still_to_come(
                state, now - account.buckets[slot, LATEST]
            )
    return total


@inner
def elapsed(account: Record, leg: Record, now: float) -> float:
    """How many windows old the account is."""
    return max((now if leg.timed else account.count) - account.opened, 0.0) / leg.span


@inner
def strain(
    state: Record, account: Record, leg: Record, now: float, theta: float, target: float, realised: bool
) -> float:
    """The mean of exp(shortfall) over the windows that the next decision will be part of.

    Each is on course, with no shortfall, if the slack already in it is its part of target / theta. The
    slack is the expected one, or if `realised`, what has been posted or is outstanding.
    """
    newest = min(max(place(account, leg, now) - account.tick, 0.0), 1.0)
    history = elapsed(account, leg, now)
    total, shortfall, before = 0.0, 0.0, 1.0
    for back in range(SLOTS):
        bucket = account.buckets[(int(account.tick) - back) % SLOTS]
        part = 1 - newest if back == BUCKETS else 1.0  # of the bucket's slack that is in the window
        width = (newest if back == 0 else part) / BUCKETS
        slack = bucket[GAINS] + bucket[LOSSES]
        if realised:
            slack = bucket[REALISED] + bucket[PENDING] * still_to_come(state, now - bucket[LATEST])
        shortfall += target * min(width, history) - theta * slack * part
        history = max(history - width, 0.0)
        after = math.exp(min(shortfall, MAX_SHORTFALL))
        total, before = total + width * (before + after) / 2, after
    return total
