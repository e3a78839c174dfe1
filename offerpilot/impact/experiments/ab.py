"""Randomised experiments, analysed by the arm that each row was assigned to."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from offerpilot.errors import InputError
from offerpilot.impact.common.columns import (
    Names,
    as_names,
    complete_rows,
    dropped_notes,
    has_gaps,
    present,
    read_with_covariates,
    require,
)
from offerpilot.impact.common.design import Covariates, design_matrix
from offerpilot.impact.common.inference import holm
from offerpilot.impact.common.result import Check, Result, Rows, Shown, conclude, describe, direction
from offerpilot.impact.common.threads import one_blas_thread
from offerpilot.impact.experiments.assignment import Assignment, assignment
from offerpilot.impact.experiments.comparisons import (
    ALWAYS_VALID,
    PLANNED_SIZE,
    comparison,
    lift_text,
)
from offerpilot.impact.experiments.contrast import FEW, Contrast, Measures, contrast
from offerpilot.impact.experiments.switchback import carry_over
from offerpilot.progress import progress
from offerpilot.tables import Labels, Source, open_table
from offerpilot.text import number


@one_blas_thread
def ab(
    source: Source,
    *,
    group: str,
    control: object,
    outcome: Names,
    covariates: Names = (),
    categorical: Names = (),
    cluster: str | None = None,
    strata: Names = (),
    winsorize: float | None = None,
    split: Mapping[Any, float] | None = None,
    switchback: str | None = None,
    washout: int = 0,
    sequential: bool = False,
    planned_size: int = PLANNED_SIZE,
    time_format: str | None = None,
) -> Result:
    """Compare every arm of `group` with `control` on each outcome. The first comparison is the headline.

    An outcome written `revenue/quantity` is a ratio of sums. `winsorize` is the quantile to cap at.
    `split` gives the planned share of each arm, equal by default. `switchback` names the period
    column, and `washout` the periods to drop after each switch. `sequential` makes the intervals
    valid however often they are looked at; they are tightest near `planned_size` rows.
    """
    table = open_table(source)
    metrics = {name: [name] if table.has(name) else name.split("/", 1) for name in as_names(outcome)}
    require(metrics, "name at least one outcome")
    labels = [group, *filter(None, (cluster, switchback)), *as_names(strata)]
    measured = [name for parts in metrics.values() for name in parts]
    columns, known = read_with_covariates(
        table, as_names(covariates), as_names(categorical), measured, labels, control
    )
    design = assignment(columns, group, control, cluster, as_names(strata), switchback, washout, time_format)
    split_check, split_details = design.check_split(split, group)
    checks, notes, base = [split_check], list(design.notes), design.names[design.control]
    x = _adjusters({name: column[design.keep] for name, column in known.items()}, len(design.arms), notes)

    rows: Rows = []
    estimates, analysed = [], columns.rows
    with progress("Comparing arms", len(metrics)) as bar:
        for metric, parts in metrics.items():
            values = {name: columns.numbers[name][design.keep] for name in parts}
            usable, missing = complete_rows(values)
            remarks = dropped_notes(missing, len(design.arms))
            measures = Measures(
                values[parts[0]], values[parts[1]] if parts[1:] else None, x, design.strata, design.clusters
            )
            if winsorize is not None:
                measures = _capped(measures, usable, winsorize, metric, remarks)
            members = (
                design.members if isinstance(usable, slice) else [arm[usable[arm]] for arm in design.members]
            )
            analysed = min(analysed, sum(map(len, members)))
            if design.earlier is not None and not rows:
                checks.append(_carry_over(measures, design, np.concatenate(members)))
            for name, treated in zip(design.names, members, strict=True):
                if name != base:
                    found, cautions = _compare(measures, members[design.control], treated, name, metric)
                    headline, row = comparison(found, planned_size if sequential else None)
                    rows.append({"arm": name, "outcome": metric, **row, "warnings": [*remarks, *cautions]})
                    estimates.append(headline)
            bar.update(1)

    failures = [check.text for check in checks if check.passed is False]
    own_notes = [note for row in rows for note in row["warnings"]]
    for row, each, p_value in zip(rows, estimates, holm([row["p_value"] for row in rows]), strict=True):
        row["p_holm"], row["verdict"] = p_value, "unreliable" if failures else direction(each, p_value)
        row["warnings"] = [*failures, *notes, *row["warnings"]]
    first = rows[0]
    reading = describe(estimates[0], f"The effect of {first['arm']} on {first['outcome']}", first["p_holm"])
    reading += lift_text(first)
    if len(rows) > 1:
        clear = sum(
            direction(each, row["p_holm"]) != "inconclusive"
            for row, each in zip(rows, estimates, strict=True)
        )
        reading += f" Of the {len(rows)} comparisons, {clear} stand after Holm's correction."
    if sequential:
        reading += f" {ALWAYS_VALID}"
    shown = ("arm", "outcome", "control_mean", "effect", "low", "high", "lift", "p_value", "p_holm")
    return conclude(
        "ab",
        f"A/B test against {base}",
        estimates[0],
        checks=checks,
        notes=list(dict.fromkeys([*notes, *own_notes])),
        details={
            "comparisons": rows,
            "sample_ratio": split_details,
            "rows": columns.rows,
            "dropped_rows": columns.rows - analysed,
        },
        shown=[Shown("Comparisons", rows, shown[:-1] if len(rows) == 1 else shown)],
        verdict=first["verdict"],
        reading=reading,
    )


def _compare(
    measures: Measures, control: np.ndarray, treated: np.ndarray, arm: str, metric: str
) -> tuple[Contrast, list[str]]:
    """One comparison, and what to beware of in it."""
    try:
        found = contrast(measures, control, treated)
        require(found.se() or found.effect or measures.per is not None, "it has the same value on every row")
    except InputError as error:
        raise InputError(f"cannot compare {arm!r} with the control on {metric!r}: {error}") from None
    cautions = []
    if left := len(control) + len(treated) - sum(found.sizes):
        cautions.append(f"Dropped {left:,} rows in strata that lack {arm!r} or the control.")
    # The first rows nearly always settle it, which saves a pass over the rest.
    events = min(
        count
        if (count := np.count_nonzero(measures.y[rows[:10_000]])) >= FEW
        else np.count_nonzero(measures.y[rows])
        for rows in (control, treated)
    )
    if min(found.units) < FEW:
        unit = "rows" if measures.clusters is None else "clusters"
        cautions.append(f"An arm has only {min(found.units)} {unit}, so the interval is rough.")
    elif events < FEW:
        cautions.append(f"An arm has only {events} non-zero values of {metric!r}, so the interval is rough.")
    return found, cautions


def _carry_over(measures: Measures, design: Assignment, rows: np.ndarray) -> Check:
    assert design.earlier is not None
    rows = rows[design.earlier[rows] >= 0]
    was_treated = design.earlier[rows] != design.control
    present_arm = (design.arms != design.control)[None].astype(float)
    return carry_over(replace(measures, x=present_arm, strata=None), rows[~was_treated], rows[was_treated])


def _adjusters(covariates: Covariates, rows: int, notes: list[str]) -> np.ndarray | None:
    """The covariates as a matrix. A gap is filled, since dropping its row would undo the randomisation."""
    filled = dict(covariates)
    for name, column in covariates.items():
        if has_gaps(column):
            known = present(column)
            require(known.any(), f"covariate {name!r} has no values")
            if not isinstance(column, Labels):
                filled[name] = np.where(known, column, column[known].mean())
            treatment = "a level of their own" if isinstance(column, Labels) else "its mean"
            notes.append(f"Kept {rows - known.sum():,} rows with no {name!r}, giving them {treatment}.")
    if len(filled) == 1 and isinstance(only := next(iter(filled.values())), np.ndarray):
        return only[None]
    return design_matrix(filled, rows)[1:] if filled else None


def _capped(
    rows: Measures, usable: np.ndarray | slice, quantile: float, metric: str, notes: list[str]
) -> Measures:
    require(0.5 < quantile < 1, f"winsorize is a quantile between 0.5 and 1, such as 0.999, not {quantile}")
    y = rows.y[usable]
    cap, floor = np.quantile(y, quantile), y.min()
    above = np.count_nonzero(y > cap)
    share = np.count_nonzero(y > floor) / len(y)
    require(
        cap > floor and (not above or 2 * above < share * len(y)),
        f"capping {metric!r} at its {quantile:g} quantile, {number(cap)}, would erase the metric: only "
        f"{share:.2%} of rows are above {number(floor)}. Use {1 - share / 10:.6g} or more, or no cap",
    )
    notes.append(
        f"Capped {above:,} values of {metric!r} at {number(cap)}; the effect is on the capped metric."
    )
    if rows.per is None:
        return replace(rows, y=np.minimum(rows.y, cap))
    # Both sides shrink together, so that a capped row keeps its own ratio.
    over = (rows.y > cap) & np.isfinite(rows.y)
    scale = np.divide(cap, rows.y, out=np.ones(len(over)), where=over)
    return replace(rows, y=rows.y * scale, per=rows.per * scale)
