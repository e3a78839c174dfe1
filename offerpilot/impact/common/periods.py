"""Time labels put in order, and the period that holds a given time."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pyarrow as pa

from offerpilot.columns.cells import Column
from offerpilot.columns.times import TimeReader
from offerpilot.errors import InputError
from offerpilot.tables import Labels

DAY = 86_400
MIN_DATE = 1e7  # Seconds since 1970. Smaller times count periods.
MONTHS_IN_PERIOD = (1, 3, 6, 12)
LONGEST_EVEN_PERIOD = 28 * DAY
MAX_DIGITS = 16
SHORTEST = {
    1: 365 * DAY,
    1.5: 89 * DAY,
    2: 28 * DAY,
    3: DAY,
    4: 0,
}  # Of the span that a label names, by its detail.
_PACKED = re.compile(r"((?:19|20)\d\d)(?:(0[1-9]|1[0-2])([0-3]\d)?)?")
_COUNT = re.compile(r"-?[0-9]{1,2}")  # Too short to spell a date.
_NUMBER = re.compile(r"-?[\d.]+")


@dataclass(frozen=True)
class Periods:
    """`codes` gives each row's place among the ascending `times` (-1 if missing), which are spelt `names`."""

    codes: np.ndarray
    times: np.ndarray
    names: list[str]

    def locate(self, times: np.ndarray, labels: Sequence[str], notes: list[str]) -> np.ndarray:
        """For each start of treatment, the first period that is not over by then; one past all for none.

        A period that is partly treated cannot stand for the time before. The notes say where a start
        was finer or coarser than the periods.
        """
        places = np.searchsorted(self.times, times)  # NaN sorts last.
        off_grid = np.isfinite(times) & (self.times[np.minimum(places, len(self.times) - 1)] != times)
        if off_grid.any():
            places = np.where(off_grid, np.searchsorted(_ends(self.times), times, "right"), places)
        seen = (times >= self.times[0]) & (places < len(self.times))
        if (inside := seen & off_grid).any():
            at = int(inside.argmax())
            notes.append(
                f"A start such as {labels[at]} is not one of the periods. "
                "The period that holds it or else follows it, "
                f"here {self.names[places[at]]}, counts as the first treated one, "
                "though it may be only partly treated."
            )
        if self.times[-1] > MIN_DATE:
            step, detail = np.diff(self.times).min(), _detail(self.names[0])
            for label in compress(labels, seen):
                if _detail(label) < detail and step < SHORTEST[_detail(label)]:
                    notes.append(
                        f"A start such as {label} spans several periods, and is taken as its first day."
                    )
                    break
        return places


def _detail(label: str) -> float:
    """1 for a year, 1.5 for a quarter, 2 for a month, 3 for a day and 4 for a time."""
    if packed := _PACKED.fullmatch(label):
        return packed.lastindex or 1
    return 1.5 if "q" in label.lower() else min(max(len(re.findall(r"\d+|[^\W\d_]{3,}", label)), 1), 4)


def _ends(times: np.ndarray) -> np.ndarray:
    """When each period is over. A label is its period's start, unless all are the ends of months."""
    step = np.diff(times).min()
    if np.abs(times).max() < MIN_DATE:
        return times + min(step, 1)
    even = len(times) > 2 and np.median(np.diff(times)) == step
    if (times % DAY).any() or step < LONGEST_EVEN_PERIOD:
        return times + (step if even else min(step, DAY))
    days = (times // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    counted = months.astype(int)
    width = int(np.diff(counted).min())
    if not (days == months).all():  # Dated within the month or at its end, or every four weeks.
        if even and np.ptp(days - months) > np.timedelta64(3, "D"):
            return times + step
        width = 1
    elif width not in MONTHS_IN_PERIOD or (len(times) == 2 and counted[0] % width):
        width = 1
    return (months + np.timedelta64(width, "M")).astype("datetime64[s]").astype(float)


def _unpacked(cells: list[str]) -> list[str]:
    """Dates such as 2022, 202204 and 20220402 in full, since as numbers they do not compare."""
    packed = [_PACKED.fullmatch(cell) for cell in cells]
    numbers = [found for cell, found in zip(cells, packed, strict=True) if _NUMBER.fullmatch(cell)]
    if not numbers or not all(numbers) or all(len(cell) == len("2022") for cell in cells):
        return cells
    return [
        "-".join(found.groups("01")) if found else cell for cell, found in zip(cells, packed, strict=True)
    ]


def order_periods(
    labels: Labels, column: str, others: Sequence[str] = (), time_format: str | None = None
) -> tuple[Periods, np.ndarray]:
    """A column's periods, and the times of `others` on the same scale."""
    cells = [*labels.levels, *others]
    words = [cell.lower() for cell in cells]
    if set(words) in ({"before", "after"}, {"pre", "post"}):
        read = np.array([word in ("after", "post") for word in words], float)
    elif not time_format and all(map(_COUNT.fullmatch, cells)):
        read = np.array(cells, float)
    else:
        cells = cells if time_format else _unpacked(cells)
        try:
            read = _times(cells, column, time_format)
        except InputError:
            _times(cells[: len(labels.levels)], column, time_format)
            raise InputError(
                f"the start {others[_stranger(cells, len(labels.levels), time_format)]!r} "
                "has no clear order among the periods "
                f"of {column!r}; write it as they are written, such as {labels.levels[0]!r}"
            ) from None
    own = read[: len(labels.levels)]
    known = np.flatnonzero(np.isfinite(own))
    times, first, places = np.unique(own[known], return_index=True, return_inverse=True)
    lookup = np.full(len(own) + 1, -1, np.int32)
    lookup[known] = places
    return Periods(lookup.take(labels.codes), times, [labels.levels[i] for i in known[first]]), read[
        len(own) :
    ]


def _stranger(cells: list[str], periods: int, time_format: str | None) -> int:
    """Which of the cells after the first `periods` is the first that cannot be read beside them."""

    def unreadable(index: int) -> bool:
        try:
            _times(cells[: periods + index + 1], "", time_format)
        except InputError:
            return True
        return False

    return bisect_left(range(len(cells) - periods - 1), True, key=unreadable)


def _times(cells: list[str], column: str, time_format: str | None) -> np.ndarray:
    counts = not time_format and all(cell.isdecimal() and len(cell) < MAX_DIGITS for cell in cells)
    reader = TimeReader(Column("the table", column), time_format)
    try:
        reader.add(pa.array(list(map(int, cells)), pa.int64()) if counts else pa.array(cells, pa.string()), 0)
        return reader.finish()
    except InputError as error:
        # The row it names is one of the distinct labels, not of the user's table.
        raise InputError(re.sub(r"^the table(, row \d+,|:) ", "", str(error))) from None
