"""Regression with unit and period effects."""

import math
from dataclasses import dataclass

import numpy as np

from offerpilot.impact.common.columns import require
from offerpilot.impact.common.design import invert


@dataclass(frozen=True)
class FixedEffects:
    """`se` is clustered by unit. `pooled_se` instead takes all units to be equally noisy."""

    effect: float
    se: float
    pooled_se: float | None
    units: int
    rows: int


def fixed_effects(y: np.ndarray, treated: np.ndarray, pooled: bool = False) -> FixedEffects:
    """Both matrices are (periods, units), and `y` is NaN where there is no row."""
    seen = ~np.isnan(y)
    if seen.all():
        y, d = (z - z.mean(0) for z in (y, treated.astype(float)))
        y -= y.mean(1, keepdims=True)
        d -= d.mean(1, keepdims=True)
    else:
        cells = np.ix_(seen.any(1), seen.sum(0) > 1)  # A unit seen once is fitted exactly, and says nothing.
        seen = seen[cells]
        require(seen.size, "no unit is seen in two periods")
        y, d = _absorb(np.where(seen, [y[cells], treated[cells]], 0), seen.astype(float))
    spread = np.vdot(d, d)
    require(spread > 1e-8, "no controls are left: in every period, all units seen are treated alike")
    periods, units = y.shape
    effect = np.vdot(d, y) / spread
    rows = int(np.count_nonzero(seen))
    if units == 2:  # Their difference is all signal, with nothing left to measure its noise.
        return FixedEffects(effect, math.nan, None, units, rows)
    y -= effect * d
    scores = np.einsum("tu,tu->u", d, y)
    factor = units / (units - 1) * (rows - 1) / max(rows - periods - 1, 1)
    pooled_se = None
    if pooled:  # Kiefer (1980): one covariance over time, estimated from every unit's residuals.
        product = np.sum((d.T @ y) ** 2) if units < periods else np.vdot(d @ d.T, y @ y.T)
        pooled_se = math.sqrt(max(product, 0) / (units - 2)) / spread
    return FixedEffects(effect, math.sqrt(factor * scores @ scores) / spread, pooled_se, units, rows)


def _absorb(stack: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Remove row and column effects from each matrix of a stack, exactly, by solving for the shorter side."""
    if seen.shape[0] > seen.shape[1]:
        return _absorb(stack.swapaxes(1, 2), seen.T).swapaxes(1, 2)
    shares = seen / np.maximum(seen.sum(0), 1)
    stack = stack - stack.sum(1, keepdims=True) * shares
    gram = np.diag(seen.sum(1)) - shares @ seen.T
    effects = stack.sum(2) @ invert(gram)[0]
    return stack - seen * (effects[:, :, None] - (effects @ shares)[:, None, :])
