"""What the bandit has earned over the baseline offer, and whether to ramp it up."""

from typing import Any

from offerpilot.errors import InputError
from offerpilot.impact.common.arguments import analysis
from offerpilot.impact.common.columns import require
from offerpilot.impact.common.inference import Estimate, direction
from offerpilot.impact.common.periods import DAY
from offerpilot.impact.common.result import Exhibit, Result, conclude, describe, failed, rows_used
from offerpilot.impact.common.subgroups import subgroups
from offerpilot.impact.experiments.comparisons import (
    ALWAYS_VALID,
    PLANNED_SIZE,
    check_planned_size,
    lift_text,
)
from offerpilot.impact.rollouts.earnings import Earnings, compared, realised_ppp
from offerpilot.impact.rollouts.groups import by_group, field_column
from offerpilot.impact.rollouts.horizon import LASTING_ARMS, follow
from offerpilot.impact.rollouts.prices import baseline_offers
from offerpilot.impact.rollouts.sessions import Sessions
from offerpilot.progress import progress
from offerpilot.reports import Check
from offerpilot.tables import Source, open_table
from offerpilot.text import number

MIN_BUYERS = 20
PLANNED_FLIGHTS = 500
ROUNDING = 1e-9
COLUMNS = ("outcome", "control_mean", "treated_mean", "effect", "low", "high", "lift")


@analysis
def rollout(
    source: Source,
    *,
    floor: float | None = None,
    tolerance: float = 0.0,
    planned_size: int | None = None,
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
    column = field_column(table, by) if by else None
    sessions = Sessions.read(table, column, timed=bool(days))
    noun, notes, offers = sessions.noun, list(sessions.notes), baseline_offers(sessions)
    baseline = f"the baseline offer {' or '.join(offers)}".strip()
    looks = planned_size or (PLANNED_FLIGHTS if noun == "flight" else PLANNED_SIZE)
    with progress("Comparing the arms"):
        earned = Earnings(sessions, looks, notes)
    comparisons, checks, buyers = list(earned.comparisons), list(earned.checks), earned.buyers
    paragraphs = [earned.sentence("In the sessions themselves" if days else "So far", baseline)]
    details: dict[str, Any] = {}
    exhibits, followed = [], None
    if days:
        followed, looks = follow(sessions, days, spending), planned_size or PLANNED_SIZE
        checks, notes, buyers = checks + followed.checks, notes + followed.notes, followed.buyers
        comparisons.insert(
            0, compared(f"revenue per member over {days:g} days", followed.compare, followed.whole, looks)
        )
        details["horizon"], text, exhibit = followed.reading(looks)
        paragraphs, exhibits = [text, *paragraphs], [exhibit]

    first, realised = comparisons[0], realised_ppp(sessions)
    found = Estimate(*(first[key] for key in Estimate.__annotations__))
    under = floor is not None and realised < floor * (1 - ROUNDING)
    allowed_loss = tolerance * abs(first["control_mean"])
    advice, why = _advise(found, checks, buyers, allowed_loss, under, "member" if days else noun)
    if floor is not None:
        paragraphs.append(
            f"The bandit's realised PPP is {number(realised)}, against a floor of {number(floor)}."
        )
        if earned.ppp["control"] < floor:
            notes.append(
                "The control is under the floor, so it earns its revenue at prices the bandit may not offer."
            )
    if by and column:
        groups = subgroups(sessions.columns.labels[column], by)
        details["by"], text, tables = by_group(
            sessions, followed or earned.y, groups, by, first["outcome"], looks, not failed(checks), notes
        )
        paragraphs, exhibits = [*paragraphs, text], exhibits + tables
    effect = f"{describe(found, 'the bandit', first['outcome'])}{lift_text(first)} {ALWAYS_VALID}"
    stages = [{**stage, "share": f"{stage['share'] * 100:.4g}% on the bandit"} for stage in earned.stages]
    return conclude(
        "rollout",
        f"Rollout: the bandit against {baseline}",
        found,
        answer=f"{advice.capitalize()}: {f'over {days:g} days, ' if days else ''}{why}",
        detail="\n\n".join(filter(None, [effect, *paragraphs])),
        about={
            "Data": rows_used(table.origin, sessions.columns.rows, earned.sessions),
            "Unit compared": noun,
        },
        checks=checks,
        notes=notes,
        details={
            "recommendation": advice,
            "unit": noun,
            "baseline_offer": offers[0] if offers else None,
            "extra_revenue": earned.total("revenue"),
            "extra_margin": earned.total("margin"),
            "comparisons": comparisons,
            "ppp": earned.ppp,
            "realised_ppp": realised,
            "stages": earned.stages,
            **details,
            "rows": sessions.columns.rows,
            "dropped_rows": sessions.columns.rows - earned.sessions,
        },
        exhibits=[
            *exhibits,
            earned.exhibit(),
            Exhibit("Both arms, compared within stages", comparisons, COLUMNS),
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


def _advise(
    found: Estimate, checks: list[Check], buyers: list[int], allowed_loss: float, under_floor: bool, noun: str
) -> tuple[str, str]:
    """`buyers` counts each arm's units with a sale, control first."""
    if faults := failed(checks):
        if faults[0].name == LASTING_ARMS:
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
