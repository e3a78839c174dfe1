"""Cross-fitted regression: each row is predicted by a model that never saw it.

A ridge model takes the smooth part, which is all that a few hundred purchases can teach. Trees then
boost from it, and are kept only if they predict unseen rows better, as they do when the log follows rules.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np

from offerpilot.offline_eval.ridge import fit_ridge

FOLDS = 4
PRIORS = (0.05, 0.17, 0.55)  # sd of a ridge weight; the one that predicts unseen rows best is kept
PLENTY = 20_000  # rows at which the prior stops mattering
MIN_TREE_ROWS = 100
MIN_TREE_GAIN = 3.0  # in log likelihood over all rows; less is luck


class Inputs(NamedTuple):
    smooth: np.ndarray  # standardised, for the ridge model
    raw: np.ndarray  # for the trees
    offset: np.ndarray | None = None  # added to the scores, to rule classes out

    def take(self, rows: np.ndarray) -> Inputs:
        return Inputs._make(None if part is None else part[rows] for part in self)  # type: ignore[misc]


@dataclass(frozen=True, eq=False)
class CrossFit:
    """Predicts the chance of each of `classes` classes or, where that is 0, an amount near 1."""

    classes: int
    weights: np.ndarray  # [folds, 1 + terms, outputs]
    boosters: list[lgb.Booster]  # per fold, or none

    @classmethod
    def fit(
        cls,
        inputs: Inputs,
        target: np.ndarray,
        fold: np.ndarray,
        classes: int,
        categorical: list[int],
        last_priors: Sequence[float] = (),
    ) -> CrossFit:
        """`last_priors` fixes the prior sd of the last smooth terms; the others share one that is tuned."""

        @cache
        def loss(model: CrossFit) -> float:
            return _loss(model.scores(inputs, fold), target, classes) + MIN_TREE_GAIN * bool(model.boosters)

        def ridge(sd: float) -> CrossFit:
            priors = np.array([*[sd] * (inputs.smooth.shape[1] - len(last_priors)), *last_priors])
            training = fold != np.arange(FOLDS)[:, None]
            return cls(
                classes, fit_ridge(inputs.smooth, target, training, classes, priors, inputs.offset), []
            )

        def boosted(start: CrossFit) -> CrossFit:
            scores = start.scores(inputs, fold)
            return replace(start, boosters=_boost(inputs.raw, target, fold, classes, categorical, scores))

        smooth = min(map(ridge, PRIORS if len(target) < PLENTY else PRIORS[-1:]), key=loss)
        if np.bincount(fold, minlength=FOLDS).min() * FOLDS < MIN_TREE_ROWS or not np.ptp(target):
            return smooth
        if loss(both := boosted(smooth)) >= loss(smooth):
            return smooth
        # Trees find a sharp rule sooner when they need not first undo a smooth guess at it.
        return min(both, boosted(ridge(0.0)), key=loss)

    def scores(self, inputs: Inputs, fold: np.ndarray) -> np.ndarray:
        scores = np.empty((len(fold), self.weights[0].shape[1]))
        for k, weights in enumerate(self.weights):
            rows = np.flatnonzero(fold == k)
            scores[rows] = inputs.smooth[rows] @ weights[1:] + weights[0]
            if self.boosters and len(rows):
                trees = self.boosters[k].predict(inputs.raw[rows], raw_score=True, num_threads=1)
                scores[rows] += np.reshape(trees, (len(rows), -1))
        return scores if inputs.offset is None else scores + inputs.offset

    def predict(self, inputs: Inputs, fold: np.ndarray) -> np.ndarray:
        """[rows, classes] chances or [rows, 1] amounts, each from the model that left out the row's fold."""
        scores = self.scores(inputs, fold)
        return np.exp(_log_chances(scores) if self.classes else scores)


def _log_chances(scores: np.ndarray) -> np.ndarray:
    if scores.shape[1] == 1:  # Two classes have one score, the log odds of the second.
        return -np.logaddexp(0, scores * [1, -1])
    by_class = scores.T.copy()  # Sums along a short last axis are slow.
    by_class -= by_class.max(0)
    return (by_class - np.log(np.exp(by_class).sum(0))).T


def _loss(scores: np.ndarray, target: np.ndarray, classes: int) -> float:
    if classes:
        return -_log_chances(scores)[np.arange(len(target)), target].sum()
    return (np.exp(scores[:, 0]) - target * scores[:, 0]).sum()


def _boost(
    raw: np.ndarray,
    target: np.ndarray,
    fold: np.ndarray,
    classes: int,
    categorical: list[int],
    scores: np.ndarray,
) -> list[lgb.Booster]:
    params: dict[str, Any] = {
        "objective": {0: "poisson", 2: "binary"}.get(classes, "multiclass"),
        "num_class": scores.shape[1],
        "learning_rate": 0.25,
        "num_leaves": 8,
        "min_data_in_leaf": 20,
        "lambda_l2": 5.0,
        "max_delta_step": 2.0,
        "max_bin": 127,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1,
        "verbose": -1,
    }
    start = scores if classes > 2 else scores[:, 0]
    data = lgb.Dataset(raw, target, init_score=start, categorical_feature=categorical, params=params)
    splits = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(FOLDS)]
    stop = lgb.early_stopping(6, verbose=False, min_delta=0.5 / len(target))
    fitted: Any = lgb.cv(params, data, 60, folds=splits, callbacks=[stop], return_cvbooster=True)["cvbooster"]
    return [lgb.Booster(model_str=b.model_to_string(fitted.best_iteration)) for b in fitted.boosters]
