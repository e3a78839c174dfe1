"""Uplift as the gap between a model of the treated and a model of the controls, fitted over folds."""

import math

import lightgbm
import numpy as np

from offerpilot.impact.common.columns import require
from offerpilot.impact.common.design import Covariates
from offerpilot.progress import progress
from offerpilot.tables import Labels

FOLDS = 5
MIN_ARM = 100
MAX_TRAINING_ROWS = 250_000  # For each model.
TREES = 40
SETTINGS = {
    "num_leaves": 8,
    "learning_rate": 0.15,
    "max_bin": 63,
    "deterministic": True,
    "force_row_wise": True,
    "verbose": -1,
}


class TLearner:
    """`held_out` is each member's uplift by the models that did not see them."""

    def __init__(self, covariates: Covariates, treated: np.ndarray, y: np.ndarray, seed: int) -> None:
        smaller = min(np.count_nonzero(treated), np.count_nonzero(~treated))
        require(
            smaller >= MIN_ARM, f"an arm has {smaller} members, and learning who responds needs {MIN_ARM}"
        )
        x = _matrix(covariates)
        words = [i for i, column in enumerate(covariates.values()) if isinstance(column, Labels)]
        settings = {**SETTINGS, "objective": "binary" if ((y == 0) | (y == 1)).all() else "regression"}
        settings["num_threads"] = _threads(x)
        # Folds are dealt from an order that the data fixes, so the file's own order cannot matter.
        self._kinds = _kinds(x)
        self._order = np.lexsort((y, 2 * self._kinds + treated))[
            np.random.default_rng(seed).permutation(len(y))
        ]
        x, treated, y = x[self._order], treated[self._order], y[self._order]
        fold = np.where(treated, np.cumsum(treated), np.cumsum(~treated)) % FOLDS
        self.held_out = np.zeros(len(y))
        self._models: list[tuple[int, lightgbm.Booster]] = []
        with progress("Fitting uplift models", 2 * FOLDS) as bar:
            for k in range(FOLDS):
                unseen = np.flatnonzero(fold == k)
                for side, sign in ((treated, 1), (~treated, -1)):
                    seen = np.flatnonzero(side & (fold != k))[:MAX_TRAINING_ROWS]
                    leaf = {"min_data_in_leaf": max(20, round(2 * math.sqrt(len(seen))))}
                    data = lightgbm.Dataset(x[seen], y[seen], categorical_feature=words)
                    model = lightgbm.train(settings | leaf, data, TREES)
                    self.held_out[self._order[unseen]] += sign * _predict(model, x[unseen])
                    self._models.append((sign, model))
                    bar.update(1)

    def scores(self) -> np.ndarray:
        """`held_out`, averaged over members who look alike and so should be targeted alike."""
        totals = np.bincount(self._kinds[self._order], self.held_out[self._order])
        return (totals / np.bincount(self._kinds))[self._kinds]

    def predict(self, covariates: Covariates) -> np.ndarray:
        """The uplift of members who were not in the test, averaged over the folds."""
        x = _matrix(covariates)
        total = np.zeros(len(x))
        with progress("Scoring other members", len(self._models)) as bar:
            for sign, model in self._models if len(x) else ():
                total += sign * _predict(model, x)
                bar.update(1)
        return total / FOLDS


def _threads(x: np.ndarray) -> int:
    """On little data, threads mostly wait for each other. 0 asks for all of them."""
    return 1 if len(x) < 100_000 else 0


def _predict(model: lightgbm.Booster, x: np.ndarray) -> np.ndarray:
    return np.asarray(model.predict(x, num_threads=_threads(x)))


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
        kinds = np.unique(kinds * len(values) + codes, return_inverse=True)[1]
        if kinds.max() == len(x) - 1:
            break
    return kinds
