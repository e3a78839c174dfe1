"""Risk control (P3): lambda, the price of slack, and theta, the aversion to a large loss of it."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from offerpilot.campaign import Campaign

if TYPE_CHECKING:
    from offerpilot.policy.books import Books

P = dict(base=2.5, theta=1.3, target=0.25, gain=0.8, cap=4.0, reserve=0.4, scale=0.75, aim=0.97, p1=4.0, p1s=5.0, rent=0.15, rs=6.0, p2=1.5, p2g=0.7, p2t=1.0, mem=4000)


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


def penalty(campaign: Campaign, books: "Books") -> tuple[float, float, float]:
    """Lambda and theta for the next decisions in this scope."""
    worst = max(campaign.escrows)
    if not worst:
        return 0.0, 0.0, 0.0
    length, risk = campaign.constraints.window, campaign.constraints.window_risk
    steering = books.steering
    trust = steering.sessions / (steering.sessions + length)
    sd = math.sqrt(trust * length * steering.variance + (1 - trust) * (0.6 * worst) ** 2)
    free = max(books.slack - books.escrow, 0) / worst
    lam = P["p1"] * math.exp(-free / P["p1s"])
    rent = P["rent"] * math.exp(-free / P["rs"]) / worst
    spread = math.sqrt(books.expectations @ books.expectations) + 0.01 * worst
    lam += P["p2"] * _strain(books.expectations, books.position, P["p2g"] / spread, P["p2t"])
    if risk == 1:
        return lam, 0.0, rent
    z = max(-float(ndtri(max(risk, 1e-4) / 2)) - 0.27, 0.3)
    theta = min(P["theta"] * z / sd, 8 / worst)
    target = max(math.log(P["target"] / max(risk, 1e-4)), 0)
    pressure = _strain(books.risks, books.position, theta * P["gain"], target * P["gain"])
    caution = min((P["reserve"] * length - steering.credit) / (P["scale"] * length), 5)
    return lam + P["base"] * pressure * math.exp(caution), theta, rent


def _strain(ring: np.ndarray, position: int, theta: float, target: float) -> float:
    slot = position % len(ring)
    newest_first = np.concatenate([ring[slot:], ring[:slot]])[:0:-1]
    shortfall = (target / len(ring) - theta * newest_first).cumsum()
    return (1 + np.exp(np.minimum(shortfall, P["cap"])).sum()) / len(ring)
