"""Whether a match can be believed: overlap, balance and hidden confounding."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from offerpilot.impact.common.columns import require
from offerpilot.impact.common.inference import Estimate
from offerpilot.impact.common.result import Check, Rows
from offerpilot.impact.matching.pairing import Points

NEAR = 0.25  # On the logit: odds within about a quarter of each other.
BALANCED, UNBALANCED = 0.1, 0.25


def stranded(treated: Points, controls: Points, near: np.ndarray) -> int:
    """How many treated members have no control near their score. Refuses if that is most of them."""
    gap = np.abs(treated.logit - controls.logit[near])
    total = int(treated.sizes.sum())
    # A few controls leave wide gaps by chance alone.
    count = int(treated.sizes @ (gap > max(NEAR, 5 / controls.sizes.sum())))
    require(
        count <= total / 2,
        f"no overlap: {count:,} of {total:,} treated members have no control with a similar score, so no "
        "method can estimate their effect. Look for a covariate that decides the treatment",
    )
    return count


def overlap_check(alone: int, treated: int, matched: float, effective: float, trimmed: bool) -> Check:
    """`effective` is the number of equally weighted controls that the matches are worth."""
    text = f"{alone:,} of {treated:,} treated members have no control with a similar score"
    text += f", and the matches are worth {effective:,.0f} equally weighted controls."
    if (
        (alone > 0.05 * treated and not trimmed)
        or effective < min(0.1 * matched, 30)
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
    binary = np.isclose(mean, square, rtol=1e-12, atol=0)
    variance = np.maximum(square - mean**2, 0) * np.where(binary, 1, count / max(count - 1, 1))
    # Where the treated do not vary, half the term's range stands in for their spread.
    before, after = gaps / np.where(variance > 1e-14, np.sqrt(variance), 0.5)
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
    if abs(worst["after"]) > min(max(3 * math.sqrt(1 / matched + 1 / effective), BALANCED), UNBALANCED):
        return Check("Balance", False, f"Balance is poor: the {text}")
    return Check("Balance", True, f"The {text}")


def sensitivity(found: Estimate, y: np.ndarray, treated_mean: float) -> tuple[dict[str, Any], str]:
    """E-values (VanderWeele and Ding, 2017): how strong a hidden factor would have to be."""
    binary, spread = ((y == 0) | (y == 1)).all(), y.std(ddof=1)

    def e_value(effect: float) -> float:
        if not binary:
            log_ratio = 0.91 * effect / spread
        elif min(treated_mean, treated_mean - effect) > 0:
            log_ratio = math.log(treated_mean / (treated_mean - effect))
        else:
            return math.inf
        ratio = math.exp(min(abs(log_ratio), 100))
        return ratio + math.sqrt(ratio * (ratio - 1))

    bound = 0 if found.low <= 0 <= found.high else min(found.low, found.high, key=abs)
    way = "lower" if found.effect < 0 else "higher"
    whole, partial = e_value(found.effect), e_value(bound)
    text = f"A hidden factor that made both treatment and a {way} outcome "
    text += f"{whole:.3g} times as likely could explain it away"
    text += f", and {partial:.3g} times would make it inconclusive." if bound else "."
    return {"e_value": whole, "e_value_of_interval": partial}, text if math.isfinite(whole) else ""
