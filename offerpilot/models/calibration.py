"""Isotonic calibration of the purchase score."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Calibration:
    """Maps raw scores to calibrated log odds, and holds the end values outside the fitted range.

    Joining the centres of the isotonic steps, rather than keeping the plateaus, preserves the
    differences between offers that fall on one step.
    """

    scores: np.ndarray
    logits: np.ndarray

    @classmethod
    def fit(cls, scores: np.ndarray, bought: np.ndarray) -> Calibration:
        """`scores` must be out of fold."""
        values, index, counts = np.unique(scores, return_inverse=True, return_counts=True)
        centres, rates, sizes = _steps(values, np.bincount(index, bought) / counts, counts)
        # Two imagined average sessions keep a small step at either end from claiming certainty.
        centres, rates, _ = _steps(centres, (rates * sizes + 2 * bought.mean()) / (sizes + 2), sizes)
        return cls(centres, np.log(rates / (1 - rates)))


def _steps(scores: np.ndarray, rates: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mean score, rate and size of each step of the isotonic fit."""
    from scipy.optimize import isotonic_regression  # slow to import, and serving does not need it

    fit = isotonic_regression(rates, weights=sizes)
    starts = fit.blocks[:-1]
    return np.add.reduceat(scores * sizes, starts) / fit.weights, fit.x[starts], fit.weights
