"""What the bandit has earned over the baseline offer, and whether to ramp it up."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from offerpilot.errors import InputError
from offerpilot.impact.common import subgroups
from offerpilot.impact.common.arguments import analysis
from offerpilot.impact.common.columns import require
from offerpilot.impact.common.inference import Estimate, direction
from offerpilot.impact.common.plots import forest
from offerpilot.impact.common.result import Exhibit, Result, Rows, conclude, describe, failed, rows_used
from offerpilot.impact.experiments.comparisons import (
    ALWAYS_VALID,
    PLANNED_SIZE,
    check_planned_size,
    comparison,
    group_effect,
    interval,
    lift_text,
    sample_ratio,
    sample_ratio_check,
)
from offerpilot.impact.experiments.contrast import Contrast, Measures
from offerpilot.impact.rollouts.horizon import DAY, FollowUp, follow
from offerpilot.impact.rollouts.prices import baseline_offers, price_audit
from offerpilot.impact.rollouts.sessions import Sessions, Units
from offerpilot.progress import progress
from offerpilot.reports import Check
from offerpilot.tables import Source, Table, open_table
from offerpilot.text import number

MIN_BUYERS = 20
MAX_MIXED = 0.02  # The share of flights that a change of holdout may put in both arms of one stage.
ROUNDING = 1e-9
ARMS = ("control", "bandit")
OUTCOMES = {"group", "revenue", "quantity", "status", "offer_id", "price", "reason"}


@analysis
def rollout(
    source: Source,
    *,
    floor: float | None = None,
    tolerance: float = 0.0,
    planned_size: int = PLANNED_SIZE,
    by: str | None = None,
    horizon: str | None = None,
    spending: Source | None = None,
) -> Result:
    """The bandit's effect per member, or per flight with stock, and whether to `ramp`, `wait` or `stop`.

    The effect is on margin where sessions have a unit cost, and otherwise on revenue. Units are compared
    only within a stage, the sessions served at one treated share, so a ramp cannot pass off a change in
    demand as a lift. Intervals hold however often you look. Assumes that units do not affect each other.

    `floor` is the least acceptable PPP (an archive knows its own), and `tolerance` the share of revenue
    you would give up to hold it. `by` names a field to split the effect and the prices by. With a
    `horizon`, such as "90d", the effect is on each member's revenue for that long after their first
    offer, including any in `spending`, a table of `member_id`, `time` and `revenue`.
    """
    require(0 <= tolerance < 1, "tolerance is a share of revenue, from 0 to under 1")
    require(floor is None or floor > 0, "floor must be positive")
    require(horizon or spending is None, "spending goes with a horizon, such as 90d")
    check_planned_size(planned_size)
    days = _days(horizon) if horizon else None
    table = open_table(source)
    if floor is None and hasattr(table, "settings"):
        floor = table.settings.floor
    column = _field(table, by) if by else None
    sessions = Sessions.read(table, column, timed=bool(days))
    with progress("Comparing the arms"):
        shares, units = sessions.units()
        noun, margin, notes = sessions.noun, sessions.margin(), list(sessions.notes)
        numbers = sessions.columns.numbers
        sold = units.measures(numbers["revenue"], numbers["quantity"])
        money = {"margin": units.measures(margin)} if margin is not None else {}
        money["revenue"] = Measures(sold.y, strata=sold.strata, clusters=sold.clusters)
        rows = {
            name: _compared(f"{name} per {noun}", units.compare, each, planned_size)
            for name, each in money.items()
        }
        comparisons = list(rows.values())
        try:
            comparisons.append(prices := _compared("PPP", units.compare, sold, planned_size))
            ppp = {"control": prices["control_mean"], "bandit": prices["treated_mean"]}
        except InputError:
            notes.append("An arm has sold too little to compare its PPP.")
            ppp = dict.fromkeys(ARMS, math.nan)
        stages, used, checks = _stages(sessions, shares, units, sold.y, notes)

    offers = baseline_offers(sessions)
    baseline = f"the baseline offer {' or '.join(offers)}".strip()
    totals = {name: _total(rows.get(name, rows["revenue"])) for name in ("revenue", "margin")}
    paragraphs = [
        _earned(totals, margin is not None, baseline, "In the sessions themselves" if days else "So far")
    ]
    details: dict[str, Any] = {}
    exhibits, headline, followed = [], money[next(iter(money))], None
    buyers = [int(np.count_nonzero(sold.y[arm])) for arm in (~units.bandit, units.bandit)]
    if days:
        followed = follow(sessions, days, spending)
        headline, checks, notes = followed.whole, checks + followed.checks, notes + followed.notes
        comparisons.insert(
            0, _compared(f"revenue per member over {days:g} days", followed.compare, headline, planned_size)
        )
        details["horizon"], text, exhibit = followed.reading(planned_size)
        paragraphs, exhibits = [text, *paragraphs], [exhibit]
        buyers = [int(np.count_nonzero(headline.y[arm])) for arm in (followed.control, followed.bandit)]

    first = comparisons[0]
    found = Estimate(*(first[key] for key in ("effect", "se", "low", "high", "p_value")))
    realised = _realised_ppp(sessions)
    under = floor is not None and realised < floor * (1 - ROUNDING)
    advice, why = _advise(
        found, checks, buyers, tolerance * abs(first["control_mean"]), under, noun if not days else "member"
    )
    if floor is not None:
        paragraphs.append(
            f"The bandit's realised PPP is {number(realised)}, against a floor of {number(floor)}."
        )
        if ppp["control"] < floor:
            notes.append(
                "The control is under the floor, so it earns its revenue at prices the bandit may not offer."
            )
    if by and column:
        y = numbers["revenue"] if margin is None else margin
        details["by"], text, tables = _by_group(
            sessions, y, followed, (by, column), first["outcome"], planned_size, not failed(checks), notes
        )
        paragraphs, exhibits = [*paragraphs, text], exhibits + tables
    effect = f"{describe(found, 'the bandit', first['outcome'])}{lift_text(first)} {ALWAYS_VALID}"
    gains = [{"total": f"extra {name}", **total} for name, total in totals.items() if name in rows]
    return conclude(
        "rollout",
        f"Rollout: the bandit against {baseline}",
        found,
        answer=f"{advice.capitalize()}: {why}",
        detail="\n\n".join(filter(None, [effect, *paragraphs])),
        about={"Data": rows_used(table.origin, sessions.columns.rows, used), "Unit compared": noun},
        checks=checks,
        notes=notes,
        details={
            "recommendation": advice,
            "unit": noun,
            "baseline_offer": offers[0] if offers else None,
            "extra_revenue": totals["revenue"],
            "extra_margin": totals["margin"],
            "comparisons": comparisons,
            "ppp": ppp,
            "realised_ppp": realised,
            "stages": stages,
            **details,
            "rows": sessions.columns.rows,
            "dropped_rows": sessions.columns.rows - used,
        },
        exhibits=[
            *exhibits,
            Exhibit(
                "Earned so far",
                figure=partial(
                    forest,
                    gains,
                    [str(row["total"]) for row in gains],
                    "total",
                    "money over the baseline, in the campaign's currency",
                ),
            ),
            Exhibit(
                "Both arms, compared within stages",
                comparisons,
                ("outcome", "control_mean", "treated_mean", "effect", "low", "high", "lift"),
            ),
            Exhibit(f"Stages, with revenue per {noun}", stages),
        ],
        main_table=comparisons,
    )


def _days(horizon: object) -> float:
    from offerpilot.campaign.durations import seconds

    try:
        return seconds(str(horizon)) / DAY
    except ValueError:
        raise InputError(
            f"the horizon must be a duration of up to a year, such as 90d, not {horizon!r}"
        ) from None


def _field(table: Table, name: str) -> str:
    """An archive keeps a field that shares a name with one of its own columns under `context.NAME`."""
    column = table.column(f"context.{name}" if table.has(f"context.{name}") else name).name
    require(
        column.lower() not in OUTCOMES, f"cannot group by {name!r}: the groups must be fixed before the offer"
    )
    return column


def _compared(
    outcome: str, compare: Callable[[Measures], Contrast], measures: Measures, planned_size: int
) -> dict[str, Any]:
    try:
        found = compare(measures)
    except InputError as error:
        raise InputError(f"too early to compare the arms on {outcome}: {error}") from None
    return {"arm": "bandit", "outcome": outcome, **comparison(found, interval(found, planned_size, measures))}


def _total(row: dict[str, Any]) -> dict[str, float]:
    """What the bandit's units paid, less what they would have paid in the control."""
    return {key: row[key] * row["treated_rows"] for key in ("effect", "low", "high")}


def _earned(totals: dict[str, dict[str, float]], costed: bool, baseline: str, when: str) -> str:
    revenue, margin = (
        f"{number(total['effect'])} (95% interval {Estimate(**total, se=0, p_value=1).interval})"
        for total in totals.values()
    )
    if not costed:
        margin = "the same, as no unit cost is recorded"
    return f"{when}, against {baseline}, the extra revenue is {revenue}, and the extra margin is {margin}."


def _realised_ppp(sessions: Sessions) -> float:
    revenue, quantity = (sessions.columns.numbers[name] for name in ("revenue", "quantity"))
    sold = sessions.bandit & (quantity > 0) & np.isfinite(revenue)
    return revenue[sold].sum() / quantity[sold].sum() if sold.any() else math.nan


def _stages(
    sessions: Sessions, shares: np.ndarray, units: Units, revenue: np.ndarray, notes: list[str]
) -> tuple[Rows, int, list[Check]]:
    """A row for each stage, the number of sessions compared, and the checks of the randomisation."""
    cells, noun = 2 * units.strata + units.bandit, sessions.noun
    plural = "units" if " " in noun else f"{noun}s"
    counts, totals = (
        np.bincount(cells, values, 2 * len(shares)).reshape(-1, 2) for values in (None, revenue)
    )
    stages = []
    for share, sizes, means in zip(shares, counts, totals / np.where(counts, counts, np.nan), strict=True):
        stages.append({"share": share})
        for arm, size, mean in zip(ARMS, sizes, means, strict=True):
            stages[-1] |= {f"{arm}_{plural}": size, f"{arm}_revenue": mean}
    used = int(np.count_nonzero((counts.min(1) > 0)[units.strata][units.row]))
    if alone := len(units.row) - used:
        notes.append(f"Left out {alone:,} sessions of stages that have only one arm so far.")
    if anonymous := np.count_nonzero(
        sessions.split & ~sessions.stocked & (sessions.columns.labels["member_id"].codes < 0)
    ):
        notes.append(f"{anonymous:,} sessions have no member id, and each counts as a member.")
    p_value = sample_ratio(counts, np.column_stack([1 - shares, shares]))[1]
    held = [f"{count:,} {plural} ({arm})" for arm, count in zip(ARMS, counts.sum(0), strict=True)]
    checks = [sample_ratio_check(p_value, held, "the shares set")]
    if noun != "member":
        flights = np.bincount(units.row, sessions.stocked[units.sessions]) > 0
        mixed = np.count_nonzero(
            (np.diff(units.clusters[flights]) == 0) & (np.diff(units.strata[flights]) == 0)
        )
        text = f"{mixed:,} flights had sessions in both arms of one stage"
        sound = bool(mixed <= max(MAX_MIXED * np.count_nonzero(flights), 1))
        checks.append(
            Check("Whole flights", sound, text + ("." if sound else ", so the arms took each other's seats."))
        )
    return stages, used, checks


def _by_group(
    sessions: Sessions,
    y: np.ndarray,
    followed: FollowUp | None,
    names: tuple[str, str],
    outcome: str,
    planned_size: int,
    sound: bool,
    notes: list[str],
) -> tuple[dict[str, Any], str, list[Exhibit]]:
    """The headline's effect and the prices, in each group. `names` are the field's and its column's."""
    field, column = names
    groups = subgroups.subgroups(sessions.columns.labels[column], field)

    def measure(name: str, inside: np.ndarray) -> subgroups.GroupEffect:
        if followed:
            return group_effect(name, followed.compare(followed.whole, inside), planned_size, followed.whole)
        require((inside & sessions.split).any(), "it has no session under a split")
        units = sessions.units(inside)[1]
        measures = units.measures(y)
        return group_effect(name, units.compare(measures), planned_size, measures)

    with progress("Comparing groups"):
        effects = subgroups.each_group(groups, field, measure, notes)
        prices, price_p, price_text, exhibits = price_audit(sessions, groups, field)
    rows, (p_value, pair) = subgroups.group_rows(effects, len(effects), sound), subgroups.differ(effects)
    text = subgroups.difference_text(field, p_value, pair)
    summary = {"field": field, "p_value": p_value, "groups": rows, "price_p_value": price_p, "prices": prices}
    return summary, f"{text} {price_text}", [subgroups.group_exhibit(field, rows, outcome, text), *exhibits]


def _advise(
    found: Estimate, checks: list[Check], buyers: list[int], allowed_loss: float, under_floor: bool, noun: str
) -> tuple[str, str]:
    """`buyers` counts each arm's units with a sale, control first."""
    if faults := failed(checks):
        if faults[0].name == "Lasting arms":
            return "wait", "the control did not stay apart for long enough."
        return "stop", "the arms are not as they were set, so find the fault first."
    if found.high < -allowed_loss and buyers[0] >= MIN_BUYERS:
        return "stop", "the bandit earns less" + ", beyond your tolerance" * bool(allowed_loss) + "."
    if min(buyers) < MIN_BUYERS:
        lead = {"positive": "the bandit earns more, but ", "negative": "the bandit earns less, but "}.get(
            direction(found), ""
        )
        what = "buyers" if noun == "member" else "flights with a sale"
        return "wait", f"{lead}an arm has only {min(buyers)} {what}, and acting takes {MIN_BUYERS}."
    if under_floor:
        return "wait", "the bandit is under the floor."
    if found.low > -allowed_loss:
        return "ramp", "the bandit earns more." if found.low > 0 else "any loss is within your tolerance."
    if found.high < 0:
        return "wait", "the bandit earns less, though perhaps within your tolerance."
    return "wait", "the data does not yet settle which arm earns more."
