"""Regression with unit and period effects."""

import math
from dataclasses import dataclass

import numpy as np

from offerpilot.impact.common.columns import require
from offerpilot.impact.common.design import invert

ROUNDING = 1e-8


@dataclass(frozen=True)
class FixedEffects:
    """`se` is clustered by unit. `pooled_se` instead takes all units to be equally noisy.

    `scores` holds each unit's share of the error, and `used` marks those that were not left out.
    """

    effect: float
    se: float
    pooled_se: float | None
    units: int
    rows: int
    scores: np.ndarray
    used: np.ndarray


def fixed_effects(y: np.ndarray, treated: np.ndarray, pooled: bool = False) -> FixedEffects:
    """Both matrices are (periods, units), and `y` is NaN where there is no row.

    Assumes one effect for all units and periods, and independent units.
    """
    seen, scores = ~np.isnan(y), np.zeros(y.shape[1])
    used = np.ones(len(scores), bool)
    if seen.all():
        y, d = (z - z.sum(0) / len(z) for z in (y, treated.astype(float)))
        for z in (y, d):
            z -= z.sum(1, keepdims=True) / z.shape[1]
    else:
        used = seen.sum(0) > 1  # A unit seen once is fitted exactly, and says nothing.
        cells = np.ix_(seen.any(1), used)
        seen = seen[cells]
        require(seen.size, "no unit is seen in two periods")
        y, d = _absorb(np.where(seen, [y[cells], treated[cells]], 0), seen.astype(float))
    spread = np.vdot(d, d)
    require(spread > ROUNDING, "no controls are left: in every period, all units seen are treated alike")
    periods, units = y.shape
    effect = np.vdot(d, y) / spread
    rows = int(np.count_nonzero(seen))
    if units == 2:  # Their difference is all signal, with nothing left to measure its noise.
        return FixedEffects(effect, math.nan, None, units, rows, scores, used)
    y -= effect * d
    factor = units / (units - 1) * (rows - 1) / max(rows - periods - 1, 1)
    scores[used] = np.einsum("tu,tu->u", d, y) * (math.sqrt(factor) / spread)
    pooled_se = None
    if pooled:  # Kiefer (1980): one covariance over time, estimated from every unit's residuals.
        product = np.sum((d.T @ y) ** 2) if units < periods else np.vdot(d @ d.T, y @ y.T)
        pooled_se = math.sqrt(max(product, 0) / (units - 2)) / spread
    return FixedEffects(effect, math.sqrt(scores @ scores), pooled_se, units, rows, scores, used)


def _absorb(stack: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Remove row and column effects from each matrix of a stack, exactly, by solving for the shorter side."""
    if seen.shape[0] > seen.shape[1]:
        return _absorb(stack.swapaxes(1, 2), seen.T).swapaxes(1, 2)
    shares = seen / np.maximum(seen.sum(0), 1)
    stack = stack - stack.sum(1, keepdims=True) * shares
    gram = np.diag(seen.sum(1)) - shares @ seen.T
    effects = stack.sum(2) @ invert(gram)[0]
    return stack - seen * (effects[:, :, None] - (effects @ shares)[:, None, :])
