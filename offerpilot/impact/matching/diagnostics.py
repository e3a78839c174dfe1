"""Whether a match can be believed: the score, overlap, balance and hidden confounding."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import chdtrc

from offerpilot.impact.common.columns import require
from offerpilot.impact.common.inference import ALARM, Estimate, is_rate, p_text
from offerpilot.impact.common.logistic import chance
from offerpilot.impact.common.result import Rows
from offerpilot.impact.matching.pairing import Points
from offerpilot.reports import Check

NEAR = 0.25  # On the logit: odds within about a quarter of each other.
CHANCE_GAP = 5  # Over the number of members: a gap that a few leave by chance alone.
BALANCED, UNBALANCED = 0.1, 0.25
CHANCE_ERRORS = 3
MAX_STRANDED = 0.05
MIN_EFFECTIVE, MIN_EFFECTIVE_SHARE = 30, 0.1  # Either is enough.
SCORE_BINS, SCORE_STEPS = 5, 50
MIN_BIN_VARIANCE = 5  # A bin that expects fewer events cannot be judged by a normal curve.
MAX_MISPLACED = 0.05  # Of the smaller arm.
RISK_PER_DEVIATION = 0.91  # VanderWeele's conversion of a standardised difference to a log risk ratio.
MAX_LOG_RATIO = 100
ROUNDING = 1e-12


def without_neighbour(own: Points, others: Points, near: np.ndarray) -> int:
    """How many members of one arm have nobody of the other near their score."""
    gap = np.abs(own.logit - others.logit[near])
    return int(own.sizes @ (gap > max(NEAR, CHANCE_GAP / others.sizes.sum())))


def stranded(treated: Points, controls: Points, near: np.ndarray) -> int:
    """How many treated members have no control near their score. Refuses if that is most of them."""
    count, total = without_neighbour(treated, controls, near), int(treated.sizes.sum())
    require(
        count <= total / 2,
        f"no overlap: {count:,} of {total:,} treated members have no control with a similar score, so no "
        "method can estimate their effect. Look for a covariate that decides the treatment",
    )
    return count


def score_check(logit: np.ndarray, treated: np.ndarray, column: str, balanced: bool) -> Check:
    """Whether members are treated as often as a supplied score says, in bins of it (Hosmer and Lemeshow).

    Odds that are all off by one factor, as after oversampling, change no match and are allowed for.
    A score that is the same for all can be right only if covariates are there to be `balanced`.
    """
    if not np.ptp(logit):
        text = f"{column!r} is the same for everyone, so matching on it adjusts for nothing."
        return Check("Supplied score", None if balanced else False, text)
    shift, count = 0.0, np.count_nonzero(treated)
    for _ in range(SCORE_STEPS):
        score = chance(logit + shift)
        if abs(missed := count - score.sum()) < MAX_MISPLACED:
            break
        shift += np.clip(missed / (score @ (1 - score) + ROUNDING), -1, 1)
    bins = np.searchsorted(np.unique(np.quantile(logit, np.arange(1, SCORE_BINS) / SCORE_BINS)), logit)
    sizes, seen, expected, variance = (
        np.bincount(bins, each) for each in (None, treated, score, score * (1 - score))
    )
    misses = (seen - expected) ** 2 / np.maximum(variance, MIN_BIN_VARIANCE)
    p_value = float(chdtrc(max(np.count_nonzero(sizes) - 1, 1), misses.sum()))
    if p_value < ALARM and np.abs(seen - expected).sum() > MAX_MISPLACED * min(count, len(logit) - count):
        worst = misses.argmax()
        text = (
            f"The data contradicts {column!r}: where it implies that "
            f"{expected[worst] / sizes[worst]:.0%} are treated, "
        )
        text += (
            f"{seen[worst] / sizes[worst]:.0%} are ({p_text(p_value)}). "
            "Give --covariates instead, to fit a score."
        )
        return Check("Supplied score", False, text)
    return Check(
        "Supplied score", True, f"Treatment rises with {column!r} as that score says ({p_text(p_value)})."
    )


def overlap_check(alone: int, treated: int, matched: float, effective: float, trimmed: bool) -> Check:
    """`effective` is the number of equally weighted controls that the matches are worth."""
    text = f"{alone:,} of {treated:,} treated members have no control with a similar score"
    text += f", and the matches are worth {effective:,.0f} equally weighted controls."
    if (
        (alone > MAX_STRANDED * treated and not trimmed)
        or effective < min(MIN_EFFECTIVE_SHARE * matched, MIN_EFFECTIVE)
        or matched < treated / 2
    ):
        advice = (
            f"Only {matched:,.0f} were matched."
            if trimmed
            else "Try --method caliper, for those who have one."
        )
        return Check("Overlap", False, f"Overlap is poor: {text} {advice}")
    return Check("Overlap", True, text)


def balance_rows(
    terms: Sequence[str], mean: np.ndarray, square: np.ndarray, count: int, gaps: np.ndarray
) -> Rows:
    """Differences before and after (`gaps`), in standard deviations of the treated before matching."""
    binary = np.isclose(mean, square, rtol=ROUNDING, atol=0)
    variance = np.maximum(square - mean**2, 0) * np.where(binary, 1, count / max(count - 1, 1))
    # Where the treated do not vary, half the term's range stands in for their spread.
    before, after = gaps / np.where(variance > ROUNDING / 100, np.sqrt(variance), 0.5)
    return [
        {"covariate": term, "before": b, "after": a} for term, b, a in zip(terms, before, after, strict=True)
    ]


def balance_check(rows: Rows, matched: float, effective: float) -> Check:
    if not rows:
        return Check("Balance", None, "No covariates were given.")
    worst = max(rows, key=lambda row: round(abs(row["after"]), 9))
    over = sum(abs(row["after"]) > BALANCED for row in rows)
    text = f"largest standardised difference after matching is {worst['after']:.2f} ({worst['covariate']})"
    text += f"; {over} of {len(rows)} are over {BALANCED}."
    # Small groups differ by more than 0.1 through chance, which the interval already allows for.
    if abs(worst["after"]) > min(
        max(CHANCE_ERRORS * math.sqrt(1 / matched + 1 / effective), BALANCED), UNBALANCED
    ):
        return Check("Balance", False, f"Balance is poor: the {text}")
    return Check("Balance", True, f"The {text}")


def sensitivity(found: Estimate, y: np.ndarray, treated_mean: float) -> tuple[dict[str, Any], str]:
    """E-values (VanderWeele and Ding, 2017): how strong a hidden factor would have to be."""
    binary, spread = is_rate(y), y.std(ddof=1)

    def e_value(effect: float) -> float:
        if not binary:
            log_ratio = RISK_PER_DEVIATION * effect / spread
        elif min(treated_mean, treated_mean - effect) > 0:
            log_ratio = math.log(treated_mean / (treated_mean - effect))
        else:
            return math.inf
        ratio = math.exp(min(abs(log_ratio), MAX_LOG_RATIO))
        return ratio + math.sqrt(ratio * (ratio - 1))

    bound = 0 if found.low <= 0 <= found.high else min(found.low, found.high, key=abs)
    way = "lower" if found.effect < 0 else "higher"
    whole, partial = e_value(found.effect), e_value(bound)
    text = f"A hidden factor that made both treatment and a {way} outcome "
    text += f"{whole:.3g} times as likely could explain it away"
    text += f", and {partial:.3g} times would make it inconclusive." if bound else "."
    return {"e_value": whole, "e_value_of_interval": partial}, text if math.isfinite(whole) else ""
