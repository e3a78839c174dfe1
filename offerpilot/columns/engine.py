"""DuckDB, set up to read local files and nothing else."""

import csv
import glob
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from offerpilot.errors import InputError

if TYPE_CHECKING:
    import duckdb


@dataclass(frozen=True)
class Part:
    """One query's worth of a table. `fields` pairs each column's name with the SQL that selects it."""

    origin: str
    query: str
    fields: list[tuple[str, str]]
    order: str = ""
    fault: str = "null::boolean"  # SQL for what is wrong with a row, or null


@contextmanager
def explained(origin: str, copy: Path | None = None) -> Iterator[None]:
    """Report a library's complaint about a file, or its local `copy`, without advice on SQL options."""
    try:
        yield
    except Exception as error:
        # DuckDB is known by name, since Parquet files are read without importing it.
        known = isinstance(error, OSError | UnicodeDecodeError | csv.Error | pa.ArrowException)
        if not known and "duckdb" not in type(error).__module__:
            raise
        cause = re.split(r"Possible |The search space|\n\n\n|LINE \d|Try ", str(error))[0]
        if re.search("unicode|utf-8", cause, re.IGNORECASE):
            cause = "its encoding is not UTF-8; save it as CSV UTF-8"
        cause = re.sub(r"Original Line:.*|^[\w ]*Error: ", "", cause.replace(str(copy or origin), origin))
        raise InputError(f"cannot read {origin}: {' '.join(cause.split())[:400]}") from None


def connect() -> duckdb.DuckDBPyConnection:
    import duckdb  # Frames are read without it.

    engine = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
            "temp_directory": "",
        }
    )
    engine.execute("set TimeZone = 'UTC'")
    with suppress(duckdb.InvalidInputException):  # In a notebook without ipywidgets there is no bar to set.
        engine.execute("set enable_progress_bar = false")
    return engine


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def file_list(paths: Iterable[Path]) -> str:
    return f"[{', '.join(literal(glob.escape(str(path.absolute()))) for path in paths)}]"
