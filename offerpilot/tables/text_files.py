"""CSV and JSON Lines files, which DuckDB streams as text so that no guessed type can round a value."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa

from offerpilot.columns.cells import first_true
from offerpilot.columns.engine import connect, explained, file_list, identifier, literal
from offerpilot.columns.numbers import usual_mark
from offerpilot.errors import InputError
from offerpilot.files import local_copy, open_bytes
from offerpilot.tables.parts import Part, absolute

HEAD_BYTES = 1 << 20
LAYOUT_LINES = 50
SAMPLE_ROWS = 500
MAX_TITLE_ROWS = 20
MAX_COLUMNS = 20_000
MAX_CELL = 100_000  # characters that the sample looks at; the csv module takes few more
CODECS = {".gz": "gzip", ".zst": "zstd"}
# No cell is the null string, so null means that the row ended early. Ragged rows are then refused by row.
_LENIENT = (
    "auto_detect = false, header = false, strict_mode = false, null_padding = true, nullstr = chr(1), "
    "parallel = false, buffer_size = 4194304, quote = '\"', escape = '\"'"
)


@dataclass(frozen=True, kw_only=True)
class TextPart(Part):
    def query(self, file: str, names: list[str]) -> str:
        """SQL for the columns and, last, what is wrong with each row, or null."""
        types = ", ".join(f"{literal(name)}: 'varchar'" for name in names)
        file = f"{file}, records = true"
        return (
            f"select {', '.join(map(identifier, names))}, null from read_json({file}, columns = {{{types}}})"
        )

    def batches(self, file: Path, names: list[str], rows: int, shared: dict[str, Any]) -> Iterator[pa.Table]:
        if codec := _codec(self.path):  # DuckDB would take a file that was cut short for a whole one.
            with pa.input_stream(file, compression=codec) as stream:
                while stream.read_buffer(HEAD_BYTES):
                    pass
        engine = shared["engine"] = shared.get("engine") or connect()
        start = 1
        for batch in engine.sql(self.query(_source(file), names)).to_arrow_reader(rows):
            *columns, faults = batch.columns
            if (row := first_true(faults.is_valid())) is not None:
                raise InputError(f"{self.origin}, row {start + row} {faults[row].as_py()}")
            start += len(batch)
            yield pa.table(columns, names=names)


@dataclass(frozen=True, kw_only=True)
class CsvPart(TextPart):
    separator: str
    width: int
    header: list[str]
    skipped: int  # rows that are not empty, down to the header

    def query(self, file: str, names: list[str]) -> str:
        cells = [f"cell{i}" for i in range(self.width + 1)]  # one spare, to catch a row that is too long
        types = ", ".join(f"{cell}: 'varchar'" for cell in cells)
        filled = ", ".join(f"nullif(trim({cell}), '')" for cell in cells)
        chosen = ", ".join(f"nullif({cells[self.header.index(name)]}, '')" for name in names)
        last, mark = cells[max(i for i, name in enumerate(self.header) if name)], self.separator
        swallowed_row = rf"\n[^{mark}\n]*([{mark}][^{mark}\n]*){{{min(self.width - 1, 1000)}}}\s*$"
        return f"""
            select {chosen}, case
                when {last} is null then 'has fewer cells than the header'
                when {cells[-1]} <> '' then 'has more cells than the header'
                when contains({last}, chr(10)) and regexp_matches({last}, {literal(swallowed_row)})
                    then 'opens a quotation that is not closed' end
            from (
                from read_csv({file}, {_LENIENT}, delim = {literal(mark)}, columns = {{{types}}})
                where coalesce({filled}) is not null offset {self.skipped}
            )"""


def open_csv(origin: str) -> Part:
    with open_bytes(origin) as file, pa.input_stream(file, compression=_codec(origin)) as stream:
        head = stream.read(HEAD_BYTES)
    # The head may end inside a character.
    text = io.StringIO(codecs.getincrementaldecoder("utf-8-sig")().decode(head), newline=None)
    lines = [line[:MAX_CELL] for line in islice(filter(str.strip, text), SAMPLE_ROWS)]
    separator, width = _layout(lines[:LAYOUT_LINES])
    if width > MAX_COLUMNS:
        raise InputError(f"{origin} has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    sample: list[list[str]] = []
    with suppress(csv.Error):  # A huge cell ends the sample early.
        sample += ([c.strip() for c in row[:width]] for row in rows if "".join(row[: width + 1]).strip(" "))
    above = header_row(sample) if sample else 0
    header, body = sample[above] if sample else [], sample[above + 1 :]
    mark = usual_mark({cell for row in body for cell in row})
    return CsvPart(
        origin=origin,
        path=absolute(origin),
        names=list(filter(None, header)),
        empty=not body and len(head) < MAX_CELL,
        habit="?" if separator == ";" and mark != "," else mark,
        separator=separator,
        width=width,
        header=header,
        skipped=above + 1,
    )


def open_json(origin: str) -> Part:
    with open_bytes(origin) as file, pa.input_stream(file, compression=_codec(origin)) as stream:
        if not stream.read(HEAD_BYTES).strip():
            return TextPart(origin=origin, path=absolute(origin), names=[], empty=True)
    with local_copy(origin) as copy, explained(origin, copy), connect() as engine:
        # By default DuckDB takes an object of many keys, or of rare ones, for a single column.
        options = "map_inference_threshold = -1, field_appearance_threshold = 0, maximum_depth = 1"
        names = engine.sql(f"from read_json({_source(copy)}, {options})").columns
    return TextPart(origin=origin, path=absolute(origin), names=names)


def _source(file: Path) -> str:
    codec = _codec(file.name) or "uncompressed"
    return f"{file_list([file])}, hive_partitioning = false, compression = '{codec}'"


def _codec(path: str) -> str | None:
    return CODECS.get(Path(path).suffix.lower())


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


def header_row(sample: Sequence[Sequence[str]]) -> int:
    """The first row that spans the table and is well filled, unless a fuller row of names comes next."""
    rows = sample[:MAX_TITLE_ROWS]
    counts = [sum(map(bool, row)) for row in rows]
    span = max(max(i for i, cell in enumerate(["first", *row]) if cell) for row in rows)
    fit = [i for i, row in enumerate(rows) if len(row) >= span and counts[i] > max(counts) / 2] or [0]
    for row, following in pairwise(fit):
        if sum(map(bool, rows[following][1:])) <= sum(map(bool, rows[row][1:])) or any(
            cell[:1].isdigit() for cell in rows[following]
        ):
            return row
    return fit[-1]
