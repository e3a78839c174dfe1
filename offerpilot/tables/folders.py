"""Which of a folder's files make up its table."""

import os
import re
from pathlib import Path

from offerpilot import lake
from offerpilot.errors import InputError
from offerpilot.files import WORKBOOKS, exists, is_url
from offerpilot.tables.parts import absolute, natural_order

KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), "CSV"),
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "JSON Lines"),
    **dict.fromkeys(WORKBOOKS, "workbook"),
    # Known so that they are refused by name, and not passed over.
    **{suffix: suffix for suffix in (".orc", ".avro", ".bz2", ".xz", ".zip", ".lz4", ".snappy", ".feather")},
}
# In these formats, a record beside the data files says which of them are live.
FORMATS = {
    "Delta": r"_delta_log/",
    "Iceberg": r"metadata/[^/]*\.metadata\.json",
    "Hudi": r"\.hoodie/",
    "Paimon": r"snapshot/snapshot-\d",
    "Lance": r"_versions/[^/]*\.manifest",
    "Spark streaming": r"_spark_metadata/",
}
_MARKERS = {"_delta_log": "Delta", ".hoodie": "Hudi", "_spark_metadata": "Spark streaming"}


def kind_of(name: str) -> str | None:
    return KINDS.get(Path(re.sub(r"\.(gz|zst)$", "", name.lower())).suffix)


def listing(path: str) -> list[str] | None:
    """The paths of the files under a folder, relative to it, or None for a file."""
    if is_url(path):
        return lake.listing(path)
    if os.path.isfile(path):
        return None
    if not os.path.isdir(path):
        raise InputError(
            f"{path} is not a regular file" if os.path.exists(path) else f"{path} does not exist"
        )
    return [file.relative_to(path).as_posix() for file in Path(path).rglob("*") if file.is_file()]


def refuse_other_formats(folder: str, names: list[str]) -> None:
    """Read as plain files, such a folder would give rows that were replaced or deleted."""
    listed = "\n".join(names)
    for name, pattern in FORMATS.items():
        if found := re.search(rf"(?m)(^|/){pattern}", listed):
            if name == "Delta":
                root = listed[: found.start()].rpartition("\n")[2]
                raise InputError(f"{folder} holds the Delta table {root}; name that folder itself")
            raise InputError(f"{folder} holds a table in {name} format; export it as Parquet or Delta")
    root = re.sub(r"(/[^/=]+=[^/]*)+$", "", here := absolute(folder).rstrip("/"))
    markers = {f"{root}/{marker}": name for marker, name in _MARKERS.items() if root != here}
    if re.search(r"[^/:]/data$", root):
        above = f"{root.removesuffix('data')}metadata"
        if exists(above) and any(".metadata.json" in name for name in listing(above) or ()):
            markers[above] = "Iceberg"
    for marker, name in markers.items():
        if exists(marker):
            raise InputError(f"{folder} is part of a table in {name} format, whose old files it may hold")


def table_files(folder: str, names: list[str]) -> tuple[str, list[str]]:
    """The kind of a folder's table, and its files in natural order."""
    found = [name for name in names if kind_of(name) and not re.search(r"(^|/)[._]", name)]
    # Beside real tables, these are notes and settings.
    found = [
        name for name in found if not name.lower().endswith((".txt", ".json", ".zip", *WORKBOOKS))
    ] or found
    kinds = sorted({kind_of(name) or "" for name in found})
    if kinds == ["workbook"]:
        raise InputError(f"the folder {folder} holds only workbooks; name one, such as {min(found)}")
    if len(kinds) != 1:
        holds = f"mixes {' and '.join(kinds)}" if kinds else "holds no CSV, Parquet or JSON Lines"
        raise InputError(f"the folder {folder} {holds} files")
    return kinds[0], sorted(found, key=natural_order)
