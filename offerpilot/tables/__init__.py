"""The one table reader: files through DuckDB, frames through Arrow, and the same rules for both."""

from offerpilot.columns.categories import Labels
from offerpilot.columns.table import Columns, Table
from offerpilot.tables.sources import Source, open_table, partitions
from offerpilot.tables.writing import write_table

__all__ = ["Columns", "Labels", "Source", "Table", "open_table", "partitions", "write_table"]
