"""Isotonic calibration of the purchase score."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit


@dataclass(frozen=True)
class Calibration:
    """Maps raw scores to calibrated log odds, and holds the end values outside the fitted range.

    Joining the centres of the isotonic steps, rather than keeping the plateaus, preserves the
    differences between offers that fall on one step.
    """

    scores: np.ndarray
    logits: np.ndarray

    @classmethod
    def fit(cls, scores: np.ndarray, bought: np.ndarray) -> "Calibration":
        """`scores` must be out of fold."""
        values, index, counts = np.unique(scores, return_inverse=True, return_counts=True)
        steps = isotonic_regression(np.bincount(index, bought) / counts, weights=counts)
        sizes = steps.weights
        centres = np.add.reduceat(values * counts, steps.blocks[:-1]) / sizes
        # Two imagined sessions at the raw rate keep a step without buyers from claiming a rate of zero.
        rates = (steps.x[steps.blocks[:-1]] * sizes + 2 * expit(centres)) / (sizes + 2)
        return cls(centres, logit(isotonic_regression(rates, weights=sizes).x.clip(1e-6, 1 - 1e-6)))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, self.scores, self.logits)
