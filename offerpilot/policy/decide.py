"""Choose an offer: escrow, usage floor, guardrail, then Thompson Sampling among the offers left."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from offerpilot.models.layer import Beliefs
from offerpilot.models.model import Model
from offerpilot.policy.books import Books
from offerpilot.policy.risk import penalty
from offerpilot.policy.scoring import DRAWS, Scorer
from offerpilot.policy.usage import Usage

EXPLORATION = 0.01  # shared evenly by the offers left, so that a log can be evaluated later
USAGE_MARGIN = 3  # decisions of notice before a deadline, so one ineligible session does not miss it


class Session(NamedTuple):
    """What limits one decision."""

    eligible: Sequence[int] | None = None
    held: int | None = None  # an offer that this member still has open
    segment: Books | None = None


class Decision(NamedTuple):
    offer: int
    probabilities: list[float]  # the vector that `offer` was drawn from
    reason: str  # the layer that settled it: thompson, guardrail, escrow, usage_floor or repeat
    conversion: float  # predicted chance of a purchase
    quantity: float  # expected units sold, counting declines
    expected: int  # expected slack, in exact money
    risk: float  # risk-adjusted slack, in exact money
    penalty: float  # lambda


class Policy:
    def __init__(self, model: Model, beliefs: Beliefs | None = None, seed: int | None = None) -> None:
        self.model, self.campaign = model, model.campaign
        self.rng = np.random.default_rng(seed)
        self.escrows = self.campaign.escrows
        self.everything = range(len(self.escrows))
        self.believe(beliefs or model.beliefs)

    def believe(self, beliefs: Beliefs) -> None:
        self.beliefs, self.scorer = beliefs, Scorer(self.model, beliefs, self.rng)

    def decide(
        self,
        design: np.ndarray,
        books: Books,
        usage: Usage,
        sessions: Sequence[Session] | None = None,
        lag: int = 0,
    ) -> list[Decision | None]:
        """Decide a batch of sessions in order, entering each in `usage` and the books it belongs to.

        `design` comes from `Model.design`. `lag` is how many decisions other workers may book before
        these are, and makes the policy keep that far from every limit. None means that the floor
        allows none of a session's eligible offers; nothing is entered for it.
        """
        sessions = sessions or [Session()] * len(design)
        valuations = self.scorer.value(design, self._penalties(books, sessions))
        lucks = self.rng.random(len(sessions)).tolist()
        decisions: list[Decision | None] = []
        for session, luck, valuation in zip(sessions, lucks, valuations, strict=True):
            scores, lam, chances, units, gains, risks = valuation
            waits = usage.waits()
            left, reason = self._narrow(session, books, usage, waits, gains, lag)
            if not left:
                decisions.append(None)
                continue
            probabilities = _thompson(scores, usage.bonuses(waits), left, lam)
            offer = _sample(probabilities, left, luck)
            usage.record(offer)
            gain, risk = gains[offer], risks[offer]
            books.open(self.escrows[offer], gain, risk)
            if session.segment:
                session.segment.open(self.escrows[offer], gain, risk)
            decisions.append(
                Decision(offer, probabilities, reason, chances[offer], units[offer], gain, risk, lam)
            )
        return decisions

    def _penalties(self, books: Books, sessions: Sequence[Session]) -> np.ndarray:
        """Each session's `Penalty`: its segment's or the campaign's, whichever has the higher lambda."""
        overall = penalty(self.campaign, books)
        segments = {id(session.segment): session.segment for session in sessions if session.segment}
        if not segments:
            return np.full((len(sessions), len(overall)), overall)
        found = {key: max(penalty(self.campaign, segment), overall) for key, segment in segments.items()}
        return np.array([found.get(id(session.segment), overall) for session in sessions])

    def _narrow(
        self,
        session: Session,
        books: Books,
        usage: Usage,
        waits: list[int],
        gains: list[int],
        lag: int,
    ) -> tuple[list[int], str]:
        """The offers that the layers leave, and the last layer that took any away."""
        free, headroom = books.room()
        if session.segment:
            free, headroom = map(min, (free, headroom), session.segment.room())
        eligible = self.everything if session.eligible is None else session.eligible
        affordable, guarded = [], []
        for offer in eligible:
            escrow = self.escrows[offer]
            # P1. An offer at its deadline may use the last of the slack; others leave some to other workers.
            if escrow and escrow * (1 if 0 <= waits[offer] <= lag else 1 + lag // 2) > free:
                continue
            affordable.append(offer)
            # P2.
            if not escrow or headroom + gains[offer] >= 0:
                guarded.append(offer)
        if session.held in guarded:
            return [session.held], "repeat"
        # P4, which overrides P2 but not P1.
        due = usage.due(waits, affordable, USAGE_MARGIN + lag, free)
        if due is not None:
            return [due], "usage_floor"
        if len(guarded) < len(affordable):
            return guarded, "guardrail"
        return guarded, "escrow" if len(affordable) < len(eligible) else "thompson"


def _thompson(scores: np.ndarray, bonuses: np.ndarray, left: list[int], lam: float) -> list[float]:
    """The share of the posterior draws that each offer wins, mixed with a little even exploration."""
    probabilities = [0.0] * len(bonuses)
    if len(left) == 1:
        probabilities[left[0]] = 1.0
        return probabilities
    if len(left) < len(bonuses):
        bonuses[[offer for offer in range(len(bonuses)) if offer not in left]] = -np.inf
    # There are at most 256 offers, so the winners fit in bytes, which are quick to count.
    winners = (scores + bonuses).argmax(1).astype(np.uint8).tobytes()
    explore = EXPLORATION / (1 + lam / 20)  # blind picks breach windows too, so they yield under great strain
    per_win, even = (1 - explore) / DRAWS, explore / len(left)
    for offer in left:
        probabilities[offer] = per_win * winners.count(offer) + even
    return probabilities


def _sample(probabilities: list[float], left: list[int], luck: float) -> int:
    for offer in left:
        luck -= probabilities[offer]
        if luck < 0:
            break
    return offer
