"""Several logs as one, such as a history and the archive that follows it."""

from collections.abc import Sequence
from dataclasses import fields, replace
from os import PathLike
from typing import Any

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.errors import InputError
from offerpilot.files import identity
from offerpilot.logs.archived import NoSessionsError
from offerpilot.logs.log import Log
from offerpilot.logs.reading import read_log
from offerpilot.tables import Labels, Source

CALENDAR = (1e8, 1e10)  # Times in this range are seconds since 1970, and not counts of rows or days.
SAME_VISIT_SECONDS = 86_400  # Two systems may date a session in other zones, or by its day alone.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
# What stands for a field in the sessions of a log without it. Other fields are NaN.
_ABSENT = {"member": np.uint64(0), "session": np.uint64(0), "eligible": True, "unfilled": 0.0}


def read_logs(
    campaign: Campaign, sources: Sequence[Source | Log], *, members: bool = False, randomised: bool = False
) -> Log:
    """Join logs, oldest first: by their dates if all have dates, and otherwise in the order given.

    A session that is in two is taken from the one given later. It is known by its id, offer and date, since
    ids may be reused. Where ids or dates are missing, its features must agree too.
    """
    if not sources:
        raise InputError("give at least one log")
    distinct = {identity(s) if isinstance(s, str | PathLike) else id(s): s for s in sources}
    logs: list[Log] = []
    notes: tuple[str, ...] = ()
    for source in distinct.values():
        try:
            log = read_log(
                campaign, source, members=members, sessions=len(distinct) > 1, randomised=randomised
            )
        except NoSessionsError as error:
            notes += (str(error),)
            continue
        notes += log.notes
        doubles = [_also_in(earlier, log) for earlier in logs]
        if count := sum(map(np.count_nonzero, doubles)):
            logs = [earlier[~double] for earlier, double in zip(logs, doubles, strict=True)]
            notes += (f"Counted once the {count:,} sessions that are in two logs.",)
        logs = [*filter(len, logs), log]
    if not logs:
        raise InputError(" ".join(notes))
    return replace(logs[0] if len(logs) == 1 else _joined(logs), notes=notes)


def is_dated(log: Log) -> bool:
    return log.time is not None and bool(((log.time > CALENDAR[0]) & (log.time < CALENDAR[1])).all())


def _also_in(log: Log, other: Log) -> np.ndarray:
    """Which of a log's sessions the other has too."""
    by_id = log.session is not None and other.session is not None
    dated = is_dated(log) and is_dated(other)
    if not by_id and (log.time is None or other.time is None):
        return np.zeros(len(log), bool)
    keys, others = (_keys(one, by_id, with_features=not (by_id and dated)) for one in (log, other))
    if not (by_id and dated) or log.time is None or other.time is None:
        return np.isin(keys, others)
    # An archive may hold an id twice, so look at each end of the run of equal keys.
    order, found = np.argsort(others, kind="stable"), np.zeros(len(log), bool)
    for at in (np.searchsorted(others[order], keys), np.searchsorted(others[order], keys, "right") - 1):
        match = order[at % len(order)]
        found |= (others[match] == keys) & (np.abs(other.time[match] - log.time) < SAME_VISIT_SECONDS)
    return found & (log.session != 0)


def _keys(log: Log, by_id: bool, with_features: bool) -> np.ndarray:
    keys = np.asarray(log.session) if by_id else np.floor(np.asarray(log.time)).view(np.uint64)
    features = np.nan_to_num(log.numeric).view(np.uint32).T if with_features else []
    for column in (log.offer, *features):
        keys = (keys ^ (keys >> np.uint64(32))) * _MIXER + column.astype(np.uint64)
    return keys


def _joined(logs: list[Log]) -> Log:
    sizes = list(map(len, logs))
    names = [field.name for field in fields(Log) if field.name not in ("notes", "row")]
    joined = Log(**{name: _field(name, [getattr(log, name) for log in logs], sizes) for name in names})
    if any(log.propensity is None for log in logs):
        joined = replace(joined, propensity=None)
    if joined.time is None or (np.diff(joined.time) >= 0).all():
        return joined
    if all(map(is_dated, logs)):
        return joined[np.argsort(joined.time, kind="stable")]
    return replace(joined, time=None)


def _field(name: str, values: list[Any], sizes: list[int]) -> Any:
    example = next((value for value in values if value is not None), None)
    if example is None:
        return None
    if isinstance(example, list):
        return [_field(name, list(labels), sizes) for labels in zip(*values, strict=True)]
    if isinstance(example, Labels):
        empty = [Labels(np.full(size, -1, np.int32), []) for size in sizes]
        return Labels.joined(
            [none if part is None else part for part, none in zip(values, empty, strict=True)]
        )
    fill = _ABSENT.get(name, np.nan)
    return np.concatenate(
        [
            np.full((size, *example.shape[1:]), fill) if value is None else value
            for value, size in zip(values, sizes, strict=True)
        ]
    )
