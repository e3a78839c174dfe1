"""Units observed over time, as a matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offerpilot.impact.common.columns import complete_rows, dropped_notes, require
from offerpilot.impact.common.periods import order_periods
from offerpilot.tables import Columns, Labels

MAX_CELLS = 100_000_000
MAX_CELLS_PER_ROW = 50


@dataclass(frozen=True)
class Panel:
    """`y` is shaped (periods, units), NaN where there is no row. `marks` are the extra times asked for."""

    y: np.ndarray
    units: list[str]
    periods: list[str]
    times: np.ndarray
    marks: np.ndarray
    dropped: int
    notes: list[str]
    _keep: np.ndarray | slice
    _cells: np.ndarray

    def spread(self, column: np.ndarray, fill: object) -> np.ndarray:
        """One of the table's columns, laid out like `y`."""
        matrix = np.full(self.y.shape, fill, column.dtype)
        matrix.ravel()[self._cells] = column[self._keep]
        return matrix


def build_panel(
    columns: Columns,
    unit: str,
    time: str,
    outcome: str,
    *,
    needed: dict[str, np.ndarray | Labels] | None = None,
    marks: Sequence[str] = (),
    time_format: str | None = None,
) -> Panel:
    """Lay out the rows that have a unit, a time, an outcome and everything in `needed`."""
    periods, marked = order_periods(columns.labels[time], time, marks, time_format)
    units, values = columns.labels[unit], columns.numbers[outcome]
    keep, lost = complete_rows(
        {unit: units, time: Labels(periods.codes, []), outcome: values, **(needed or {})}
    )
    notes = dropped_notes(lost, columns.rows)
    shape = len(periods.times), len(units.levels)
    size = shape[0] * shape[1]
    require(shape[0] > 1, f"column {time!r} has one period; a before and an after are needed")
    require(
        size <= min(MAX_CELLS, max(MAX_CELLS_PER_ROW * columns.rows, 10**6)),
        f"{shape[1]:,} units by {shape[0]:,} periods is too large or too sparse a panel; use coarser periods",
    )
    cells = periods.codes[keep] * np.int64(shape[1]) + units.codes[keep]
    y = np.full(size, np.nan)
    y[cells] = values[keep]
    if size - np.count_nonzero(np.isnan(y)) < len(cells):
        period, which = divmod(int(np.bincount(cells).argmax()), shape[1])
        require(
            False,
            f"{unit} {units.levels[which]!r} has more than one row for {time} {periods.names[period]!r}; "
            "give each unit its own id, or sum its rows to one a period",
        )
    return Panel(
        y.reshape(shape),
        units.levels,
        periods.names,
        periods.times,
        marked,
        sum(lost.values()),
        notes,
        keep,
        cells,
    )
