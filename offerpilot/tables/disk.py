"""Tables in files, which DuckDB streams."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb
import pyarrow as pa

from offerpilot.errors import InputError
from offerpilot.progress import progress
from offerpilot.tables.cells import first_true
from offerpilot.tables.delimited import csv_part
from offerpilot.tables.engine import Part, connect, explained, file_list, identifier, literal
from offerpilot.tables.table import Table, name_key

BATCH_ROWS = 1 << 17


class FileTable(Table):
    def __init__(self, origin: str, engine: duckdb.DuckDBPyConnection, parts: Sequence[Part]) -> None:
        self.origin, self._engine, self._parts = origin, engine, parts
        self.columns = []
        for part in parts:
            known = set(map(name_key, self.columns))
            self.columns += [name for name, _ in part.fields if name_key(name) not in known]
        marks = {part.decimal for part in parts if part.decimal}
        if marks >= {".", ","}:
            raise InputError(f"{origin} mixes files with decimal commas and files with decimal points")
        self.decimal = min(marks, default=None)  # A mark that is shown sorts before "?".

    def batches(self, names: Sequence[str], most_rows: int | None) -> Iterator[list[pa.Array]]:
        for part in self._parts:
            exact, loose = dict(part.fields), {name_key(name): sql for name, sql in part.fields}
            fields = [exact.get(name) or loose.get(name_key(name)) for name in names]
            if None in fields:
                raise InputError(f"{part.origin} has no column {names[fields.index(None)]!r}")
            select = ", ".join(f"{field} as c{i}" for i, field in enumerate(fields))
            order = f" order by {part.order}" if part.order else ""
            with explained(part.origin):
                rows, start = self._engine.sql(f"select {select}, {part.fault} from {part.query}{order}"), 1
                for batch in rows.to_arrow_reader(most_rows or BATCH_ROWS):
                    *columns, faults = batch.columns
                    if (row := first_true(faults.is_valid())) is not None:
                        raise InputError(f"{part.origin}, row {start + row} {faults[row].as_py()}")
                    start += len(batch)
                    yield columns


def open_files(origin: str, kind: str, paths: Sequence[Path]) -> FileTable:
    engine = connect()
    if kind == "csv":
        with progress("Opening files"):
            return FileTable(origin, engine, [csv_part(engine, path) for path in paths])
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
