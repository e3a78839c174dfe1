"""Difference-in-differences."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from offerpilot.impact.columns import (
    Names,
    as_names,
    indicator,
    one_of,
    read_with_covariates,
    require,
    treated_levels,
)
from offerpilot.impact.design import design_matrix
from offerpilot.impact.fixed_effects import fixed_effects
from offerpilot.impact.inference import ALPHA, Estimate, estimate, p_text
from offerpilot.impact.panel import Panel, build_panel
from offerpilot.impact.result import Check, Result, Shown, conclude, describe
from offerpilot.impact.staggered import Staggered, staggered
from offerpilot.labels import label
from offerpilot.tables import Labels, Source, open_table
from offerpilot.text import number

NEVER = {"0", "inf", "+inf", "infinity", "never"}
FEW_UNITS = 10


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
    dated = [level for level in marks.levels if first_treated and level.lower() not in NEVER]
    panel = build_panel(
        columns,
        unit,
        time,
        outcome,
        needed={**known, **({mark: marks} if treated else {})},
        marks=dated if start is None else [label(start)],
        time_format=time_format,
    )
    notes, seen = list(panel.notes), ~np.isnan(panel.y)
    periods = len(panel.periods)
    if treated:
        on = _switched_on(
            panel, indicator(marks, treated_levels(marks.levels, mark, control)), seen, mark, notes
        )
        first = np.where(on.any(0), on.argmax(0), periods)
    else:
        first = _first_periods(panel, marks, dated, mark, notes)
    after = np.arange(periods)[:, None] >= first
    lasting = not treated or not (after & seen & ~on).any()
    on = on if treated else after & seen
    require(on.any(), f"no row is treated, going by column {mark!r}")
    # A treated unit whose first treated row is missing must not look like a cohort of its own.
    whole = seen.all(0)
    starts = np.unique(first[whole if whole.any() else seen.any(0)])
    cohorts = np.count_nonzero(starts < periods)
    if method == "auto":
        method = "cs" if lasting and (cohorts > 1 or known) else "twfe"
    require(lasting or method == "twfe", "Callaway-Sant'Anna needs units to stay treated once they are")
    require(
        method == "cs" or not known, "covariates need the Callaway-Sant'Anna method, and lasting treatment"
    )

    usable = whole & (first > 0)
    ready = lasting and len(np.unique(first[usable])) > 1
    if method == "cs":
        require(whole.any(), "no unit is seen in every period; keep a span of periods that units share")
        require(ready, "no controls are left: no unit seen throughout stays untreated while another starts")
        require(
            controls == "not-yet" or (first[usable] == periods).any(),
            "no controls are left: every unit is treated in the end. Use --controls not-yet",
        )
    study = None
    if ready:
        not_yet = controls == "not-yet" or first[usable].max() < periods
        y = panel.y if usable.all() else panel.y[:, usable]
        study = staggered(y, first[usable], _baseline(panel, known, usable), not_yet)

    exposed = int(np.count_nonzero(on.any(0)))
    fewest = min(exposed, int(np.count_nonzero((seen & ~on)[on.any(1)].any(0))))
    regression = fixed_effects(panel.y, on, pooled=fewest < FEW_UNITS)
    plain = estimate(regression.effect, regression.se, regression.units - 1)
    details: dict[str, Any] = {"estimator": method, "fixed_effects": asdict(plain)}
    checks = [_trend_check(study)]
    if study and method == "cs":
        found, used = _overall(study, notes), int(usable.sum()) * periods
        if gaps := np.count_nonzero(~whole):
            notes.append(f"Dropped {gaps:,} units that are missing from some period.")
        if always := np.count_nonzero(whole & ~usable):
            notes.append(f"Dropped {always:,} units treated from the first period, which have no before.")
        if min(study.treated, study.controls) < 3:
            checks.append(
                Check(
                    "Enough units",
                    False,
                    "Under three treated or control units cannot show their own noise; try synth.",
                )
            )
    else:
        found, used = plain, regression.rows
        if alone := int(seen.sum()) - used:
            notes.append(f"Dropped {alone:,} units seen in one period only.")
        if regression.pooled_se is not None:
            found = _few_units(plain, regression.pooled_se, regression.units, fewest, notes)
        if cohorts > 1 or not lasting:
            notes.append(
                "Units switch at different times, so fixed effects mislead if the effect changes with time."
            )
    require(found.se or found.effect, f"{outcome!r} never moves differently between units")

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
        curves={"panel": panel, "first": first, "outcome": outcome},
        reading=describe(found, f"The average effect on {outcome} in treated units"),
    )


def _switched_on(
    panel: Panel, marked: np.ndarray, seen: np.ndarray, column: str, notes: list[str]
) -> np.ndarray:
    """The treated cells, from a column that marks either those or the whole of each treated unit."""
    on = panel.spread(marked, False)
    if len(panel.marks):
        return on.any(0) & seen & (panel.times >= panel.marks[0])[:, None]
    if on.any() and not (on.any(0) & seen & ~on).any():
        require(
            len(on) == 2,
            f"column {column!r} never changes within a unit; say when treatment began with --start",
        )
        notes.append(f"Column {column!r} marks a group, taken as treated in the second period.")
        on[0] = False
    return on


def _first_periods(
    panel: Panel, marks: Labels, dated: list[str], column: str, notes: list[str]
) -> np.ndarray:
    """Each unit's first treated period, or the number of periods if it has none."""
    periods = len(panel.times)
    places = dict(zip(dated, np.searchsorted(panel.times, panel.marks), strict=True))  # NaN sorts last.
    lookup = np.array([*(places.get(level, periods) for level in marks.levels), periods], np.int32)
    cells = panel.spread(lookup[marks.codes], periods)
    first = cells.min(0)
    torn = ((cells != first) & (cells < periods)).any(0)
    require(not torn.any(), f"unit {panel.units[torn.argmax()]!r} has more than one value of {column!r}")
    if "0" in marks.levels and panel.times[0] < 0 <= panel.times[-1]:
        notes.append(f"0 in {column!r} is read as never treated, though 0 is also a time.")
    return first


def _baseline(
    panel: Panel, covariates: dict[str, np.ndarray | Labels], units: np.ndarray
) -> np.ndarray | None:
    """Covariates as they were in the first period, before treatment could move them."""
    first = {
        name: Labels(panel.spread(column.codes, -1)[0, units], column.levels)
        if isinstance(column, Labels)
        else panel.spread(column, np.nan)[0, units]
        for name, column in covariates.items()
    }
    return design_matrix(first, int(units.sum())) if first else None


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
        need = "two periods before a lasting treatment, and three complete units on each side"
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
        return asdict(estimate(*found, _df(study)))

    details["pre_trend_p"] = study.pre_trend_p
    details["averages"] = {name: row(found) for name, found in study.overall.items()}
    details["cells"] = [
        {"cohort": panel.periods[g], "period": panel.periods[t], "effect": effect, "se": se}
        for (g, t), (effect, se) in study.cells.items()
    ]
    details["event_study"] = [{"periods_after": e, **row(found)} for e, found in study.events.items()]
    return details["event_study"]
