"""Turn features, from a log or from requests, into the rows that the models read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from offerpilot.campaign import Features
from offerpilot.labels import caseless, label

if TYPE_CHECKING:
    from offerpilot.logs import Log

MAX_LEVELS = 1_000
LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Encoder:
    """A row holds the numeric features, then a code per categorical one. NaN is missing or unseen."""

    features: Features
    levels: list[list[str]]  # per categorical feature, the most frequent first

    @classmethod
    def fit(cls, features: Features, log: "Log") -> "Encoder":
        levels = []
        for column in log.categorical:
            counts = np.bincount(column.codes[column.codes >= 0], minlength=len(column.levels))
            order = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
            levels.append([column.levels[i] for i in order if counts[i]])
        return cls(features, levels)

    @cached_property
    def _codes(self) -> list[dict[str, int]]:
        return [{caseless(level): code for code, level in enumerate(levels)} for levels in self.levels]

    @cached_property
    def _sentinels(self) -> np.ndarray:
        return np.array([self.features.missing.get(n, np.nan) for n in self.features.numeric], np.float32)

    def from_log(self, log: "Log") -> np.ndarray:
        columns = [log.numeric]
        for codes, column in zip(self._codes, log.categorical, strict=True):
            # The extra last entry is where the code of a missing value, -1, lands.
            recode = [*(codes.get(caseless(level), np.nan) for level in column.levels), np.nan]
            columns.append(np.array(recode, np.float32)[column.codes, None])
        return np.hstack(columns)

    def from_contexts(self, contexts: Sequence[Mapping[str, Any]]) -> tuple[np.ndarray, list[str]]:
        """Rows for validated contexts, and the feature's name once for each unseen category."""
        names, missing = self.features.numeric, self.features.missing
        rows = np.full((len(contexts), len(self.features.names)), np.nan, np.float32)
        numeric = rows[:, : len(names)]
        numeric[:] = np.array([[c[name] for name in names] for c in contexts], float).clip(-LARGEST, LARGEST)
        numeric[numeric == self._sentinels] = np.nan
        unseen = []
        for column, (name, codes) in enumerate(zip(self.features.categorical, self._codes, strict=True)):
            sentinel = caseless(label(missing[name])) if name in missing else None
            for row, context in zip(rows, contexts, strict=True):
                if context[name] is None or (level := caseless(label(context[name]))) == sentinel:
                    continue
                if level in codes:
                    row[len(names) + column] = codes[level]
                else:
                    unseen.append(name)
        return rows, unseen
