"""The production policy with its books in memory, for the replay and the simulator."""

from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from offerpilot.models.model import Model
from offerpilot.policy.books import Books
from offerpilot.policy.decide import Decision, Policy, Session
from offerpilot.policy.usage import Usage

LEARN_EVERY = 50  # sessions; the service's learner also works in batches


class Agent:
    """Call `decide` for new sessions and `report` for their outcomes, oldest first, as late as you like."""

    def __init__(self, model: Model, seed: int | None = 0) -> None:
        self.campaign = campaign = model.campaign
        self.policy = Policy(model, seed=seed)
        self.usage = Usage(campaign)
        self.books = Books.opening(campaign)
        self.segments: dict[int, Books] = defaultdict(lambda: Books.opening(campaign))
        self._open: deque[tuple[int, np.ndarray, int | None]] = deque()
        self._closed: dict[int | None, int] = defaultdict(int)
        self._slack: dict[int | None, list[int]] = defaultdict(list)
        self._lessons: list[tuple[np.ndarray, float]] = []

    def decide(self, design: np.ndarray, segments: Sequence[int] | None = None) -> list[Decision]:
        """Decide a batch; lambda and the posterior hold still within it, so keep it to a few dozen."""
        sessions = None if segments is None else [Session(segment=self.segments[code]) for code in segments]
        # With every offer eligible the floor always allows one, so no decision is None.
        decisions = [d for d in self.policy.decide(design, self.books, self.usage, sessions) if d]
        for i, decision in enumerate(decisions):
            self._open.append(
                (decision.offer, design[i, decision.offer], None if segments is None else segments[i])
            )
        return decisions

    def report(self, quantities: Sequence[float], learn: Sequence[bool] | None = None) -> None:
        """Close the oldest open sessions at their offers' prices. The models skip those not in `learn`."""
        campaign = self.campaign
        for i, quantity in enumerate(quantities):
            offer, row, segment = self._open.popleft()
            slack = round(quantity * (campaign.exact_prices[offer] - campaign.exact_floor))
            for scope in (None,) if segment is None else (None, segment):
                self._books(scope).close(self._closed[scope], campaign.escrows[offer], slack)
                self._closed[scope] += 1
                self._slack[scope].append(slack)
            if learn is None or learn[i]:
                self._lessons.append((row, quantity))
        if len(self._slack[None]) >= LEARN_EVERY:
            self._learn()

    def _books(self, scope: int | None) -> Books:
        return self.books if scope is None else self.segments[scope]

    def _learn(self) -> None:
        for scope, slack in self._slack.items():
            books = self._books(scope)
            books.steering = books.steering.observe(self.campaign, np.array(slack, float))
        if self._lessons:
            rows, quantities = zip(*self._lessons, strict=True)
            self.policy.believe(self.policy.beliefs.learn(np.array(rows), np.array(quantities)))
        self._slack.clear()
        self._lessons.clear()
