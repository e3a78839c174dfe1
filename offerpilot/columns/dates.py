"""Dates in the spellings that people and spreadsheets use."""

import re
from datetime import datetime
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offerpilot.columns.cells import Floats, to_numpy
from offerpilot.columns.engine import connect, literal
from offerpilot.errors import InputError

# Tried on text whose separators have all become single spaces.
_DATES = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y%m%d"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d"),
    *("%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y %b", "%Y %B", "%b %y", "%YM%m", "%G W%V", "%GW%V"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%n", " %I:%M %p", " %I:%M:%S %p", " %I:%M:%S.%n %p")
# In order. ~ and _ shield a decimal point and a zone's minus sign from the rule for separators.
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
    (r"(?i)^(?:Q([1-4])|([1-4])Q) ?(\d{4})$", r"\3Q\1\2"),
    (r"(?i)^W(\d\d?) ?((?:19|20)\d\d)$", r"\2 W\1"),
    *((rf"(?i)^(\d{{4}}) ?Q{quarter + 1}$", rf"\1 {3 * quarter + 1}") for quarter in range(4)),
)


def read_both_ways(text: pa.Array) -> list[Floats]:
    """The column read day first and month first, each by the formats that fit its shapes of text."""
    for pattern, replacement in _TIDY:
        text = pc.replace_substring_regex(text, pattern, replacement)
    with connect() as engine:
        engine.register("cells", pa.table([text], ["text"]))
        shapes = engine.sql(
            "select min(text), max(text) from cells where text <> '' "
            "group by translate(text, '123456789', '000000000') order by 1 limit 500"
        )
        examples = [example for pair in shapes.fetchall() for example in pair]
    readings = []
    for other in ("%m %d", "%d %m"):
        dates = [date for date in _DATES if not date.startswith(other)]
        formats = ["".join(parts) for parts in product(dates, _CLOCKS, ("", "%z"))]
        fitting = [layout for layout in formats if any(_fits(example, layout) for example in examples)]
        readings.append(parse_dates(text, fitting) if fitting else np.full(len(text), np.nan))
    return readings


def _fits(text: str, layout: str) -> bool:
    """Python's parser picks the formats, since DuckDB's would take "24" for a four-digit year."""
    text = re.sub(r"(:[\d.]+[+-]\d\d)$", r"\g<1>00", re.sub(r"(\.\d{6})\d+", r"\1", text))
    if "%V" in layout:
        text, layout = f"{text} 1", f"{layout} %u"
    try:
        datetime.strptime(text, layout.replace("%n", "%f"))
    except ValueError:
        return False
    return True


def parse_dates(text: pa.Array, formats: list[str]) -> Floats:
    import duckdb

    with connect() as engine:
        engine.register("cells", pa.table([text], ["text"]))
        tries = ", ".join(f"epoch(try_strptime(text, {literal(layout)}))" for layout in formats)
        try:
            return to_numpy(engine.sql(f"select coalesce({tries}) from cells").to_arrow_table()[0])
        except duckdb.Error as error:
            raise InputError(f"cannot use the time format {formats[0]!r}: {error}") from None
