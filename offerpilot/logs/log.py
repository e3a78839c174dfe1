"""The sessions that training and evaluation work on."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from offerpilot.tables import Labels


@dataclass(frozen=True, eq=False)
class Log:
    """Sessions, oldest first, with features in the campaign's order."""

    numeric: np.ndarray  # float32, sessions by features; NaN is missing
    categorical: list[Labels]
    offer: np.ndarray  # index into the campaign's offers
    quantity: np.ndarray
    revenue: np.ndarray
    time: np.ndarray | None = None
    propensity: np.ndarray | None = None
    segment: Labels | None = None
    member: np.ndarray | None = None  # uint64 hash of the id; 0 is missing
    row: np.ndarray | None = None  # each session's row in the source, from 0
    notes: tuple[str, ...] = ()  # what the user should know of how the source was read

    def __len__(self) -> int:
        return len(self.offer)

    def __getitem__(self, rows: slice | np.ndarray) -> "Log":
        return Log(*(pick(getattr(self, field.name), rows) for field in fields(self)))


def pick(value: Any, rows: slice | np.ndarray) -> Any:
    """Some rows of one of a log's fields."""
    if isinstance(value, list):
        return [labels[rows] for labels in value]
    return value[rows] if isinstance(value, np.ndarray | Labels) else value
