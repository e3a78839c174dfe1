"""The archive read as a table: one row per session, joined from its events when asked for."""

import copy
import math
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from offerpilot.archive.events import events_table, read_events, read_refunds
from offerpilot.archive.layout import CONTEXT, IDS_PER_DAY, POSITION, day_number, event_files, read_settings
from offerpilot.columns.cells import Column, to_numpy
from offerpilot.columns.engine import Part, connect, explained, file_list, identifier, literal
from offerpilot.columns.queries import QueryTable
from offerpilot.columns.table import name_key
from offerpilot.progress import progress

BLOCK_FILES = 40  # Days are joined in blocks of about this many files, which bounds the memory.
MAX_OPEN_SHARE = 0.1
ORDER = "time, session_id"

_SWAPPED = "(decision is not null and coalesce(outcome.offer_id, e.offer_id) is distinct from e.offer_id)"
_NO_OFFER = "(decision is not null and coalesce(outcome.offer_id, e.offer_id) is null)"
_CLOSED = f"(outcome is not null or expired or {_NO_OFFER})"
_TERMS = ("list_price", "unit_cost", "max_quantity", "stock", "stock_left", "stock_to_come", "bid_price")
COLUMNS = {
    "session_id": "coalesce(session_id, orphan_id)",
    "member_id": "member_id",
    "time": "make_timestamp((coalesce(e.time, outcome.time) * 1e6)::bigint)",
    "group": "arm",
    "share": "share",
    "phase": "case when arm = 'shadow' then 'shadow' when share = 0 then 'off' when share = 1 then 'full' "
    "when share > 0 then 'split' end",
    "offer_id": "coalesce(outcome.offer_id, e.offer_id)",
    "price": f"if({_SWAPPED} or price is null, outcome.paid / nullif(outcome.bought, 0), price)",
    "propensity": f"if({_SWAPPED}, null, propensity)",
    "probabilities": f"if({_SWAPPED}, null, probabilities)",
    "eligible": "eligible",
    "reason": f"if({_SWAPPED}, 'fallback', reason)",
    "model_version": "model",
    "status": "case when outcome.bought > 0 then 'purchased' when outcome.unfilled > 0 then 'unfilled' "
    f"when {_NO_OFFER} then 'no_offer' when outcome is not null then 'declined' "
    "when expired then 'expired' else 'open' end",
    "quantity": f"if({_CLOSED}, coalesce(outcome.bought - outcome.refunded_quantity, 0), null)",
    "revenue": f"if({_CLOSED}, coalesce(outcome.revenue, 0), null)",
    "late": "coalesce(outcome.late, false)",
    "outcome_time": "make_timestamp((outcome.time * 1e6)::bigint)",
    "shadow_offer_id": "shadow_offer_id",
    "conversion": "conversion",
    "expected_quantity": "expected_quantity",
    "penalty": "penalty",
    **{name: name for name in _TERMS},
    **{
        name: f"coalesce(outcome.{name}, 0)" for name in ("unfilled", "refunded_quantity", "refunded_revenue")
    },
}
# A refund that a failover made the caller repeat counts once.
_REFUNDS = f"""create temp table refunds as
    select distinct on (session_id, began, refund_id)
        session_id, began, quantity, revenue::varchar::decimal(38, 18) as revenue
    from refund_events order by {POSITION} desc"""


class ArchiveTable(QueryTable):
    """Sessions that began on a run of the archive's days with traffic.

    Tables of many runs can share `refunds`, the result of `read_refunds` from the earliest run on.
    """

    def __init__(self, folder: Path, days: slice = slice(None), refunds: pa.Table | None = None) -> None:
        self.settings = read_settings(folder)
        self._engine, self._spill = connect(), tempfile.TemporaryDirectory(prefix="offerpilot-")
        self._engine.execute(f"set temp_directory = {literal(self._spill.name)}")
        if pa.cpu_count() == 1:  # as OMP_NUM_THREADS=1 asks
            self._engine.execute("set threads = 1")
        paths = event_files(folder)
        self._days = {day: list(run) for day, run in groupby(paths, lambda path: path.parent.name)}
        self._chosen = list(self._days)[days]
        if refunds is None:
            refunds = read_refunds([p for p in paths if self._chosen and p.parent.name >= self._chosen[0]])
        self._engine.register("refund_events", refunds)
        # The newest file may be replaced at any moment, so it is read once, whole.
        self._newest = paths[-1] if paths else None
        self._engine.register("newest", read_events(self._newest) if self._newest else events_table([]))
        self._engine.register("blank", events_table([]))  # gives format 1's files the later columns
        with explained(str(folder)), progress("Joining sessions"):
            self._engine.execute(_REFUNDS)
            joined = [self._join(block) for block in self._blocks()]
            context = list(dict.fromkeys(name for _, names in joined for name in names))
            cut = self._unsettled_from(joined[-1][0])
        parts = [self._part(str(folder), query, present, context, cut) for query, present in joined]
        super().__init__(str(folder), self._engine, parts)

    def feature(self, name: str) -> Column:
        return self.column(_feature_column(name))

    def where(self, condition: str) -> ArchiveTable:
        """The sessions that meet a condition in SQL."""
        chosen = copy.copy(self)
        chosen._parts = [
            replace(part, query=f"(from {part.query} where {condition})") for part in self._parts
        ]
        return chosen

    def count_by(self, expression: str) -> Counter[str]:
        counts: Counter[str] = Counter()
        for part in self._parts:
            with explained(self.origin):
                query = f"select {expression}, count(*) from {part.query} group by 1"
                counts.update(dict(self._engine.sql(query).fetchall()))
        return counts

    def write_parquet(self, path: Path) -> None:
        rows = " union all by name ".join(f"from {part.query}" for part in self._parts)
        with explained(self.origin):
            self._engine.sql(f"from ({rows}) order by {ORDER}").write_parquet(str(path), compression="zstd")

    def _blocks(self) -> list[list[str]]:
        totals = np.cumsum([len(self._days[day]) for day in self._chosen])
        runs = groupby(zip(totals // BLOCK_FILES, self._chosen, strict=True), lambda pair: pair[0])
        return [[day for _, day in run] for _, run in runs] or [[]]

    def _events(self, days: Sequence[str]) -> str:
        paths = [path for day in days for path in self._days[day]]
        sources = ["from blank", *["from newest"] * (self._newest in paths)]
        if sealed := [path for path in paths if path != self._newest]:
            sources += [
                f"from read_parquet({file_list(sealed)}, union_by_name = true, hive_partitioning = false)"
            ]
        return f"(select *, {POSITION} as position from ({' union all by name '.join(sources)}))"

    def _join(self, block: Sequence[str]) -> tuple[str, list[str]]:
        """The SQL of a block's sessions, and the context fields that they have."""
        days, reach, deleted = list(self._days), self.settings.reach, self.settings.deleted_through
        # Days without traffic do not count towards the reach: an offer expires when the service next runs.
        near = days[max(0, days.index(block[0]) - reach) : days.index(block[-1]) + reach + 1] if block else []
        events = self._events(near)
        first, last = (day_number(block[0]), day_number(block[-1])) if block else (0, 0)
        link = files(__package__).joinpath("link.sql").read_text(encoding="utf-8")
        link = link.format(
            events=events,
            first=first * IDS_PER_DAY,
            end=(last + 1) * IDS_PER_DAY,
            # Just after a deleted day, an outcome with no decision is what is left of a deleted session.
            orphans_from=(day_number(deleted) + 1 + reach) * IDS_PER_DAY if deleted else 0,
            memory=self.settings.memory_seconds,
        )
        self._engine.execute(f"create temp table link_{first} as {link}")
        names = self._engine.sql(f"from {events}").columns
        query = f"link_{first} as link left join {events} as e on e.position = link.decision"
        return query, [name for name in names if name.startswith(CONTEXT)]

    def _unsettled_from(self, query: str) -> float:
        """The time from which too many offers are open for the closed ones to be a fair sample.

        Purchases are reported sooner than declines expire, so those would be mostly purchases.
        """
        young = self._engine.sql(
            f"select e.time, not {_CLOSED} from {query} where not {_NO_OFFER} and "
            f"e.time > (select max(time) from newest) - {self.settings.open_seconds} order by 1, 2"
        ).to_arrow_table()
        time, is_open = (to_numpy(column.combine_chunks()) for column in young.columns)
        fair = np.flatnonzero(np.cumsum(is_open) <= MAX_OPEN_SHARE * np.arange(1, len(time) + 1))
        count = fair[-1] + 1 if len(fair) else 0
        return float(time[count]) if count < len(time) else math.inf

    def _part(self, origin: str, query: str, present: list[str], context: list[str], cut: float) -> Part:
        def value(field: str) -> str:
            return identifier(field) if field in present else "null"

        columns = COLUMNS | {
            "settled": f"{_CLOSED} and coalesce(e.time < '{cut!r}'::double, true)",
            "segment": f"coalesce({value(CONTEXT + (self.settings.per or ''))}::varchar, e.segment)",
        }
        columns |= {_feature_column(field.removeprefix(CONTEXT)): value(field) for field in context}
        select = ", ".join(f"{sql} as {identifier(name)}" for name, sql in columns.items())
        fields = [(name, identifier(name)) for name in columns]
        return Part(origin, f"(select {select} from {query})", fields, order=ORDER)


def _feature_column(name: str) -> str:
    """A feature's own name, unless the archive has a column of that name."""
    taken = name_key(name) in map(name_key, [*COLUMNS, "settled", "segment", "date"])
    return CONTEXT + name if taken else name
