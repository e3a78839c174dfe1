"""Uplift as the gap between a model of the treated and a model of the controls, fitted over folds."""

import math

import lightgbm
import numpy as np

from offerpilot.impact.common.columns import renumber, require
from offerpilot.impact.common.design import Covariates
from offerpilot.impact.common.inference import is_rate
from offerpilot.impact.common.threads import on_threads
from offerpilot.progress import progress
from offerpilot.tables import Labels

FOLDS = 5
MIN_ARM = 100
MAX_TRAINING_ROWS = 250_000  # For each model.
TREES = 40
MIN_LEAF, LEAF_PER_ROOT = 20, 2  # A leaf holds at least twice the square root of the training rows.
SETTINGS = {
    "num_leaves": 8,
    "learning_rate": 0.15,
    "max_bin": 63,
    "deterministic": True,
    "force_row_wise": True,
    "verbose": -1,
    "num_threads": 1,  # Models train side by side instead. OpenMP's threads would hang a forked child.
}


class TLearner:
    """`held_out` is each member's uplift by the models that did not see them. Assumes randomised arms."""

    def __init__(self, covariates: Covariates, treated: np.ndarray, y: np.ndarray, seed: int) -> None:
        smaller = min(np.count_nonzero(treated), np.count_nonzero(~treated))
        require(
            smaller >= MIN_ARM, f"an arm has {smaller} members, and learning who responds needs {MIN_ARM}"
        )
        x = _matrix(covariates)
        words = [i for i, column in enumerate(covariates.values()) if isinstance(column, Labels)]
        settings = {**SETTINGS, "objective": "binary" if is_rate(y) else "regression"}
        # Folds are dealt from an order that the data fixes, so the file's own order cannot matter.
        self._kinds = _kinds(x)
        self._order = np.lexsort((y, 2 * self._kinds + treated))[
            np.random.default_rng(seed).permutation(len(y))
        ]
        x, treated, y = x[self._order], treated[self._order], y[self._order]
        fold = np.where(treated, np.cumsum(treated), np.cumsum(~treated)) % FOLDS
        self.held_out = np.zeros(len(y))
        unseen = [np.flatnonzero(fold == k) for k in range(FOLDS)]
        jobs = [(k, sign) for k in range(FOLDS) for sign in (1, -1)]

        def fit(job: tuple[int, int]) -> tuple[lightgbm.Booster, np.ndarray]:
            k, sign = job
            seen = np.flatnonzero((treated == (sign > 0)) & (fold != k))[:MAX_TRAINING_ROWS]
            leaf = {"min_data_in_leaf": max(MIN_LEAF, round(LEAF_PER_ROOT * math.sqrt(len(seen))))}
            model = lightgbm.train(
                settings | leaf, lightgbm.Dataset(x[seen], y[seen], categorical_feature=words), TREES
            )
            bar.update(1)
            return model, sign * _predict(model, x[unseen[k]])

        with progress("Fitting uplift models", len(jobs)) as bar:
            fitted = on_threads(fit, jobs, len(y) * len(jobs))
        for (k, _), (_, predicted) in zip(jobs, fitted, strict=True):
            self.held_out[self._order[unseen[k]]] += predicted
        self._models = [(sign, model) for (_, sign), (model, _) in zip(jobs, fitted, strict=True)]

    def scores(self) -> np.ndarray:
        """`held_out`, averaged over members who look alike and so should be targeted alike."""
        totals = np.bincount(self._kinds[self._order], self.held_out[self._order])
        return (totals / np.bincount(self._kinds))[self._kinds]

    def predict(self, covariates: Covariates) -> np.ndarray:
        """The uplift of members who were not in the test, averaged over the folds."""
        x = _matrix(covariates)
        with progress("Scoring other members"):
            parts = on_threads(
                lambda each: each[0] * _predict(each[1], x), self._models if len(x) else [], len(x)
            )
        return sum(parts, np.zeros(len(x))) / FOLDS


def _predict(model: lightgbm.Booster, x: np.ndarray) -> np.ndarray:
    return np.asarray(model.predict(x, num_threads=1))


def _matrix(covariates: Covariates) -> np.ndarray:
    columns = [
        np.where(c.codes < 0, np.nan, c.codes) if isinstance(c, Labels) else c for c in covariates.values()
    ]
    return np.column_stack([column.astype(np.float32) for column in columns])


def _kinds(x: np.ndarray) -> np.ndarray:
    """A rank for each distinct row."""
    kinds = np.zeros(len(x), np.int64)
    for column in x.T:
        values, codes = np.unique(column, return_inverse=True)
        kinds = renumber(kinds * len(values) + codes)[1]
        if kinds.max() == len(x) - 1:
            break
    return kinds
