"""Logistic, multinomial and Poisson regression with normal priors, for every fold in one solve."""

import numpy as np
from scipy.optimize import minimize

INTERCEPT_PRIOR = 10.0  # sd; it only keeps a class that was never seen finite
UNSEEN_COUNT = 0.1
MAX_SCORE = 30.0
MAX_ITERATIONS = 100
TOLERANCE = 0.02  # in standard errors of a weight


def fit_ridge(
    inputs: np.ndarray,
    target: np.ndarray,
    training: np.ndarray,
    classes: int,
    priors: np.ndarray,
    offset: np.ndarray | None = None,
) -> np.ndarray:
    """Posterior modes, [folds, 1 + terms, outputs], the intercept first.

    `training` is a mask, [folds, rows], and `priors` is each term's sd. `target` is a class or, where
    `classes` is 0, an amount near 1. Two classes have one output, the log odds of the second. `offset`,
    [rows, outputs], is added to the scores.
    """
    observed, centre, variance = _outputs(target, classes)
    scale = np.append(INTERCEPT_PRIOR, priors).astype(np.float32)
    design = np.vstack([np.ones(len(inputs), np.float32), inputs.T]) * scale[:, None]
    # Turned and stretched so that the curvature starts as the identity, L-BFGS needs few steps.
    spread, turn = np.linalg.eigh((design @ design.T).astype(float))
    design = turn.T.astype(np.float32) @ design
    stretch = (1 + variance[:, None] * spread.clip(0)) ** -0.5
    shape = (len(training), *stretch.shape)
    base = (centre[:, None] + (0 if offset is None else offset.T)).astype(np.float32, order="C")
    mask = training[:, None].astype(np.float32)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(shape) * stretch
        scores = (weights.reshape(-1, shape[2]).astype(np.float32) @ design).reshape(*shape[:2], -1)
        scores += base
        np.clip(scores, -MAX_SCORE, MAX_SCORE, out=scores)
        mean = np.exp(scores)
        if classes:
            total = mean.sum(1, keepdims=True) + (classes == 2)
            mean /= total
        loss = (np.log(total) if classes else mean) - np.einsum("fcn,cn->fn", scores, observed)[:, None]
        mean -= observed
        mean *= mask
        gradient = (design @ mean.reshape(shape[0] * shape[1], -1).T).T.reshape(shape) + weights
        return (loss * mask).sum(dtype=float) + (weights**2).sum() / 2, (gradient * stretch).ravel()

    weights = np.zeros(shape)
    if len(target):
        options = {"maxiter": MAX_ITERATIONS, "gtol": TOLERANCE, "ftol": 1e-8, "maxls": 8}
        weights = minimize(objective, weights.ravel(), jac=True, method="L-BFGS-B", options=options).x
    weights = (weights.reshape(shape) * stretch) @ turn.T * scale
    weights[:, :, 0] += centre
    return weights.transpose(0, 2, 1).astype(np.float32)


def _outputs(target: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The target as [outputs, rows], and each output's score and variance in a model with no terms."""
    if not classes:
        return target[None].astype(np.float32), np.zeros(1), np.ones(1)
    share = np.bincount(target, minlength=classes) + UNSEEN_COUNT
    share /= share.sum()
    observed = (target == np.arange(classes)[:, None]).astype(np.float32)
    if classes == 2:
        return observed[1:], np.diff(np.log(share)), share[:1] * share[1:]
    return observed, np.log(share), share
