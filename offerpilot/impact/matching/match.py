"""Propensity-score matching and weighting, for the effect on the treated."""

from contextlib import nullcontext
from os import PathLike
from typing import Any

import numpy as np

from offerpilot.impact.common import subgroups
from offerpilot.impact.common.arguments import Names, analysis
from offerpilot.impact.common.columns import one_of, require, write_scores
from offerpilot.impact.common.logistic import chance
from offerpilot.impact.common.result import Result, conclude, describe, failed, rows_used
from offerpilot.impact.matching.diagnostics import sensitivity
from offerpilot.impact.matching.estimator import Matching, analyse
from offerpilot.impact.matching.propensity import Members, Spec
from offerpilot.parallel import connected
from offerpilot.progress import progress
from offerpilot.tables import Source, open_table
from offerpilot.text import number

METHODS = ("nearest", "caliper", "kernel", "ipw")


@analysis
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
    by: str | None = None,
) -> Result:
    """The average effect on the treated (ATT), against controls that were as likely to be treated.

    Assumes that the covariates were fixed before treatment, and hold all that drove both it and the outcome.

    `caliper` is in standard deviations of the score's logit, and `bandwidth` on the score itself.
    `score` names a column of ready-made scores. `scheduler` spreads a folder's files over Dask.
    `out` receives each member's score and weight, beside the `id` column. `by` names a field within
    whose groups members are also matched.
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
    table, how = open_table(source), Matching(method, replacement, caliper, bandwidth)
    banded = bool(by and subgroups.is_continuous(table, by))
    spec = Spec(treatment, outcome, covariates, categorical, score, control, by, banded)
    with connected(scheduler) as workers, nullcontext() if workers else progress("Matching"):
        members = Members(source if workers else table, spec, workers)
        whole = analyse(members, how, outcome, score)
        notes = [*members.notes, *whole.notes]

        def measure(name: str, inside: np.ndarray) -> subgroups.GroupEffect:
            found = analyse(members.within(inside), how, outcome, score)
            notes.extend(f"In {by} {name!r}: {check.text}" for check in failed(found.checks))
            counts = {key: found.details[key] for key in ("treated", "matched", "controls")}
            return subgroups.GroupEffect(name, found.estimate, counts, sound=not failed(found.checks))

        groups = (
            subgroups.each_group(subgroups.subgroups(members.groups, by), by, measure, notes)
            if by and members.groups is not None
            else []
        )
    if out:
        written = {
            "treated": members.treated,
            "score": chance(members.logit),
            "weight": np.abs(whole.weights),
        }
        write_scores(out, table, id, members.positions(), written)

    found, exhibits = whole.estimate(), whole.exhibits
    details: dict[str, Any] = {"estimator": method, "outcome": outcome, **whole.details}
    details["sensitivity"], fragility = sensitivity(found, members.y, whole.treated_mean)
    detail = f"That is for the {details['matched']:,} treated members who were matched. "
    detail += f"The raw difference is {number(details['raw_difference'])}. {fragility}"
    if by:
        rows = subgroups.group_rows(groups, len(groups), sound=True)
        p_value, pair = subgroups.differ([group for group in groups if group.sound])
        text = subgroups.difference_text(by, p_value, pair)
        details["by"] = {"field": by, "p_value": p_value, "groups": rows}
        detail, exhibits = (
            f"{detail}\n\n{text}",
            [subgroups.group_exhibit(by, rows, outcome, text), *exhibits],
        )
    return conclude(
        "match",
        "Propensity-score matching",
        found,
        answer=describe(found, f"the treatment ({treatment})", outcome),
        detail=detail,
        about={
            "Data": rows_used(table.origin, members.rows, len(members.y)),
            "Method": method
            + " without replacement" * (not replacement)
            + f", on a {'supplied' if score else 'logistic'} score",
        },
        checks=whole.checks,
        notes=notes,
        details={**details, "rows": members.rows, "dropped_rows": members.rows - len(members.y)},
        exhibits=exhibits,
    )
