"""The LightGBM stage: one booster for purchases and one for quantity, each told which offer is shown."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import lightgbm as lgb
import numpy as np

FOLDS = 4
MIN_BUYERS = 30  # with fewer, a constant predicts better than trees


def with_offers(rows: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Each row once per offer, then the offer's depth of discount and index: [rows, offers, F + 2]."""
    inputs = np.empty((len(rows), len(depths), rows.shape[1] + 2), np.float32)
    inputs[:, :, :-2] = rows[:, None]
    inputs[:, :, -2] = depths
    inputs[:, :, -1] = np.arange(len(depths))
    return inputs


@dataclass(frozen=True)
class Trees:
    """A booster in LightGBM's text format, or a constant where there was too little to learn from."""

    text: str = ""
    constant: float = 0.0

    @cached_property
    def booster(self) -> lgb.Booster:
        return lgb.Booster(model_str=self.text)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Raw scores for inputs shaped [rows, offers, columns]."""
        if not self.text or not inputs.size:
            return np.full(inputs.shape[:2], self.constant)
        flat = inputs.reshape(-1, inputs.shape[2])
        return np.reshape(self.booster.predict(flat, raw_score=True, num_threads=1), inputs.shape[:2])

    def importance(self, columns: int) -> np.ndarray:
        """Each feature's share of the gain."""
        gain = self.booster.feature_importance("gain")[:columns] if self.text else np.zeros(columns)
        return gain / (gain.sum() or 1)


def fit_trees(
    inputs: np.ndarray, target: np.ndarray, fold: np.ndarray, objective: str, categorical: list[int]
) -> tuple[Trees, list[Trees]]:
    """Trees fitted on all rows, and for each fold the trees fitted without it, for honest scores."""
    events = np.count_nonzero(target)
    params: dict[str, Any] = {
        "objective": objective,
        "learning_rate": 0.1 if events < 20_000 else 0.2,
        "num_leaves": int(np.clip(events**0.5 / 5, 4, 31)),
        "min_data_in_leaf": 20,
        "lambda_l2": 10.0,
        "max_bin": 63,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1 if len(target) < 100_000 else 0,  # threads cost more than they save on a small log
        "verbose": -1,
    }
    data = lgb.Dataset(inputs, target, categorical_feature=categorical, params=params, free_raw_data=False)
    splits = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(FOLDS)]
    stop = lgb.early_stopping(10, verbose=False)
    fitted: Any = lgb.cv(params, data, 150, folds=splits, callbacks=[stop], return_cvbooster=True)[
        "cvbooster"
    ]
    rounds = fitted.best_iteration if fitted.best_iteration > 0 else 150
    held_out = [Trees(booster.model_to_string(rounds)) for booster in fitted.boosters]
    return Trees(lgb.train(params, data, rounds).model_to_string()), held_out
