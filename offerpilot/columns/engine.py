"""DuckDB, set up to read local files and nothing else."""

import glob
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from offerpilot.errors import InputError

if TYPE_CHECKING:
    import duckdb


@dataclass(frozen=True)
class Part:
    """One query's worth of a table. `fields` pairs each column's name with the SQL that selects it."""

    origin: str
    query: str
    fields: list[tuple[str, str]]
    decimal: str | None = None
    order: str = ""
    fault: str = "null::boolean"  # SQL for what is wrong with a row, or null


@contextmanager
def explained(origin: str) -> Iterator[None]:
    """Report DuckDB's complaint about a file without its advice on SQL options."""
    import duckdb

    try:
        yield
    except (duckdb.Error, OSError, UnicodeDecodeError) as error:
        cause = re.split(r"Possible |The search space|\n\n\n|LINE \d|Try ", str(error))[0]
        if re.search("unicode|utf-8", cause, re.IGNORECASE):
            cause = "its encoding is not UTF-8; save it as CSV UTF-8"
        cause = re.sub(r"Original Line:.*|^[\w ]*Error: ", "", cause)
        raise InputError(f"cannot read {origin}: {' '.join(cause.split())[:400]}") from None


def connect() -> "duckdb.DuckDBPyConnection":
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
    engine.execute("set enable_progress_bar = false; set TimeZone = 'UTC'")
    return engine


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def file_list(paths: Iterable[Path]) -> str:
    return f"[{', '.join(literal(glob.escape(str(path.absolute()))) for path in paths)}]"
