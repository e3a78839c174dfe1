"""Choose an offer: escrow, usage floor, guardrail, then Thompson Sampling among the offers left."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from offerpilot.models.layer import Beliefs
from offerpilot.models.model import BAND_WEIGHTS, Model
from offerpilot.policy.books import Books
from offerpilot.policy.risk import penalty
from offerpilot.policy.usage import Usage

DRAWS = 32
EXPLORATION = 0.01  # shared evenly by the offers left, so that a log can be evaluated later
USAGE_MARGIN = 3  # decisions of notice before a deadline, so one ineligible session does not miss it
REASONS = ("thompson", "guardrail", "escrow", "usage_floor", "repeat")


class Session(NamedTuple):
    """What limits one decision."""

    eligible: Sequence[int] | None = None
    held: int | None = None  # an offer that this member still has open
    segment: Books | None = None


class Decision(NamedTuple):
    offer: int
    probabilities: list[float]  # the vector that `offer` was drawn from
    reason: str  # the layer that settled it, one of REASONS
    conversion: float  # predicted chance of a purchase
    quantity: float  # expected units sold, counting declines
    expected: int  # expected slack, in exact money
    risk: float  # risk-adjusted slack, in exact money
    penalty: float  # lambda


class Policy:
    def __init__(self, model: Model, beliefs: Beliefs | None = None, seed: int | None = None) -> None:
        self.model, self.campaign = model, model.campaign
        self.rng = np.random.default_rng(seed)
        self.everything = range(len(self.campaign.offers))
        self.prices = np.array(self.campaign.exact_prices, float)
        self.margins = self.prices - self.campaign.exact_floor
        self.escrows = np.array(self.campaign.escrows, float)
        self.believe(beliefs or model.beliefs)

    def believe(self, beliefs: Beliefs) -> None:
        self.beliefs, self.acting = beliefs, beliefs.pruned()
        self.draws = self.acting.purchase.draws(self.rng, DRAWS)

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
        lam, theta, rent = self._penalties(books, sessions)
        chances, bands = self._beliefs_about(design)
        conversion, size = chances.sum(2) / DRAWS, bands @ BAND_WEIGHTS
        quantity = conversion * size
        # A buyer's risk-adjusted slack, (1 - E exp(-theta g)) / theta, weighs a large loss more than its mean.
        slack = bands * self.margins[:, None]
        adjusted = -(np.expm1(-theta[:, None, None] * slack) @ BAND_WEIGHTS) / theta[:, None]
        scores = chances * (size * self.prices + lam[:, None] * adjusted)[:, :, None]
        typical = self.beliefs.demand * (self.prices.max() + lam * (self.prices.max() - self.prices.min()))
        scores -= (typical * rent)[:, None, None] * self.escrows[:, None]
        expected = np.floor(quantity * self.margins).astype(np.int64)

        decisions: list[Decision | None] = []
        tables = (
            conversion,
            quantity,
            expected,
            conversion * adjusted,
            lam,
            typical,
            self.rng.random(len(lam)),
        )
        for session, score, *row in zip(sessions, scores, *(table.tolist() for table in tables), strict=True):
            chance, units, gains, risks, price, scale, luck = row
            scopes = (books,) if session.segment is None else (books, session.segment)
            waits = usage.waits()
            left, reason = self._narrow(session, scopes, usage, waits, gains, lag)
            if not left:
                decisions.append(None)
                continue
            probabilities = _thompson(score, usage.prices(waits, scale), left)
            offer = _sample(probabilities, left, luck)
            usage.record(offer)
            for scope in scopes:
                scope.open(self.campaign.escrows[offer], gains[offer], risks[offer])
            decisions.append(
                Decision(
                    offer,
                    probabilities,
                    reason,
                    chance[offer],
                    units[offer],
                    gains[offer],
                    risks[offer],
                    price,
                )
            )
        return decisions

    def _beliefs_about(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sampled chances of a purchase [sessions, offers, draws], and quantities [sessions, offers, bands]."""
        logits = design.reshape(-1, design.shape[2]) @ self.draws
        return expit(logits).reshape(*design.shape[:2], DRAWS), self.model.quantities(
            self.acting.size(design)
        )

    def _penalties(self, books: Books, sessions: Sequence[Session]) -> tuple[np.ndarray, ...]:
        """Lambda and theta per session: those of its segment or of the campaign, whichever is under more strain."""
        found = {id(None): penalty(self.campaign, books)}
        for session in sessions:
            if session.segment is not None and id(session.segment) not in found:
                found[id(session.segment)] = max(penalty(self.campaign, session.segment), found[id(None)])
        lam, theta, rent = np.array([found[id(session.segment)] for session in sessions]).T
        return lam, np.maximum(theta, 1e-30), rent

    def _narrow(
        self,
        session: Session,
        scopes: Sequence[Books],
        usage: Usage,
        waits: list[float],
        gains: list[int],
        lag: int,
    ) -> tuple[list[int], str]:
        """The offers that the layers leave, and the last layer that took any away."""
        escrows = self.campaign.escrows
        eligible = self.everything if session.eligible is None else session.eligible
        free = min([scope.slack - scope.escrow for scope in scopes])
        # P1. An offer at its deadline may use the last of the slack; the rest leave some to other workers.
        affordable = [
            offer
            for offer in eligible
            if not escrows[offer]
            or escrows[offer] * (1 if 0 <= waits[offer] <= lag else 1 + lag // 2) <= free
        ]
        # P2.
        headroom = min([scope.headroom() for scope in scopes])
        guarded = [offer for offer in affordable if not escrows[offer] or headroom + gains[offer] >= 0]
        if session.held in guarded:
            return [session.held], "repeat"
        # P4.
        due = usage.due(waits, affordable, USAGE_MARGIN + lag)
        if due is not None:
            return [due], "usage_floor"
        if len(guarded) < len(affordable):
            return guarded, "guardrail"
        return guarded, "escrow" if len(affordable) < len(eligible) else "thompson"


def _thompson(scores: np.ndarray, bonuses: list[float], left: list[int]) -> list[float]:
    """The share of the posterior draws that each offer wins, mixed with a little even exploration."""
    probabilities = [0.0] * len(bonuses)
    if len(left) == 1:
        probabilities[left[0]] = 1.0
        return probabilities
    shifts = [-np.inf] * len(bonuses)
    for offer in left:
        shifts[offer] = bonuses[offer]
    wins = np.bincount((scores.T + shifts).argmax(1), minlength=len(shifts)).tolist()
    for offer in left:
        probabilities[offer] = (1 - EXPLORATION) * wins[offer] / DRAWS + EXPLORATION / len(left)
    return probabilities


def _sample(probabilities: list[float], left: list[int], luck: float) -> int:
    for offer in left:
        luck -= probabilities[offer]
        if luck < 0:
            break
    return offer
