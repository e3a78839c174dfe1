"""Units observed over time, as a matrix."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from offerpilot.impact.common.columns import complete_rows, dropped_notes, require, require_complete
from offerpilot.impact.common.periods import order_periods
from offerpilot.tables import Columns, Labels

MAX_CELLS = 100_000_000
MAX_CELLS_PER_ROW = 50
SMALL_CELLS = 1_000_000  # A panel this small may be as sparse as it likes.


@dataclass(frozen=True)
class Panel:
    """`y` is shaped (periods, units), NaN where there is no complete row.

    `starts` is the first treated period for each of the start times given, or one past all.
    """

    y: np.ndarray
    units: list[str]
    periods: list[str]
    times: np.ndarray
    starts: np.ndarray
    notes: list[str]
    _placed: np.ndarray | slice
    _cells: np.ndarray

    def spread(self, column: np.ndarray, fill: object) -> np.ndarray:
        """One of the table's columns, laid out like `y`. It includes rows that lack an outcome."""
        matrix = np.full(self.y.shape, fill, column.dtype)
        matrix.ravel()[self._cells] = column[self._placed]
        return matrix


def build_panel(
    columns: Columns,
    unit: str,
    time: str,
    outcome: str,
    *,
    needed: dict[str, np.ndarray | Labels] | None = None,
    starts: Sequence[str] = (),
    sides: Callable[[], Mapping[str, np.ndarray]] = dict,
    time_format: str | None = None,
) -> Panel:
    """Lay out the rows that have a unit, a time, an outcome and everything in `needed`.

    `sides` gives masks of the groups of rows that must not all be lost.
    """
    periods, marked = order_periods(columns.labels[time], time, starts, time_format)
    units, values = columns.labels[unit], columns.numbers[outcome]
    keys = {unit: units, time: Labels(periods.codes, [])}
    wanted = {**keys, outcome: values, **(needed or {})}
    keep, lost = complete_rows(wanted)
    notes = dropped_notes(lost, columns.rows)
    if lost:
        require_complete(wanted, keep, sides())
    shape = len(periods.times), len(units.levels)
    size = shape[0] * shape[1]
    require(shape[0] > 1, f"column {time!r} has one period; a before and an after are needed")
    require(
        size <= min(MAX_CELLS, max(MAX_CELLS_PER_ROW * columns.rows, SMALL_CELLS)),
        f"{shape[1]:,} units by {shape[0]:,} periods is too large or too sparse a panel; use coarser periods",
    )
    everywhere = periods.codes * np.int64(shape[1]) + units.codes
    cells = everywhere[keep]
    y = np.full(size, np.nan)
    y[cells] = values[keep]
    if size - np.count_nonzero(np.isnan(y)) < len(cells):
        period, which = divmod(int(np.bincount(cells).argmax()), shape[1])
        require(
            False,
            f"{unit} {units.levels[which]!r} has more than one row for {time} {periods.names[period]!r}; "
            "give each unit its own id, or sum its rows to one a period",
        )
    placed = keep
    if lost:  # An incomplete row counts only where there is no complete one.
        placed = np.flatnonzero(
            keep | ((periods.codes >= 0) & (units.codes >= 0) & np.isnan(y.take(everywhere, mode="clip")))
        )
    first = periods.locate(marked, starts, notes)
    return Panel(
        y.reshape(shape), units.levels, periods.names, periods.times, first, notes, placed, everywhere[placed]
    )
