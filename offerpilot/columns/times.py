"""Reading cells as times: numbers that put the rows in order."""

import contextlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offerpilot.columns.cells import Column, Floats, Growing, as_text, plain, to_numpy, trimmed
from offerpilot.columns.dates import parse_dates, read_both_ways
from offerpilot.columns.numbers import read_numbers
from offerpilot.errors import InputError

MAX_SHORT_YEARS = 15
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class TimeReader:
    """Text that is not ISO 8601 waits for the whole column, since any row may settle day against month."""

    def __init__(self, column: Column, time_format: str | None) -> None:
        self._column, self._format = column, time_format
        self._times = Growing(np.float64)
        self._waiting: dict[int, pa.Array] = {}

    def add(self, cells: pa.Array, start: int) -> None:
        cells = plain(cells)
        times: Floats | None
        if pa.types.is_date(cells.type):
            cells = cells.cast(pa.timestamp("ms"))
        if pa.types.is_timestamp(cells.type):
            times = _seconds(cells)
        elif not self._format and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
            times = read_numbers(cells, self._column)
        else:
            cells = as_text(cells, self._column)
            times = None if self._format else _iso_seconds(cells)
        if times is None:
            self._waiting[start], times = cells, np.empty(len(cells))
        self._times.extend(times)

    def finish(self) -> Floats:
        times, waiting, self._waiting = self._times.finish(), self._waiting, {}
        if waiting:
            rows = np.concatenate([start + np.arange(len(text)) for start, text in waiting.items()])
            coded = pc.dictionary_encode(pa.concat_arrays(list(waiting.values())), null_encoding="encode")
            codes = to_numpy(coded.indices)
            times[rows] = self._read_distinct(trimmed(coded.dictionary), codes, rows)[codes]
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
        for as_periods in (lambda cells: cells, _without_prefix):
            with contextlib.suppress(InputError):
                read_numbers(as_periods(text[:64]), self._column)  # Dates fail here, at little cost.
                return read_numbers(as_periods(text), self._column)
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
        # "24-09-30" and "Sep 30" read the wrong way round scatter a few days over decades.
        short_year = ~to_numpy(pc.match_substring_regex(text, r"\d{4}").fill_null(True))
        if short_year.any() and np.ptp(whole[0][short_year]) > MAX_SHORT_YEARS * 366 * 86_400:
            raise refuse(
                short_year, "has no clear year; write dates like 2024-09-30, or give the time format"
            )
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


def _without_prefix(text: pa.Array) -> pa.Array:
    """Periods such as "week 1" and "week 12" as their numbers, if all share the word."""
    words = pc.unique(pc.replace_substring_regex(text, r"[ _]?\d+$", "")).drop_null()
    if len(words) == 1 and re.fullmatch(r"[^\W\d_]+", word := words[0].as_py()):
        return pc.replace_substring_regex(text, rf"^{word}[ _]?(\d)", r"\1")
    return text
