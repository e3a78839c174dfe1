"""A table made of DuckDB queries."""

from collections.abc import Iterator, Sequence

import duckdb
import pyarrow as pa

from offerpilot.columns.cells import first_true
from offerpilot.columns.engine import Part, explained
from offerpilot.columns.table import Table, name_key
from offerpilot.errors import InputError

BATCH_ROWS = 1 << 17


class QueryTable(Table):
    def __init__(self, origin: str, engine: duckdb.DuckDBPyConnection, parts: Sequence[Part]) -> None:
        self.origin, self._engine, self._parts = origin, engine, parts
        self.columns = []
        for part in parts:
            known = set(map(name_key, self.columns))
            self.columns += [name for name, _ in part.fields if name_key(name) not in known]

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
