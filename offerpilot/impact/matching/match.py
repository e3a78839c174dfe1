"""Propensity-score matching and weighting, for the effect on the treated."""

import math
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from offerpilot.impact.common.columns import Names, as_names, one_of, require, write_scores
from offerpilot.impact.common.inference import estimate
from offerpilot.impact.common.logistic import chance
from offerpilot.impact.common.result import Result, Shown, conclude, describe
from offerpilot.impact.common.threads import on_threads, one_blas_thread
from offerpilot.impact.matching import pairing as pairings
from offerpilot.impact.matching.diagnostics import (
    balance_check,
    balance_rows,
    overlap_check,
    sensitivity,
    stranded,
)
from offerpilot.impact.matching.pairing import Neighbours, Pairing, Points
from offerpilot.impact.matching.propensity import Members, Spec
from offerpilot.impact.matching.variance import abadie_imbens, degrees_of_freedom, untreated_residuals
from offerpilot.parallel import cluster
from offerpilot.progress import progress
from offerpilot.tables import Source
from offerpilot.text import number

METHODS = ("nearest", "caliper", "kernel", "ipw")
CALIPER = 0.2
BANDWIDTH = 0.06  # For up to 1,000 members. It narrows with more, so that its bias stays under the noise.


@one_blas_thread
def match(
    source: Source,
    *,
    treatment: str,
    outcome: str,
    covariates: Names = (),
    categorical: Names = (),
    control: object = None,
    method: str = "nearest",
    replacement: bool = True,
    caliper: float | None = None,
    bandwidth: float | None = None,
    score: str | None = None,
    scheduler: str | None = None,
    out: str | PathLike[str] | None = None,
    id: str | None = None,
) -> Result:
    """The average effect on the treated (ATT), against controls that were as likely to be treated.

    `caliper` is in standard deviations of the score's logit, and `bandwidth` on the score itself.
    `score` names a column of ready-made scores. `scheduler` spreads a folder's files over Dask.
    `out` receives each member's score and weight, beside the `id` column.
    """
    one_of("method", method, METHODS)
    require(covariates or categorical or score, "name the covariates, or a column of scores")
    method = "caliper" if method == "nearest" and caliper is not None else method
    require(
        caliper is None or (method == "caliper" and caliper > 0),
        "caliper must be positive, and is for the caliper method",
    )
    require(
        bandwidth is None or (method == "kernel" and bandwidth > 0),
        "bandwidth must be positive, and is for the kernel method",
    )
    require(replacement or method in METHODS[:2], "only nearest and caliper can match without replacement")
    spec = Spec(treatment, outcome, as_names(covariates), as_names(categorical), score, control)
    with cluster(scheduler) as address:
        members = Members(source, spec, address)
        width = None
        if method == "caliper":
            width = _reach(caliper or CALIPER, members.logit)
        elif method == "kernel":
            width = bandwidth or BANDWIDTH * min(1, (1000 / len(members.y)) ** (1 / 3))
        with progress("Matching"):
            result, weights = _analyse(members, outcome, method, replacement, width)
    if out:
        written = {"treated": members.treated, "score": chance(members.logit), "weight": weights}
        write_scores(out, source, id, members.positions(), written)
    return result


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


def _analyse(
    members: Members, outcome: str, method: str, replacement: bool, width: float | None
) -> tuple[Result, np.ndarray]:
    """The result, and each member's weight."""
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
    if method == "ipw":
        r1, r0, bias = treated.y, controls.y - w0 @ controls.y / matched, 0.0
        details |= _population_effects(logit, members.treated, y)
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
    found = estimate(effect, details["interval_se"], degrees_of_freedom(scores, min(matched, effective)))
    if pairing.expected is not None:
        found = replace(found, se=abadie_imbens(treated, controls, pairing, effect))

    mean = moments.treated / len(ones)
    gaps = np.array([mean - moments.weighted[0] / len(zeros), moments.weighted[1] / matched])
    balance = balance_rows(
        members.design.terms, mean[1:], moments.squares[1:] / len(ones), len(ones), gaps[:, 1:]
    )
    details["sensitivity"], fragility = sensitivity(found, y, (w1 @ treated.y) / matched + centre)
    notes, unmatched = list(members.notes), len(ones) - matched
    if unmatched:
        notes.append(
            f"{unmatched:,} of {len(ones):,} treated members are unmatched; the effect is for the others."
        )
    trimmed = method in ("caliper", "kernel")
    raw = treated.y.mean() - controls.y.mean()
    how = method + " without replacement" * (not replacement)
    result = conclude(
        "match",
        f"Propensity-score matching ({how})",
        found,
        checks=[
            overlap_check(alone, len(ones), matched, effective, trimmed),
            balance_check(balance, matched, effective),
        ],
        notes=notes,
        details={
            "estimator": method,
            **details,
            "raw_difference": raw,
            "treated": len(ones),
            "controls": len(zeros),
            "matched": matched,
            "unmatched": unmatched,
            "effective_controls": effective,
            "log_likelihood": members.log_likelihood,
            "balance": balance,
            "rows": members.rows,
            "dropped_rows": members.rows - len(y),
        },
        shown=[Shown("Standardised differences, treated less controls", balance)],
        curves={"treated": treated, "controls": controls, "pairing": pairing},
        reading=f"{describe(found, f'The effect on {outcome} among the {matched:,} matched members')} "
        f"The raw difference is {number(raw)}. {fragility}",
    )
    return result, np.abs(columns[1])


def _reach(caliper: float, logit: np.ndarray) -> float:
    """Members whom the model is sure about have logits without bound, which must not widen the caliper."""
    doubtful = logit[np.abs(logit) < 12]
    return max(caliper * (doubtful if len(doubtful) > 1 else logit).std(ddof=1), pairings.TIE)


def _population_effects(logit: np.ndarray, treated: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """The effect on everyone (ATE) by inverse probability weights, scaled to sum to one and as they are."""
    weights = 1 + np.exp(np.minimum(np.where(treated, -logit, logit), 300))
    totals, mass = np.bincount(treated, weights * y), np.bincount(treated, weights)
    return {"ate": np.diff(totals / mass)[0], "ate_unnormalised": np.diff(totals)[0] / len(y)}
