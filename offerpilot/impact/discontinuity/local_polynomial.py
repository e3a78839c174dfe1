"""Local polynomials at a cutoff: the jump, its bias correction and the bandwidths that suit them.

The estimator is that of Calonico, Cattaneo and Titiunik (2014), and the three-step bandwidth rule
that of Calonico, Cattaneo, Farrell and Titiunik (2017, 2019).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from offerpilot.impact.common.columns import require
from offerpilot.impact.common.few_events import effective_units

NEIGHBOURS = 3
MIN_VALUES = 4
TIE = 1.5e-8  # Relative distances this close are equal.
NUDGE = 1 + 1e-8  # Takes a bandwidth just past a value, so that the value has weight.
NORMAL_IQR = 1.349
HEAPED, HEAPED_VALUES = 0.8, 10  # Under this share of distinct values, a pilot fit must span that many.
REGULARISATION = 3  # Imbens and Kalyanaraman's (2012) multiple of the variance of the estimated bias.
NOISELESS = 1e-20
# Each kernel, and the constant of its rule-of-thumb bandwidth.
KERNELS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], float]] = {
    "triangular": (lambda u: 1 - u, 2.576),
    "uniform": (np.ones_like, 1.843),
    "epanechnikov": (lambda u: 1 - u * u, 2.34),
}


@dataclass(frozen=True)
class Side:
    """One side's rows by rising distance from the cutoff. `y` holds the outcome and any take-up."""

    name: str
    distance: np.ndarray
    y: np.ndarray
    values: np.ndarray  # The distinct distances.
    kernel: str

    def inside(self, bandwidth: float, distances: np.ndarray | None = None) -> int:
        """How many rows have weight."""
        distances = self.distance if distances is None else distances
        return int(np.searchsorted(distances, bandwidth, "right" if self.kernel == "uniform" else "left"))

    def smoother(self, order: int, bandwidth: float) -> np.ndarray:
        """The matrix that turns the rows inside into polynomial coefficients, in units of the bandwidth."""
        count = self.inside(bandwidth, self.values)
        require(
            count >= max(order + 1, MIN_VALUES),
            f"too few distinct values near the cutoff: {count} within {bandwidth:.4g} {self.name} it, "
            f"and a fit needs {max(order + 1, MIN_VALUES)}. Give a wider --bandwidth",
        )
        u = self.distance[: self.inside(bandwidth)] / bandwidth
        basis = powers(u, order)
        weighted = basis * KERNELS[self.kernel][0](u)
        return np.linalg.pinv(weighted @ basis.T, hermitian=True) @ weighted

    def residuals(self, rows: int) -> np.ndarray:
        """Each of the first `rows` rows less the mean of its nearest neighbours, all ties included."""
        x, y = self.distance[:rows], self.y[:, :rows]
        starts = np.flatnonzero(np.append(True, x[1:] != x[:-1]))
        sizes = np.diff(starts, append=rows)
        # Padded, so that a window at either end has an endlessly distant neighbour.
        at = np.concatenate([[-np.inf], x[starts], [np.inf]])
        counts, sums = np.pad(sizes, 1), np.pad(np.add.reduceat(y, starts, axis=1), ((0, 0), (1, 1)))
        left, right = np.arange(len(starts)), np.arange(2, len(starts) + 2)
        count, total = sizes.copy(), sums[:, 1:-1].copy()
        for _ in range(NEIGHBOURS):
            short = count <= min(NEIGHBOURS, rows - 1)
            below, above = at[1:-1] - at[left], at[right] - at[1:-1]
            slack = TIE * np.minimum(below, above)
            for edge, step, near, far in ((left, -1, below, above), (right, 1, above, below)):
                grows = short & (near <= far + slack)
                count += grows * counts[edge]
                total += grows * sums.take(edge, axis=1)
                edge += step * grows
        others = np.repeat(count - 1, sizes)
        return np.sqrt(others / (others + 1)) * (y - (np.repeat(total, sizes, axis=1) - y) / others)


def powers(u: np.ndarray, order: int) -> np.ndarray:
    basis = np.ones((order + 1, len(u)))
    for power in range(order):
        np.multiply(basis[power], u, out=basis[power + 1])
    return basis


@dataclass(frozen=True)
class Limit:
    """A side's values at the cutoff and their covariance, as fitted (row 0) and bias-corrected (row 1)."""

    values: np.ndarray
    covariances: np.ndarray
    slope: float
    scores: np.ndarray  # Each row's share of the bias-corrected errors.
    units: float  # The equally weighted rows that those are worth.


def limit(side: Side, h: float, b: float) -> Limit:
    """A line within `h`, corrected by a parabola within `b`. Assumes a smooth mean and independent rows."""
    line, curve = side.smoother(1, h), side.smoother(2, b)
    near, rows = line.shape[1], side.inside(max(h, b))
    weights = np.zeros((2, rows))
    weights[:, :near] = line[0]
    weights[1, : curve.shape[1]] -= line[0] @ (side.distance[:near] / b) ** 2 * curve[2]
    scores = weights[:, None, :] * side.residuals(rows)
    slope = line[1] @ side.y[0, :near] / h
    return Limit(
        weights @ side.y[:, :rows].T,
        scores @ scores.swapaxes(1, 2),
        slope,
        scores[1],
        effective_units(weights[1]),
    )


def ratio_gradient(values: np.ndarray) -> np.ndarray:
    """How the outcome's jump over the take-up's moves with each; 1 if there is no take-up."""
    return np.ones(1) if len(values) == 1 else np.array([1 / values[1], -values[0] / values[1] ** 2])


def bandwidths(below: Side, above: Side) -> tuple[float, float]:
    """The bandwidths of least mean squared error for the jump (h) and for its bias (b)."""
    sides = (below, above)
    x = np.concatenate([-below.distance[::-1], above.distance])
    quartiles = np.quantile(x, [0.25, 0.75], method="averaged_inverted_cdf")
    spread = min(x.std(ddof=1), (quartiles[1] - quartiles[0]) / NORMAL_IQR or math.inf)
    widest = max(side.distance[-1] for side in sides)
    # Repeated values carry no new information about the shape, and a fit needs enough distinct ones.
    heaped = any(len(side.values) <= HEAPED * len(side.distance) for side in sides)
    least = max(side.values[:HEAPED_VALUES][-1] for side in sides) * NUDGE if heaped else 0
    pilot = KERNELS[below.kernel][1] * spread * sum(len(side.values) for side in sides) ** -0.2
    pilot = max(min(pilot, widest), least)
    residuals = [side.residuals(side.smoother(1, pilot).shape[1]) for side in sides]

    def optimal(order: int, derivative: int, wider: list[float], regularise: bool) -> float:
        variance, bias, penalty = 0.0, 0.0, 0.0
        for side, noise, width, sign in zip(sides, residuals, wider, (-1, 1), strict=True):
            weights = side.smoother(order, pilot)[derivative]
            rows = len(weights)
            mix = ratio_gradient(side.y[:, :rows] @ weights * sign**derivative)
            variance += (2 * derivative + 1) * pilot * np.sum((weights * (mix @ noise)) ** 2)
            leading = weights @ (side.distance[:rows] / pilot) ** (order + 1)
            next_term = leading * side.smoother(order + 1, width)[order + 1] / width ** (order + 1)
            rows = len(next_term)
            bias += sign ** (derivative + 1) * next_term @ (mix @ side.y[:, :rows])
            if regularise:
                penalty += REGULARISATION * np.sum((next_term * (mix @ side.residuals(rows))) ** 2)
        curvature = 2 * (order + 1 - derivative) * (bias**2 + penalty)
        if not variance > NOISELESS * curvature * pilot ** (2 * order + 3) or not curvature:
            return pilot  # Data without noise leaves no trade-off to make.
        return min((variance / curvature) ** (1 / (2 * order + 3)), widest)

    d = max(optimal(3, 3, [side.distance[-1] * NUDGE for side in sides], False), least)
    narrowest = max(side.values[MIN_VALUES] for side in sides)
    b = max(optimal(2, 2, [d, d], True), narrowest)
    return max(optimal(1, 0, [b, b], True), narrowest), b
