"""Events as the columns of a Parquet file."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
from pyarrow import parquet

from offerpilot.archive.layout import CONTEXT
from offerpilot.errors import InputError
from offerpilot.files import atomic_write
from offerpilot.labels import label

FIELDS = {
    **dict.fromkeys(("session_id", "member_id", "arm", "offer_id", "reason", "model"), pa.string()),
    **dict.fromkeys(("time", "share", "price", "propensity", "quantity", "revenue"), pa.float64()),
    **dict.fromkeys(("conversion", "expected_quantity", "penalty", "bid_price"), pa.float64()),
    **dict.fromkeys(("list_price", "unit_cost", "max_quantity", "stock_left", "stock_to_come"), pa.float64()),
    **dict.fromkeys(("unfilled", "began"), pa.float64()),
    **dict.fromkeys(("shadow_offer_id", "stock", "why", "purchase_id", "refund_id"), pa.string()),
    **dict.fromkeys(("late", "confirmed"), pa.bool_()),
    "stream_id": pa.string(),  # only where the event had to be given a later `id`
    "forgotten": pa.bool_(),  # true once its member and context are erased
    "segment": pa.string(),  # what an erased context leaves behind, since the books are kept by it
}
JSON_FIELDS = ("probabilities", "eligible")
FIELD_ORDER = "context_fields"  # the names in a context, as JSON: an explanation refers to them by place
REFUND_FIELDS = ["id", "session_id", "began", "refund_id", "quantity", "revenue"]
SEARCHED = ("session_id", "member_id")  # `explain` and `forget` skip files by a Bloom filter on these
FALSE_POSITIVES = 0.002
UNIQUE = (*SEARCHED, "id", "time", "why", "probabilities", "conversion")  # a dictionary only slows these

Event = tuple[str, str, dict[str, Any]]  # id, kind, data


def read_events(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    """A file's events, with those of `columns` that it has."""
    try:
        with parquet.ParquetFile(path) as file:
            return file.read(columns)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def read_refunds(paths: Sequence[Path]) -> pa.Table:
    """The refunds in these files. A refund may come on any day after its session."""
    found = [events_table([]).select(REFUND_FIELDS)]
    for path in paths:
        began = read_events(path, ["began"])
        if began.num_columns and began[0].null_count < len(began):
            table = read_events(path, REFUND_FIELDS)
            found.append(table.filter(table["began"].is_valid()))
    return pa.concat_tables(found).combine_chunks()


def write_events(path: Path, table: pa.Table) -> None:
    """Replace a file, durably and in one step."""
    with atomic_write(path) as draft:
        parquet.write_table(
            table,
            draft,
            compression="zstd",
            use_dictionary=[name for name in table.column_names if name not in UNIQUE],
            bloom_filter_options={name: {"ndv": len(table), "fpp": FALSE_POSITIVES} for name in SEARCHED},
        )


def events_table(events: Sequence[Event]) -> pa.Table:
    ids, kinds, records = zip(*events, strict=True) if events else ((), (), ())
    columns = {"id": pa.array(ids, pa.string()), "kind": pa.array(kinds, pa.string())}
    fields = pa.array(records, pa.struct(FIELDS))
    columns |= dict(zip(FIELDS, fields.flatten(), strict=True))
    for name in JSON_FIELDS:
        values = (record.get(name) for record in records)
        columns[name] = pa.array([None if v is None else orjson.dumps(v) for v in values], pa.string())
    contexts = [record.get("context") or {} for record in records]
    orders = {order: orjson.dumps(order) for order in dict.fromkeys(map(tuple, contexts))}
    columns[FIELD_ORDER] = pa.array([orders[tuple(c)] for c in contexts], pa.string()).dictionary_encode()
    for name in dict.fromkeys(name for order in orders for name in order):
        columns[CONTEXT + name] = _feature([context.get(name) for context in contexts])
    return pa.table(columns)


def _feature(values: list[Any]) -> pa.Array:
    """Numbers where a double holds them exactly, and labels otherwise."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float}:
        with contextlib.suppress(pa.ArrowInvalid, OverflowError):
            return pa.array(values, pa.float64() if kinds else pa.null())
    return pa.array([value if type(value) is str else label(value) or None for value in values], pa.string())
