"""The production policy with its books in memory, for the replay and the simulator."""

from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import repeat, zip_longest

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.models.model import Model
from offerpilot.policy.books import Books
from offerpilot.policy.decide import Decision, Policy, Session
from offerpilot.policy.usage import Usage

# The service's learner runs on a timer, so the busier it is, the more sessions it takes at a time.
LEARN_EVERY_SESSIONS, LEARN_EVERY_REPORTS = 50, 4


class Scope:
    """Books whose sessions close in the order that they were decided."""

    def __init__(self, campaign: Campaign) -> None:
        self.books, self.closed = Books.opening(campaign), 0
        self.unlearned: list[int] = []

    def close(self, escrow: int, slack: int) -> None:
        self.books.close(self.closed, escrow, slack)
        self.closed += 1
        self.unlearned.append(slack)


class Agent:
    """Call `decide` for new sessions and `report` for their outcomes, oldest first, as late as you like."""

    def __init__(self, model: Model, seed: int | None = 0) -> None:
        self.campaign = campaign = model.campaign
        self.policy = Policy(model, seed=seed)
        self.usage = Usage(campaign)
        self.overall = Scope(campaign)
        self.segments: dict[int, Scope] = defaultdict(lambda: Scope(campaign))
        self._open: deque[tuple[int, np.ndarray, Scope | None]] = deque()
        self._lessons: list[tuple[np.ndarray, float]] = []
        self._reports = 0

    def decide(self, design: np.ndarray, segments: Sequence[int] | None = None) -> list[Decision]:
        """Decide a batch; lambda and the posterior hold still within it, so keep it to a few dozen."""
        scopes = [] if segments is None else [self.segments[code] for code in segments]
        sessions = [Session(segment=scope.books) for scope in scopes]
        # With every offer eligible the floor always allows one, so no decision is None.
        decisions = [d for d in self.policy.decide(design, self.overall.books, self.usage, sessions) if d]
        offers = [decision.offer for decision in decisions]
        self._open.extend(zip_longest(offers, design[np.arange(len(offers)), offers], scopes))
        return decisions

    def report(self, quantities: Sequence[float], learn: Sequence[bool] | None = None) -> None:
        """Close the oldest open sessions at their offers' prices. The models skip those not in `learn`."""
        prices, floor, escrows = self.campaign.exact_prices, self.campaign.exact_floor, self.campaign.escrows
        for quantity, wanted in zip(quantities, repeat(True) if learn is None else learn, strict=False):
            offer, row, segment = self._open.popleft()
            slack = round(quantity * (prices[offer] - floor)) if quantity else 0
            self.overall.close(escrows[offer], slack)
            if segment:
                segment.close(escrows[offer], slack)
            if wanted:
                self._lessons.append((row, quantity))
        self._reports += 1
        if len(self.overall.unlearned) >= LEARN_EVERY_SESSIONS and self._reports >= LEARN_EVERY_REPORTS:
            self._learn()

    def _learn(self) -> None:
        for scope in (self.overall, *self.segments.values()):
            if scope.unlearned:
                scope.books.steering = scope.books.steering.observe(
                    self.campaign, np.array(scope.unlearned, float)
                )
                scope.unlearned.clear()
        if self._lessons:
            rows, quantities = zip(*self._lessons, strict=True)
            self.policy.believe(self.policy.beliefs.learn(np.array(rows), np.array(quantities)))
        self._lessons.clear()
        self._reports = 0
