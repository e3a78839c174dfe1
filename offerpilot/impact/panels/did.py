"""Difference-in-differences."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from offerpilot.impact.common.arguments import Names, analysis, as_names
from offerpilot.impact.common.columns import indicator, one_of, read_with_covariates, require, treated_levels
from offerpilot.impact.common.design import Covariates, design_matrix
from offerpilot.impact.common.few_events import Noise, scarce
from offerpilot.impact.common.inference import (
    ALPHA,
    FEW_UNITS,
    UNEVEN,
    Difference,
    Estimate,
    estimate,
    is_rate,
    p_text,
    student_rows,
    within_range,
)
from offerpilot.impact.common.result import Exhibit, Result, Rows, conclude, describe, rows_used
from offerpilot.impact.panels import plots
from offerpilot.impact.panels.adoption import Adoption, dated, from_dates, from_marks
from offerpilot.impact.panels.fixed_effects import FixedEffects, fixed_effects
from offerpilot.impact.panels.panel import Panel, build_panel
from offerpilot.impact.panels.staggered import Effect, Staggered, staggered
from offerpilot.labels import label
from offerpilot.reports import Check
from offerpilot.tables import Labels, Source, open_table
from offerpilot.text import number

MIN_UNITS = 3
FEW_GAPS, FEW_IN_COHORT = 0.25, 0.5  # The shares of a side, and of a cohort, that may be dropped for gaps.
ROUNDING = 1e-12
ESTIMATORS = {"cs": "Callaway-Sant'Anna", "twfe": "unit and period effects"}


@analysis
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

    Assumes that units are independent, and that without treatment both sides would have moved together.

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
    table = open_table(source)
    columns, known = read_with_covariates(
        table, as_names(covariates, table.has), (), [outcome], [mark, unit, time], control
    )
    marks = columns.labels[mark]
    levels = treated_levels(marks.levels, mark, control) if treated else dated(marks)

    def sides() -> dict[str, np.ndarray]:
        marked = indicator(marks, levels)
        return {"treated rows": marked, "untreated rows": ~marked & ((marks.codes >= 0) | (not treated))}

    panel = build_panel(
        columns,
        unit,
        time,
        outcome,
        needed={**known, **({mark: marks} if treated else {})},
        starts=levels if first_treated else [] if start is None else [label(start)],
        sides=sides,
        time_format=time_format,
    )
    notes = list(panel.notes)
    if treated:
        adoption = from_marks(panel, marks, indicator(marks, levels), mark, notes)
    else:
        adoption = from_dates(panel, marks, mark, notes)
    seen, on, lasting, waves = adoption.seen, adoption.on, adoption.lasting, adoption.staggered
    require(levels, f"no row is treated, going by column {mark!r}")
    require(
        (adoption.first < len(on)).any(),
        f"no row is treated: the start in {repr(mark) if first_treated else '--start'} "
        f"is after the last period, {panel.periods[-1]}",
    )
    needs = " and ".join(map(repr, [outcome, *known]))
    require(on.any(), f"no treated unit has a value of {needs} from its start on")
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
        apart = ", or the covariates tell them apart (no overlap)" * bool(known)
        require(
            study, f"no controls are left: no unit is seen untreated while another starts treatment{apart}"
        )
        require(
            controls == "not-yet" or not all_treated,
            "no controls are left: every unit is treated in the end. Use --controls not-yet",
        )

    ever, off = on.any(0), seen & ~on
    switched = ever & off.any(0)
    fewest = min(int(np.count_nonzero(switched)), int(np.count_nonzero(off[on.any(1)].any(0))))
    regression = fixed_effects(panel.y, on, pooled=fewest < FEW_UNITS)
    plain = estimate(regression.effect, regression.se, regression.units - 1)
    checks, rare = [_trend_check(study)], scarce(panel.y.ravel())
    if study and method == "cs":
        notes += remarks
        found, counted = _overall(study, rare, checks, notes), np.zeros(len(usable), bool)
        counted[usable] = study.treated | study.controls
        exposed, used = int(study.treated.sum()), int(np.count_nonzero(seen[: first.max()] & counted))
        if rest := int(np.count_nonzero(ever & usable)) - exposed - study.no_overlap:
            notes.append(
                f"{rest:,} treated units have no control left to compare with, and are not in the average."
            )
    else:
        exposed, used = int(np.count_nonzero(switched)), regression.rows
        found = _regression_effect(regression, switched, fewest, rare, checks, notes)
        if alone := int(np.count_nonzero(seen)) - used:
            notes.append(f"Dropped {alone:,} units seen in one period only.")
        if rest := int(np.count_nonzero(adoption.first < len(on))) - exposed:
            notes.append(
                f"{rest:,} treated units are not seen both before and after, so their effect is not measured."
            )
        if waves or not lasting:
            notes.append("Units switch at different times, so fixed effects mislead if the effect changes.")
    rounding = ROUNDING * abs(panel.y.flat[seen.argmax()])
    require(
        abs(found.effect) > rounding or not found.se <= rounding,
        f"{outcome!r} never moves differently between units",
    )

    found = within_range(found, panel.y)
    details: dict[str, Any] = {"estimator": method, "outcome": outcome, "fixed_effects": vars(plain)}
    events = _tables(study, panel, rare, details) if study else []
    if method == "cs":
        details["averages"]["simple"] |= vars(found)
    axis = time, outcome
    return conclude(
        "did",
        "Difference-in-differences",
        found,
        answer=describe(found, "the treatment", outcome),
        detail=(
            f"That is the average over {exposed:,} treated unit{'s' * (exposed > 1)} and "
            "the periods under treatment, beyond the change in the controls."
        ),
        about={"Data": rows_used(table.origin, columns.rows, used), "Method": ESTIMATORS[method]},
        checks=checks,
        notes=notes,
        details={
            **details,
            "treated_units": exposed,
            "rows": columns.rows,
            "dropped_rows": columns.rows - used,
        },
        exhibits=[
            Exhibit("Groups over time", figure=partial(plots.groups_over_time, panel, adoption, *axis)),
            Exhibit(
                "Event study, against the period before treatment",
                events,
                ("periods_after", "effect", "low", "high"),
                partial(plots.event_study, events, *axis) if events else None,
            ),
        ],
        main_table=events,
    )


def _comparable(adoption: Adoption) -> tuple[np.ndarray, list[str]]:
    """The units for comparing cohorts, and notes on the rest.

    A few units with gaps are dropped, which keeps the same units behind every period. Where many
    have gaps, or most of a cohort has, that would waste the panel or change who the answer is about.
    """
    seen, first = adoption.seen, adoption.first
    whole, never = seen.all(0), first == len(seen)
    before, after = (seen & ~adoption.on).any(0), adoption.on.any(0)
    usable = before & (after | never)
    notes = []
    for rows, lack in ((after & ~before, "before"), (~never & before & ~after, "after")):
        if count := np.count_nonzero(rows):
            notes.append(f"Dropped {count:,} treated units that have no outcome {lack} their start.")
    if gaps := np.count_nonzero(usable & ~whole):
        holed, sizes = (
            np.bincount(first[rows], minlength=len(seen) + 1) for rows in (usable & ~whole, usable)
        )
        few = holed[-1] <= FEW_GAPS * sizes[-1] and holed[:-1].sum() <= FEW_GAPS * sizes[:-1].sum()
        if few and (holed <= FEW_IN_COHORT * sizes).all():
            return usable & whole, [*notes, f"Dropped {gaps:,} units that are missing from some period."]
        notes.append(
            f"{gaps:,} units have gaps, so each is measured from its last "
            "untreated period, in the periods when it is seen."
        )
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


def _arms(scores: np.ndarray, controls: np.ndarray, treated: np.ndarray) -> tuple[Noise, Noise] | None:
    if not (controls.any() and treated.any()):
        return None
    return Noise.of(-scores[controls], controls.sum()), Noise.of(scores[treated], treated.sum())


def _overall(study: Staggered, rare: bool, checks: list[Check], notes: list[str]) -> Estimate:
    effect, se, _ = study.overall["simple"]
    if (fewest := _fewest(study)) < MIN_UNITS:
        checks.append(
            Check(
                "Enough units",
                False,
                "Under three treated or control units cannot show their own noise; try synth.",
            )
        )
    elif fewest < FEW_UNITS:
        notes.append(f"One side has only {fewest} units, so the interval is rough.")
    if study.no_overlap:
        notes.append(
            f"Dropped {study.no_overlap:,} treated units whose covariates are unlike all their controls'."
        )
    arms = _arms(study.scores, study.controls, study.treated)
    return Difference(effect, se, max(fewest - 1, 1), arms, rare).estimate()


def _fewest(study: Staggered) -> int:
    return int(min(study.treated.sum(), study.controls.sum()))


def _regression_effect(
    fit: FixedEffects, switched: np.ndarray, fewest: int, rare: bool, checks: list[Check], notes: list[str]
) -> Estimate:
    """A clustered error sees a side's noise only through that side's units, and with one sees none."""
    if fit.units == 2:
        checks.append(
            Check("Enough units", False, "Two units give an estimate, but no way to measure its noise.")
        )
    found = Difference(
        fit.effect, fit.se, fit.units - 1, _arms(fit.scores, ~switched & fit.used, switched), rare
    )
    if fit.pooled_se is None:
        uneven = fit.units - fewest > UNEVEN * fewest > 0
        return replace(
            found, inflation=(fewest / (fewest - 1)) ** 0.5 if uneven and fewest > 1 else 1
        ).estimate()
    se = max(fit.pooled_se, fit.se)
    notes.append(
        f"One side has only {fewest} unit{'s' * (fewest > 1)}, too few to trust the clustered se. "
        f"The interval and p-value use {number(se)}, the larger of it and an error that pools "
        "the noise of all units."
    )
    return replace(replace(found, se=se, df=max(fit.units - 2, 1), pooled=True).estimate(), se=fit.se)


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


def _tables(study: Staggered, panel: Panel, rare: bool, details: dict[str, Any]) -> Rows:
    """Add the averages, the cells and the event study to `details`, and return the last.

    Each figure is judged on the units behind it, and has no error where they or the events are too few.
    """
    controls, limit = int(study.controls.sum()), 1 if is_rate(panel.y) else np.inf
    needed = np.inf if rare else MIN_UNITS

    def error(found: Effect) -> float:
        return found.se if min(found.units, controls) >= needed else np.nan

    def rows(found: Iterable[Effect]) -> Rows:
        effect, se, units = map(np.array, zip(*found, strict=True))
        fewest = np.minimum(units, controls)
        table = student_rows(effect, np.where(fewest >= needed, se, np.nan), np.maximum(fewest - 1, 1), limit)
        return [{**row, "units": count} for row, count in zip(table, units.tolist(), strict=True)]

    names, table = panel.periods, rows([*study.overall.values(), *study.events.values()])
    details["pre_trend_p"] = study.pre_trend_p
    details["averages"] = dict(zip(study.overall, table, strict=False))
    details["cells"] = [
        {
            "cohort": names[g],
            "base": names[min(base, t - 1)],
            "period": names[t],
            "effect": found.effect,
            "se": error(found),
            "units": found.units,
        }
        for (g, base, t), found in study.cells.items()
    ]
    details["event_study"] = [
        {"periods_after": e, **row} for e, row in zip(study.events, table[len(study.overall) :], strict=True)
    ]
    return details["event_study"]
