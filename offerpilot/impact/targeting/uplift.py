"""Who responds: the two-model uplift estimate, learnt from an experiment."""

from functools import partial
from os import PathLike

import numpy as np

from offerpilot.errors import InputError
from offerpilot.impact.common.arguments import Names, analysis, as_names
from offerpilot.impact.common.columns import (
    complete_rows,
    dropped_notes,
    find_level,
    listing,
    read_with_covariates,
    require,
    require_complete,
    write_scores,
)
from offerpilot.impact.common.design import Covariates, Design
from offerpilot.impact.common.inference import ALARM, Estimate, gap_between, p_text
from offerpilot.impact.common.result import Exhibit, Result, conclude, describe, rows_used
from offerpilot.impact.experiments.comparisons import sample_ratio
from offerpilot.impact.targeting import plots
from offerpilot.impact.targeting.qini import TENTHS, decile_rows, deciles, difference, normalised_area, qini
from offerpilot.reports import Check
from offerpilot.tables import Labels, Source, open_table
from offerpilot.text import number

CURVE_POINTS = 200


@analysis
def uplift(
    source: Source,
    *,
    group: str,
    control: object,
    outcome: str,
    covariates: Names = (),
    categorical: Names = (),
    treated: object = None,
    score: str | None = None,
    out: str | PathLike[str] | None = None,
    id: str | None = None,
    seed: int = 0,
) -> Result:
    """Score each member by the effect on them, and judge the scores on members the models did not see.

    The headline is the average effect. `treated` picks the arm if there are several. `score` names
    a column of your own scores to judge instead. `out` receives a score for every row, in the test or
    not, beside the `id` column. Assumes randomised arms, and covariates fixed before the test.
    """
    require(covariates or categorical or score, "name the covariates, or a column of scores")
    require(not (score and out), "out is for the fitted scores, and score replaces those")
    require(seed >= 0, "seed cannot be negative")
    numbers = [outcome, *filter(None, [score])]
    table = open_table(source)
    columns, known = read_with_covariates(
        table, as_names(covariates, table.has), as_names(categorical, table.has), numbers, [group], control
    )
    arms = columns.labels[group]
    base = find_level(arms.levels, control, group)
    others = [level for code, level in enumerate(arms.levels) if code != base]
    require(
        treated is not None or len(others) == 1,
        f"choose the treated arm with --treated, from {listing(others) or 'none'}",
    )
    arm = find_level(arms.levels, others[0] if treated is None else treated, group)
    require(arm != base, "the treated arm cannot be the control")
    needed: Covariates = {group: arms, **{name: columns.numbers[name] for name in numbers}}
    keep, lost = complete_rows(needed)
    notes = dropped_notes(lost, columns.rows)
    require_complete(
        needed, keep, {f"rows of {arms.levels[code]!r}": arms.codes == code for code in (base, arm)}
    )
    rows = np.arange(columns.rows)[keep]
    rows = rows[np.isin(arms.codes[rows], (base, arm))]
    if elsewhere := columns.rows - sum(lost.values()) - len(rows):
        notes.append(f"Left out {elsewhere:,} rows in other arms.")
    on, y = arms.codes[rows] == arm, columns.numbers[outcome][rows]
    overall = difference(on, y)
    if not overall or not np.ptp(y):
        raise InputError(f"each arm needs at least two rows, and {outcome!r} must vary")
    tested = _among(known, rows)
    checks = [_randomised({**tested, **({score: columns.numbers[score][rows]} if score else {})}, on)]
    if score:
        held_out = columns.numbers[score][rows]
    else:
        from offerpilot.impact.targeting.t_learner import TLearner

        models = TLearner(tested, on, y, seed)
        held_out = models.held_out
        if out:
            scores, everyone = np.empty(columns.rows), np.arange(columns.rows)
            rest = np.delete(everyone, rows)
            scores[rows], scores[rest] = models.scores(), models.predict(_among(known, rest))
            write_scores(out, source, id, everyone, {"uplift": scores, "decile": deciles(scores) + 1})

    curve, tenth = qini(held_out, on, y), deciles(held_out)
    spread = _top_against_bottom(tenth, on, y)
    if spread and spread.low > 0:
        ranking = (
            f"gains {number(spread.effect)} more in {outcome} than the "
            f"rest ({spread.interval}), so targeting helps."
        )
    else:
        ranking = "shows no greater gain than the rest, so do not target on these scores."
    picked = np.unique(np.linspace(0, len(curve.members) - 1, CURVE_POINTS).round().astype(int))
    points = [{"members": curve.members[i], "gain": curve.gains[i]} for i in picked]
    area = normalised_area(curve, on, y)
    by_decile = decile_rows(tenth, held_out, on, y)
    return conclude(
        "uplift",
        f"Uplift of {arms.levels[arm]} over {arms.levels[base]}",
        overall,
        checks=checks,
        notes=notes,
        details={
            "qini_auc": area,
            "outcome": outcome,
            "qini": points,
            "deciles": by_decile,
            "top_half_less_bottom": spread and vars(spread),
            "rows": columns.rows,
            "dropped_rows": columns.rows - len(rows),
        },
        answer=f"The better-scored half of members {ranking}",
        detail=describe(overall, f"the arm {arms.levels[arm]}", f"{outcome} on average"),
        about={
            "Data": rows_used(table.origin, columns.rows, len(rows)),
            "Scores": f"column {score}" if score else "a model of each arm, judged on unseen members",
        },
        exhibits=[
            Exhibit(
                f"Qini curve (normalised area {area:.3f})", figure=partial(plots.qini_curve, points, outcome)
            ),
            Exhibit(
                "Effect by decile of score, highest first",
                by_decile,
                ("decile", "effect", "low", "high"),
                partial(plots.by_decile, by_decile, overall.effect, outcome),
            ),
        ],
        main_table=by_decile,
    )


def _among(covariates: Covariates, rows: np.ndarray) -> Covariates:
    return {name: column[rows] for name, column in covariates.items()}


def _top_against_bottom(tenth: np.ndarray, treated: np.ndarray, y: np.ndarray) -> Estimate | None:
    top, bottom = (difference(treated[half], y[half]) for half in (tenth < TENTHS // 2, tenth >= TENTHS // 2))
    return gap_between(top, bottom) if top and bottom else None


def _randomised(covariates: Covariates, treated: np.ndarray) -> Check:
    """Whether any covariate differs between the arms by more than a coin would make it."""
    Design.of(covariates)  # Refuses a category with too many levels, such as an id.
    p_values = {}
    for name, column in covariates.items():
        if isinstance(column, Labels):
            counts = np.bincount(
                2 * (column.codes + 1) + treated, minlength=2 * len(column.levels) + 2
            ).reshape(-1, 2)
            counts = counts[counts.any(1)]
            p_values[name] = sample_ratio(counts, counts.sum(0) / len(treated))[1]
        elif found := difference(treated[known := np.isfinite(column)], column[known]):
            p_values[name] = found.p_value if np.ptp(column[known]) else 1
    if not p_values:
        return Check("Randomisation", None, "No covariates were given.")
    worst = min(p_values, key=lambda name: p_values[name])
    p_value = min(p_values[worst] * len(p_values), 1)
    if p_value < ALARM:
        return Check(
            "Randomisation",
            False,
            f"The arms differ on {worst!r} ({p_text(p_value)}); uplift needs a randomised test.",
        )
    return Check(
        "Randomisation", True, f"No covariate differs between the arms beyond chance ({p_text(p_value)})."
    )
