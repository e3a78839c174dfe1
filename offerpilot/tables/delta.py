"""Delta tables. `deltalake` says which files and rows are live, and the files are read like any others.

A lake's log is copied here first, so that one set of credentials, fsspec's, serves every format.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from offerpilot import lake
from offerpilot.errors import InputError, needs_lake
from offerpilot.files import inside, is_url
from offerpilot.tables.frames import FrameTable
from offerpilot.tables.parquet import open_parquet
from offerpilot.tables.parts import FileTable, Part, natural_order

LOG = "_delta_log"
KNOWN_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint"),
    *("vacuumProtocolCheck", "variantType"),
}


def open_delta(origin: str, names: list[str]) -> FileTable | FrameTable:
    """The table's latest version. `names` are the files under its folder."""
    with needs_lake(f"the Delta table {origin}"):
        from deltalake import DeltaTable
    with TemporaryDirectory(prefix="offerpilot-") as copy:
        if is_url(origin):
            lake.mirror(origin, _bookkeeping(names), Path(copy))
        try:
            table = DeltaTable(Path(copy if is_url(origin) else origin).absolute())
            stored = _stored_names(table)
            files = pa.table(table.get_add_actions(flatten=True)).to_pylist()
            kept = _kept_rows(table)
        except Exception as error:  # The library raises plain exceptions too.
            cause = str(error).partition("\n")[0].replace(copy, origin)
            raise InputError(f"cannot read the Delta table {origin}: {cause}") from None
    by_folder = table.metadata().partition_columns

    def part(file: dict[str, Any]) -> Part:
        name = unquote(file["path"])
        found = open_parquet(name if "://" in name else inside(origin, name))
        own = {name: key for name, key in stored.items() if key in found.names and name not in by_folder}
        # A column that was added to the table after a file was written is missing there.
        constants = {name: file.get(f"partition.{name}") for name in stored if name not in own}
        return replace(found, names=own, constants=constants, kept=kept.get(name.rpartition("/")[2]))

    files.sort(key=lambda file: (file["modification_time"], natural_order(file["path"])))
    with ThreadPoolExecutor(lake.REQUESTS_AT_ONCE) as pool:
        parts = list(pool.map(part, files))
    return FileTable(origin, parts) if parts else FrameTable({name: [] for name in stored}, origin)


def _bookkeeping(names: list[str]) -> list[str]:
    """The log from its latest whole checkpoint, and the files that list deleted rows."""
    log = [name for name in names if name.startswith(f"{LOG}/")]
    latest = max((name for name in log if re.fullmatch(rf"{LOG}/\d+\.checkpoint\.parquet", name)), default="")
    since = latest.partition(".")[0]
    deletions = [name for name in names if re.search(r"deletion_vector_.*\.bin$", name)]
    return [name for name in log if name >= since and not name.endswith("_last_checkpoint")] + deletions


def _stored_names(table: Any) -> dict[str, str]:
    """Each column's name, and its name in the files."""
    if unknown := set(table.protocol().reader_features or ()) - KNOWN_FEATURES:
        raise ValueError(f"it needs the reader feature {min(unknown)}")
    if table.metadata().configuration.get("delta.columnMapping.mode") == "id":
        raise ValueError("it maps its columns by id")
    fields = table.schema().fields
    return {f.name: f.metadata.get("delta.columnMapping.physicalName", f.name) for f in fields}


def _kept_rows(table: Any) -> dict[str, pa.Array]:
    """Which rows are live, by name of file, for the files that have deleted rows."""
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    vectors = pa.table(table.deletion_vectors())
    return {
        unquote(url).rpartition("/")[2]: kept.values
        for url, kept in zip(vectors["filepath"].to_pylist(), vectors["selection_vector"], strict=True)
    }
