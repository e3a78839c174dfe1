"""One arm against the control, on one metric."""

import math
from dataclasses import dataclass

import numpy as np

from offerpilot.impact.common.columns import require
from offerpilot.impact.common.design import invert
from offerpilot.impact.common.inference import welch_df

FEW = 10
CHUNK_ROWS = 1 << 14  # Small enough to stay in the processor's cache.
GIVEN_AWAY = "the covariates give away the arm, so its effect cannot be told"


@dataclass(frozen=True)
class Measures:
    """An experiment's columns. The metric is the mean of `y` or, given `per`, the ratio of their sums."""

    y: np.ndarray
    per: np.ndarray | None = None
    x: np.ndarray | None = None  # (terms, rows)
    strata: np.ndarray | None = None
    clusters: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Measures":
        given = {name: column for name, column in vars(self).items() if column is not None}
        return Measures(**{name: column.take(rows, axis=-1) for name, column in given.items()})


@dataclass(frozen=True)
class Contrast:
    """The two arms' means, after any adjustment, and the covariance of those means."""

    control: float
    treated: float
    control_variance: float
    treated_variance: float
    covariance: float
    df: float
    sizes: tuple[int, int]
    units: tuple[int, int]

    @property
    def effect(self) -> float:
        """Means that differ by rounding alone, such as two arms' PPP at one price, do not differ."""
        return 0.0 if math.isclose(self.treated, self.control, rel_tol=1e-13) else self.treated - self.control

    def se(self, control: float = 1, treated: float = 1) -> float:
        """The standard error of `treated` times the treated mean less `control` times the control mean."""
        spread = control**2 * self.control_variance + treated**2 * self.treated_variance
        return math.sqrt(max(0, spread - 2 * control * treated * self.covariance))


def contrast(
    table: Measures, control: np.ndarray, treated: np.ndarray, by_precision: bool = False
) -> Contrast:
    """Compare two sets of the table's row numbers.

    A plain design gets Welch's test, with CUPED for one covariate, and any richer one a regression.
    Strata count by their size or, with `by_precision`, by how much their split lets them tell.
    """
    if table.strata is not None:
        zero, one = table.strata[control], table.strata[treated]
        control, treated = control[np.isin(zero, one)], treated[np.isin(one, zero)]
        require(len(control), "no stratum holds both arms")
    require(min(len(control), len(treated)) >= 2, "each arm needs at least two rows")
    if table.strata is None and table.clusters is None and (table.x is None or len(table.x) == 1):
        return _welch(table, control, treated)
    return _regression(table.take(np.append(control, treated)), len(control), by_precision)


def _ratio(top: float, bottom: float) -> tuple[float, np.ndarray]:
    """A ratio of two means, and how it moves with each: the delta method."""
    require(bottom, "the denominator is zero in one arm")
    return top / bottom, np.array([1 / bottom, -top / bottom**2])


def _moments(table: Measures, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means and centred cross-products of the metric and the covariate, which is 0 if there is none."""
    columns = [column for column in (table.y, table.per) if column is not None]
    columns += [] if table.x is None else [table.x[0]]
    # Measured from a row of their own, constant columns come out exactly constant.
    origin = np.array([column[rows[0]] for column in columns])
    sums, products = np.zeros(len(columns)), np.zeros((len(columns), len(columns)))
    for start in range(0, len(rows), CHUNK_ROWS):
        chunk = [column.take(rows[start : start + CHUNK_ROWS], mode="clip") for column in columns]
        for i, values in enumerate(chunk):
            values -= origin[i]
            sums[i] += np.einsum("i->", values)
            products[i, : i + 1] += [values @ other for other in chunk[: i + 1]]
    products += np.tril(products, -1).T - np.outer(sums, sums) / len(rows)
    means = origin + sums / len(rows)
    mix = np.zeros((2, len(columns)))
    mix[:, 0], mix[1, -1] = (1, 0), table.x is not None
    if table.per is not None:
        means[0], mix[0, :2] = _ratio(means[0], means[1])
    return np.array([means[0], mix[1] @ means]), mix @ products @ mix.T


def _welch(table: Measures, control: np.ndarray, treated: np.ndarray) -> Contrast:
    sizes = (len(control), len(treated))
    (zero, within_zero), (one, within_one) = _moments(table, control), _moments(table, treated)
    # CUPED (Deng and others, 2013), with the slope pooled over both arms.
    gap = one - zero
    pooled = within_zero + within_one + np.outer(gap, gap) * math.prod(sizes) / sum(sizes)
    require(within_zero[1, 1] + within_one[1, 1] or not gap[1], GIVEN_AWAY)
    adjust = np.array([1, -pooled[0, 1] / pooled[1, 1] if pooled[1, 1] else 0])
    base = zero[0] - adjust[1] * gap[1] * sizes[1] / sum(sizes)
    variances = [
        max(adjust @ within @ adjust, 0) / (size - 1) / size
        for within, size in zip((within_zero, within_one), sizes, strict=True)
    ]
    return Contrast(
        base, base + adjust @ gap, variances[0], variances[1], 0, welch_df(variances, sizes), sizes, sizes
    )


def _regression(table: Measures, split: int, by_precision: bool) -> Contrast:
    """Least squares on the arm and the covariates within strata. The first `split` rows are the control.

    Weights give every stratum the overall split, so that a split that varies cannot bias the effect.
    The sandwich variance is HC2 for rows, which is Welch's when there is nothing else; CRV1 for clusters.
    """
    rows = len(table.y)
    sizes, parts = (split, rows - split), (np.s_[:split], np.s_[split:])
    arm = np.repeat([0, 1], sizes)
    strata = np.zeros(rows, int) if table.strata is None else table.strata
    counts = np.bincount(2 * strata + arm, minlength=2 * strata.max() + 2).reshape(-1, 2)
    totals = np.maximum(counts.sum(1), 1)
    if by_precision:
        totals = np.maximum(counts.prod(1), 1) / totals
    share = sizes[1] / rows
    weights = (totals[:, None] * [1 - share, share] / np.maximum(counts, 1))[strata, arm]

    def within(values: np.ndarray) -> np.ndarray:
        return values - (np.bincount(strata, weights * values) / totals)[strata]

    y = table.y.copy()
    if table.per is not None:
        for part in parts:
            ratio, slope = _ratio(*np.average([y[part], table.per[part]], axis=1, weights=weights[part]))
            y[part] = ratio + slope[0] * y[part] + slope[1] * table.per[part]
    z = np.empty((1 if table.x is None else 1 + len(table.x), rows))
    z[0] = arm - share
    for term, values in enumerate(() if table.x is None else table.x, 1):
        z[term] = within(values / (np.ptp(values) or 1))
    gram = (z * weights) @ z.T
    inverse, rank = invert(gram)
    require(inverse[0] @ gram[:, 0] > 1 - 1e-6, GIVEN_AWAY)
    centred = within(y - y[0])
    slopes = inverse @ (z @ (weights * centred))
    residuals = centred - slopes @ z
    scores = weights * residuals * (inverse[0] @ z)
    absorbed = _distinct(strata)
    df: float = rows - rank - absorbed
    require(df > 0, "there are too few rows for so many strata and covariates")

    if (clusters := table.clusters) is None:
        leverage = _stratum_leverage(weights, strata, totals)
        leverage += weights * np.einsum("ij,ij->j", z, inverse @ z)
        scores /= np.sqrt(np.maximum(1 - leverage, 1e-3))
        variances = [scores[part] @ scores[part] for part in parts]
        covariance, units, df = 0.0, sizes, min(df, welch_df(variances, sizes))
    else:
        if absorbed > 1:  # A stratum of few clusters, such as a pair, hides much of their noise.
            cells = np.unique(clusters * len(totals) + strata, return_inverse=True)[1]
            hidden = _stratum_leverage(np.bincount(cells, weights)[cells], strata, totals, weights)
            scores /= np.sqrt(np.maximum(1 - hidden, 1e-3))
        width = clusters.max() + 1
        sums = [np.bincount(clusters[part], scores[part], width) for part in parts]
        units = (_distinct(clusters[:split]), _distinct(clusters[split:]))
        require(min(units) >= 2, "each arm needs at least two clusters")
        count = _distinct(clusters)
        factor = count / (count - 1) * (rows - 1) / (rows - rank - 1)
        variances = [factor * part @ part for part in sums]
        covariance = -factor * float(sums[0] @ sums[1])
        df = count - 1 if absorbed == 1 else max(count - 1 - min(absorbed, count // 2), 1)
        if min(units) < FEW:  # The smaller arm's noise is barely known.
            df = min(df, min(units) - 1)
    base = np.average(y, weights=weights) - share * slopes[0]
    return Contrast(base, base + slopes[0], variances[0], variances[1], covariance, df, sizes, units)


def _stratum_leverage(
    mass: np.ndarray, strata: np.ndarray, totals: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """The share of a unit's variance that its stratum's mean absorbs, given the unit's weight, `mass`."""
    squares = np.bincount(strata, mass * (mass if weights is None else weights)) / totals**2
    return 2 * mass / totals[strata] - squares[strata]


def _distinct(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes)))
