"""A table in one or more files, local or in a lake. Each file is read by itself, with its own types."""

import os
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from offerpilot import lake
from offerpilot.columns.engine import explained
from offerpilot.columns.table import Table, name_key
from offerpilot.errors import InputError
from offerpilot.files import is_url

BATCH_ROWS = 1 << 17
READ_AHEAD = 2  # parts
_EXACT_UP_TO = {pa.float32(): 2**24, pa.float64(): 2**53}


@dataclass(frozen=True, kw_only=True)
class Part(ABC):
    origin: str  # as the user wrote it
    path: str  # absolute, or a URL
    names: dict[str, str] | list[str]  # the file's columns; a dict also gives the name each is stored under
    constants: Mapping[str, Any] = field(default_factory=dict)  # further columns, with one value throughout
    empty: bool = False
    habit: str | None = None

    @abstractmethod
    def batches(self, file: Path, names: list[str], rows: int, shared: dict[str, Any]) -> Iterator[pa.Table]:
        """Some columns from a local copy of the file. `shared` lasts for one pass over all the parts."""

    def downloads(self) -> Sequence[Part]:
        """The pieces in which to fetch it from a lake."""
        return [self]

    def spans(self, names: list[str]) -> list[tuple[int, int]] | None:
        """The bytes that hold some columns, or None for the whole file."""
        return None

    def own(self, names: Sequence[str]) -> dict[str, str]:
        """The file's spelling of each of `names` that it has."""
        loose = {name_key(name): name for name in self.names}
        found = {name: name if name in self.names else loose.get(name_key(name)) for name in names}
        return {name: spelling for name, spelling in found.items() if spelling is not None}


class FileTable(Table):
    """It holds nothing open, so it can be sent to a Dask worker."""

    def __init__(self, origin: str, parts: Sequence[Part]) -> None:
        self.origin = origin
        self.parts = [part for part in parts if not part.empty] or [p for p in parts if p.names][:1]
        if not self.parts:
            raise InputError(f"{origin} is empty")
        habits = {part.habit for part in self.parts} - {None}
        self.habit = "?" if len(habits) > 1 else next(iter(habits), None)
        self.columns = []
        for names in (list(names) for part in self.parts for names in (part.names, part.constants)):
            known = set(map(name_key, self.columns))
            self.columns += [name for name in names if name_key(name) not in known]

    def batches(self, names: Sequence[str], most_rows: int | None) -> Iterator[list[pa.Array]]:
        for part in self.parts:
            known = set(map(name_key, [*part.names, *part.constants]))
            if absent := [name for name in names if name_key(name) not in known]:
                raise InputError(f"{part.origin} has no column {absent[0]!r}, which other files there have")
        shared: dict[str, Any] = {}
        rounding = _Rounding()
        for part, file in _local_files([part for part in self.parts if not part.empty], names):
            own, constants = part.own(names), {name_key(key): value for key, value in part.constants.items()}
            with explained(part.origin, file):
                for rows in part.batches(file, _stored(part, names), most_rows or BATCH_ROWS, shared):
                    columns = [
                        rows[own[name]] if name in own else pa.repeat(constants[name_key(name)], len(rows))
                        for name in names
                    ]
                    for batch in pa.table(columns, names=list(names)).to_batches():
                        if len(self.parts) > 1:
                            rounding.check(part.origin, batch)
                        yield batch.columns


def _stored(part: Part, names: Sequence[str]) -> list[str]:
    """The columns to read from the file: at least one, to count its rows."""
    return list(dict.fromkeys(part.own(names).values())) or list(part.names)[:1]


class _Rounding:
    """Refuses a column of exact ids in one file that another has rounded by storing them as floats."""

    def __init__(self) -> None:
        self._exact: dict[str, str] = {}
        self._rounded: dict[str, str] = {}

    def check(self, origin: str, batch: pa.RecordBatch) -> None:
        for name, cells in zip(batch.schema.names, batch.columns, strict=True):
            if cells.type not in _EXACT_UP_TO:
                if cells.null_count < len(cells):
                    self._exact.setdefault(name, origin)
            elif (pc.max(pc.abs(cells)).as_py() or 0) >= _EXACT_UP_TO[cells.type]:
                self._rounded.setdefault(name, origin)
            if name in self._exact and name in self._rounded:
                raise InputError(
                    f"column {name!r} is exact in {self._exact[name]}, but {self._rounded[name]} stores it "
                    "as floating point, which rounds numbers that large; write it with one type"
                )


def _local_files(parts: Sequence[Part], names: Sequence[str]) -> Iterator[tuple[Part, Path]]:
    """Each part with a file to read it from. A lake's are fetched a little ahead, and deleted once read."""
    if not any(is_url(part.path) for part in parts):
        yield from ((part, Path(part.path)) for part in parts)
        return
    pieces = [piece for part in parts for piece in part.downloads()]
    with TemporaryDirectory(prefix="offerpilot-") as folder, ThreadPoolExecutor(READ_AHEAD) as pool:
        files = [Path(folder, f"{i}{Path(piece.path).suffix}") for i, piece in enumerate(pieces)]
        fetches: deque[Future[None]] = deque()
        for i, piece in enumerate(pieces):
            for j in range(i + len(fetches), min(i + 1 + READ_AHEAD, len(pieces))):
                spans = pieces[j].spans(_stored(pieces[j], names))
                fetches.append(pool.submit(lake.download, pieces[j].path, files[j], spans))
            fetches.popleft().result()
            yield piece, files[i]
            files[i].unlink()


def absolute(path: str) -> str:
    """A Dask worker has its own working directory."""
    return path if is_url(path) else Path(os.path.abspath(path)).as_posix()


def natural_order(name: str) -> str:
    """A key that puts part-2 before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
