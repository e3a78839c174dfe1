"""Which units of a panel were treated, and when."""

from dataclasses import dataclass

import numpy as np

from offerpilot.impact.common.columns import require
from offerpilot.impact.panels.panel import Panel
from offerpilot.tables import Labels

NEVER = {"0", "inf", "+inf", "infinity", "never"}


@dataclass(frozen=True)
class Adoption:
    """`seen` and `on` are (periods, units). `first` is each unit's first treated period, or one past all."""

    seen: np.ndarray
    on: np.ndarray
    first: np.ndarray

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


def from_marks(panel: Panel, marked: np.ndarray, column: str, notes: list[str]) -> Adoption:
    """From a column that marks either the treated rows or the whole of each treated unit."""
    seen, on = ~np.isnan(panel.y), panel.spread(marked, False)
    if len(panel.marks):
        on = on.any(0) & seen & (panel.times >= panel.marks[0])[:, None]
    elif on.any() and not (on.any(0) & seen & ~on).any():
        require(
            len(on) == 2,
            f"column {column!r} never changes within a unit; say when treatment began with --start",
        )
        notes.append(f"Column {column!r} marks a group, taken as treated in the second period.")
        on[0] = False
    return Adoption(seen, on, np.where(on.any(0), on.argmax(0), len(on)))


def from_dates(panel: Panel, marks: Labels, column: str, notes: list[str]) -> Adoption:
    """From a column of first treated times, which the panel has read as its marks."""
    periods = len(panel.times)
    places = dict(
        zip(dated(marks), np.searchsorted(panel.times, panel.marks), strict=True)
    )  # NaN sorts last.
    lookup = np.array([*(places.get(level, periods) for level in marks.levels), periods], np.int32)
    cells = panel.spread(lookup.take(marks.codes), periods)
    first = cells.min(0)
    torn = ((cells != first) & (cells < periods)).any(0)
    require(not torn.any(), f"unit {panel.units[torn.argmax()]!r} has more than one value of {column!r}")
    if "0" in marks.levels and panel.times[0] < 0 <= panel.times[-1]:
        notes.append(f"0 in {column!r} is read as never treated, though 0 is also a time.")
    seen = ~np.isnan(panel.y)
    return Adoption(seen, seen & (np.arange(periods)[:, None] >= first), first)
