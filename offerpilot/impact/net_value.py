"""From an effect to money."""

import math
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import orjson

from offerpilot.errors import InputError
from offerpilot.files import read_bytes
from offerpilot.impact.common.columns import require
from offerpilot.impact.common.inference import Estimate, estimate
from offerpilot.impact.common.result import Check, Result, Rows, Shown, conclude, direction
from offerpilot.text import number

Z = estimate(0, 1).high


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
) -> Result:
    """Margin on the extra bookings, less points on every booking, less fixed costs.

    The effect on bookings per member comes from `result` (another method's, one of its comparisons,
    or a file of its JSON) or from `effect`, `low` and `high`. `baseline` is bookings per member
    without the campaign, which an `ab` result supplies. `margin` and `points` are per booking.
    """
    given = {"effect": effect, "low": low, "high": high}
    require(
        list(given.values()).count(None) == (0 if result is None else 3),
        "give a result, or else effect, low and high",
    )
    source: Mapping[str, Any] = given if result is None else _load(result)
    lift = [_number(source, key) for key in ("effect", "low", "high")]
    require(lift[1] <= lift[2], "low must not be above high")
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
    if baseline_se and lift_se:
        reach = se * (lift[2] - lift[1]) / 2 / lift_se
    found = replace(estimate(middle, reach / Z), effect=net, se=se)
    even = (baseline * charge + fixed_cost / members) / (margin - charge) if margin > charge else None
    notes = [str(warning) for warning in source.get("warnings") or ()]
    if baseline_se and charge:
        notes.append("The interval also allows for error in the baseline, which the table holds fixed.")
    trusted = source.get("verdict") != "unreliable"
    text = "The net value is only as sound as the effect behind it" + (
        "." if trusted else ", which failed a check."
    )
    return conclude(
        "value",
        "Net incremental value",
        found,
        checks=[Check("Sound effect", None if "verdict" not in source else trusted, text)],
        notes=notes,
        details={"break_even_effect": even, "cases": cases},
        shown=[Shown("At the effect and at each end of its interval", cases)],
        reading=_reading(found, even),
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
    first = loaded.get("comparisons")
    return (
        {**first[0], **loaded} if isinstance(first, list) and first and isinstance(first[0], dict) else loaded
    )


def _number(source: Mapping[str, Any], key: str) -> float:
    found: Any = source.get(key)
    require(isinstance(found, int | float) and math.isfinite(found), f"{key} must be a number, not {found!r}")
    return float(found)


def _reading(found: Estimate, even: float | None) -> str:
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
    return (
        f"The campaign's net value is {number(found.effect)} (95% interval {found.interval}). {meaning} {bar}"
    )
