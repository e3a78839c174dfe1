"""Unpenalised logistic regression from sums, which partitions on different machines can add up."""

from collections.abc import Callable, Iterable

import numpy as np

from offerpilot.errors import InputError
from offerpilot.impact.common.design import invert

type Sums = tuple[float, np.ndarray, np.ndarray]
MAX_STEPS = 100
MAX_LOGIT = 300  # Its exponential can still be squared.
CONVERGED = 1e-7  # Twice the log-likelihood that the next step would gain.


def chance(logit: np.ndarray) -> np.ndarray:
    """`scipy.special.expit`, which NumPy's vector exponential beats several times over."""
    return 1 / (1 + np.exp(-np.maximum(logit, -MAX_LOGIT)))


def logistic_sums(chunks: Iterable[tuple[np.ndarray, np.ndarray]], slopes: np.ndarray) -> Sums:
    """The log-likelihood, its gradient and the information, over chunks of (terms, rows) and 0/1 outcomes."""
    likelihood, gradient, information = 0.0, np.zeros(len(slopes)), np.zeros((len(slopes), len(slopes)))
    for x, treated in chunks:
        logit = np.clip(slopes @ x, -MAX_LOGIT, MAX_LOGIT)
        against = np.exp(-logit)
        p = 1 / (1 + against)
        likelihood += np.log(p).sum() - logit @ ~treated
        gradient += x @ (treated - p)
        weighted = x * (p * np.sqrt(against))
        information += weighted @ weighted.T
    return likelihood, gradient, information


def fit_logistic(
    sums: Callable[[np.ndarray], Sums], start: np.ndarray, ridge: float = 0
) -> tuple[np.ndarray, float, np.ndarray]:
    """Newton's method, halving any step that overshoots. Returns slopes, log-likelihood and covariance."""
    slopes, step, best = start, np.zeros_like(start), -np.inf
    for _ in range(MAX_STEPS):
        likelihood, gradient, information = sums(slopes)
        likelihood -= ridge * slopes @ slopes / 2
        if likelihood < best - 1e-9 * abs(best):
            step = step / 2
            slopes = slopes - step
            continue
        gradient = gradient - ridge * slopes
        covariance = invert(information + ridge * np.eye(len(slopes)))[0]
        step, best = covariance @ gradient, likelihood
        slopes = slopes + step
        if gradient @ step < CONVERGED:
            return slopes, likelihood, covariance
    raise InputError(
        "the propensity model does not settle; look for a covariate that gives away the treatment"
    )
