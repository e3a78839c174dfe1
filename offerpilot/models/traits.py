"""Standardised versions of the most telling features, for the online layer."""

from dataclasses import dataclass

import numpy as np

from offerpilot.models.encoding import Encoder

MAX_TRAITS = 24
LEVELS_PER_FEATURE = 8


@dataclass(frozen=True)
class Traits:
    """Each trait is a squashed numeric feature, or a flag for one category or for a missing value."""

    column: np.ndarray
    level: np.ndarray  # the category code that a flag matches; -1 flags a missing value; NaN is numeric
    median: np.ndarray
    spread: np.ndarray
    mean: np.ndarray
    sd: np.ndarray

    @classmethod
    def fit(cls, encoder: Encoder, rows: np.ndarray, importance: np.ndarray) -> "Traits":
        numeric = len(encoder.features.numeric)
        found: list[tuple[float, ...]] = []
        for column in np.argsort(-importance, kind="stable")[:MAX_TRAITS]:
            values = rows[:, column][~np.isnan(rows[:, column])].astype(float)
            if column >= numeric:
                levels = min(len(encoder.levels[column - numeric]), LEVELS_PER_FEATURE)
                found += [(column, code, 0.0, 1.0) for code in range(levels)]
            elif len(values):
                low, median, high = np.quantile(values, [0.1, 0.5, 0.9])
                found.append((column, np.nan, median, (high - low) or values.std() or 1.0))
            else:
                found.append((column, np.nan, 0.0, 1.0))
            if len(values) < 0.98 * len(rows):
                found.append((column, -1, 0.0, 1.0))
        column, level, median, spread = np.array(found[:MAX_TRAITS], float).reshape(-1, 4).T
        unscaled = cls(column.astype(int), level, median, spread, np.zeros(len(level)), np.ones(len(level)))
        if not len(rows):
            return unscaled
        sample = unscaled(rows)
        # The floor keeps a rare flag from becoming a huge value.
        return cls(unscaled.column, level, median, spread, sample.mean(0), np.maximum(sample.std(0), 0.3))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        values = rows[:, self.column]
        missing = np.isnan(values)
        # asinh is nearly linear in the bulk and logarithmic in a long tail, such as a points balance.
        squashed = np.where(missing, 0.0, np.arcsinh((values - self.median) / self.spread))
        flags = np.where(missing, -1, values) == self.level
        return ((np.where(np.isnan(self.level), squashed, flags) - self.mean) / self.sd).clip(-4, 4)
