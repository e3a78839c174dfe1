"""From an effect to money."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate
from os import PathLike
from typing import TYPE_CHECKING, Any

import orjson

from offerpilot.errors import InputError
from offerpilot.files import read_bytes
from offerpilot.impact.common.arguments import analysis
from offerpilot.impact.common.columns import listing, require
from offerpilot.impact.common.inference import Estimate, direction, estimate
from offerpilot.impact.common.result import Exhibit, Result, Rows, conclude
from offerpilot.labels import label
from offerpilot.reports import Check
from offerpilot.reports.plots import BLUE, GREY, ORANGE, new_figure
from offerpilot.text import number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Z = estimate(0, 1).high


@analysis
def value(
    result: Result | Mapping[str, Any] | str | PathLike[str] | None = None,
    *,
    members: float,
    margin: float,
    effect: float | None = None,
    low: float | None = None,
    high: float | None = None,
    baseline: float | None = None,
    points: float = 0.0,
    point_cost: float = 0.0,
    fixed_cost: float = 0.0,
    arm: object = None,
    outcome: str | None = None,
) -> Result:
    """Margin on the extra bookings, less points on every booking, less fixed costs.

    The effect on bookings per member comes from `result` (another method's, one of its comparisons,
    or a file of its JSON) or from `effect`, `low` and `high`. `baseline` is bookings per member
    without the campaign, which an `ab` result supplies. `margin` and `points` are per booking.
    `arm` and `outcome` pick among a result's comparisons; the first is taken otherwise, and named.
    Assumes that the campaign reaches members like those measured.
    """
    given = {"effect": effect, "low": low, "high": high}
    require(
        list(given.values()).count(None) == (0 if result is None else 3),
        "give a result, or else effect, low and high",
    )
    notes: list[str] = []
    source = _chosen(given if result is None else _load(result), arm, outcome, notes)
    lift = [_number(source, key) for key in ("effect", "low", "high")]
    require(lift[1] <= lift[2], "low must not be above high")
    require(result is not None or lift[1] <= lift[0] <= lift[2], "the effect must lie between low and high")
    require(0 < members < math.inf and math.isfinite(margin), "members must be positive, and margin a number")
    require(
        all(0 <= cost < math.inf for cost in (points, point_cost, fixed_cost)),
        "points and costs cannot be negative",
    )
    require(bool(points) == bool(point_cost), "points and point_cost go together")
    charge, baseline_se = points * point_cost, 0.0
    if baseline is None and "control_mean" in source:
        baseline, baseline_se = _number(source, "control_mean"), _number(source, "control_se")
    require(
        baseline is not None or not charge, "give the baseline, since points are paid on those bookings too"
    )
    baseline = baseline or 0.0
    require(0 <= baseline < math.inf or not charge, "the baseline cannot be negative")

    def ledger(extra: float) -> dict[str, float]:
        earned, paid = members * extra * margin, members * (baseline + extra) * charge
        return {
            "effect": extra,
            "margin": earned,
            "points": paid,
            "fixed": fixed_cost,
            "net": earned - paid - fixed_cost,
        }

    cases: Rows = [
        {"case": name, **ledger(extra)} for name, extra in zip(("estimate", "low", "high"), lift, strict=True)
    ]
    net, ends = cases[0]["net"], [case["net"] for case in cases[1:]]
    middle, reach = sum(ends) / 2, abs(ends[1] - ends[0]) / 2
    lift_se = _number(source, "se") if "control_se" in source else (lift[2] - lift[1]) / 2 / Z
    # A measured baseline is uncertain too, and errs against the effect: a high control mean costs twice.
    se = members * math.sqrt(
        max(((margin - charge) * lift_se) ** 2 + charge * (2 * margin - charge) * baseline_se**2, 0)
    )
    if lift_se:  # What the baseline adds to the error, or takes from it, at the interval's own level.
        reach = se * (lift[2] - lift[1]) / 2 / lift_se
    found = replace(estimate(middle, reach / Z), effect=net, se=se)
    even = (baseline * charge + fixed_cost / members) / (margin - charge) if margin > charge else None
    notes += [str(warning) for warning in source.get("warnings") or ()]
    if baseline_se and charge:
        notes.append("The interval also allows for error in the baseline, which the table holds fixed.")
    subject = (
        f"the effect of {source['arm']} on {source['outcome']}" if "arm" in source else "the effect given"
    )
    if "arm" not in source and "method" in source:
        subject = f"the effect on {source.get('outcome', 'the outcome')} from {source['method']}"
    return conclude(
        "value",
        "Net incremental value",
        found,
        answer=(
            f"The campaign's net value is {number(found.effect)} (95% "
            f"interval {found.interval}), from {subject}."
        ),
        detail=_detail(found, even),
        about={
            "Effect priced": f"{subject}, {number(lift[0])} a member ({number(lift[1])} to {number(lift[2])})"
        },
        checks=[_soundness(source)],
        notes=notes,
        details={
            "arm": source.get("arm"),
            "outcome": source.get("outcome"),
            "break_even_effect": even,
            "cases": cases,
        },
        exhibits=[
            Exhibit("From margin to net value", figure=partial(_waterfall, cases[0], found)),
            Exhibit("At the effect and at each end of its interval", cases),
        ],
        main_table=cases,
    )


def _load(result: Result | Mapping[str, Any] | str | PathLike[str]) -> Mapping[str, Any]:
    if isinstance(result, str | PathLike):
        try:
            loaded = orjson.loads(read_bytes(result))
        except orjson.JSONDecodeError as error:
            raise InputError(
                f"{result} is not the output of `offerpilot impact ... --json`: {error}"
            ) from None
    else:
        loaded = result.to_dict() if isinstance(result, Result) else result
    require(isinstance(loaded, Mapping), "the result must be a JSON object")
    require(
        loaded.get("method") != "power",
        "a power plan holds no measured effect; run the test and give its result",
    )
    require(
        loaded.get("method") != "value", "this result is already money; give the one that measured the effect"
    )
    return loaded


def _chosen(
    result: Mapping[str, Any], arm: object, outcome: str | None, notes: list[str]
) -> Mapping[str, Any]:
    """The result, seen through the comparison that is to be priced."""
    rows = result.get("comparisons")
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        require(arm is None and outcome is None, "arm and outcome pick among the comparisons of an ab result")
        return result
    wanted = {
        key: label(name).casefold() for key, name in (("arm", arm), ("outcome", outcome)) if name is not None
    }
    fitting = [
        row for row in rows if all(str(row.get(key)).casefold() == name for key, name in wanted.items())
    ]
    names = listing([f"{row.get('arm')} on {row.get('outcome')}" for row in rows])
    require(fitting, f"the result has no such comparison; it has {names}")
    if len(fitting) > 1:
        notes.append(f"Priced the first of {names}. Choose another with --arm and --outcome.")
    return {**result, **fitting[0]}


def _soundness(source: Mapping[str, Any]) -> Check:
    """What the checks behind the effect found. One that never ran has not passed."""
    checks = [check for check in source.get("checks") or () if isinstance(check, dict)]
    if source.get("verdict") == "unreliable":
        return Check("Sound effect", False, "The effect behind this value failed a check.")
    if untested := [str(check.get("name")).lower() for check in checks if check.get("passed") is None]:
        return Check(
            "Sound effect", None, f"The effect behind this value was not tested for {' or '.join(untested)}."
        )
    if not checks:
        return Check(
            "Sound effect", None, "The effect came with no checks, and the value is only as sound as it is."
        )
    names = " and ".join(str(check.get("name")).lower() for check in checks if check["passed"])
    return Check(
        "Sound effect",
        bool(names) or None,
        f"The effect behind this value was checked for {names or 'nothing'}.",
    )


def _number(source: Mapping[str, Any], key: str) -> float:
    found: Any = source.get(key)
    require(isinstance(found, int | float) and math.isfinite(found), f"{key} must be a number, not {found!r}")
    return float(found)


def _detail(found: Estimate, even: float | None) -> str:
    meaning = {
        "positive": "It pays across the whole interval.",
        "negative": "It loses money across the whole interval.",
        "inconclusive": "It may pay or may lose money.",
    }[direction(found)]
    bar = (
        "Points cost at least the margin, so no lift can pay."
        if even is None
        else f"It breaks even at an effect of {number(even)}."
    )
    return f"{meaning} {bar}"


def _waterfall(case: Mapping[str, float], net: Estimate) -> Figure:
    steps = [case["margin"], -case["points"], -case["fixed"]]
    starts = [0, *accumulate(steps[:-1])]
    figure, axes = new_figure()
    axes.use_sticky_edges = False
    axes.bar("extra margin", steps[0], 0.6, color=BLUE, label="earned")
    axes.bar(["points", "fixed costs"], steps[1:], 0.6, starts[1:], color=ORANGE, label="paid")
    axes.bar("net", net.effect, 0.6, color=GREY, label="net value")
    axes.vlines(len(steps), net.low, net.high, color="black", label="95% interval")
    axes.axhline(0, color=GREY, linewidth=1)
    axes.set(xlabel="part of the campaign's value", ylabel="money, in the margin's currency")
    return figure
