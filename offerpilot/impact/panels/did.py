"""Difference-in-differences."""

from dataclasses import replace
from typing import Any

import numpy as np

from offerpilot.impact.common.columns import (
    Names,
    as_names,
    indicator,
    one_of,
    read_with_covariates,
    require,
    treated_levels,
)
from offerpilot.impact.common.design import Covariates, design_matrix
from offerpilot.impact.common.inference import ALPHA, Estimate, estimate, p_text
from offerpilot.impact.common.result import Check, Result, Shown, conclude, describe
from offerpilot.impact.common.threads import one_blas_thread
from offerpilot.impact.panels.adoption import Adoption, dated, from_dates, from_marks
from offerpilot.impact.panels.fixed_effects import fixed_effects
from offerpilot.impact.panels.panel import Panel, build_panel
from offerpilot.impact.panels.staggered import Staggered, staggered
from offerpilot.labels import label
from offerpilot.tables import Labels, Source, open_table
from offerpilot.text import number

MIN_UNITS, FEW_UNITS = 3, 10
FEW_GAPS = 0.25


@one_blas_thread
def did(
    source: Source,
    *,
    unit: str,
    time: str,
    outcome: str,
    treated: str | None = None,
    first_treated: str | None = None,
    start: object = None,
    control: object = None,
    method: str = "auto",
    controls: str = "never",
    covariates: Names = (),
    time_format: str | None = None,
) -> Result:
    """The average effect on treated units, from one row for each unit and period.

    `treated` marks the rows under treatment or, with `start`, the group treated from then on.
    `first_treated` holds each unit's first treated time: 0, empty or infinite for never.
    `method` is `twfe` (fixed effects), `cs` (Callaway-Sant'Anna) or `auto`, which takes `cs` for
    staggered adoption or covariates. `controls` is `never` or `not-yet`.
    """
    require((treated is None) != (first_treated is None), "give either treated or first_treated")
    require(start is None or treated, "start goes with treated, not with first_treated")
    one_of("method", method, ("auto", "twfe", "cs"))
    one_of("controls", controls, ("never", "not-yet"))
    mark = treated or first_treated or ""
    columns, known = read_with_covariates(
        open_table(source), as_names(covariates), (), [outcome], [mark, unit, time], control
    )
    marks = columns.labels[mark]
    panel = build_panel(
        columns,
        unit,
        time,
        outcome,
        needed={**known, **({mark: marks} if treated else {})},
        marks=dated(marks) if first_treated else [] if start is None else [label(start)],
        time_format=time_format,
    )
    notes = list(panel.notes)
    if treated:
        adoption = from_marks(
            panel, indicator(marks, treated_levels(marks.levels, mark, control)), mark, notes
        )
    else:
        adoption = from_dates(panel, marks, mark, notes)
    seen, on, lasting, waves = adoption.seen, adoption.on, adoption.lasting, adoption.staggered
    require(on.any(), f"no row is treated, going by column {mark!r}")
    if method == "auto":
        method = "cs" if lasting and (waves or known) else "twfe"
    require(lasting or method == "twfe", "Callaway-Sant'Anna needs units to stay treated once they are")
    require(
        method == "cs" or not known, "covariates need the Callaway-Sant'Anna method, and lasting treatment"
    )

    usable, remarks = _comparable(adoption)
    first = adoption.first[usable]
    all_treated = not (first == len(on)).any()
    study = None
    if lasting and usable.any():
        y = panel.y if usable.all() else panel.y[:, usable]
        study = staggered(
            y, first, _baseline(panel, known, seen, usable), controls == "not-yet" or all_treated
        )
    if method == "cs":
        require(study, "no controls are left: no unit is seen untreated while another starts treatment")
        require(
            controls == "not-yet" or not all_treated,
            "no controls are left: every unit is treated in the end. Use --controls not-yet",
        )

    exposed = int(np.count_nonzero(on.any(0)))
    fewest = min(exposed, int(np.count_nonzero((seen & ~on)[on.any(1)].any(0))))
    regression = fixed_effects(panel.y, on, pooled=fewest < FEW_UNITS)
    plain = estimate(regression.effect, regression.se, regression.units - 1)
    details: dict[str, Any] = {"estimator": method, "fixed_effects": vars(plain)}
    checks = [_trend_check(study)]
    if study and method == "cs":
        found, used = _overall(study, notes), int(np.count_nonzero(seen & usable))
        notes += remarks
        if min(study.treated, study.controls) < MIN_UNITS:
            text = "Under three treated or control units cannot show their own noise; try synth."
            checks.append(Check("Enough units", False, text))
    else:
        found, used = plain, regression.rows
        if alone := int(np.count_nonzero(seen)) - used:
            notes.append(f"Dropped {alone:,} units seen in one period only.")
        if regression.units == 2:
            checks.append(
                Check("Enough units", False, "Two units give an estimate, but no way to measure its noise.")
            )
        if regression.pooled_se is not None:
            found = _few_units(plain, regression.pooled_se, regression.units, fewest, notes)
        if waves or not lasting:
            notes.append("Units switch at different times, so fixed effects mislead if the effect changes.")
    rounding = 1e-12 * abs(panel.y.flat[seen.argmax()])
    require(
        abs(found.effect) > rounding or not found.se <= rounding,
        f"{outcome!r} never moves differently between units",
    )

    events = _tables(study, panel, details) if study else []
    name = "Callaway-Sant'Anna" if method == "cs" else "unit and period effects"
    return conclude(
        "did",
        f"Difference-in-differences ({name})",
        found,
        checks=checks,
        notes=notes,
        details={
            **details,
            "treated_units": exposed,
            "rows": columns.rows,
            "dropped_rows": columns.rows - used,
        },
        shown=[Shown("Event study, against the period before treatment", events)],
        curves={"panel": panel, "first": adoption.first, "outcome": outcome},
        reading=describe(found, f"The average effect on {outcome} in treated units"),
    )


def _comparable(adoption: Adoption) -> tuple[np.ndarray, list[str]]:
    """The units for comparing cohorts, and notes on the rest.

    A few units with gaps are dropped, which keeps the same units behind every period. Where many
    have gaps, that would waste the panel.
    """
    present, whole = adoption.seen.any(0), adoption.seen.all(0)
    usable, never = present & (adoption.first > 0), adoption.first == len(adoption.on)
    notes = []
    if always := np.count_nonzero(present & ~usable):
        notes.append(f"Dropped {always:,} units treated from the first period, which have no before.")
    if gaps := np.count_nonzero(usable & ~whole):
        if all((side & ~whole).sum() <= FEW_GAPS * side.sum() for side in (usable & never, usable & ~never)):
            return usable & whole, [*notes, f"Dropped {gaps:,} units that are missing from some period."]
        notes.append(f"{gaps:,} units have gaps, so each change is measured on the units seen at both ends.")
    return usable, notes


def _baseline(panel: Panel, covariates: Covariates, seen: np.ndarray, units: np.ndarray) -> np.ndarray | None:
    """Covariates as each unit was first seen, before treatment could move them."""
    if not covariates:
        return None
    cells = seen.argmax(0)[units], np.flatnonzero(units)
    first = {
        name: Labels(panel.spread(column.codes, -1)[cells], column.levels)
        if isinstance(column, Labels)
        else panel.spread(column, np.nan)[cells]
        for name, column in covariates.items()
    }
    return design_matrix(first, len(cells[0]))


def _df(study: Staggered) -> int:
    return max(min(study.treated, study.controls) - 1, 1)


def _overall(study: Staggered, notes: list[str]) -> Estimate:
    if (fewest := min(study.treated, study.controls)) < FEW_UNITS:
        notes.append(f"One side has only {fewest} units, so the interval may be too narrow.")
    return estimate(*study.overall["simple"], _df(study))


def _few_units(clustered: Estimate, pooled_se: float, units: int, fewest: int, notes: list[str]) -> Estimate:
    """A clustered error sees a side's noise only through that side's units, and with one sees none."""
    wider = estimate(clustered.effect, max(pooled_se, clustered.se), max(units - 2, 1))
    notes.append(
        f"One side has only {fewest} unit{'s' * (fewest > 1)}, too few to trust the clustered se. "
        f"The interval and p-value use {number(wider.se)}, the larger of it and an error that pools "
        "the noise of all units."
    )
    return replace(wider, se=clustered.se)


def _trend_check(study: Staggered | None) -> Check:
    p_value = study.pre_trend_p if study else None
    if p_value is None:
        need = "two periods before a lasting treatment, and three units on each side"
        return Check("Parallel trends", None, f"The test needs {need}.")
    if p_value < ALPHA:
        return Check(
            "Parallel trends",
            False,
            f"Pre-trends differ: the groups drifted apart before treatment ({p_text(p_value)}).",
        )
    return Check("Parallel trends", True, f"The groups moved together before treatment ({p_text(p_value)}).")


def _tables(study: Staggered, panel: Panel, details: dict[str, Any]) -> list[dict[str, Any]]:
    """Add the averages, the cells and the event study to `details`, and return the last."""

    def row(found: tuple[float, float]) -> dict[str, float]:
        measurable = min(study.treated, study.controls) >= MIN_UNITS
        return vars(estimate(found[0], found[1] if measurable else np.nan, _df(study)))

    details["pre_trend_p"] = study.pre_trend_p
    details["averages"] = {name: row(found) for name, found in study.overall.items()}
    details["cells"] = [
        {"cohort": panel.periods[g], "period": panel.periods[t], "effect": effect, "se": se}
        for (g, t), (effect, se) in study.cells.items()
    ]
    details["event_study"] = [{"periods_after": e, **row(found)} for e, found in study.events.items()]
    return details["event_study"]
