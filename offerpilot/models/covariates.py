"""Standardised versions of the most telling features, for the online layer."""

import math

import numpy as np

from offerpilot.jit import Record, compiled, inner, laid_out
from offerpilot.models.encoding import Encoder

MAX_COVARIATES = 24
LEVELS_PER_FEATURE = 8
OFTEN_MISSING = 0.02  # from this share, being missing gets a flag of its own
LEAST_SD = 0.3  # keeps a rare flag from becoming a huge value
MAX_SDS = 4.0
MISSING = -1.0
# Each is a squashed numeric feature (level NaN), or a flag for one category's code or for MISSING.
COVARIATE = np.dtype(
    [("column", "i8"), ("level", "f8"), ("median", "f8"), ("spread", "f8"), ("mean", "f8"), ("sd", "f8")]
)


def fit_covariates(encoder: Encoder, rows: np.ndarray, importance: np.ndarray) -> np.ndarray:
    found: list[tuple[float, ...]] = []
    for column in np.argsort(-importance, kind="stable")[:MAX_COVARIATES]:
        values = rows[:, column][~np.isnan(rows[:, column])].astype(float)
        if column in encoder.categorical:
            levels = min(len(encoder.levels[column - encoder.categorical.start]), LEVELS_PER_FEATURE)
            found += [(column, code, 0.0, 1.0) for code in range(levels)]
        elif len(values):
            low, median, high = np.quantile(values, [0.1, 0.5, 0.9])
            found.append((column, np.nan, median, (high - low) or values.std() or 1.0))
        else:
            found.append((column, np.nan, 0.0, 1.0))
        if len(values) < (1 - OFTEN_MISSING) * len(rows):
            found.append((column, MISSING, 0.0, 1.0))
    covariates = np.array([(*fields, 0.0, 1.0) for fields in found[:MAX_COVARIATES]], COVARIATE)
    if len(rows):
        sample = tabulate(covariates, rows)
        covariates["mean"], covariates["sd"] = sample.mean(0), np.maximum(sample.std(0), LEAST_SD)
    return covariates


def tabulate(covariates: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """[rows, covariates]"""
    table = np.empty((len(rows), len(covariates)))
    _tabulate(covariates, laid_out(rows), table)
    return table


@inner
def standardised(covariate: Record, row: np.ndarray) -> float:
    value = row[covariate.column]
    if not math.isnan(covariate.level):
        raw = 1.0 if (MISSING if math.isnan(value) else value) == covariate.level else 0.0
    elif math.isnan(value):
        raw = 0.0
    else:  # asinh: nearly linear in the bulk, and logarithmic in a long tail such as a points balance
        distance = (value - covariate.median) / covariate.spread
        raw = math.copysign(math.log(abs(distance) + math.sqrt(distance * distance + 1)), distance)
    return min(max((raw - covariate.mean) / covariate.sd, -MAX_SDS), MAX_SDS)


@compiled
def _tabulate(covariates: np.ndarray, rows: np.ndarray, table: np.ndarray) -> None:
    for i in range(len(rows)):
        for j in range(len(covariates)):
            table[i, j] = standardised(covariates[j], rows[i])
