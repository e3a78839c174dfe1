"""The test for a jump in the running variable's density (Cattaneo, Jansson and Ma, 2020).

The density on a side is the slope of a local polynomial through the empirical distribution function.
Bandwidths suit a quadratic and the test uses a cubic, which corrects its bias.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermeval
from scipy.special import ndtr

from offerpilot.impact.discontinuity.local_polynomial import Side, powers

ORDER = 2
MIN_VALUES = 20


@dataclass(frozen=True)
class DensityTest:
    """Pairs are (below, above)."""

    statistic: float
    p_value: float
    densities: tuple[float, float]
    bandwidths: tuple[float, float]


def density_test(below: Side, above: Side) -> DensityTest | None:
    """None where the running variable is too coarse to have a density."""
    sides = (below, above)
    if min(len(side.values) for side in sides) < 2 * (ORDER + 3):
        return None
    x = np.concatenate([-below.distance[::-1], above.distance])
    widest = max(-x[0], x[-1])

    def floor(side: Side, order: int) -> float:
        return side.values[: MIN_VALUES + order + 1][-1]

    def pilot(order: int, derivative: int) -> float:
        width = min(_normal_reference(x, order, derivative), widest)
        return max(width, *(floor(side, order) for side in sides))

    for_variance, for_bias = pilot(ORDER, 1), pilot(ORDER + 2, ORDER + 1)
    variances = [len(x) * for_variance * _fit(side, len(x), ORDER, for_variance)[1] for side in sides]
    leading = _kernel_constants(ORDER, 1, triangular=True)[0]
    biases = [leading * _fit(side, len(x), ORDER + 2, for_bias)[0][ORDER + 1] for side in sides]

    def optimal(variance: float, bias: float, among: tuple[Side, ...]) -> float:
        width = (variance / (2 * ORDER * len(x) * bias**2)) ** (1 / (2 * ORDER + 1)) if bias else math.inf
        width = min(width, max(side.distance[-1] for side in among))
        return max(width, *(floor(side, ORDER) for side in among))

    common = [optimal(sum(variances), biases[1] + sign * biases[0], sides) for sign in (-1, 1)]
    low, high = (
        float(np.median([optimal(variances[i], biases[i], sides[i : i + 1]), *common])) for i in (0, 1)
    )
    (left, left_variance), (right, right_variance) = (
        _fit(below, len(x), ORDER + 1, low),
        _fit(above, len(x), ORDER + 1, high),
    )
    statistic = (right[1] - left[1]) / math.sqrt(left_variance + right_variance)
    return DensityTest(statistic, 2 * ndtr(-abs(statistic)), (left[1], right[1]), (low, high))


def _fit(side: Side, total: int, order: int, bandwidth: float) -> tuple[np.ndarray, float]:
    """Coefficients of the share of rows within each distance, and the jackknife variance of the slope."""
    distance = side.distance[: np.searchsorted(side.distance, bandwidth, "right")]
    starts = np.flatnonzero(np.append(True, distance[1:] != distance[:-1]))
    sizes = np.diff(starts, append=len(distance))
    u = distance[starts] / bandwidth
    basis = powers(u, order)
    weighted = basis * (1 - u)
    smoother = np.linalg.pinv((weighted * sizes) @ basis.T, hermitian=True) @ weighted
    # The distribution function counts ties as below their value, which is outward on one side only.
    shares = (starts if side.name == "below" else starts + sizes) / (total - 1)
    coefficients = smoother @ (sizes * shares) / bandwidth ** np.arange(order + 1)
    slope = smoother[1] / bandwidth
    through = np.cumsum(sizes * slope)
    influence = (through - slope if side.name == "below" else sizes * slope - through - slope) / (total - 1)
    return coefficients, float(sizes @ influence**2)


def _kernel_constants(order: int, derivative: int, triangular: bool = False) -> tuple[float, float]:
    """The leading bias and, for a flat kernel, variance of one coefficient at a boundary."""
    i = np.arange(order + 1)
    j = i[:, None]

    def moment(power: np.ndarray) -> np.ndarray:
        return 1 / (power + 1) - triangular / (power + 2)

    row = np.linalg.inv(moment(i + j))[derivative]
    overlap = (1 / (i + 2) + 1 / (j + 2)) / (i + j + 3)  # The integral of min(u, v) u^i v^j.
    return row @ moment(i + order + 1), row @ overlap @ row


def _normal_reference(x: np.ndarray, order: int, derivative: int) -> float:
    """The best bandwidth for a derivative of the distribution function, were `x` normal."""
    spread = x.std(ddof=1)
    z = x.mean() / spread
    roughness = hermeval(z, [0] * order + [1]) ** 2 * math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    bias, variance = _kernel_constants(order, derivative)
    balance = (
        (2 * derivative - 1)
        / (2 * (order + 1 - derivative))
        * variance
        / (bias / math.factorial(order + 1)) ** 2
    )
    return spread * (balance / (roughness * len(x))) ** (1 / (2 * order + 1)) if roughness else math.inf
