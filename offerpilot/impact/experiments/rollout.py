"""The service's own A/B test, read from its archive."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from offerpilot.errors import InputError
from offerpilot.impact.common.columns import indicator, require
from offerpilot.impact.common.inference import Estimate
from offerpilot.impact.common.result import Check, Result, Rows, Shown, conclude, describe
from offerpilot.impact.common.threads import one_blas_thread
from offerpilot.impact.experiments.comparisons import (
    ALWAYS_VALID,
    PLANNED_SIZE,
    comparison,
    lift_text,
    sample_ratio,
    sample_ratio_check,
)
from offerpilot.impact.experiments.contrast import Measures, contrast
from offerpilot.progress import progress
from offerpilot.tables import Columns, Source, open_table
from offerpilot.text import number

MIN_BUYERS = 20


@one_blas_thread
def rollout(
    source: Source, *, floor: float | None = None, tolerance: float = 0.0, planned_size: int = PLANNED_SIZE
) -> Result:
    """The bandit's effect on revenue per member, and whether to `ramp`, `wait` or `stop`.

    Members are compared only within a stage, the sessions served at one treated share, so a ramp
    cannot pass off a change in demand as a lift. Intervals hold however often you look. `floor` is
    the least acceptable PPP (an archive knows its own), and `tolerance` the share of revenue you
    would give up to hold it.
    """
    require(0 <= tolerance < 1, "tolerance is a share of revenue, from 0 to under 1")
    require(floor is None or floor > 0, "floor must be positive")
    table = open_table(source)
    if floor is None and hasattr(table, "settings"):
        floor = table.settings.floor
    columns = table.read(
        ["share", "revenue", "quantity", *["settled"] * table.has("settled")], ["group", "member_id"]
    )
    bandit = indicator(columns.labels["group"], ["bandit"])
    split, notes = _comparable(columns)
    with progress("Adding up members"):
        shares, members, groups = _by_member(columns, split, bandit)
    revenue, quantity = columns.numbers["revenue"], columns.numbers["quantity"]
    stages = _stages(shares, [members.take(rows) for rows in groups])
    counts = np.array([[row["control_members"], row["bandit_members"]] for row in stages])
    try:
        money = contrast(replace(members, per=None), groups[0], groups[1], by_precision=True)
    except InputError as error:
        raise InputError(f"too early to compare the arms: {error}") from None
    found, lift = comparison(money, planned_size)
    comparisons = [{"arm": "bandit", "outcome": "revenue per member", **lift}]
    buyers = min(int(np.count_nonzero(members.y[rows])) for rows in groups)
    ppp: dict[str, float] = dict.fromkeys(("control", "bandit"), math.nan)
    try:
        prices = contrast(members, groups[0], groups[1], by_precision=True)
    except InputError:
        notes.append("An arm has sold nothing, so it has no PPP.")
    else:
        comparisons.append({"arm": "bandit", "outcome": "PPP", **comparison(prices, planned_size)[1]})
        ppp = {"control": prices.control, "bandit": prices.treated}

    p_value = sample_ratio(counts, np.column_stack([1 - shares, shares]))[1]
    sizes = [f"{count:,} members ({name})" for name, count in zip(ppp, counts.sum(0), strict=True)]
    checks = [sample_ratio_check(p_value, sizes, "the shares set")]
    sold = bandit & (quantity > 0)
    realised = revenue[sold].sum() / quantity[sold].sum() if sold.any() else math.nan
    under = floor is not None and realised < floor * (1 - 1e-9)
    advice, why = _advise(found, checks[0], buyers, tolerance * money.control, under)
    if floor is not None:
        why += f" The bandit's realised PPP is {number(realised)}, against a floor of {number(floor)}."
        if ppp["control"] < floor:
            notes.append(
                "The control is under the floor, so it earns its revenue at prices the bandit may not offer."
            )
    reading = f"{advice.capitalize()}: {why} {describe(found, 'The effect on revenue per member')}"
    reading += f"{lift_text(lift)} {ALWAYS_VALID}"
    return conclude(
        "rollout",
        "Rollout: the bandit against the baseline offer",
        found,
        checks=checks,
        notes=notes,
        details={
            "recommendation": advice,
            "comparisons": comparisons,
            "ppp": ppp,
            "realised_ppp": realised,
            "stages": stages,
            "rows": columns.rows,
            "dropped_rows": columns.rows - int(split.sum()),
        },
        shown=[
            Shown(
                "Both arms, compared within stages",
                comparisons,
                ("outcome", "control_mean", "treated_mean", "effect", "low", "high", "lift"),
            ),
            Shown("Stages, with revenue per member", stages),
        ],
        verdict="inconclusive" if buyers < MIN_BUYERS else None,
        reading=reading,
    )


def _comparable(columns: Columns) -> tuple[np.ndarray, list[str]]:
    """The sessions that can be compared, and notes that count the rest."""
    share = columns.numbers["share"]
    split = (share > 0) & (share < 1)
    require(split.any(), "no session was served under a split; start one with, say, `offerpilot rollout 10%`")
    # Purchases are reported sooner than declines expire, so the newest finished sessions flatter both arms.
    settled = np.isfinite(columns.numbers["revenue"] + columns.numbers["quantity"])
    settled &= columns.numbers.get("settled", 1) == 1
    known = (columns.labels["group"].codes >= 0) & np.isfinite(share)
    left_out = {
        "whose arm is unknown": ~known,
        "served while everyone was in one arm": known & ~split,
        "too recent to have settled": known & split & ~settled,
    }
    notes = [f"Left out {rows.sum():,} sessions {why}." for why, rows in left_out.items() if rows.any()]
    split &= known & settled
    require(split.any(), "too early to compare the arms: no session of the split has settled yet")
    if anonymous := np.count_nonzero(split & (columns.labels["member_id"].codes < 0)):
        notes.append(f"{anonymous:,} sessions have no member id, and each counts as a member.")
    return split, notes


def _by_member(
    columns: Columns, split: np.ndarray, bandit: np.ndarray
) -> tuple[np.ndarray, Measures, list[np.ndarray]]:
    """The stages' shares, a row for each member and stage, and each arm's rows. A ramp moves some members."""
    ids = columns.labels["member_id"]
    member = np.where(ids.codes >= 0, ids.codes, len(ids.levels) + np.arange(columns.rows))[split]
    shares = np.unique(columns.numbers["share"][split])
    stage = np.searchsorted(shares, columns.numbers["share"][split])
    keys, row = np.unique((member * len(shares) + stage) * 2 + bandit[split], return_inverse=True)
    revenue, quantity = (np.bincount(row, columns.numbers[name][split]) for name in ("revenue", "quantity"))
    members = Measures(revenue, quantity, strata=keys // 2 % len(shares), clusters=keys // 2 // len(shares))
    return shares, members, [np.flatnonzero(keys % 2 == arm) for arm in (0, 1)]


def _stages(shares: np.ndarray, groups: list[Measures]) -> Rows:
    columns: dict[str, Any] = {"share": shares}
    for name, group in zip(("control", "bandit"), groups, strict=True):
        count, total = (np.bincount(group.strata, values, len(shares)) for values in (None, group.y))  # type: ignore[arg-type]
        columns[f"{name}_members"], columns[f"{name}_revenue"] = count, total / np.where(count, count, np.nan)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _advise(
    found: Estimate, split: Check, buyers: int, allowed_loss: float, under_floor: bool
) -> tuple[str, str]:
    if not split.passed:
        return "stop", "the arms are not the sizes they should be, so find the fault first."
    if buyers < MIN_BUYERS:
        return "wait", f"an arm has {buyers} buyers, and a reading needs {MIN_BUYERS}."
    if found.high < -allowed_loss:
        return "stop", "the bandit loses revenue" + " beyond your tolerance" * bool(allowed_loss) + "."
    if under_floor:
        return "wait", "the bandit is under the floor."
    if found.low > -allowed_loss:
        return "ramp", "the bandit earns more." if found.low > 0 else "any loss is within your tolerance."
    return "wait", "the data does not yet settle which arm earns more."
