"""The figures of a sweep."""

from dataclasses import dataclass, field

from offerpilot.offline_eval.intervals import Estimate
from offerpilot.offline_eval.violations import Violations
from offerpilot.reports import Check


@dataclass(frozen=True)
class Setting:
    """One setting's replays, pooled over their seeds. Values are the sweep's `measure` per session."""

    setting: str  # what differs from the campaign file
    floor: float | None
    floor_share: float | None
    window: int
    min_share: float
    window_risk: float
    seeds: list[int]
    revenue: Estimate  # doubly robust
    difference: Estimate  # from the log
    verdict: str  # against the log
    gain: Estimate  # over the current setting, paired by session; the intervals hold together at 95%
    modelled_gain: float  # by the evaluator's model alone, which is steadier and unchecked
    against_current: str  # better, worse or inconclusive
    ppp: float | None  # in the replays
    offer_mix: dict[str, float]
    simulated_share: float
    violations: Violations  # summed over the seeds
    breached: float  # the share of windows under the floor
    within_limits: bool


@dataclass(frozen=True, repr=False)
class SweepSummary:
    campaign: str
    log: str = field(repr=False, compare=False)  # the file's name, for the report
    sessions: int
    history_sessions: int
    stocks: int
    measure: str  # revenue, or margin where there is a unit cost
    baseline: float
    choice: str  # the label of the setting to choose
    seed_spread: float  # the sd of one setting's modelled value from seed to seed
    settings: list[Setting]  # the current one first
    skipped: dict[str, str]  # impossible settings, and why
    checks: list[Check]
    warnings: list[str]
