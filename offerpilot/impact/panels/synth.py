"""Synthetic control (Abadie, Diamond and Hainmueller, 2010), fitted on the earlier outcomes."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import nnls

from offerpilot.impact.common.arguments import Names, analysis, as_names
from offerpilot.impact.common.columns import find_level, require
from offerpilot.impact.common.inference import ALPHA, Estimate, direction, estimate, p_text, within_range
from offerpilot.impact.common.result import Exhibit, Result, conclude, describe, rows_used
from offerpilot.impact.panels import plots
from offerpilot.impact.panels.panel import build_panel
from offerpilot.labels import label
from offerpilot.progress import progress
from offerpilot.reports import Check
from offerpilot.tables import Source, open_table
from offerpilot.text import number

MAX_PLACEBOS = 499
POOR_FIT = 3  # Times the typical donor's own error.
ROUNDING = 1e-9
MIN_WEIGHT = 1e-6
SOLVER_STEPS = 30  # For each row and column.
PERIOD_RIDGE = 1e-6  # Only enough to make the periods' weights unique.


@analysis
def synth(
    source: Source,
    *,
    unit: str,
    time: str,
    outcome: str,
    treated_unit: object,
    start: object,
    exclude: Names = (),
    time_format: str | None = None,
) -> Result:
    """The mean gap between `treated_unit` and a blend of the other units, from time `start` on.

    Each donor is then treated as a placebo. The p-value is the treated unit's rank among them by
    the ratio of later to earlier error, and `se` is the spread of their mean gaps. Assumes that the
    treatment touched no donor, and that the treated unit is no noisier than they are.
    """
    table = open_table(source)
    columns = table.read([outcome], [unit, time])
    units = columns.labels[unit]
    target = find_level(units.levels, treated_unit, unit)

    def sides() -> dict[str, np.ndarray]:
        return {
            f"rows of {units.levels[target]!r}": units.codes == target,
            "donors' rows": units.codes != target,
        }

    panel = build_panel(
        columns, unit, time, outcome, starts=[label(start)], sides=sides, time_format=time_format
    )
    name, notes = panel.units[target], list(panel.notes)
    kept = ~np.isnan(panel.y[:, target])
    if not kept.all():
        notes.append(f"Dropped {np.count_nonzero(~kept):,} periods in which {name!r} has no outcome.")
    y = panel.y[kept]
    before = int(np.count_nonzero(kept[: panel.starts[0]]))
    require(
        before >= 2,
        f"{name!r} needs at least two periods before {label(start)}, and has {before} with {outcome!r}",
    )
    require(before < len(y), f"{name!r} has no period from {label(start)} on with {outcome!r}")
    offered = np.ones(len(panel.units), bool)
    offered[
        [
            target,
            *(find_level(panel.units, other, unit) for other in as_names(exclude, panel.units.__contains__)),
        ]
    ] = False
    pool = np.flatnonzero(offered & ~np.isnan(y).any(0))
    if gaps := int(offered.sum()) - len(pool):
        notes.append(f"Dropped {gaps:,} donors that are missing from some period.")
    require(
        len(pool) >= 2,
        f"no controls are left: {len(pool)} donors have {outcome!r} in every period, and placebos need two",
    )
    # Where several blends fit equally well, the data and not the units' names decide which is found.
    pool = pool[np.lexsort(y[::-1, pool])]
    donors, actual = y[:, pool], y[:, target]

    weights = _blend(donors[:before], actual[:before])
    gap = actual - donors @ weights
    placebos = _placebos(donors, before)
    paths = np.vstack([gap, placebos])
    require(paths.any(), f"{outcome!r} is the same in every unit")
    floor = ROUNDING * np.abs(paths).max()
    errors = np.maximum(np.sqrt(np.mean(paths[:, :before] ** 2, axis=1)), floor)
    ratios = np.sqrt(np.mean(paths[:, before:] ** 2, axis=1)) / errors
    rank = int(np.count_nonzero(ratios >= ratios[0] * (1 - ROUNDING)))
    means = paths[:, before:].mean(1)
    found = estimate(means[0], math.sqrt(np.mean(means[1:] ** 2)), len(placebos))
    found = within_range(_by_rank(found, rank, ratios, errors[0], gap[before:]), y)

    if 1 / len(paths) >= ALPHA:
        notes.append(
            f"With {len(pool)} donors the p-value cannot go under {1 / len(paths):.2g}, "
            "so the interval always reaches zero."
        )
    if errors[0] == floor:
        notes.append(
            "The fit before is exact, so other blends may fit as well; more earlier periods would help."
        )
    blend = [
        {"donor": panel.units[pool[i]], "weight": weights[i]}
        for i in np.argsort(-weights)
        if weights[i] > MIN_WEIGHT
    ]
    answer = describe(found, "the treatment", f"{outcome} in {name}")
    if found.p_value < ALPHA and direction(found) == "inconclusive":
        answer = (
            f"{name} broke from its twin ({p_text(found.p_value)}), "
            f"but the data cannot tell its mean gap in {outcome}, "
        )
        answer += f"{number(found.effect)}, from none (95% interval {found.interval})."
    names, used = np.array(panel.periods)[kept].tolist(), len(y) * (len(pool) + 1)
    axis = plots.Timeline(names, before, time)
    return conclude(
        "synth",
        f"Synthetic control for {name}",
        found,
        answer=answer,
        detail=f"That is its mean gap to a blend of other units, its twin, from {names[before]} on. "
        f"Its break from its own past ranks {rank} of {len(paths)} among the placebos.",
        about={
            "Data": rows_used(table.origin, columns.rows, used),
            "Donors": f"{len(pool):,}, over {before} periods before and {len(y) - before} after",
        },
        checks=[_fit_check(errors)],
        notes=notes,
        details={
            "outcome": outcome,
            "weights": {row["donor"]: row["weight"] for row in blend},
            "rmspe_before": errors[0],
            "rmspe_ratio": ratios[0],
            "rank": rank,
            "placebos": len(placebos),
            "synthetic_did": _synthetic_did(donors, actual, before),
            "gaps": dict(zip(names, gap, strict=True)),
            "rows": columns.rows,
            "dropped_rows": columns.rows - used,
        },
        exhibits=[
            Exhibit(
                "The treated unit and its twin", figure=partial(plots.twin, actual, gap, axis, name, outcome)
            ),
            Exhibit("Gaps against the placebos", figure=partial(plots.placebos, paths, axis, name, outcome)),
            Exhibit("Donors", blend),
        ],
        main_table=blend,
    )


def _by_rank(found: Estimate, rank: int, ratios: np.ndarray, error: float, later: np.ndarray) -> Estimate:
    """The rank's p-value. If it is no evidence, the interval widens to each steady effect it allows."""
    found = replace(found, p_value=rank / len(ratios))
    if found.p_value < ALPHA or found.low <= 0 <= found.high:
        return found
    critical = np.sort(ratios)[-max(math.ceil(ALPHA * len(ratios)) - 1, 1)]
    reach = max(math.sqrt(max((critical * error) ** 2 - later.var(), 0)), abs(found.effect))
    return replace(found, low=found.effect - reach, high=found.effect + reach)


def _blend(donors: np.ndarray, target: np.ndarray, ridge: float = 0) -> np.ndarray:
    """Least-squares weights that are not negative and sum to one.

    On such weights the error is the norm of `(donors - target) @ w`, which scales with `w`. So one
    row that asks for a sum of one, and a division by the sum, give the exact answer.
    """
    misses = donors - target[:, None]
    if ridge:
        misses = np.vstack([misses, ridge * np.eye(misses.shape[1])])
    system = np.vstack([misses / (np.abs(misses).max() or 1), np.ones(misses.shape[1])])
    weights = nnls(system, np.append(np.zeros(len(misses)), 1), maxiter=SOLVER_STEPS * sum(system.shape))[0]
    return weights / weights.sum()


def _placebos(donors: np.ndarray, before: int) -> np.ndarray:
    """Each donor's gap to a blend of the others. A large pool is sampled evenly, by its earliest outcome."""
    count = donors.shape[1]
    chosen = np.linspace(0, count - 1, min(count, MAX_PLACEBOS)).round().astype(int)
    paths = []
    with progress("Fitting placebos", len(chosen)) as bar:
        for donor in chosen:
            others = np.delete(donors, donor, axis=1)
            paths.append(donors[:, donor] - others @ _blend(others[:before], donors[:before, donor]))
            bar.update(1)
    return np.array(paths)


def _synthetic_did(donors: np.ndarray, actual: np.ndarray, before: int) -> float | None:
    """A second opinion that allows a constant gap and weights periods too (Arkhangelsky and others, 2021)."""
    if max(donors.shape[1], before) > MAX_PLACEBOS:
        return None
    past, after = donors[:before], len(actual) - before
    noise = np.diff(past, axis=0).std(ddof=1)
    ridge = after**0.25 * noise * math.sqrt(before)
    units = _blend(past - past.mean(0), actual[:before] - actual[:before].mean(), ridge)
    later = donors[before:].mean(0)
    periods = _blend(
        past.T - past.mean(1), later - later.mean(), PERIOD_RIDGE * noise * math.sqrt(len(later))
    )
    gap = actual - donors @ units
    return float(gap[before:].mean() - periods @ gap[:before])


def _fit_check(errors: np.ndarray) -> Check:
    own, typical = errors[0], np.median(errors[1:])
    sizes = (
        f"by {number(own)} a period before treatment (RMSPE), against {number(typical)} for a typical placebo"
    )
    if own > POOR_FIT * typical:
        return Check(
            "Fit before treatment", False, f"The fit is poor: the best blend of donors misses {sizes}."
        )
    return Check("Fit before treatment", True, f"The twin misses {sizes}.")
