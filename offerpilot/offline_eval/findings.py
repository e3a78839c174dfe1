"""What `evaluate` returns."""

from dataclasses import asdict, dataclass, field, fields, is_dataclass
from textwrap import fill
from typing import Any

import numpy as np

from offerpilot.offline_eval.diagnostics import Diagnostics
from offerpilot.offline_eval.intervals import Estimate
from offerpilot.offline_eval.promises import Violations
from offerpilot.offline_eval.tally import Sample
from offerpilot.offline_eval.verdict import spell
from offerpilot.reports import Page, Result
from offerpilot.text import cell, format_table, number

Rows = list[list[object]]
WIDTH = 100
TITLES = {
    "rejection_sampling": "Rejection sampling",
    "doubly_robust": "Doubly robust",
    "model_conditional": "Model-conditional",
    "ips": "IPS",
    "snips": "SNIPS",
}


@dataclass(frozen=True)
class BestFixed:
    """The single offer, priced at or above the floor, with the highest doubly robust value."""

    offer: str
    revenue: Estimate
    difference: Estimate  # the policy's revenue less this offer's


@dataclass(frozen=True)
class ReplaySummary:
    simulated_share: float  # of the outcomes that the bandit was told
    ppp: float | None
    violations: Violations
    real_outcomes_only: Estimate  # the nonstationary doubly robust value
    real_outcomes_learned: int


@dataclass(frozen=True)
class Charts:
    """What the report draws."""

    sample: Sample
    ppp: dict[str, tuple[np.ndarray, np.ndarray]]  # by label: sessions, and PPP at each


@dataclass(frozen=True)
class Evaluation(Result):
    """Values are revenue per session, and intervals are 95%."""

    campaign: str
    policy: str
    sessions: int
    history_sessions: int
    verdict: str
    explanation: str
    baseline: Estimate
    estimates: dict[str, Estimate]
    difference: Estimate  # doubly robust less the baseline, paired by session
    ab_test_sessions: int | None  # in each arm
    floor: float | None
    ppp: Estimate | None
    logged_ppp: float | None
    logged_windows_breached: float | None
    offer_mix: dict[str, float]
    logged_mix: dict[str, float]
    fixed_offers: dict[str, Estimate]
    best_fixed: BestFixed
    replay: ReplaySummary | None
    diagnostics: Diagnostics
    warnings: list[str]
    # The policy's [sessions, offers] decisions, oldest session first; None for the logged policy.
    probabilities: np.ndarray | None = field(repr=False, compare=False)
    charts: Charts = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        return {f.name: _plain(getattr(self, f.name)) for f in fields(self) if f.repr}

    def page(self) -> Page:
        """Write one self-contained HTML page."""
        from offerpilot.offline_eval.pages import evaluation_page  # Plotting is slow to import.

        return evaluation_page(self)

    def __str__(self) -> str:
        prose = [self.scope(), f"Verdict: {self.verdict}. {self.explanation}"]
        blocks = [
            *(fill(text, WIDTH) for text in prose),
            format_table(self.estimate_rows()),
            *(
                fill(text, WIDTH)
                for text in (self.about_fixed(), self.about_floor(), self.about_replay())
                if text
            ),
            format_table(self.offer_rows()),
            format_table(self.diagnostic_rows()),
            "\n".join(fill(f"Warning: {note}", WIDTH, subsequent_indent="  ") for note in self.warnings),
        ]
        return "\n\n".join(block for block in blocks if block)

    def scope(self) -> str:
        return (
            f"Policy {cell(self.policy)} on the latest {self.sessions:,} of "
            f"{self.sessions + self.history_sessions:,} sessions of {cell(self.campaign)}."
        )

    def lines(self) -> list[tuple[str, Estimate, int | None]]:
        """Each value worth comparing, with the real purchases behind it."""
        purchases = self.diagnostics.purchases
        lines: list[tuple[str, Estimate, int | None]] = [
            ("Baseline, as logged", self.baseline, purchases["baseline"])
        ]
        lines += [(TITLES[name], estimate, purchases[name]) for name, estimate in self.estimates.items()]
        if self.replay:
            lines.append(("Learning from real outcomes only", self.replay.real_outcomes_only, None))
        return [*lines, (f"Best fixed offer, {self.best_fixed.offer}", self.best_fixed.revenue, None)]

    def estimate_rows(self) -> Rows:
        rows: Rows = [["Revenue per session", "value", "low", "high", "real purchases"]]
        return rows + [[name, e.value, e.low, e.high, "" if n is None else n] for name, e, n in self.lines()]

    def offer_rows(self) -> Rows:
        rows: Rows = [["Offer", "logged share", "policy's share", "if always shown", "low", "high"]]
        return rows + [
            [name, f"{self.logged_mix[name]:.1%}", f"{self.offer_mix[name]:.1%}", e.value, e.low, e.high]
            for name, e in self.fixed_offers.items()
        ]

    def diagnostic_rows(self) -> Rows:
        found = self.diagnostics
        check, largest = found.model_check, found.largest_purchases
        rows: Rows = [
            ["Diagnostic", "value"],
            ["Propensities", found.propensities],
            ["Effective sample size", f"{found.effective_sample_size:,.0f} ({found.overlap:.0%})"],
            ["Mean and largest weight", f"{found.mean_weight:.2f}, {found.max_weight:,.1f}"],
            ["Decisions the log cannot support", f"{found.unsupported_share:.1%}"],
            ["Effective number of purchases", round(found.effective_purchases)],
            ["Sessions that rejection sampling accepted", found.accepted_sessions],
            [f"Weighted revenue from the {largest.purchases} largest purchases", f"{largest.share:.0%}"],
            ["Logged policy's revenue: real", check.real],
            ["Logged policy's revenue: the evaluator's model", check.evaluator],
        ]
        if check.trained_on_history is not None:
            rows.append(["Logged policy's revenue: a model of the history", check.trained_on_history])
        return rows

    def about_floor(self) -> str:
        sentences = []
        if self.ppp:
            sentences.append(
                f"The policy's PPP is {spell(self.ppp)}; the log's is {number(self.logged_ppp)}."
            )
        if self.floor is not None:
            sentences.append(f"The floor is {number(self.floor)}.")
        if self.logged_windows_breached is not None:
            sentences.append(f"The log was under it in {self.logged_windows_breached:.1%} of its windows.")
        return " ".join(sentences)

    def about_fixed(self) -> str:
        allowed = "" if self.floor is None else " that respects the floor"
        return (
            f"Against always showing {cell(self.best_fixed.offer)}, the best fixed offer{allowed}, "
            f"the policy's revenue per session differs by {spell(self.best_fixed.difference)}."
        )

    def about_replay(self) -> str:
        if not self.replay:
            return ""
        broken = self.replay.violations
        text = (
            f"In the replay {self.replay.simulated_share:.0%} of outcomes were simulated; they steered the "
            f"bandit, and no estimate counts them as revenue. A second replay learned from "
            f"{self.replay.real_outcomes_learned:,} real outcomes only."
        )
        if self.floor is not None:
            text += (
                f" Of {broken.windows:,} windows, {broken.expected:,} were under the floor as the bandit "
                f"expected them and {broken.realised:,} as they turned out."
            )
        return text


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value
