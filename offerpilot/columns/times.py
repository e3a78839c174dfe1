"""Reading cells as times: numbers that put the rows in order."""

import contextlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offerpilot.columns.cells import Column, Floats, Growing, as_text, plain, to_numpy, trimmed
from offerpilot.columns.dates import parse_dates, read_both_ways
from offerpilot.columns.numbers import as_numbers
from offerpilot.columns.period_numbers import misorders
from offerpilot.errors import InputError
from offerpilot.labels import label

MAX_SHORT_YEARS = 15
LONGEST_YEAR = 366 * 86_400
SAMPLE_ROWS = 1 << 16
_USE_DATES = "write dates like 2024-09-30, 2024-09 or 2024Q3, or give the time format"
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class TimeReader:
    """Text that is not ISO 8601 waits for the whole column, since any row may settle day against month."""

    def __init__(self, column: Column, time_format: str | None) -> None:
        self._column, self._format = column, time_format
        self._times = Growing(np.float64)
        self._waiting: dict[int, pa.Array] = {}
        self._kinds: set[str] = set()

    def add(self, cells: pa.Array, start: int) -> None:
        cells = plain(cells)
        times: Floats | None
        kind = "dates"
        if pa.types.is_date(cells.type):
            cells = cells.cast(pa.timestamp("ms"))
        if pa.types.is_timestamp(cells.type):
            times = _seconds(cells)
        elif not self._format and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
            times, kind = to_numpy(pc.cast(cells, pa.float64(), safe=False)), "numbers"
        else:
            cells = as_text(cells, self._column)
            times = None if self._format else _iso_seconds(cells)
        if times is None:
            self._waiting[start], times = cells, np.empty(len(cells))
        elif cells.null_count < len(cells):
            self._kinds.add(kind)
        self._times.extend(times)

    def finish(self) -> Floats:
        times, waiting, self._waiting = self._times.finish(), self._waiting, {}
        if waiting:
            rows = np.concatenate([start + np.arange(len(text)) for start, text in waiting.items()])
            coded = pc.dictionary_encode(pa.concat_arrays(list(waiting.values())), null_encoding="encode")
            codes = to_numpy(coded.indices)
            times[rows] = self._read_distinct(trimmed(coded.dictionary), codes, rows)[codes]
        if len(self._kinds) > 1:
            raise InputError(f"{self._column.origin}: column {self._column.name!r} mixes dates and numbers")
        if "numbers" in self._kinds and _out_of_order(times):
            row = int(np.nanargmax(times))
            cause = f"looks like a date whose digits are not in the order of time; {_USE_DATES}"
            raise self._column.refuse(row, label(times[row]), cause)
        return times

    def _read_distinct(self, text: pa.Array, codes: np.ndarray, rows: np.ndarray) -> Floats:
        present = to_numpy(text.is_valid())

        def refuse(bad: np.ndarray, cause: str) -> InputError:
            index = int(np.argmax(bad & present))
            return self._column.refuse(int(rows[np.argmax(codes == index)]), text[index].as_py(), cause)

        if self._format:
            times = parse_dates(text, [self._format])
            if np.isnan(times[present]).any():
                raise refuse(np.isnan(times), f"does not fit the time format {self._format!r}")
            return times
        if not present.any():
            return np.full(len(text), np.nan)
        numbers = _counts(text, self._column)
        self._kinds.add("dates" if numbers is None else "numbers")
        if numbers is not None:
            return numbers
        readings = read_both_ways(text)
        whole = [times for times in readings if not np.isnan(times[present]).any()]
        if not whole:
            best = min(readings, key=lambda times: np.isnan(times).sum())
            raise refuse(np.isnan(best), "has no clear order in time; use numbers or dates like 2024-09-30")
        if len(whole) > 1 and (differs := (whole[0] != whole[1]) & present).any():
            raise refuse(
                differs,
                "may have the day or the month first; write dates like 2024-09-30, "
                "or give the time format, such as %d/%m/%Y %H:%M",
            )
        # "24-09-30" and "Sep 30" read the wrong way round leave years with no date in them.
        short_year = ~to_numpy(pc.match_substring_regex(text, r"\d{4}").fill_null(True))
        short = np.sort(whole[0][short_year])
        if len(short) and (
            np.diff(short).max(initial=0) > LONGEST_YEAR or np.ptp(short) > MAX_SHORT_YEARS * LONGEST_YEAR
        ):
            raise refuse(short_year, f"has no clear year; {_USE_DATES}")
        return whole[0]


def _seconds(stamps: pa.Array) -> Floats:
    return (
        to_numpy(pc.cast(stamps.cast(pa.int64()), pa.float64(), safe=False)) / _PER_SECOND[stamps.type.unit]
    )


def _iso_seconds(text: pa.Array) -> Floats | None:
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with contextlib.suppress(pa.ArrowInvalid):
            text[:8].cast(kind)  # A failing cast is slow, so find out on a few cells.
            return _seconds(text.cast(kind))
    return None


def _out_of_order(times: Floats) -> bool:
    sample = times[:: 1 + len(times) // SAMPLE_ROWS]
    return misorders(np.unique(sample[np.isfinite(sample)]))


def _counts(text: pa.Array, column: Column) -> Floats | None:
    """Plain numbers, or numbered periods. "Q12020" is neither, and is left to be read as a date."""
    if as_numbers(_without_prefix(text[:64]), column) is None:  # Dates fail here, at little cost.
        return None
    if (numbers := as_numbers(text, column)) is not None:
        return numbers
    numbers = as_numbers(_without_prefix(text), column)
    with_year = pc.any(pc.match_substring_regex(text, r"(?i)^Q[1-4]\d{4}$")).as_py()
    return None if numbers is None or with_year or _out_of_order(numbers) else numbers


def _without_prefix(text: pa.Array) -> pa.Array:
    """Periods such as "week 1" and "week 12" as their numbers, if all share the word."""
    words = pc.unique(pc.replace_substring_regex(text, r"[ _]?\d+$", "")).drop_null()
    if len(words) == 1 and re.fullmatch(r"[^\W\d_]+", word := words[0].as_py()):
        return pc.replace_substring_regex(text, rf"^{word}[ _]?(\d)", r"\1")
    return text
