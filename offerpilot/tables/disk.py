"""Tables in files, which DuckDB streams."""

from collections.abc import Sequence
from pathlib import Path

import duckdb

from offerpilot.columns.engine import Part, connect, explained, file_list, identifier, literal
from offerpilot.columns.queries import QueryTable
from offerpilot.progress import progress
from offerpilot.tables.delimited import csv_part


def open_files(origin: str, kind: str, paths: Sequence[Path]) -> QueryTable:
    engine = connect()
    if kind == "csv":
        with progress("Opening files"):
            return QueryTable(origin, engine, [csv_part(engine, path) for path in paths])
    files = file_list(paths)
    query = f"read_parquet({files}, union_by_name = true)"
    if kind == "json":
        # As text, so that no type guessed from the first lines can round or reject a later value.
        keys = query_part(
            engine, origin, f"read_json({files}, union_by_name = true, hive_partitioning = false)"
        )
        types = ", ".join(f"{literal(name)}: 'varchar'" for name, _ in keys.fields)
        query = f"read_json({files}, columns = {{{types}}})"
    return QueryTable(origin, engine, [query_part(engine, origin, query)])


def query_part(engine: duckdb.DuckDBPyConnection, origin: str, query: str) -> Part:
    with explained(origin):
        names = engine.sql(f"from {query}").columns
    return Part(origin, query, [(name, identifier(name)) for name in names])
