"""Turn features, from a log or from requests, into the rows that the models read."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from offerpilot.campaign import Features
from offerpilot.labels import caseless, label

if TYPE_CHECKING:
    from offerpilot.logs import Log

MAX_LEVELS = 1_000
TERMS = ("list_price", "max_quantity")  # a session's terms that say something about its demand


@dataclass(frozen=True)
class Encoder:
    """A row is the numeric features, a code per categorical one, then `terms`. NaN is missing or unseen."""

    features: Features
    levels: list[list[str]]  # per categorical feature, the most frequent first
    terms: tuple[str, ...] = ()  # those of TERMS that varied in the history

    @classmethod
    def fit(cls, features: Features, log: Log) -> Encoder:
        levels = []
        for column in log.categorical:
            counts = np.bincount(column.codes[column.codes >= 0], minlength=len(column.levels))
            order = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
            levels.append([column.levels[i] for i in order if counts[i]])
        return cls(features, levels, tuple(name for name in TERMS if _varies(getattr(log, name))))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.features.names + self.terms

    @cached_property
    def categorical(self) -> range:
        return range(len(self.features.numeric), len(self.features.names))

    @cached_property
    def _codes(self) -> list[dict[str, float]]:
        codes: list[dict[str, float]] = []
        for name, levels in zip(self.features.categorical, self.levels, strict=True):
            none = (
                {caseless(label(self.features.missing[name])): nan} if name in self.features.missing else {}
            )
            codes.append({caseless(level): code for code, level in enumerate(levels)} | none)
        return codes

    @cached_property
    def _categories(self) -> list[tuple[str, dict[str, float]]]:
        return list(zip(self.features.categorical, self._codes, strict=True))

    @cached_property
    def _sentinels(self) -> list[tuple[int, float | str]]:
        numeric, missing = self.features.numeric, self.features.missing
        return [(column, missing[name]) for column, name in enumerate(numeric) if name in missing]

    def from_log(self, log: Log) -> np.ndarray:
        rows = np.empty((len(log), len(self.names)), np.float32)
        rows[:, : self.categorical.start] = log.numeric
        for column, codes, labels in zip(self.categorical, self._codes, log.categorical, strict=True):
            # The extra last entry is where the code of a missing value, -1, lands.
            recode = [*(codes.get(caseless(level), nan) for level in labels.levels), nan]
            rows[:, column] = np.array(recode, np.float32)[labels.codes]
        for column, name in enumerate(self.terms, self.categorical.stop):
            rows[:, column] = nan if getattr(log, name) is None else getattr(log, name)
        return rows

    def from_request(self, context: Mapping[str, Any], terms: Mapping[str, Any], unseen: list[str]) -> list:
        """The row for a validated context. Appends to `unseen` each feature whose category is new."""
        row = list(map(context.__getitem__, self.features.numeric))
        for column, sentinel in self._sentinels:
            if row[column] == sentinel:
                row[column] = nan
        for name, codes in self._categories:
            value = context[name]
            code = nan if value is None else codes.get(value)
            if code is None and (code := codes.get(caseless(label(value)))) is None:
                unseen.append(name)
            row.append(code)
        return row + [terms.get(name) for name in self.terms] if self.terms else row


def _varies(values: np.ndarray | None) -> bool:
    return values is not None and np.nanmin(values, initial=np.inf) < np.nanmax(values, initial=-np.inf)
