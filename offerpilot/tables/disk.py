"""Tables in files, which DuckDB streams."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from offerpilot.errors import InputError
from offerpilot.tables.engine import connect, file_list, file_name, identifier, literal
from offerpilot.tables.numbers import decimal_mark
from offerpilot.tables.table import Table, name_key

BATCH_ROWS = 1 << 17
SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 20


@dataclass(frozen=True)
class Part:
    """One query's worth of a table. `fields` pairs each column's name with the SQL that selects it."""

    origin: str
    query: str
    fields: list[tuple[str, str]]
    decimal: str | None = None
    order: str = ""


class FileTable(Table):
    def __init__(self, origin: str, engine: duckdb.DuckDBPyConnection, parts: Sequence[Part]) -> None:
        self.origin, self._engine, self._parts = origin, engine, parts
        self.columns = []
        for part in parts:
            known = set(map(name_key, self.columns))
            self.columns += [name for name, _ in part.fields if name_key(name) not in known]
        marks = {part.decimal for part in parts} - {None}
        if len(marks) > 1:
            raise InputError(f"{origin} mixes files with decimal commas and files with decimal points")
        self.decimal = marks.pop() if marks else None

    def batches(self, names: Sequence[str], most_rows: int | None) -> Iterator[list[pa.Array]]:
        for part in self._parts:
            exact, loose = dict(part.fields), {name_key(name): sql for name, sql in part.fields}
            fields = [exact.get(name) or loose.get(name_key(name)) for name in names]
            if None in fields:
                raise InputError(f"{part.origin} has no column {names[fields.index(None)]!r}")
            select = ", ".join(f"{field} as c{i}" for i, field in enumerate(fields))
            order = f" order by {part.order}" if part.order else ""
            with explained(part.origin):
                rows = self._engine.sql(f"select {select} from {part.query}{order}")
                for batch in rows.to_arrow_reader(most_rows or BATCH_ROWS):
                    yield batch.columns


@contextmanager
def explained(origin: str) -> Iterator[None]:
    """Report DuckDB's complaint about a file without its advice on SQL options."""
    try:
        yield
    except (duckdb.Error, OSError, UnicodeDecodeError) as error:
        cause = re.split(r"Possible |The search space|\n\n\n|LINE \d|Try ", str(error))[0]
        if re.search("unicode|utf-8", cause, re.IGNORECASE):
            cause = "its encoding is not UTF-8; save it as CSV UTF-8"
        cause = re.sub(r"Original Line:.*|^[\w ]*Error: ", "", cause)
        raise InputError(f"cannot read {origin}: {' '.join(cause.split())[:400]}") from None


def open_files(origin: str, kind: str, paths: Sequence[Path]) -> FileTable:
    engine = connect()
    if kind == "csv":
        return FileTable(origin, engine, [_csv_part(engine, path) for path in paths])
    files = file_list(paths)
    query = f"read_parquet({files}, union_by_name = true)"
    if kind == "json":
        # As text, so that no type guessed from the first lines can round or reject a later value.
        keys = query_part(
            engine, origin, f"read_json({files}, union_by_name = true, hive_partitioning = false)"
        )
        types = ", ".join(f"{literal(name)}: 'varchar'" for name, _ in keys.fields)
        query = f"read_json({files}, columns = {{{types}}})"
    return FileTable(origin, engine, [query_part(engine, origin, query)])


def query_part(engine: duckdb.DuckDBPyConnection, origin: str, query: str) -> Part:
    with explained(origin):
        names = engine.sql(f"from {query}").columns
    return Part(origin, query, [(name, identifier(name)) for name in names])


def _csv_part(engine: duckdb.DuckDBPyConnection, path: Path) -> Part:
    origin, file = str(path), file_name(path)
    options = "header = false, all_varchar = true, quote = '\"', escape = '\"', comment = ''"
    with explained(origin):
        separator, skip, sniffed = engine.sql(
            f"select Delimiter, SkipRows, Columns from sniff_csv({file}, {options}, sample_size = 2048)"
        ).fetchall()[0]
        cells = [f"cell{i}" for i in range(len(sniffed))]
        types = ", ".join(f"{cell}: 'varchar'" for cell in cells)
        query = (
            f"read_csv({file}, {options}, auto_detect = false, delim = {literal(separator)}, skip = {skip}, "
            f"columns = {{{types}}}) where coalesce({', '.join(cells)}) is not null"
        )
        relation = engine.sql(f"from {query} limit {SAMPLE_ROWS}")
        sample = [row[: len(cells)] for row in relation.fetchall()]
    if not sample:
        raise InputError(f"{origin} is empty")
    # A spreadsheet pads its title rows to the table's width, so the header is the first well-filled row.
    filled = [sum(cell is not None for cell in row) for row in sample[:MAX_TITLE_ROWS]]
    header = next(row for row, count in enumerate(filled) if count > max(filled) / 2)
    fields = [(name.strip(), cell) for name, cell in zip(sample[header], cells, strict=True) if name]
    known = {name_key(name) for name, _ in fields}
    fields += [(key, identifier(key)) for key in relation.columns[len(cells) :] if name_key(key) not in known]
    decimal = decimal_mark({cell for row in sample[header + 1 :] for cell in row if cell})
    return Part(origin, f"{query} offset {header + 1}", fields, decimal)
