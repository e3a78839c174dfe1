"""Tables already in memory. Only the columns asked for are touched, and numbers are not copied."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from offerpilot.columns.table import Table
from offerpilot.errors import InputError

FEW_LEVELS = 4


class FrameTable(Table):
    def __init__(self, frame: Any, origin: str = "the table") -> None:
        self.origin = origin
        if hasattr(type(frame), "collect"):
            frame = frame.collect()
        self._frame = frame
        self._keys = list(
            frame.column_names if hasattr(type(frame), "column_names") else getattr(frame, "columns", frame)
        )
        self.columns = [str(key) for key in self._keys]
        if not self.columns:
            raise InputError("the table has no columns")

    def batches(self, names: Sequence[str], most_rows: int | None) -> Iterator[list[pa.Array]]:
        arrays = [to_arrow(self._frame[self._keys[self.columns.index(name)]]) for name in names]
        if len(lengths := {len(array) for array in arrays}) > 1:
            raise InputError(f"the table's columns differ in length: {sorted(lengths)}")
        for batch in pa.table(arrays, names=list(names)).to_batches(most_rows):
            yield batch.columns


def to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(type(values), "to_arrow"):
        return _from_polars(values)
    try:
        # For plain floats NaN already means missing, and looking for it would cost a pass.
        return pa.array(values, from_pandas=str(getattr(values, "dtype", "")) != "float64")
    except pa.ArrowException, OverflowError:
        text = (None if value is None else str(value) for value in values)
        return pa.array([None if cell in ("nan", "<NA>", "NaT") else cell for cell in text], pa.string())


def _from_polars(series: Any) -> pa.Array:
    """Text with a few values, such as a test's groups, is coded by comparing, far quicker than by hashing."""
    if str(series.dtype) == "String" and len(series) and not series.null_count():
        # Only what polars does without its thread pool, which a forked child would wait on for ever.
        hits: dict[str, np.ndarray] = {}
        seen, row = np.zeros(len(series), bool), 0
        while len(hits) < FEW_LEVELS:
            equal = (series == series[row]).to_arrow()
            bits = np.unpackbits(np.frombuffer(equal.buffers()[1], np.uint8), bitorder="little")
            hits[series[row]] = bits[equal.offset :][: len(seen)].view(np.int8)
            seen |= hits[series[row]].view(bool)
            if seen[row := int(seen.argmin())]:
                levels, codes = sorted(hits), np.zeros(len(seen), np.int8)
                for code, level in enumerate(levels[1:], 1):
                    codes += hits[level] * np.int8(code)
                return pa.DictionaryArray.from_arrays(codes, pa.array(levels, pa.string()), safe=False)
    return series.to_arrow()
