"""From scores to the effect on the treated, with its error and its checks."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from offerpilot.impact.common.columns import require
from offerpilot.impact.common.few_events import Noise, scarce
from offerpilot.impact.common.inference import Difference, Estimate, within_range
from offerpilot.impact.common.logistic import chance
from offerpilot.impact.common.result import Exhibit
from offerpilot.impact.common.threads import on_threads
from offerpilot.impact.matching import pairing as pairings
from offerpilot.impact.matching import plots
from offerpilot.impact.matching.diagnostics import (
    balance_check,
    balance_rows,
    overlap_check,
    score_check,
    stranded,
)
from offerpilot.impact.matching.pairing import Neighbours, Pairing, Points
from offerpilot.impact.matching.population import population_effect
from offerpilot.impact.matching.propensity import Members
from offerpilot.impact.matching.variance import abadie_imbens, degrees_of_freedom, untreated_residuals
from offerpilot.reports import Check

CALIPER = 0.2
# It narrows with more members, so that its bias stays under the noise.
BANDWIDTH, BANDWIDTH_MEMBERS = 0.06, 1000
SURE_LOGIT = 12


@dataclass(frozen=True)
class Matching:
    """How to match. `caliper` and `bandwidth` are None for their defaults."""

    method: str
    replacement: bool
    caliper: float | None
    bandwidth: float | None

    def width(self, logit: np.ndarray) -> float | None:
        if self.method == "kernel":
            return self.bandwidth or BANDWIDTH * min(1, (BANDWIDTH_MEMBERS / len(logit)) ** (1 / 3))
        if self.method != "caliper":
            return None
        # Members whom the model is sure about have logits without bound, which must not widen the caliper.
        doubtful = logit[np.abs(logit) < SURE_LOGIT]
        return max(
            (self.caliper or CALIPER) * (doubtful if len(doubtful) > 1 else logit).std(ddof=1), pairings.TIE
        )


@dataclass(frozen=True)
class Matched:
    """`se` is the method's textbook error, and `weights` holds each member's, signed by arm."""

    difference: Difference
    se: float
    y: np.ndarray
    treated_mean: float
    weights: np.ndarray
    checks: list[Check]
    notes: list[str]
    details: dict[str, Any]
    exhibits: list[Exhibit]

    def estimate(self, tests: int = 1) -> Estimate:
        return within_range(replace(self.difference.estimate(tests=tests), se=self.se), self.y)


def _pair(
    treated: Points, controls: Points, beside: Neighbours, method: str, replacement: bool, width: float | None
) -> tuple[Pairing, dict[str, Any]]:
    """The matches, and what to report about them. `width` is the caliper or the bandwidth."""
    if method == "ipw":
        return pairings.odds(treated, controls), {}
    if method == "kernel" and width:
        return pairings.kernel(treated, controls, width), {"bandwidth": width}
    wanted, offered = treated.sizes.sum(), controls.sizes.sum()
    require(
        replacement or width or offered >= wanted,
        f"no controls are left: {wanted:,} treated members cannot each have one of {offered:,} controls. "
        "Match with replacement, or within a caliper",
    )
    if replacement:
        pairing = pairings.nearest(treated, controls, beside, width)
    else:
        pairing = pairings.greedy(treated, controls, width)
    return pairing, {"caliper": width, "widest_pair": pairing.widest}


def analyse(members: Members, how: Matching, outcome: str, score: str | None) -> Matched:
    """Assumes independent members, and that the score holds all that drives both treatment and outcome."""
    method, replacement, width = how.method, how.replacement, how.width(members.logit)
    y, logit = members.y, members.logit
    require(np.ptp(y), f"{outcome!r} has the same value on every row")
    centre = y.mean()

    def ranked(arm: np.ndarray) -> tuple[np.ndarray, Points]:
        rows = np.flatnonzero(arm)
        rows = rows.take(np.argsort(logit.take(rows)))
        return rows, pairings.points(logit.take(rows), y.take(rows) - centre)

    (ones, treated), (zeros, controls) = on_threads(ranked, [members.treated, ~members.treated], len(y))
    beside = pairings.neighbours(treated, controls)
    alone = stranded(treated, controls, beside.near)
    pairing, details = _pair(treated, controls, beside, method, replacement, width)
    w1, w0 = treated.per_member(pairing.treated), controls.per_member(pairing.controls)
    matched = round(w1.sum())
    require(
        matched >= 2,
        f"no overlap: {matched} of {len(ones):,} treated members found a control, and two are needed",
    )
    effect = (w1 @ treated.y - w0 @ controls.y) / matched
    effective = matched**2 / (w0 @ w0)
    notes: list[str] = []
    if method == "ipw":
        r1, r0, bias = treated.y, controls.y - w0 @ controls.y / matched, 0.0
        everyone, notes = population_effect(treated, controls, centre)
        details |= everyone
    else:
        r1, r0, bias = untreated_residuals(treated, controls, pairing, beside.near, exact=method != "kernel")

    # Rows: who is a control, the weights signed by arm, and the controls' weighted residuals.
    columns = np.zeros((3, len(y)))
    columns[0] = ~members.treated
    columns[1, ones], columns[1, zeros], columns[2, zeros] = w1, -w0, w0 * r0
    moments = members.moments(columns)
    scores = -columns[2]
    scores[ones] = w1 * (r1 - w1 @ r1 / matched) * math.sqrt(matched / (matched - 1))
    if members.covariance is not None:
        # A fitted score also corrects chance imbalance, which takes out noise (Abadie and Imbens, 2016).
        scores -= (members.treated - chance(logit)) * members.project(
            members.covariance @ moments.weighted[2]
        )
    details["interval_se"] = math.hypot(math.sqrt(scores @ scores) / matched, bias)
    arms = Noise.of(-scores[zeros] / matched, effective), Noise.of(scores[ones] / matched, matched)
    df = degrees_of_freedom(scores, min(matched, effective))
    difference = Difference(effect, details["interval_se"], df, arms, scarce(y[columns[1] != 0]))
    se = difference.se if pairing.expected is None else abadie_imbens(treated, controls, pairing, effect)

    mean = moments.treated / len(ones)
    gaps = np.array([mean - moments.weighted[0] / len(zeros), moments.weighted[1] / matched])
    balance = balance_rows(
        members.design.terms, mean[1:], moments.squares[1:] / len(ones), len(ones), gaps[:, 1:]
    )
    if unmatched := len(ones) - matched:
        notes.append(
            f"{unmatched:,} of {len(ones):,} treated members are unmatched; the effect is for the others."
        )
    checks = [
        *([score_check(logit, members.treated, score, bool(balance))] if score else []),
        overlap_check(alone, len(ones), matched, effective, method in ("caliper", "kernel")),
        balance_check(balance, matched, effective),
    ]
    details |= {
        "raw_difference": treated.y.mean() - controls.y.mean(),
        "treated": len(ones),
        "controls": len(zeros),
        "matched": matched,
        "unmatched": unmatched,
        "effective_controls": effective,
        "log_likelihood": members.log_likelihood,
        "balance": balance,
    }
    exhibits = [
        Exhibit("Overlap", figure=partial(plots.overlap, treated, controls, pairing)),
        Exhibit(
            "Balance: treated less controls, in standard deviations",
            balance,
            figure=partial(plots.balance, balance) if balance else None,
        ),
    ]
    return Matched(
        difference, se, y, (w1 @ treated.y) / matched + centre, columns[1], checks, notes, details, exhibits
    )
