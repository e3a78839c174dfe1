"""Delta tables. `deltalake` says which files and rows are live, and the files are read like any others.

A lake's log is copied here first, so that one set of credentials, fsspec's, serves every format.
"""

import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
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
_IN_NEW_PROCESS = """
import pathlib, pickle, sys
from offerpilot.tables.delta import _snapshot
pickle.dump(_snapshot(pathlib.Path(sys.argv[1]), sys.argv[2]), sys.stdout.buffer)
"""


class Snapshot(NamedTuple):
    stored: dict[str, str]  # each column's name, and its name in the files
    by_folder: list[str]  # the partition columns
    files: list[dict[str, Any]]
    kept: dict[str, pa.Array]  # which rows are live, by name of file, where some are deleted


def open_delta(origin: str, names: list[str]) -> FileTable | FrameTable:
    """The table's latest version. `names` are the files under its folder."""
    with TemporaryDirectory(prefix="offerpilot-") as copy:
        if is_url(origin):
            lake.mirror(origin, _bookkeeping(names), Path(copy))
        stored, by_folder, files, kept = _snapshot(
            Path(copy if is_url(origin) else origin).absolute(), origin
        )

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


def _snapshot(folder: Path, origin: str) -> Snapshot:
    with needs_lake(f"the Delta table {origin}"):
        from deltalake import DeltaTable
    try:
        table = DeltaTable(folder)
        files = pa.table(table.get_add_actions(flatten=True)).to_pylist()
        return Snapshot(_stored_names(table), table.metadata().partition_columns, files, _kept_rows(table))
    except Exception as error:  # The library raises plain exceptions too.
        cause = str(error).partition("\n")[0].replace(str(folder), origin)
        raise InputError(f"cannot read the Delta table {origin}: {cause}") from None
    except BaseException as panic:
        if "Forked process" not in str(panic):
            raise
    # The library cannot run in the fork of a process that has used it, but a new process can.
    done = subprocess.run([sys.executable, "-c", _IN_NEW_PROCESS, folder, origin], capture_output=True)
    if done.returncode:
        raise InputError(done.stderr.decode(errors="replace").strip().rpartition("InputError: ")[2])
    snapshot: Snapshot = pickle.loads(done.stdout)
    return snapshot


def _bookkeeping(names: list[str]) -> list[str]:
    """The log from its latest whole checkpoint, and the files that list deleted rows."""
    log = [name for name in names if name.startswith(f"{LOG}/")]
    latest = max((name for name in log if re.fullmatch(rf"{LOG}/\d+\.checkpoint\.parquet", name)), default="")
    since = latest.partition(".")[0]
    deletions = [name for name in names if re.search(r"deletion_vector_.*\.bin$", name)]
    return [name for name in log if name >= since and not name.endswith("_last_checkpoint")] + deletions


def _stored_names(table: Any) -> dict[str, str]:
    if unknown := set(table.protocol().reader_features or ()) - KNOWN_FEATURES:
        raise ValueError(f"it needs the reader feature {min(unknown)}")
    if table.metadata().configuration.get("delta.columnMapping.mode") == "id":
        raise ValueError("it maps its columns by id")
    fields = table.schema().fields
    return {f.name: f.metadata.get("delta.columnMapping.physicalName", f.name) for f in fields}


def _kept_rows(table: Any) -> dict[str, pa.Array]:
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    vectors = pa.table(table.deletion_vectors())
    return {
        unquote(url).rpartition("/")[2]: kept.values
        for url, kept in zip(vectors["filepath"].to_pylist(), vectors["selection_vector"], strict=True)
    }
