"""Finding the table in a CSV file. DuckDB parses it leniently, and ragged rows are refused here, by row."""

import csv
from collections import Counter
from itertools import pairwise
from pathlib import Path

import duckdb
import pyarrow as pa

from offerpilot.columns.engine import Part, explained, file_list, identifier, literal
from offerpilot.columns.numbers import decimal_mark
from offerpilot.columns.table import name_key
from offerpilot.errors import InputError

HEAD_BYTES = 1 << 20
SAMPLE_ROWS = 500
MAX_TITLE_ROWS = 20
MAX_COLUMNS = 20_000
# No cell is the null string, so null means that the row ended early.
_LENIENT = (
    "auto_detect = false, header = false, strict_mode = false, null_padding = true, nullstr = chr(1), "
    "parallel = false, buffer_size = 4194304, hive_types_autocast = false"
)


def csv_part(engine: duckdb.DuckDBPyConnection, path: Path) -> Part:
    origin, file = str(path), file_list([path])
    with explained(origin):
        with pa.input_stream(path) as stream:
            head = stream.read(HEAD_BYTES).decode(errors="replace")
        separator, width = _layout([line[:100_000] for line in head.splitlines() if line.strip()][:50])
        if width > MAX_COLUMNS:
            raise InputError(f"{origin} has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
        cells = [f"_cell{i}" for i in range(width + 1)]  # one spare, to catch a row that is too long
        types = ", ".join(f"{cell}: 'varchar'" for cell in cells)
        filled = ", ".join(f"nullif(trim({cell}), '')" for cell in cells)
        rows = (
            f"from read_csv({file}, {_LENIENT}, delim = {literal(separator)}, quote = '\"', escape = '\"', "
            f"columns = {{{types}}}) where coalesce({filled}) is not null"
        )
        relation = engine.sql(f"{rows} limit {SAMPLE_ROWS}")
        sample = [[cell.strip() for cell in row[:width] if cell is not None] for row in relation.fetchall()]
    if not sample:
        raise InputError(f"{origin} is empty")
    header = _header_row(sample[:MAX_TITLE_ROWS])
    named = [(name, cell) for name, cell in zip(sample[header], cells, strict=False) if name]
    fields = [(name, f"nullif({cell}, '')") for name, cell in named]
    known = {name_key(name) for name, _ in fields}
    fields += [(key, identifier(key)) for key in relation.columns[len(cells) :] if name_key(key) not in known]
    last = named[-1][1]
    swallowed_row = rf"\n[^{separator}\n]*([{separator}][^{separator}\n]*){{{min(width - 1, 1000)}}}\s*$"
    fault = (
        f"case when {last} is null then 'has fewer cells than the header' "
        f"when {cells[-1]} <> '' then 'has more cells than the header' "
        f"when contains({last}, chr(10)) and regexp_matches({last}, {literal(swallowed_row)}) "
        "then 'opens a quotation that is not closed' end"
    )
    decimal = decimal_mark({cell for row in sample[header + 1 :] for cell in row})
    if decimal is None and separator == ";":  # Usual where 12.000 is twelve thousand.
        decimal = "?"
    return Part(origin, f"({rows} offset {header + 1})", fields, decimal, fault=fault)


def _layout(lines: list[str]) -> tuple[str, int]:
    """The separator that gives the most lines one width, and that width.

    DuckDB's own guess takes decimal commas for separators, and one ragged row for a single column.
    """
    layouts = []
    for separator in ",;\t|":
        widths = [len(next(csv.reader([line], delimiter=separator))) for line in lines]
        layouts += [(count, width, separator) for width, count in Counter(widths).items() if width > 1]
    _, width, separator = max(layouts, default=(0, 1, ","))
    return separator, width


def _header_row(rows: list[list[str]]) -> int:
    """The first row that spans the table and is well filled, unless a fuller row of names comes next."""
    counts = [sum(map(bool, row)) for row in rows]
    span = max(max(i for i, cell in enumerate(["first", *row]) if cell) for row in rows)
    fit = [i for i, row in enumerate(rows) if len(row) >= span and counts[i] > max(counts) / 2] or [0]
    for row, following in pairwise(fit):
        if sum(map(bool, rows[following][1:])) <= sum(map(bool, rows[row][1:])) or any(
            cell[:1].isdigit() for cell in rows[following]
        ):
            return row
    return fit[-1]
