"""An experiment's outcomes and covariates, made ready to compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from offerpilot.errors import InputError
from offerpilot.impact.common.columns import (
    complete_rows,
    dropped_notes,
    emptied,
    gaps,
    has_gaps,
    present,
    require,
)
from offerpilot.impact.common.design import Covariates, design_matrix
from offerpilot.impact.common.inference import ALARM, p_text
from offerpilot.impact.experiments.assignment import Assignment
from offerpilot.impact.experiments.contrast import Measures, contrast
from offerpilot.reports import Check
from offerpilot.tables import Labels, Table
from offerpilot.text import number


@dataclass(frozen=True)
class Metric:
    """One outcome. `members` lists each arm's rows that have it."""

    name: str
    measures: Measures
    columns: dict[str, np.ndarray]
    members: list[np.ndarray]
    notes: list[str]

    @classmethod
    def of(
        cls,
        name: str,
        values: Sequence[tuple[str, np.ndarray]],
        design: Assignment,
        x: np.ndarray | None,
        cap: float | None,
    ) -> Metric:
        """`values` holds the outcome's column and any denominator, each with its name."""
        y, *per = (column[design.keep] for _, column in values)
        columns = dict(zip((part for part, _ in values), (y, *per), strict=True))
        usable, missing = complete_rows(columns)
        notes = dropped_notes(missing, len(design.arms))
        measures = Measures(y, per[0] if per else None, x, design.strata, design.clusters)
        if cap is not None:
            measures = _capped(measures, usable, cap, name, notes)
        members = (
            design.members if isinstance(usable, slice) else [arm[usable[arm]] for arm in design.members]
        )
        return cls(name, measures, columns, members, notes)

    def require_rows(self, design: Assignment, arm: int) -> None:
        if len(assigned := design.members[arm]) and not len(self.members[arm]):
            raise emptied(gaps(self.columns, assigned), len(assigned), f"rows of {design.names[arm]!r}")

    def attrition(self, design: Assignment, arm: int) -> Check | None:
        """A failed check if the arm lacks the outcome more or less often than the control does."""
        pair = design.control, arm
        if all(len(self.members[each]) == len(design.members[each]) for each in pair):
            return None
        missing = np.ones(len(design.arms))
        missing[np.concatenate([self.members[each] for each in pair])] = 0
        found = contrast(
            replace(self.measures, y=missing, per=None, x=None),
            design.members[design.control],
            design.members[arm],
        )
        if (p_value := found.difference.estimate().p_value) >= ALARM:
            return None
        text = (
            f"{self.name!r} is empty for {found.treated:.1%} of {design.names[arm]!r} "
            f"and {found.control:.1%} of the control "
        )
        text += f"({p_text(p_value)}), so the rows left are not alike. If empty means none, write 0."
        return Check("Missing outcomes", False, text)


def unreadable(table: Table, metrics: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Why each metric whose cells are not all numbers cannot be read."""
    causes = {}
    for name, parts in metrics.items():
        try:
            table.read(parts)
        except InputError as error:
            causes[name] = str(error)
    return causes


def adjusters(covariates: Covariates, rows: int, notes: list[str]) -> np.ndarray | None:
    """The covariates as a matrix. A gap is filled, since dropping its row would undo the randomisation."""
    filled = dict(covariates)
    for name, column in covariates.items():
        if has_gaps(column, name):
            known = present(column)
            require(known.any(), f"covariate {name!r} has no values")
            if not isinstance(column, Labels):
                filled[name] = np.where(known, column, column[known].mean())
            treatment = "a level of their own" if isinstance(column, Labels) else "its mean"
            notes.append(f"Kept {rows - known.sum():,} rows with no {name!r}, giving them {treatment}.")
    if len(filled) == 1 and isinstance(only := next(iter(filled.values())), np.ndarray):
        return only[None]
    return design_matrix(filled, rows)[1:] if filled else None


def _capped(
    rows: Measures, usable: np.ndarray | slice, quantile: float, metric: str, notes: list[str]
) -> Measures:
    """Cap the metric at a quantile of all arms, unless that would flatten half or more of its events."""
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
