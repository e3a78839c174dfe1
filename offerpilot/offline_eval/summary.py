"""The figures of an evaluation."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from offerpilot.offline_eval.diagnostics import Diagnostics
from offerpilot.offline_eval.intervals import Estimate
from offerpilot.offline_eval.statistics import Sample
from offerpilot.offline_eval.violations import Violations
from offerpilot.reports import Check


@dataclass(frozen=True)
class BestFixed:
    """The single offer with the highest doubly robust value, of those that keep the floor."""

    offer: str
    revenue: Estimate
    difference: Estimate  # the policy's value less this offer's
    verdict: str  # of the policy against this offer


@dataclass(frozen=True)
class ReplaySummary:
    simulated_share: float  # of the outcomes that the bandit was told
    ppp: float | None
    violations: Violations
    real_outcomes_only: Estimate  # the nonstationary doubly robust value
    real_outcomes_learned: int


class Charts(NamedTuple):
    """What the report draws."""

    sample: Sample
    ppp: dict[str, tuple[np.ndarray, np.ndarray]]  # by label: sessions, and the rolling PPP at each
    floor_share: float | None  # with one, PPP is drawn as a share of the list price


@dataclass(frozen=True, repr=False)
class Summary:
    """Values are `measure` per session, and intervals are 95%."""

    campaign: str
    log: str = field(repr=False, compare=False)  # the file's name, for the report
    policy: str
    seed: int
    sessions: int
    history_sessions: int
    stocks: int
    measure: str  # revenue, or margin where there is a unit cost
    verdict: str
    explanation: str
    baseline: Estimate
    estimates: dict[str, Estimate]
    difference: Estimate  # doubly robust less the baseline, paired by session
    ab_test_sessions: int | None  # in each arm, to detect a change of 10%
    floor: float | None  # per unit; under a floor_share, its mean over the units that the policy sells
    ppp: Estimate | None
    logged_ppp: float | None
    logged_windows_breached: float | None
    offer_mix: dict[str, float]
    logged_mix: dict[str, float]
    no_offer_share: float
    logged_no_offer_share: float
    fixed_offers: dict[str, Estimate]
    unreliable_offers: dict[str, str]  # fixed offers that fail a check of their own, and why
    best_fixed: BestFixed
    replay: ReplaySummary | None
    diagnostics: Diagnostics
    checks: list[Check]
    warnings: list[str]  # the failed checks' texts, then the notes
    # The policy's [sessions, offers] decisions, oldest session first; None for the logged policy.
    probabilities: np.ndarray | None = field(repr=False, compare=False)
    charts: Charts = field(repr=False, compare=False)
