"""Regression discontinuity, sharp and fuzzy."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from offerpilot.impact.common.arguments import analysis
from offerpilot.impact.common.columns import (
    complete_rows,
    dropped_notes,
    indicator,
    one_of,
    read_with_covariates,
    require,
    require_complete,
    treated_levels,
)
from offerpilot.impact.common.few_events import Noise, count_events
from offerpilot.impact.common.inference import ALPHA, Difference, Estimate, estimate, p_text, within_range
from offerpilot.impact.common.result import Exhibit, Result, conclude, describe, rows_used
from offerpilot.impact.discontinuity import plots
from offerpilot.impact.discontinuity.density import DensityTest, density_test
from offerpilot.impact.discontinuity.local_polynomial import (
    KERNELS,
    Limit,
    Side,
    bandwidths,
    limit,
    ratio_gradient,
)
from offerpilot.progress import progress
from offerpilot.reports import Check
from offerpilot.tables import Source, open_table
from offerpilot.text import number

FEW_VALUES = 10
ROUNDING = 1e-9
MANY_EVENTS = 500  # Within the bandwidth. A fit at the edge makes use of about a fifth of them.
STRONG_FIRST_STAGE = 10  # The usual bar for its F statistic.


@analysis
def rd(
    source: Source,
    *,
    running: str,
    outcome: str,
    cutoff: float,
    bandwidth: float | None = None,
    treatment: str | None = None,
    control: object = None,
    treated_side: str = "above",
    kernel: str = "triangular",
) -> Result:
    """The jump in `outcome` where `running` crosses `cutoff`. A row at the cutoff is on the treated side.

    `treatment` names who took it up, which makes the design fuzzy. `effect` and `se` are the local
    linear fit's; the interval and p-value are the bias-corrected ones, which keep their level.
    Assumes that nothing else changes at the cutoff, and that nobody can choose their side of it.
    """
    one_of("treated_side", treated_side, ("above", "below"))
    one_of("kernel", kernel, KERNELS)
    require(math.isfinite(cutoff), "the cutoff must be a finite number")
    require(bandwidth is None or 0 < bandwidth < math.inf, "the bandwidth must be a positive number")
    table = open_table(source)
    columns, _ = read_with_covariates(
        table, (), (), [running, outcome], [treatment] if treatment else [], control
    )
    needed: dict[str, Any] = {**columns.numbers, **columns.labels}
    keep, lost = complete_rows(needed)
    notes = dropped_notes(lost, columns.rows)
    x, y = columns.numbers[running] - cutoff, [columns.numbers[outcome]]
    if treatment:
        taken = columns.labels[treatment]
        y.append(indicator(taken, treated_levels(taken.levels, treatment, control)))
    closed = treated_side == "above"
    if lost:
        above = x >= 0 if closed else x > 0
        require_complete(
            needed, keep, {"rows above the cutoff": above, "rows below the cutoff": ~above & np.isfinite(x)}
        )
    if not closed and (level := np.count_nonzero(x == 0)):
        notes.append(
            f"{level:,} rows exactly at the cutoff count as treated; lower the cutoff if they were not."
        )

    with progress("Fitting both sides"):
        sides = _sides(x[keep], np.array([column[keep] for column in y], float), closed, kernel)
        for side in sides:
            require(len(side.distance), f"no row has {running!r} {side.name} the cutoff, {number(cutoff)}")
        require(np.ptp(y[0][keep]), f"{outcome!r} has the same value on every row")
        h, b = _choose(sides) if bandwidth is None else (bandwidth, bandwidth)
        limits = [limit(side, h, b) for side in sides]
        gap = max(side.distance[0] for side in sides)
        require(
            gap < h / 2, f"too few distinct values near the cutoff: on one side, none within {number(gap)}"
        )
        near = np.concatenate([side.y[0, : side.inside(h)] for side in sides])
        require(np.ptp(near), f"{outcome!r} has the same value on every row within {number(h)} of the cutoff")
        # Sorting shows in who is there, whether or not their outcome is known.
        everyone = x[np.isfinite(x)]
        test = density_test(
            *(_sides(everyone, np.empty((0, len(everyone))), closed, kernel) if lost else sides)
        )

    untreated, treated = limits if closed else limits[::-1]
    checks, details = [_density_check(test)], {}
    if treatment:
        stages = [within_range(stage, y[1]) for stage in _jump(untreated, treated, [1], False)]
        require(
            abs(stages[0].effect) > max(2 * stages[0].se, ROUNDING),
            f"the share with {treatment!r} does not jump at the cutoff ({stages[0].effect:+.3f}), "
            "so the cutoff reveals nothing",
        )
        checks.append(_first_stage_check(stages[0], treated_side))
        details["first_stage"] = {"conventional": vars(stages[0]), "bias_corrected": vars(stages[1])}
    conventional, corrected = _jump(untreated, treated, [0, 1] if treatment else [0], _few_events(near))
    conventional, corrected = within_range(conventional, near), within_range(corrected, near)
    if (fewest := min(side.inside(h, side.values) for side in sides)) < FEW_VALUES:
        notes.append(
            f"Only {fewest} distinct values lie within the bandwidth on one side, so the fit is rough."
        )
    found = replace(corrected, effect=conventional.effect, se=conventional.se)
    fits: dict[str, Any] = {"conventional": vars(conventional), "bias_corrected": vars(corrected)}
    inside = [side.inside(h) for side in sides]
    return conclude(
        "rd",
        f"{'Fuzzy' if treatment else 'Sharp'} regression discontinuity at {running} = {number(cutoff)}",
        found,
        answer=describe(found, "the treatment" if treatment else "crossing the cutoff", outcome),
        detail="That holds at the cutoff"
        + ", for those whom it moves into treatment" * bool(treatment)
        + f". The interval is built around the bias-corrected estimate, {number(corrected.effect)}.",
        about={
            "Data": rows_used(table.origin, columns.rows, columns.rows - sum(lost.values())),
            "Near the cutoff": f"{inside[0]:,} rows below and {inside[1]:,} above, within {number(h)}",
        },
        checks=checks,
        notes=notes,
        details={
            **fits,
            **details,
            "outcome": outcome,
            "bandwidth": h,
            "bias_bandwidth": b,
            "rows_below": inside[0],
            "rows_above": inside[1],
            "density_test": test and vars(test),
            "rows": columns.rows,
            "dropped_rows": sum(lost.values()),
        },
        exhibits=[
            Exhibit(
                "Binned means, and the fit within the bandwidth",
                figure=partial(plots.jump, sides, limits, h, cutoff, running, outcome),
            ),
            Exhibit("Rows near the cutoff", figure=partial(plots.density, sides, h, cutoff, running)),
        ],
    )


def _sides(x: np.ndarray, y: np.ndarray, closed_above: bool, kernel: str) -> tuple[Side, Side]:
    order = np.argsort(x)
    x, y = x[order], y.take(order, axis=1)
    split = np.searchsorted(x, 0, "left" if closed_above else "right")

    def side(name: str, distance: np.ndarray, rows: np.ndarray) -> Side:
        return Side(
            name, distance, np.ascontiguousarray(rows), distance[np.diff(distance, prepend=-1) > 0], kernel
        )

    return side("below", -x[:split][::-1], y[:, :split][:, ::-1]), side("above", x[split:], y[:, split:])


def _choose(sides: tuple[Side, Side]) -> tuple[float, float]:
    fewest = min(sides, key=lambda side: len(side.values))
    require(
        len(fewest.values) >= FEW_VALUES,
        f"too few distinct values near the cutoff: {len(fewest.values)} {fewest.name} it, "
        f"and choosing a bandwidth needs {FEW_VALUES}",
    )
    # Where a side's take-up does not vary, the ratio's error is not defined on it: tune for the outcome.
    if len(sides[0].y) > 1 and all(np.ptp(side.y[1]) for side in sides):
        with np.errstate(all="ignore"):
            return bandwidths(*sides)
    return bandwidths(*(replace(side, y=side.y[:1]) for side in sides))


def _few_events(y: np.ndarray) -> bool:
    enough = min(MANY_EVENTS, len(y) / 2)
    return count_events(y, enough) < enough


def _jump(untreated: Limit, treated: Limit, rows: list[int], rare: bool) -> tuple[Estimate, Estimate]:
    """The conventional and the bias-corrected jump in one row of `y`, or ratio of the jumps in two."""
    fitted, corrected = (treated.values - untreated.values)[:, rows]
    covariances = (treated.covariances + untreated.covariances)[:, rows][:, :, rows]
    gradient = ratio_gradient(fitted)
    effect = fitted[0] * gradient[0]
    errors = np.sqrt(np.maximum(covariances @ gradient @ gradient, 0))
    zero, one = (Noise.of(gradient @ side.scores[rows], side.units) for side in (untreated, treated))
    robust = Difference(effect + gradient @ (corrected - fitted), errors[1], arms=(zero, one), scarce=rare)
    return estimate(effect, errors[0]), robust.estimate()


def _density_check(test: DensityTest | None) -> Check:
    if test is None:
        return Check(
            "No bunching", None, "The running variable has too few distinct values for a density test."
        )
    if test.p_value < ALPHA:
        pile = "above" if test.statistic > 0 else "below"
        cause = f"The density jumps at the cutoff ({p_text(test.p_value)}): rows are bunching just {pile} it"
        return Check("No bunching", False, f"{cause}, a sign of manipulation.")
    return Check(
        "No bunching", True, f"The density of rows is smooth across the cutoff ({p_text(test.p_value)})."
    )


def _first_stage_check(jump: Estimate, side: str) -> Check:
    text = f"Take-up changes by {jump.effect:+.1%} on crossing to {side} the cutoff"
    if jump.effect**2 < STRONG_FIRST_STAGE * jump.se**2:
        return Check("First stage", False, f"{text}, too weak a jump to divide by.")
    return Check("First stage", True, f"{text}.")
