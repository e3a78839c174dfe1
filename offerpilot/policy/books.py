"""A snapshot of the ledger for one scope: the whole campaign, or one segment of it.

PPP >= floor is linear: slack, the sum of revenue - floor x quantity, must not be negative.
Slack, escrow and expectations are in exact money (`Campaign.exact`).
"""

from dataclasses import dataclass, field, replace

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.policy.risk import Steering


@dataclass(slots=True)
class Books:
    # The last `window` decisions; the one made at position p is in slot p % window.
    expectations: np.ndarray  # model-expected slack
    risks: np.ndarray  # risk-adjusted slack, replaced by the realised slack once that is known
    steering: Steering
    position: int = 0  # decisions so far
    slack: int = 0  # realised, plus the opening reserve
    escrow: int = 0  # the worst case of the open offers
    expected: int = 0  # model-expected slack of all decisions
    window_expected: int = field(init=False)

    def __post_init__(self) -> None:
        self.window_expected = int(self.expectations.sum())

    @classmethod
    def opening(cls, campaign: Campaign) -> "Books":
        rules = campaign.constraints
        reserve = campaign.exact(rules.opening_reserve)
        return cls(np.zeros(rules.window), np.zeros(rules.window), Steering.opening(), slack=reserve)

    def copy(self) -> "Books":
        return replace(self, expectations=self.expectations.copy(), risks=self.risks.copy())

    def room(self) -> tuple[int, int]:
        """The slack free for escrow (P1), and the expected slack that the next decision may lose (P2)."""
        window = self.window_expected - int(self.expectations.item(self.position % len(self.risks)))
        return self.slack - self.escrow, min(window, self.expected)

    def open(self, escrow: int, expected: int, risk: float) -> None:
        slot = self.position % len(self.risks)
        self.window_expected += expected - int(self.expectations.item(slot))
        self.expectations[slot] = expected
        self.risks[slot] = risk
        self.expected += expected
        self.escrow += escrow
        self.position += 1

    def close(self, position: int, escrow: int, slack: int) -> None:
        """Book the outcome of the decision made at `position`."""
        self.escrow -= escrow
        self.slack += slack
        if self.position - position <= len(self.risks):
            self.risks[position % len(self.risks)] = slack
