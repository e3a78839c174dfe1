"""Randomised experiments, analysed by the arm that each row was assigned to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from offerpilot.errors import InputError
from offerpilot.impact.common import subgroups
from offerpilot.impact.common.arguments import Names, analysis, as_names
from offerpilot.impact.common.columns import read_with_covariates, require
from offerpilot.impact.common.inference import ALPHA, FEW_UNITS, Estimate, direction, holm
from offerpilot.impact.common.plots import MAX_LINES, forest
from offerpilot.impact.common.result import Exhibit, Result, Rows, conclude, describe, failed, rows_used
from offerpilot.impact.common.threads import on_threads
from offerpilot.impact.experiments.assignment import Assignment, assignment
from offerpilot.impact.experiments.comparisons import (
    ALWAYS_VALID,
    PLANNED_SIZE,
    check_planned_size,
    comparison,
    group_effect,
    interval,
    lift_text,
)
from offerpilot.impact.experiments.contrast import Contrast, contrast
from offerpilot.impact.experiments.metrics import Metric, adjusters, unreadable
from offerpilot.impact.experiments.switchback import carry_over
from offerpilot.progress import progress
from offerpilot.reports import Check
from offerpilot.tables import Labels, Source, open_table
from offerpilot.text import number


@dataclass(frozen=True)
class Comparison:
    """One arm against the control, on one metric."""

    arm: str
    metric: Metric
    rows: tuple[np.ndarray, np.ndarray]
    contrast: Contrast
    estimate: Estimate
    notes: list[str]
    attrition: Check | None


@analysis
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
    split: Mapping[Any, float] | str | None = None,
    switchback: str | None = None,
    washout: int = 0,
    sequential: bool = False,
    planned_size: int = PLANNED_SIZE,
    time_format: str | None = None,
    by: str | None = None,
) -> Result:
    """Compare every arm of `group` with `control` on each outcome. The first comparison is the headline.

    Assumes that rows (or each `cluster`) were randomised, that one's arm does not affect another, and
    that `covariates` and `by` were fixed before the test.

    An outcome written `revenue/quantity` is a ratio of sums. `winsorize` is the quantile to cap at.
    `split` gives the planned share of each arm, equal by default. `switchback` names the period
    column, and `washout` the periods to drop after each switch. `sequential` makes the intervals
    valid however often they are looked at; they are tightest near `planned_size` rows.
    """
    check_planned_size(planned_size)
    require(
        winsorize is None or 0.5 < winsorize < 1,
        f"winsorize is a quantile between 0.5 and 1, such as 0.999, not {winsorize}",
    )
    table = open_table(source)
    outcome, covariates, categorical, strata = (
        as_names(names, table.has) for names in (outcome, covariates, categorical, strata)
    )
    require(outcome, "name at least one outcome")
    metrics = {name: [name] if table.has(name) else name.split("/", 1) for name in outcome}
    measured = {table.column(part).name for parts in metrics.values() for part in parts}
    require(
        not by or table.column(by).name not in {*measured, table.column(group).name},
        f"cannot group by {by!r}: the groups must be fixed before the test",
    )
    banded = [by] if by and subgroups.is_continuous(table, by) else []
    labels = [group, *filter(None, (cluster, switchback, None if banded else by)), *strata]

    def read(names: Names) -> Any:
        numbers = [part for name in names for part in metrics[name]]
        return read_with_covariates(table, covariates, categorical, numbers, labels, control, banded)

    skipped: dict[str, str] = {}
    try:
        columns, known = read(outcome)
    except InputError:
        if len(causes := unreadable(table, metrics)) in (0, len(metrics)):
            raise
        outcome = [name for name in outcome if name not in causes]
        skipped = {f"the arms on {name!r}": cause for name, cause in causes.items()}
        columns, known = read(outcome)
    design = assignment(columns, group, control, cluster, strata, switchback, washout, time_format)
    split_check, split_details = design.check_split(split, group)
    notes, looks = list(design.notes), planned_size if sequential else None
    x = adjusters({name: column[design.keep] for name, column in known.items()}, len(design.arms), notes)

    def measure(name: str) -> tuple[list[Comparison], dict[str, str]]:
        return _compare_arms(
            name, [(part, columns.numbers[part]) for part in metrics[name]], design, x, winsorize, looks
        )

    # Ratios take longest, so they start first. A regression's copies are too large to hold several at once.
    order = sorted(outcome, key=lambda name: -len(metrics[name]))
    plain = design.strata is None and design.clusters is None and (x is None or len(x) == 1)
    with progress("Comparing arms"):
        done = dict(zip(order, on_threads(measure, order, columns.rows if plain else 0), strict=True))
    found = [each for name in outcome for each in done[name][0]]
    skipped |= {what: cause for name in outcome for what, cause in done[name][1].items()}
    if not found:
        raise InputError("cannot compare {}: {}".format(*next(iter(skipped.items()))))

    checks = [split_check, *([_carry_over(found[0].metric, design)] if switchback else [])]
    rows = _rows(found, checks, notes)
    checks += filter(None, [found[0].attrition])
    notes += [f"Cannot compare {what}: {cause}." for what, cause in skipped.items()]
    notes += [note for each in found for note in each.notes]
    notes += [each.attrition.text for each in found[1:] if each.attrition]
    first, base = rows[0], design.names[design.control]
    used = _rows_behind(found)
    detail, exhibits = _detail(rows, len(skipped), sequential), _exhibits(rows, base)
    details = {
        "comparisons": rows,
        "sample_ratio": split_details,
        "rows": columns.rows,
        "dropped_rows": columns.rows - used,
    }
    if by:
        groups = subgroups.subgroups((columns.numbers if banded else columns.labels)[by][design.keep], by)
        details["by"], text, tables = _by_group(found, rows, groups, by, looks, notes)
        detail, exhibits = f"{detail}\n\n{text}", exhibits + tables
    return conclude(
        "ab",
        f"A/B test against {base}",
        found[0].estimate,
        answer=describe(found[0].estimate, f"the arm {first['arm']}", first["outcome"], first["p_holm"]),
        detail=detail,
        about={"Data": rows_used(table.origin, columns.rows, used), "Method": _method(found[0], sequential)},
        checks=checks,
        notes=notes,
        details=details,
        exhibits=exhibits,
        main_table=rows,
        verdict=first["verdict"],
    )


def _compare_arms(
    name: str,
    values: list[tuple[str, np.ndarray]],
    design: Assignment,
    x: np.ndarray | None,
    cap: float | None,
    planned_size: int | None,
) -> tuple[list[Comparison], dict[str, str]]:
    """Each arm against the control on one metric, and why any could not be compared."""
    try:
        metric = Metric.of(name, values, design, x, cap)
    except InputError as error:
        return [], {f"the arms on {name!r}": str(error)}
    found, skipped = [], {}
    for arm in (arm for arm in range(len(design.names)) if arm != design.control):
        try:
            found.append(_compare(metric, design, arm, planned_size))
        except InputError as error:
            skipped[f"{design.names[arm]!r} with the control on {name!r}"] = str(error)
    return found, skipped


def _compare(metric: Metric, design: Assignment, arm: int, planned_size: int | None) -> Comparison:
    for each in (design.control, arm):
        metric.require_rows(design, each)
    measures, name, notes = metric.measures, design.names[arm], list(metric.notes)
    rows = metric.members[design.control], metric.members[arm]
    found = contrast(measures, *rows)
    require(found.se or found.effect or measures.per is not None, "it has the same value on every row")
    if left := sum(map(len, rows)) - sum(found.sizes):
        notes.append(f"Dropped {left:,} rows in strata that lack {name!r} or the control.")
    if min(found.units) < FEW_UNITS:
        unit = "rows" if measures.clusters is None else "clusters"
        notes.append(f"An arm has only {min(found.units)} {unit}, so the interval is rough.")
    estimate = interval(found, planned_size, measures)
    return Comparison(name, metric, rows, found, estimate, notes, metric.attrition(design, arm))


def _rows(found: list[Comparison], checks: list[Check], notes: list[str]) -> Rows:
    rows = []
    for each, p_holm in zip(found, holm([each.estimate.p_value for each in found]), strict=True):
        failures = [check.text for check in failed([*checks, *filter(None, [each.attrition])])]
        rows.append(
            {
                "arm": each.arm,
                "outcome": each.metric.name,
                **comparison(each.contrast, each.estimate),
                "p_holm": p_holm,
                "verdict": "unreliable" if failures else direction(each.estimate, p_holm),
                "warnings": [*failures, *notes, *each.notes],
            }
        )
    return rows


def _rows_behind(found: list[Comparison]) -> int:
    """The rows behind the headline's metric, over all the arms that were compared on it."""
    sizes = [each.contrast.sizes for each in found if each.metric is found[0].metric]
    return max(control for control, _ in sizes) + sum(treated for _, treated in sizes)


def _detail(rows: Rows, skipped: int, sequential: bool) -> str:
    first = rows[0]
    text = (
        f"It averaged {number(first['treated_mean'])}, "
        f"against {number(first['control_mean'])} in the control."
    )
    text += lift_text(first)
    if len(rows) > 1:
        clear = sum(row["p_holm"] < ALPHA for row in rows)
        text += f" Of the {len(rows)} comparisons, {clear} stand{'s' * (clear == 1)} after Holm's correction."
    if skipped:
        text += f" {skipped} could not be made: see the notes."
    return text + f" {ALWAYS_VALID}" * sequential


def _method(found: Comparison, sequential: bool) -> str:
    measures = found.metric.measures
    name = "Fisher's exact test" if found.contrast.exact else "Welch's test"
    if measures.x is not None or measures.strata is not None or measures.clusters is not None:
        name = "Adjusted difference in means" + ", with clustered errors" * (measures.clusters is not None)
    return (
        name + ", widened for few events" * found.contrast.difference.widened + ", always valid" * sequential
    )


def _exhibits(rows: Rows, base: str) -> list[Exhibit]:
    p_value = "p_holm" if len(rows) > 1 else "p_value"
    columns = ("arm", "outcome", "control_mean", "effect", "low", "high", "lift", p_value, "verdict")
    exhibits = [Exhibit("Comparisons", rows, columns, keys=2)]
    for outcome in list(dict.fromkeys(row["outcome"] for row in rows))[:MAX_LINES]:
        own = [row for row in rows if row["outcome"] == outcome]
        figure = partial(
            forest, own, [row["arm"] for row in own], "arm", f"difference in {outcome} from {base}"
        )
        exhibits.append(Exhibit(f"Effect on {outcome}", figure=figure))
    return exhibits


def _carry_over(metric: Metric, design: Assignment) -> Check:
    assert design.earlier is not None
    rows = np.concatenate(metric.members)
    rows = rows[design.earlier[rows] >= 0]
    was_treated = design.earlier[rows] != design.control
    present_arm = (design.arms != design.control)[None].astype(float)
    return carry_over(
        replace(metric.measures, x=present_arm, strata=None), rows[~was_treated], rows[was_treated]
    )


def _by_group(
    found: list[Comparison],
    rows: Rows,
    groups: Labels,
    field: str,
    planned_size: int | None,
    notes: list[str],
) -> tuple[dict[str, Any], str, list[Exhibit]]:
    """Every comparison within each group, corrected for them all. The sentence is on the headline's."""

    def measure(each: Comparison, name: str, inside: np.ndarray) -> subgroups.GroupEffect:
        within = contrast(each.metric.measures, *(arm[inside[arm]] for arm in each.rows))
        require(within.se or within.effect, f"{each.metric.name!r} has the same value on every row")
        return group_effect(name, within, planned_size, each.metric.measures)

    effects = [subgroups.each_group(groups, field, partial(measure, each), notes) for each in found]
    table: Rows = []
    tests, texts, exhibits = [], [], []
    for row, own in zip(rows, effects, strict=True):
        key = {"arm": row["arm"], "outcome": row["outcome"]}
        lines = subgroups.group_rows(own, sum(map(len, effects)), row["verdict"] != "unreliable")
        p_value, pair = subgroups.differ(own)
        tests.append({**key, "p_value": min(p_value * len(rows), 1.0)})
        texts.append(subgroups.difference_text(field, tests[-1]["p_value"], pair))
        table += [{**key, **line} for line in lines]
        exhibits.append(subgroups.group_exhibit(field, lines, f"{row['outcome']} ({row['arm']})", texts[-1]))
    summary = {"field": field, "p_value": tests[0]["p_value"], "groups": table, "tests": tests}
    return summary, texts[0], exhibits[:MAX_LINES]
