"""Fit the LightGBM stage. Only training imports LightGBM; `trees.py` evaluates what it wrote."""

from typing import Any

import lightgbm as lgb
import numpy as np

from offerpilot.models.trees import Trees

FOLDS, FEWER_FOLDS = 4, 2
MIN_BUYERS = 30  # with fewer, a constant predicts better than trees
LEARNING_RATE = 0.1
MAX_ROUNDS = 150
STALLED_ROUNDS = 10  # of the smaller step
MANY_EVENTS = 20_000  # from here fewer folds lose nothing, nor do larger steps, which halve the trees
THREADED_ROWS = 100_000  # threads cost more than they save on a smaller log


def fold_count(buyers: int) -> int:
    return FOLDS if buyers < MANY_EVENTS else FEWER_FOLDS


def fit_trees(
    inputs: np.ndarray, target: np.ndarray, fold: np.ndarray, objective: str, categorical: list[int]
) -> tuple[Trees, list[Trees], np.ndarray]:
    """Trees fitted on all rows; those fitted without each fold; each column's share of the gain."""
    events = np.count_nonzero(target)
    stride = 1 if events < MANY_EVENTS else 2
    params: dict[str, Any] = {
        "objective": objective,
        "learning_rate": LEARNING_RATE * stride,
        "num_leaves": int(np.clip(events**0.5 / 5, 4, 31)),
        "min_data_in_leaf": 20,
        "lambda_l2": 10.0,
        "max_bin": 63,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1 if len(target) < THREADED_ROWS else 0,
        "verbose": -1,
    }
    data = lgb.Dataset(inputs, target, categorical_feature=categorical, params=params, free_raw_data=False)
    splits = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(fold.max() + 1)]
    stop = lgb.early_stopping(STALLED_ROUNDS // stride, verbose=False)
    fitted: Any = lgb.cv(params, data, MAX_ROUNDS, folds=splits, callbacks=[stop], return_cvbooster=True)
    folds = fitted["cvbooster"]
    rounds = folds.best_iteration if folds.best_iteration > 0 else MAX_ROUNDS
    held_out = [Trees(booster.model_to_string(rounds)) for booster in folds.boosters]
    booster = lgb.train(params, data, rounds)
    gain = booster.feature_importance("gain")
    return Trees(booster.model_to_string()), held_out, gain / (gain.sum() or 1)
