"""Parquet files. From a lake, only the columns that are asked for are fetched."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from offerpilot.files import open_bytes
from offerpilot.tables.parts import Part, absolute

DOWNLOAD_ROWS = 1 << 20
MAX_GAP_BYTES = 1 << 18  # Spans this close are quicker to fetch in one request.


@dataclass(frozen=True, kw_only=True)
class ParquetPart(Part):
    metadata: Any
    groups: range
    kept: pa.Array | None = None  # false for each row that a Delta table has deleted

    def batches(self, file: Path, names: list[str], rows: int, shared: dict[str, Any]) -> Iterator[pa.Table]:
        stored, start = self._stored(names), sum(self._sizes()[: self.groups.start])
        with parquet.ParquetFile(file, metadata=self.metadata, pre_buffer=False) as source:
            for group in self.groups:
                for batch in source.iter_batches(rows, [group], stored):
                    table = pa.table([_readable(batch[name]) for name in stored], names=names)
                    yield table if self.kept is None else table.filter(self.kept[start : start + len(table)])
                    start += len(table)

    def downloads(self) -> Sequence[Part]:
        step = max(1, DOWNLOAD_ROWS // max(self._sizes()))
        return [replace(self, groups=self.groups[i : i + step]) for i in range(0, len(self.groups), step)]

    def spans(self, names: list[str]) -> list[tuple[int, int]]:
        paths = [self.metadata.schema.column(i).path for i in range(self.metadata.num_columns)]
        prefixes = tuple(f"{name}." for name in self._stored(names))
        wanted = [i for i, path in enumerate(paths) if f"{path}.".startswith(prefixes)]
        spans: list[tuple[int, int]] = []
        for chunk in (self.metadata.row_group(group).column(i) for group in self.groups for i in wanted):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            end = start + chunk.total_compressed_size
            if spans and 0 <= start - spans[-1][1] <= MAX_GAP_BYTES:
                start = spans.pop()[0]
            spans.append((start, end))
        return spans

    def _stored(self, names: list[str]) -> list[str]:
        return [self.names[name] for name in names] if isinstance(self.names, dict) else names

    def _sizes(self) -> list[int]:
        return [self.metadata.row_group(group).num_rows for group in range(self.metadata.num_row_groups)]


def _readable(cells: pa.Array) -> pa.Array:
    if cells.type != pa.uuid():
        return cells
    return pa.array([key and str(key) for key in cells.to_pylist()], pa.string())


def open_parquet(origin: str) -> ParquetPart:
    with open_bytes(origin) as file:
        metadata = parquet.read_metadata(file) if file.seek(0, 2) else None
    return ParquetPart(
        origin=origin,
        path=absolute(origin),
        names=metadata.schema.to_arrow_schema().names if metadata else [],
        empty=not (metadata and metadata.num_rows),
        metadata=metadata,
        groups=range(metadata.num_row_groups if metadata else 0),
    )
