"""Propensity-score matching and weighting, for the effect on the treated."""

import math
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from scipy.special import expit

from offerpilot.impact import pairing as pairings
from offerpilot.impact.columns import Names, as_names, one_of, require, write_scores
from offerpilot.impact.inference import estimate
from offerpilot.impact.match_checks import balance_check, balance_rows, overlap_check, sensitivity, stranded
from offerpilot.impact.match_errors import abadie_imbens, untreated_residuals
from offerpilot.impact.propensity import Members, Spec
from offerpilot.impact.result import Result, Shown, conclude, describe
from offerpilot.parallel import cluster
from offerpilot.progress import progress
from offerpilot.tables import Source
from offerpilot.text import number

METHODS = ("nearest", "caliper", "kernel", "ipw")
CALIPER = 0.2
BANDWIDTH = 0.06  # For up to 1,000 members. It narrows with more, so that its bias stays under the noise.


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
    spec = Spec(treatment, outcome, as_names(covariates), as_names(categorical), score)
    with cluster(scheduler) as address:
        members = Members(source, spec, control, address)
        with progress("Matching"):
            result, weights = _analyse(members, outcome, method, replacement, caliper or CALIPER, bandwidth)
    if out:
        written = {"treated": members.treated, "score": expit(members.logit), "weight": weights}
        write_scores(out, source, id, members.positions(), written)
    return result


def _analyse(
    members: Members, outcome: str, method: str, replacement: bool, caliper: float, bandwidth: float | None
) -> tuple[Result, np.ndarray]:
    y, logit = members.y, members.logit
    require(np.ptp(y), f"{outcome!r} has the same value on every row")
    ones, zeros = (
        rows[np.argsort(logit[rows])] for rows in map(np.flatnonzero, (members.treated, ~members.treated))
    )
    centre = y.mean()
    y1, y0 = y[ones] - centre, y[zeros] - centre
    treated, controls = pairings.points(logit[ones], y1), pairings.points(logit[zeros], y0)
    alone = stranded(treated, controls)
    details: dict[str, Any] = {"estimator": method}
    if method == "ipw":
        pairing = pairings.odds(treated, controls)
        details |= _population_effects(logit, members.treated, y)
    elif method == "kernel":
        details["bandwidth"] = bandwidth or BANDWIDTH * min(1, (1000 / len(y)) ** (1 / 3))
        pairing = pairings.kernel(treated, controls, details["bandwidth"])
    else:
        reach = _reach(caliper, logit) if method == "caliper" else None
        require(
            replacement or reach or len(zeros) >= len(ones),
            f"no controls are left: {len(ones):,} treated members cannot each have one of {len(zeros):,} controls. "
            "Match with replacement, or within a caliper",
        )
        pairing = (pairings.nearest if replacement else pairings.greedy)(treated, controls, reach)
        details |= {"caliper": reach, "widest_pair": pairing.widest}

    w1, w0 = treated.per_member(pairing.treated), controls.per_member(pairing.controls)
    matched = round(w1.sum())
    require(
        matched >= 2,
        f"no overlap: {matched} of {len(ones):,} treated members found a control, and two are needed",
    )
    effect = (w1 @ y1 - w0 @ y0) / matched
    effective = matched**2 / (w0 @ w0)
    if method == "ipw":
        r1, r0 = y1, y0 - w0 @ y0 / matched
    else:
        r1, r0 = untreated_residuals(treated, controls, y1, y0, exact=method != "kernel")
    r1 = r1 - w1 @ r1 / matched

    # Rows: the controls, the weights signed by arm, and each member's share of the error.
    columns = np.empty((3, len(y)))
    columns[0] = ~members.treated
    columns[1, ones], columns[1, zeros] = w1, -w0
    columns[2, ones], columns[2, zeros] = 0, w0 * r0
    moments = members.moments(columns)
    scores = -columns[2]
    scores[ones] = w1 * r1 * math.sqrt(matched / (matched - 1))
    if members.covariance is not None:
        # A fitted score also corrects chance imbalance, which takes out noise (Abadie and Imbens, 2016).
        scores -= (members.treated - expit(logit)) * members.project(members.covariance @ moments.weighted[2])
    found = estimate(effect, math.sqrt(scores @ scores) / matched, _df(scores, min(matched, effective)))
    details["interval_se"] = found.se
    if pairing.expected is not None:
        found = replace(found, se=abadie_imbens(treated, controls, pairing, y1, y0, effect))

    mean = moments.treated / len(ones)
    gaps = np.array([mean - moments.weighted[0] / len(zeros), moments.weighted[1] / matched])
    balance = balance_rows(
        members.design.terms, mean[1:], moments.squares[1:] / len(ones), len(ones), gaps[:, 1:]
    )
    details["sensitivity"], fragility = sensitivity(found, y, (w1 @ y[ones]) / matched)
    notes, unmatched = list(members.notes), len(ones) - matched
    if unmatched:
        notes.append(
            f"{unmatched:,} of {len(ones):,} treated members are unmatched; the effect is for the others."
        )
    trimmed = method in ("caliper", "kernel")
    raw = y1.mean() - y0.mean()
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
        reading=f"{describe(found, f'The effect on {outcome} among the {matched:,} matched treated members')} "
        f"The raw difference is {number(raw)}. {fragility}",
    )
    return result, np.abs(columns[1])


def _reach(caliper: float, logit: np.ndarray) -> float:
    """Members whom the model is sure about have logits without bound, which must not widen the caliper."""
    doubtful = logit[np.abs(logit) < 12]
    return max(caliper * (doubtful if len(doubtful) > 1 else logit).std(ddof=1), pairings.TIE)


def _df(scores: np.ndarray, members: float) -> float:
    """Satterthwaite's count of the terms that a sum of squares really rests on."""
    squares = scores**2
    heavy = 3 * squares.sum() ** 2 / (squares @ squares) if squares.any() else members
    return max(min(heavy, 2 * members - 2), 1)


def _population_effects(logit: np.ndarray, treated: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """The effect on everyone (ATE) by inverse probability weights, scaled to sum to one and as they are."""
    weights = 1 + np.exp(np.minimum(np.where(treated, -logit, logit), 300))
    totals, mass = np.bincount(treated, weights * y), np.bincount(treated, weights)
    return {"ate": np.diff(totals / mass)[0], "ate_unnormalised": np.diff(totals)[0] / len(y)}
