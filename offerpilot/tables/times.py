"""Reading cells as times: numbers that put the rows in order."""

import contextlib
import re
from datetime import datetime
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offerpilot.errors import InputError
from offerpilot.tables.cells import Column, Floats, Growing, as_text, plain, to_numpy, trimmed
from offerpilot.tables.engine import connect, literal
from offerpilot.tables.numbers import read_numbers

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
# Tried on text whose separators have all become single spaces.
_DATES = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y%m%d"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d"),
    *("%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y %b", "%Y %B", "%b %y", "%YM%m", "%G W%V", "%GW%V"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%n", " %I:%M %p", " %I:%M:%S %p", " %I:%M:%S.%n %p")
_TIDY = (
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+", ""),
    (r"(?i)\s*(Z|UTC|GMT)$", "+00"),
    (r"(?i)(\d)(st|nd|rd|th)\b", r"\1"),
    (r"(?i)\bsept\b", "Sep"),
    (r"(\d)T(\d)", r"\1 \2"),
    (r"(?i)(\d)([ap]m)\b", r"\1 \2"),
    (r"(:\d\d)[.,](\d+)", r"\1~\2"),
    (r"(:[\d~]+)\s*-(\d\d:?(\d\d)?)$", r"\1_\2"),
    (r"[-/.,\s\x{a0}\x{202f}]+", " "),
    (r" \+", "+"),
    ("~", "."),
    ("_", "-"),
    (r"(?i)^Q([1-4]) ?(\d{4})$", r"\2Q\1"),
    *((rf"(?i)^(\d{{4}}) ?Q{quarter + 1}$", rf"\1 {3 * quarter + 1}") for quarter in range(4)),
)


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
            times = _parse(text, [self._format])
            if np.isnan(times[present]).any():
                raise refuse(np.isnan(times), f"does not fit the time format {self._format!r}")
            return times
        for periods in (text, _without_prefix(text)):
            with contextlib.suppress(InputError):
                return read_numbers(periods, self._column)
        readings = _readings(text)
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


def _readings(text: pa.Array) -> list[Floats]:
    """The column read day first and month first, each by the formats that fit its shapes of text."""
    for pattern, replacement in _TIDY:
        text = pc.replace_substring_regex(text, pattern, replacement)
    shapes = pc.replace_substring_regex(pc.replace_substring_regex(text, r"\d", "0"), r"\pL", "a")
    coded = pc.dictionary_encode(shapes, null_encoding="encode")
    examples = text.take(np.unique(to_numpy(coded.indices), return_index=True)[1][:200]).drop_null()
    readings = []
    for other in ("%m %d", "%d %m"):
        dates = [date for date in _DATES if not date.startswith(other)]
        formats = ["".join(parts) for parts in product(dates, _CLOCKS, ("", "%z"))]
        readings.append(_parse(text, _fitting(examples, formats)))
    return readings


def _fitting(examples: pa.Array, formats: list[str]) -> list[str]:
    def fits(text: str, layout: str) -> bool:
        text = re.sub(r"(:[\d.]+[+-]\d\d)$", r"\g<1>00", re.sub(r"(\.\d{6})\d+", r"\1", text))
        try:
            datetime.strptime(
                text + " 1" * ("%V" in layout), layout.replace("%n", "%f") + " %u" * ("%V" in layout)
            )
        except ValueError:
            return False
        return True

    return [f for f in formats if any(fits(text, f) for text in examples.to_pylist())] or formats[:1]


def _parse(text: pa.Array, formats: list[str]) -> Floats:
    import duckdb

    with connect() as engine:
        engine.register("cells", pa.table([text], ["text"]))
        tries = ", ".join(f"epoch(try_strptime(text, {literal(layout)}))" for layout in formats)
        try:
            return to_numpy(engine.sql(f"select coalesce({tries}) from cells").to_arrow_table()[0])
        except duckdb.Error as error:
            raise InputError(f"cannot use the time format {formats[0]!r}: {error}") from None
