"""One arm against the control, on one metric."""

import math
from dataclasses import dataclass, replace

import numpy as np

from offerpilot.impact.columns import require
from offerpilot.impact.design import invert
from offerpilot.impact.inference import welch_df


@dataclass(frozen=True)
class Arm:
    """An arm's rows. The metric is the mean of `y` or, given `per`, the ratio of their sums."""

    y: np.ndarray
    per: np.ndarray | None = None
    x: np.ndarray | None = None  # (terms, rows)
    strata: np.ndarray | None = None
    clusters: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Arm":
        return Arm(**{key: None if value is None else value[..., rows] for key, value in vars(self).items()})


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
        return self.treated - self.control

    def se(self, control: float = 1, treated: float = 1) -> float:
        """The standard error of `treated` times the treated mean less `control` times the control mean."""
        spread = control**2 * self.control_variance + treated**2 * self.treated_variance
        return math.sqrt(max(0, spread - 2 * control * treated * self.covariance))


def contrast(control: Arm, treated: Arm, by_precision: bool = False) -> Contrast:
    """Welch's comparison, with CUPED for one covariate; any richer design goes through a regression.

    Strata count by their size or, with `by_precision`, by how much their split lets them tell.
    """
    if control.strata is not None and treated.strata is not None:
        control = control.take(np.isin(control.strata, treated.strata))
        treated = treated.take(np.isin(treated.strata, control.strata))  # type: ignore[arg-type]
        require(len(control.y), "no stratum holds both arms")
    require(min(len(control.y), len(treated.y)) >= 2, "each arm needs at least two rows")
    if control.strata is None and control.clusters is None and (control.x is None or len(control.x) == 1):
        return _welch(_linear(control), _linear(treated))
    return _regression(control, treated, by_precision)


def _linear(arm: Arm, weights: np.ndarray | None = None) -> Arm:
    """The delta method: rows whose mean is the ratio and whose spread is the ratio's."""
    if arm.per is None:
        return arm
    bottom = np.average(arm.per, weights=weights)
    require(bottom, "the denominator is zero in one arm")
    ratio = np.average(arm.y, weights=weights) / bottom
    return replace(arm, y=ratio + (arm.y - ratio * arm.per) / bottom, per=None)


def _welch(control: Arm, treated: Arm) -> Contrast:
    arms = (control, treated)
    sizes = (len(control.y), len(treated.y))
    means = np.array([arm.y.mean() for arm in arms])
    ys = [arm.y - mean for arm, mean in zip(arms, means, strict=True)]
    squares = np.array([y @ y for y in ys])
    if control.x is not None and treated.x is not None:
        # CUPED (Deng and others, 2013), with the slope pooled over both arms.
        x_means = np.array([control.x.mean(), treated.x.mean()])
        xs = (control.x[0] - x_means[0], treated.x[0] - x_means[1])
        xx, xy = np.array([x @ x for x in xs]), np.array([x @ y for x, y in zip(xs, ys, strict=True)])
        offsets = x_means - np.average(x_means, weights=sizes)
        spread = xx.sum() + offsets**2 @ sizes
        between = offsets * (means - means[0]) @ sizes
        theta = (xy.sum() + between) / spread if xx.sum() > 1e-18 * sum(sizes) else 0
        means -= theta * offsets
        squares = np.maximum(squares - 2 * theta * xy + theta**2 * xx, 0)
    variances = [square / (size - 1) / size for square, size in zip(squares, sizes, strict=True)]
    return Contrast(
        means[0], means[1], variances[0], variances[1], 0, welch_df(variances, sizes), sizes, sizes
    )


def _regression(control: Arm, treated: Arm, by_precision: bool) -> Contrast:
    """Least squares on the arm and the covariates within strata, with a sandwich variance.

    Weights give every stratum the overall split, so that a split that varies cannot bias the effect.
    Rows get the HC2 correction, which is Welch's when there is nothing else; clusters get CRV1.
    """
    sizes = split, _ = len(control.y), len(treated.y)
    rows = sum(sizes)
    arm = np.repeat([0, 1], sizes)
    strata = np.zeros(rows, int) if control.strata is None else np.append(control.strata, treated.strata)
    counts = np.bincount(2 * strata + arm, minlength=2 * strata.max() + 2).reshape(-1, 2)
    totals = np.maximum(counts.sum(1), 1)
    if by_precision:
        totals = np.maximum(counts.prod(1), 1) / totals
    share = sizes[1] / rows
    weights = (totals[:, None] * [1 - share, share] / np.maximum(counts, 1))[strata, arm]

    def within(values: np.ndarray) -> np.ndarray:
        return values - (np.bincount(strata, weights * values) / totals)[strata]

    y = np.append(_linear(control, weights[:split]).y, _linear(treated, weights[split:]).y)
    covariates = [] if control.x is None else np.hstack([control.x, treated.x])  # type: ignore[list-item]
    z = np.array([arm - share, *map(within, covariates)])
    gram = (z * weights) @ z.T
    inverse, rank = invert(gram)
    require(rank > invert(gram[1:, 1:])[1], "the covariates give away the arm, so its effect cannot be told")
    centred = within(y)
    slopes = inverse @ (z @ (weights * centred))
    residuals = centred - slopes @ z
    scores = weights * residuals * (inverse[0] @ z)
    absorbed = np.count_nonzero(counts[:, 0])
    df = rows - rank - absorbed
    require(df > 0, "there are too few rows for so many strata and covariates")

    if control.clusters is None:
        leverage = _stratum_leverage(weights, strata, totals) + weights * np.einsum(
            "ij,ij->j", z, inverse @ z
        )
        scores /= np.sqrt(np.maximum(1 - leverage, 1e-3))
        variances = [scores[:split] @ scores[:split], scores[split:] @ scores[split:]]
        covariance, units, df = 0.0, sizes, min(df, welch_df(variances, sizes))
    else:
        clusters = np.append(control.clusters, treated.clusters)  # type: ignore[arg-type]
        if absorbed > 1:  # A stratum of few clusters, such as a pair, hides much of their noise.
            cells = np.unique(clusters * len(totals) + strata, return_inverse=True)[1]
            hidden = _stratum_leverage(np.bincount(cells, weights)[cells], strata, totals, weights)
            scores /= np.sqrt(np.maximum(1 - hidden, 1e-3))
        width = clusters.max() + 1
        sums = [np.bincount(clusters[part], scores[part], width) for part in (np.s_[:split], np.s_[split:])]
        units = (_distinct(clusters[:split]), _distinct(clusters[split:]))
        require(min(units) >= 2, "each arm needs at least two clusters")
        count = _distinct(clusters)
        factor = count / (count - 1) * (rows - 1) / (rows - rank - 1)
        variances = [factor * part @ part for part in sums]
        covariance = -factor * sums[0] @ sums[1]
        df = count - 1 if absorbed == 1 else max(count - 1 - min(absorbed, count // 2), 1)
    base = np.average(y, weights=weights) - share * slopes[0]
    return Contrast(base, base + slopes[0], variances[0], variances[1], covariance, df, sizes, units)


def _stratum_leverage(
    mass: np.ndarray, strata: np.ndarray, totals: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """The share of a unit's variance that its stratum's mean absorbs. `mass` is the weight of each row's unit."""
    squares = np.bincount(strata, mass * (mass if weights is None else weights)) / totals**2
    return 2 * mass / totals[strata] - squares[strata]


def _distinct(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes)))
