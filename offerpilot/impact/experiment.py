"""Randomised experiments, analysed by the arm that each row was assigned to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from offerpilot.errors import InputError
from offerpilot.impact.columns import (
    Names,
    as_names,
    complete_rows,
    dropped_notes,
    find_level,
    listing,
    present,
    read_with_covariates,
    require,
)
from offerpilot.impact.comparisons import (
    PLANNED_SIZE,
    comparison,
    lift_text,
    sample_ratio,
    sample_ratio_check,
)
from offerpilot.impact.contrast import Arm, Contrast, contrast
from offerpilot.impact.design import Covariates, design_matrix
from offerpilot.impact.inference import holm
from offerpilot.impact.periods import order_periods
from offerpilot.impact.result import Check, Result, Shown, conclude, describe, direction
from offerpilot.impact.switchback import blocks, carry_over
from offerpilot.progress import progress
from offerpilot.tables import Labels, Source, open_table
from offerpilot.text import number

MAX_ARMS = 100
FEW = 10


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
    split: Mapping[Any, float] | None = None,
    switchback: str | None = None,
    washout: int = 0,
    sequential: bool = False,
    planned_size: int = PLANNED_SIZE,
    time_format: str | None = None,
) -> Result:
    """Compare every arm of `group` with `control` on each outcome. The first comparison is the headline.

    An outcome written `revenue/quantity` is a ratio of sums. `winsorize` is the quantile to cap at.
    `split` gives the planned share of each arm, equal by default. `switchback` names the period
    column, and `washout` the periods to drop after each switch. `sequential` makes the intervals
    valid however often they are looked at; they are tightest near `planned_size` rows.
    """
    require(switchback or not washout, "washout needs a switchback column")
    table = open_table(source)
    metrics = {name: [name] if table.has(name) else name.split("/", 1) for name in as_names(outcome)}
    require(metrics, "name at least one outcome")
    design = [group, *filter(None, (cluster, switchback)), *as_names(strata)]
    measured = [name for parts in metrics.values() for name in parts]
    columns, known = read_with_covariates(
        table, as_names(covariates), as_names(categorical), measured, design
    )
    keep, lost = complete_rows({name: columns.labels[name] for name in design})
    notes = dropped_notes(lost, columns.rows)
    labels = {name: column[keep] for name, column in columns.labels.items()}
    names, arms = labels[group].levels, labels[group].codes
    base = find_level(names, control, group)
    require(len(names) > 1, f"column {group!r} holds only the control, {names[0]!r}")
    require(len(names) <= MAX_ARMS, f"column {group!r} has {len(names):,} arms; the limit is {MAX_ARMS}")

    clusters = labels[cluster].codes.astype(np.int64) if cluster else None
    earlier = None
    if switchback:
        periods = order_periods(labels[switchback], switchback, time_format=time_format)[0].codes
        require(periods.min() >= 0, f"column {switchback!r} has rows with no period")
        found = blocks(arms, periods, np.zeros_like(arms) if clusters is None else clusters, washout)
        clusters, earlier = found.clusters, found.earlier
    members = [np.flatnonzero(arms == code) for code in range(len(names))]
    checks, details = _check_split(names, members, clusters, split, group)
    if switchback and washout:
        members = [rows[found.settled[rows]] for rows in members]
        lost["washout"] = int((~found.settled).sum())
        notes.append(f"Dropped {lost['washout']:,} rows in the washout after a switch.")
    x = _adjusters({name: column[keep] for name, column in known.items()}, len(arms), notes)
    layers = _crossed([labels[name] for name in as_names(strata)])

    rows, estimates, unusable = [], [], np.zeros(len(arms), bool)
    with progress("Comparing arms", len(metrics)) as bar:
        for metric, parts in metrics.items():
            values = {name: columns.numbers[name][keep] for name in parts}
            usable, missing = complete_rows(values)
            remarks = dropped_notes(missing, len(arms))
            everyone = Arm(values[parts[0]], values[parts[1]] if parts[1:] else None, x, layers, clusters)
            if winsorize is not None:
                everyone = _capped(everyone, usable, winsorize, metric, remarks)
            if missing:
                unusable |= ~usable  # type: ignore[operator]
            groups = [everyone.take(index[usable[index]] if missing else index) for index in members]  # type: ignore[index]
            for code in (code for code in range(len(names)) if code != base):
                pair = groups[base], groups[code]
                try:
                    result = contrast(*pair)
                    require(_varies(*pair), "it has the same value on every row")
                except InputError as error:
                    raise InputError(
                        f"cannot compare {names[code]!r} with {names[base]!r} on {metric!r}: {error}"
                    ) from None
                headline, row = comparison(result, planned_size if sequential else None)
                cautions = [*remarks, *_cautions(result, pair, metric, names[code])]
                rows.append({"arm": names[code], "outcome": metric, **row, "warnings": cautions})
                estimates.append(headline)
            if earlier is not None and clusters is not None and len(rows) < len(names):
                known_lag = np.concatenate(members)
                known_lag = known_lag[(earlier[known_lag] >= 0) & ~unusable[known_lag]]
                lagged = (everyone.y, arms != base, earlier != base, clusters)
                checks.append(carry_over(*(column[known_lag] for column in lagged)))
            bar.update(1)

    failures = [check.text for check in checks if check.passed is False]
    own_notes = [note for row in rows for note in row["warnings"]]
    for row, each, p_value in zip(rows, estimates, holm([row["p_value"] for row in rows]), strict=True):
        row["p_holm"], row["verdict"] = p_value, "unreliable" if failures else direction(each, p_value)
        row["warnings"] = [*failures, *notes, *row["warnings"]]
    first = rows[0]
    reading = describe(estimates[0], f"The effect of {first['arm']} on {first['outcome']}", first["p_holm"])
    reading += lift_text(first)
    if len(rows) > 1:
        clear = sum(
            direction(each, row["p_holm"]) != "inconclusive"
            for row, each in zip(rows, estimates, strict=True)
        )
        reading += f" Of the {len(rows)} comparisons, {clear} stand after Holm's correction."
    if sequential:
        reading += " These intervals hold however often you look."
    shown = ("arm", "outcome", "control_mean", "effect", "se", "low", "high", "lift", "p_value", "p_holm")
    dropped = sum(lost.values()) + int(np.count_nonzero(unusable))
    return conclude(
        "ab",
        f"A/B test against {names[base]}",
        estimates[0],
        checks=checks,
        notes=list(dict.fromkeys([*notes, *own_notes])),
        details={"comparisons": rows, **details, "rows": columns.rows, "dropped_rows": dropped},
        shown=[Shown("Comparisons", rows, shown if len(rows) > 1 else shown[:-1])],
        verdict=first["verdict"],
        reading=reading,
    )


def _check_split(
    names: list[str],
    members: Sequence[np.ndarray],
    clusters: np.ndarray | None,
    split: Mapping[Any, float] | None,
    group: str,
) -> tuple[list[Check], dict[str, Any]]:
    """The sample-ratio check, on whatever was randomised: rows, or clusters."""
    counts = np.array([len(rows if clusters is None else np.unique(clusters[rows])) for rows in members])
    shares = np.zeros(len(names)) if split else np.ones(len(names))
    for arm, share in (split or {}).items():
        shares[find_level(names, arm, group)] = share
    require(
        ((shares > 0) & np.isfinite(shares)).all(),
        f"split needs a positive share for each of {listing(names)}",
    )
    statistic, p_value = sample_ratio(counts, shares / shares.sum())
    unit = "rows" if clusters is None else "clusters"
    sizes = [f"{count:,} {unit} ({name})" for name, count in zip(names, counts, strict=True)]
    advice = "" if split else " If the split was meant to be uneven, give it with --split."
    check = sample_ratio_check(p_value, sizes, "the planned split" if split else "an even split", advice)
    return [check], {
        "sample_ratio": {
            "chi_square": statistic,
            "p_value": p_value,
            unit: dict(zip(names, counts, strict=True)),
        }
    }


def _adjusters(covariates: Covariates, rows: int, notes: list[str]) -> np.ndarray | None:
    """The covariates as a matrix. A gap is filled, since dropping its row would undo the randomisation."""
    filled = dict(covariates)
    for name, column in covariates.items():
        known = present(column)
        if not known.all():
            require(known.any(), f"covariate {name!r} has no values")
            if not isinstance(column, Labels):
                filled[name] = np.where(known, column, column[known].mean())
            treatment = "a level of their own" if isinstance(column, Labels) else "its mean"
            notes.append(f"Kept {rows - known.sum():,} rows with no {name!r}, giving them {treatment}.")
    if len(filled) == 1 and isinstance(only := next(iter(filled.values())), np.ndarray):
        return only[None]
    return design_matrix(filled, rows)[1:] if filled else None


def _crossed(columns: Sequence[Labels]) -> np.ndarray | None:
    """One code for each combination of the columns' levels."""
    codes = columns[0].codes.astype(np.int64) if columns else None
    for column in columns[1:]:
        codes = np.unique(codes * len(column.levels) + column.codes, return_inverse=True)[1]  # type: ignore[operator]
    return codes


def _capped(rows: Arm, usable: np.ndarray | slice, quantile: float, metric: str, notes: list[str]) -> Arm:
    require(0.5 < quantile < 1, f"winsorize is a quantile between 0.5 and 1, such as 0.999, not {quantile}")
    y = rows.y[usable]
    cap, floor = np.quantile(y, quantile), y.min()
    above = np.count_nonzero(y > cap)
    share = np.count_nonzero(y > floor) / len(y)
    require(
        cap > floor and (not above or 2 * above < share * len(y)),
        f"capping {metric!r} at its {quantile:g} quantile, {number(cap)}, would erase the metric: only "
        f"{share:.2%} of rows are above {number(floor)}. Use {1 - share / 10:.6g} or more, or no cap",
    )
    notes.append(
        f"Capped {above:,} values of {metric!r} at {number(cap)}; the effect is on the capped metric."
    )
    if rows.per is None:
        return replace(rows, y=np.minimum(rows.y, cap))
    # Both sides shrink together, so that a capped row keeps its own ratio.
    over = (rows.y > cap) & np.isfinite(rows.y)
    scale = np.divide(cap, rows.y, out=np.ones(len(over)), where=over)
    return replace(rows, y=rows.y * scale, per=rows.per * scale)


def _varies(control: Arm, treated: Arm) -> bool:
    return control.per is not None or any((arm.y != control.y[0]).any() for arm in (control, treated))


def _cautions(found: Contrast, arms: tuple[Arm, Arm], metric: str, name: str) -> list[str]:
    cautions = []
    if left := sum(len(arm.y) for arm in arms) - sum(found.sizes):
        cautions.append(f"Dropped {left:,} rows in strata that lack {name!r} or the control.")
    if min(found.units) < FEW:
        unit = "rows" if arms[0].clusters is None else "clusters"
        cautions.append(f"An arm has only {min(found.units)} {unit}, so the interval may be too narrow.")
    elif (events := min(np.count_nonzero(arm.y != 0) for arm in arms)) < FEW:
        cautions.append(
            f"An arm has only {events} non-zero values of {metric!r}, so the interval may be too narrow."
        )
    return cautions
