"""DuckDB, set up to read local files and nothing else."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb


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


def file_name(path: Path) -> str:
    return literal(glob.escape(str(path.absolute())))


def file_list(paths: Iterable[Path]) -> str:
    return f"[{', '.join(map(file_name, paths))}]"
