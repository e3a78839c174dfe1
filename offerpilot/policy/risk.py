"""Risk control (P3): what slack is worth right now, set from the books alone.

Lambda trades revenue for slack. Both are money, and prices differ by a modest share of themselves, so
its useful range is the same in any campaign. Every other constant is in windows, standard deviations
or worst-case losses, which is why no campaign needs to tune them.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from offerpilot.campaign import Campaign

if TYPE_CHECKING:
    from offerpilot.policy.books import Books

AIM = 0.95  # of window_risk, so that the long-run rate settles under it
MAX_CREDIT = 5  # windows' worth: a long calm may not be spent on one long breach
VARIANCE_MEMORY = 4_000  # sessions


@dataclass(frozen=True)
class Steering:
    """What one scope's finished sessions say about its risk."""

    recent: np.ndarray  # realised slack of the last window - 1 sessions
    sessions: int = 0
    windows: int = 0
    breached: int = 0
    credit: float = 0.0  # breaches allowed so far less those that happened
    variance: float = 0.0  # of one session's slack

    @classmethod
    def opening(cls) -> "Steering":
        return cls(np.zeros(0))

    def observe(self, campaign: Campaign, slack: np.ndarray) -> "Steering":
        """Steering after these sessions' realised slack, in exact money and in the order of decision."""
        length, risk = campaign.constraints.window, campaign.constraints.window_risk
        joined = np.concatenate([self.recent, slack])
        windows = window_sums(joined, length)
        breached = int(np.count_nonzero(windows < 0))
        sessions = self.sessions + len(slack)
        weight = len(slack) / max(min(sessions, VARIANCE_MEMORY), len(slack))
        return Steering(
            joined[max(0, len(joined) - length + 1) :],
            sessions,
            self.windows + len(windows),
            self.breached + breached,
            min(self.credit + AIM * risk * len(windows) - breached, MAX_CREDIT * length),
            float(self.variance + weight * (np.square(joined[len(self.recent) :]).mean() - self.variance)),
        )


def window_sums(values: np.ndarray, window: int) -> np.ndarray:
    """The total of each full window, along the first axis."""
    totals = np.concatenate([np.zeros_like(values[:1]), values.cumsum(0)])
    return totals[window:] - totals[:-window]


class Penalty(NamedTuple):
    lam: float  # the price of a unit of slack, in revenue
    theta: float  # aversion to losing much slack in one sale, per unit of exact money
    rent: float  # the price of a unit of escrow, in typical scores


def penalty(campaign: Campaign, books: "Books") -> Penalty:
    """The prices for the next decisions in this scope. Each promise adds to lambda as its limit nears."""
    worst = max(campaign.escrows)
    if not worst:
        return Penalty(0.0, 0.0, 0.0)
    # P1. While escrow is scarce, earn slack, and lend it only where a deep discount gains the most.
    free = max(books.slack - books.escrow, 0) / worst
    lam, rent = 4 * math.exp(-free / 5), 0.15 * math.exp(-free / 6) / worst
    # P2. Keep expected slack a standard deviation or so above zero, so that the guardrail seldom acts.
    spread = math.sqrt(books.expectations @ books.expectations) + 0.01 * worst
    lam += 1.5 * _strain(books.expectations, books.position, 0.7 / spread, 1.0)
    risk = campaign.constraints.window_risk
    if risk == 1:
        return Penalty(lam, 0.0, rent)
    # P3. A window's chance of a breach is near exp(-theta x its risk-adjusted slack) / 4, at theta = z / sd.
    length, steering = campaign.constraints.window, books.steering
    trust = steering.sessions / (steering.sessions + length)
    sd = math.sqrt(trust * length * steering.variance + (1 - trust) * (0.6 * worst) ** 2)
    z = max(-NormalDist().inv_cdf(risk / 2) - 0.27, 0.3)
    theta = min(1.3 * z / sd, 8 / worst)
    # Later decisions can still mend a window, so the reaction is a little softer than that chance implies.
    strain = _strain(books.risks, books.position, 0.8 * theta, 0.8 * max(math.log(0.25 / risk), 0))
    return Penalty(lam + 2.5 * strain * _caution(books, length), theta, rent)


def _strain(ring: np.ndarray, position: int, theta: float, target: float) -> float:
    """Mean of exp(shortfall) over the windows that the next decision will be part of.

    Each is on course, with no shortfall, if the slack already in it is its part of target / theta.
    """
    slot = position % len(ring)
    newest_first = np.concatenate([ring[slot:], ring[:slot]])[:0:-1]
    shortfall = (target / len(ring) - theta * newest_first).cumsum()
    return float(1 + np.exp(np.minimum(shortfall, 4)).sum()) / len(ring)


def _caution(books: "Books", length: int) -> float:
    """Corrects the risk model by the breaches that really happened.

    Breaches come in runs of up to a window, so part of one is kept in hand, and more where outcomes
    come too late to cut a run short. Debt is repaid fast.
    """
    unheard = min((books.position - books.steering.sessions) / length, 2)
    credit = books.steering.credit / length
    return math.exp(min((0.2 + 0.3 * unheard - credit) / 1.25 + max(-credit, 0) / 0.35, 5))
