"""Which units of a panel were treated, and when."""

from dataclasses import dataclass

import numpy as np

from offerpilot.impact.common.columns import require
from offerpilot.impact.panels.panel import Panel
from offerpilot.tables import Labels

NEVER = {"0", "inf", "+inf", "infinity", "never"}


@dataclass(frozen=True)
class Adoption:
    """`seen` and `on` are (periods, units). `first` is each unit's first treated period, or one past all.

    `unknown` marks units that left the table before anyone was treated, with nothing to say which they were.
    """

    seen: np.ndarray
    on: np.ndarray
    first: np.ndarray
    unknown: np.ndarray

    @property
    def lasting(self) -> bool:
        """Whether units stay treated once they are."""
        return not ((np.arange(len(self.on))[:, None] >= self.first) & self.seen & ~self.on).any()

    @property
    def staggered(self) -> bool:
        """Whether some unit is still seen waiting after another has begun. A missing row is not a wait."""
        return bool((self.seen & ~self.on & (self.first < len(self.on)))[self.on.any(1).argmax() :].any())


def dated(marks: Labels) -> list[str]:
    """The levels of a first-treated column that are times."""
    return [level for level in marks.levels if level.lower() not in NEVER]


def from_marks(panel: Panel, marks: Labels, marked: np.ndarray, column: str, notes: list[str]) -> Adoption:
    """From a column that marks either the treated rows or the whole of each treated unit."""
    state = panel.spread(marked.view(np.int8) - (marks.codes < 0), -1)
    periods, on, listed = len(state), state > 0, state >= 0
    ever = on.any(0)
    by_row = (ever & (state == 0)).any()
    if len(panel.starts):
        first = np.where(ever, panel.starts[0], periods)
    elif by_row or not ever.any():
        first = np.where(ever, on.argmax(0), periods)
    else:
        require(
            periods == 2,
            f"column {column!r} never changes within a unit; say when treatment began with --start",
        )
        notes.append(f"Column {column!r} marks a group, taken as treated in the second period.")
        first = np.where(ever, 1, periods)
    if len(panel.starts) or not by_row:
        on = np.arange(periods)[:, None] >= first
    seen = ~np.isnan(panel.y)
    return Adoption(seen, on & seen, first, by_row & ~ever & ~listed[first.min() :].any(0))


def from_dates(panel: Panel, marks: Labels, column: str, notes: list[str]) -> Adoption:
    """From a column of first treated times, which the panel has read as its starts."""
    periods = len(panel.times)
    places = dict(zip(dated(marks), panel.starts.tolist(), strict=True))
    lookup = np.array([*(places.get(level, periods) for level in marks.levels), periods], np.int32)
    cells = panel.spread(lookup.take(marks.codes), periods)
    first = cells.min(0)
    torn = ((cells != first) & (cells < periods)).any(0)
    require(not torn.any(), f"unit {panel.units[torn.argmax()]!r} has more than one value of {column!r}")
    if "0" in marks.levels and panel.times[0] < 0 <= panel.times[-1]:
        notes.append(f"0 in {column!r} is read as never treated, though 0 is also a time.")
    if late := [level for level, place in places.items() if place == periods]:
        notes.append(
            f"Units whose {column!r} is after the last period, such as {late[0]}, count as never treated."
        )
    seen = ~np.isnan(panel.y)
    return Adoption(seen, seen & (np.arange(periods)[:, None] >= first), first, np.zeros(len(first), bool))
