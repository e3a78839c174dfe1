"""Risk control (P3): lambda, the price of slack, and theta, the aversion to a large loss of it."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from offerpilot.campaign import Campaign

if TYPE_CHECKING:
    from offerpilot.policy.books import Books

P = dict(
    base=2.5,
    theta=1.0,
    target=0.25,
    gain=1.0,
    cap=2.0,
    reserve=0.5,
    scale=0.5,
    aim=0.95,
    p1=3.0,
    p1s=4.0,
    p2=1.0,
    p2s=0.3,
    mem=4000,
)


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
        """Steering after these sessions' realised slack, in exact money and in the order they were decided."""
        length, risk = campaign.constraints.window, campaign.constraints.window_risk
        joined = np.concatenate([self.recent, slack])
        totals = np.concatenate([[0], joined.cumsum()])
        windows = totals[length:] - totals[:-length]
        breached = int(np.count_nonzero(windows < 0))
        sessions = self.sessions + len(slack)
        weight = len(slack) / max(min(sessions, P["mem"]), len(slack))
        return Steering(
            joined[max(0, len(joined) - length + 1) :],
            sessions,
            self.windows + len(windows),
            self.breached + breached,
            min(self.credit + P["aim"] * risk * len(windows) - breached, 5 * length),
            float(self.variance + weight * (np.square(joined[len(self.recent) :]).mean() - self.variance)),
        )


def penalty(campaign: Campaign, books: "Books") -> tuple[float, float]:
    """Lambda and theta for the next decisions in this scope."""
    worst = max(campaign.escrows)
    if not worst:
        return 0.0, 0.0
    length, risk = campaign.constraints.window, campaign.constraints.window_risk
    steering = books.steering
    trust = steering.sessions / (steering.sessions + length)
    sd = math.sqrt(trust * length * steering.variance + (1 - trust) * (0.6 * worst) ** 2)
    slot = books.position % length
    lam = P["p1"] * math.exp(-max(books.slack - books.escrow, 0) / (P["p1s"] * worst))
    lam += P["p2"] * math.exp(-max(books.window_expected / (P["p2s"] * sd), -2))
    if risk == 1:
        return lam, 0.0
    z = max(-float(ndtri(max(risk, 1e-4) / 2)) - 0.27, 0.3)
    theta = min(P["theta"] * z / sd, 8 / worst)
    newest_first = np.concatenate([books.risks[slot:], books.risks[:slot]])[:0:-1]
    target = max(math.log(P["target"] / max(risk, 1e-4)), 0)
    shortfall = (target / length - theta * newest_first).cumsum() * P["gain"]
    pressure = (1 + np.exp(np.minimum(shortfall, P["cap"])).sum()) / length
    caution = min((P["reserve"] * length - steering.credit) / (P["scale"] * length), 5)
    return lam + P["base"] * pressure * math.exp(caution), theta
