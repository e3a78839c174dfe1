"""One arm against the control, on one metric."""

import math
from dataclasses import dataclass, replace

import numpy as np

from offerpilot.impact.common.columns import renumber, require
from offerpilot.impact.common.design import invert
from offerpilot.impact.common.few_events import (
    MANY_EVENTS,
    MAX_SKEW,
    Fisher,
    Noise,
    count_events,
    effective_units,
    scarce,
    skewed,
)
from offerpilot.impact.common.inference import FEW_UNITS, UNEVEN, Difference, welch_df
from offerpilot.impact.experiments.moments import Moments

ROUNDING = 1e-13
MIN_RESIDUAL = 1e-3  # Of a unit's variance, however much of it the fit absorbs.
GIVEN_AWAY = "the covariates give away the arm, so its effect cannot be told"


@dataclass(frozen=True)
class Measures:
    """An experiment's columns. The metric is the mean of `y` or, given `per`, the ratio of their sums."""

    y: np.ndarray
    per: np.ndarray | None = None
    x: np.ndarray | None = None  # (terms, rows)
    strata: np.ndarray | None = None
    clusters: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Measures:
        given = {name: column for name, column in vars(self).items() if column is not None}
        return Measures(**{name: column.take(rows, axis=-1) for name, column in given.items()})


@dataclass(frozen=True)
class Contrast:
    """The two arms' means, after any adjustment, and their errors. Pairs are (control, treated).

    `sizes` counts the rows used, `units` the rows or clusters, and `scores` each cluster's share of error.
    """

    control: float
    treated: float
    noise: tuple[Noise, Noise]
    covariance: float
    df: float
    sizes: tuple[int, int]
    units: tuple[int, int]
    scarce: bool
    inflation: float = 1.0
    exact: Fisher | None = None
    scores: np.ndarray | None = None

    @property
    def effect(self) -> float:
        """Means that differ by rounding alone, such as two arms' PPP at one price, do not differ."""
        same = math.isclose(self.treated, self.control, rel_tol=ROUNDING)
        return 0.0 if same else self.treated - self.control

    @property
    def se(self) -> float:
        return math.sqrt(max(0, self.noise[0].variance + self.noise[1].variance - 2 * self.covariance))

    @property
    def noiseless(self) -> bool:
        return self.se**2 <= ROUNDING * self.effect**2

    @property
    def difference(self) -> Difference:
        return Difference(self.effect, self.se, self.df, self.noise, self.scarce, self.exact, self.inflation)


def contrast(table: Measures, control: np.ndarray, treated: np.ndarray, on_treated: bool = False) -> Contrast:
    """Compare two sets of the table's row numbers, whose rows (or clusters) were randomised.

    A plain design gets Welch's test, with CUPED for one covariate, and any richer one a regression.
    A plain rate with few events gets Fisher's exact test. Strata count by their size or, with
    `on_treated`, by their treated rows.
    """
    if table.strata is not None and len(control) and len(treated):
        zero, one = table.strata[control], table.strata[treated]
        width = max(zero.max(), one.max()) + 1
        shared = np.minimum(np.bincount(zero, minlength=width), np.bincount(one, minlength=width)) > 0
        control, treated = control[shared[zero]], treated[shared[one]]
        require(len(control), "no stratum holds both arms")
    require(min(len(control), len(treated)) >= 2, "each arm needs at least two rows")
    rare = scarce(table.y, (control, treated))
    if table.strata is None and table.clusters is None and (table.x is None or len(table.x) == 1):
        found = _welch(table, control, treated, rare)
        if table.x is None and table.per is None:
            return replace(found, exact=_two_rates(table.y, control, treated, skewed(*found.noise)))
    else:
        found = _regression(table.take(np.append(control, treated)), len(control), on_treated, rare)
    return _for_few_units(found, table)


def _two_rates(y: np.ndarray, control: np.ndarray, treated: np.ndarray, lopsided: bool) -> Fisher | None:
    """The exact test, if `y` takes two values and the smaller arm expects few of the rarer."""
    sizes = len(control), len(treated)
    enough = MANY_EVENTS * sum(sizes) / min(sizes)
    if len(set(y.take(control[:MANY_EVENTS]).tolist())) > 2:
        return None
    if not lopsided and count_events(y, enough, (control, treated)) >= enough:
        return None
    zero, one = y.take(control), y.take(treated)
    low, high = min(zero.min(), one.min()), max(zero.max(), one.max())
    if low == high or any(((arm != low) & (arm != high)).any() for arm in (zero, one)):
        return None
    return Fisher((int((zero == high).sum()), int((one == high).sum())), sizes, float(high - low))


def _for_few_units(found: Contrast, table: Measures) -> Contrast:
    """A ratio learns only from rows with a denominator, and a small arm's sandwich variance runs low."""
    units = [max(arm.units, 2) for arm in found.noise]
    if found.effect and found.noiseless and min(units) < MANY_EVENTS:
        # Each arm is all of one value, which a few units can be by chance.
        zero, one = map(round, units)
        events = (0, one) if found.effect > 0 else (zero, 0)
        return replace(found, exact=Fisher(events, (zero, one), abs(found.effect)))
    uneven_clusters = table.clusters is not None and max(units) > UNEVEN * min(units)
    if not (found.se and min(units) < MANY_EVENTS and (table.per is not None or uneven_clusters)):
        return found
    variances = [arm.variance for arm in found.noise]
    # A ratio's unequal denominators need the jackknife's factor, and leave about half the degrees of freedom.
    power = 1 if table.per is None else 2
    unbiased = sum(
        each * (count / (count - 1)) ** power for each, count in zip(variances, units, strict=True)
    )
    return replace(
        found,
        df=min(found.df, max(welch_df(variances, units) / power, 1)),
        inflation=math.sqrt(unbiased / sum(variances)),
    )


def _ratio(top: float, bottom: float) -> tuple[float, list[float]]:
    """A ratio of two means, and how it moves with each: the delta method."""
    require(bottom, "the denominator is zero in one arm")
    return top / bottom, [1 / bottom, -top / bottom**2]


def _denominators(units: float) -> float:
    require(units > 1 + ROUNDING**0.5, "only one unit of an arm has a denominator other than zero")
    return units


def _metric(arm: Moments, is_ratio: bool) -> tuple[float, list[float], float]:
    """An arm's metric, the weights on its columns that move as the metric does, and the units it is worth."""
    weights = [1.0] + [0.0] * (len(arm.means) - 1)
    if not is_ratio:
        return arm.means[0], weights, arm.size
    per = [0.0, *weights[:-1]]
    ratio, weights[:2] = _ratio(*arm.means[:2])
    return ratio, weights, _denominators(arm.size / (1 + arm.cross(per, per) / arm.size / arm.means[1] ** 2))


def _welch(table: Measures, control: np.ndarray, treated: np.ndarray, rare: bool) -> Contrast:
    sizes, is_ratio = (len(control), len(treated)), table.per is not None
    columns = [
        column
        for column in (table.y, table.per, None if table.x is None else table.x[0])
        if column is not None
    ]
    # Arms this even cannot skew the difference of plain means, whatever they hold.
    cubes = rare or is_ratio or abs(sizes[1] - sizes[0]) > MAX_SKEW * math.sqrt(math.prod(sizes))
    arms = Moments.of(columns, (control, treated), cubes)
    (base, top), weights, units = zip(*(_metric(arm, is_ratio) for arm in arms), strict=True)
    if table.x is not None:  # CUPED (Deng and others, 2013), with the slope pooled over both arms.
        x, gap = [0.0] * (len(columns) - 1) + [1.0], arms[1].means[-1] - arms[0].means[-1]
        within, between = sum(arm.cross(x, x) for arm in arms), gap * math.prod(sizes) / sum(sizes)
        require(within or not gap, GIVEN_AWAY)
        shared = sum(arm.cross(own, x) for arm, own in zip(arms, weights, strict=True)) + between * (
            top - base
        )
        slope = shared / (within + between * gap) if within else 0.0
        weights[0][-1] = weights[1][-1] = -slope
        base, top = base + slope * gap * sizes[1] / sum(sizes), top - slope * gap * sizes[0] / sum(sizes)
    noise = [
        Noise(
            max(arm.cross(own, own), 0) / (arm.size - 1) / arm.size,
            arm.cubed(own) / arm.size**3 if cubes else 0.0,
            0.0,
            count,
        )
        for arm, own, count in zip(arms, weights, units, strict=True)
    ]
    if rare or skewed(*noise):
        noise = [
            replace(each, absolute=arm.absolute(own) / arm.size)
            for each, arm, own in zip(noise, arms, weights, strict=True)
        ]
    df = welch_df([arm.variance for arm in noise], sizes)
    return Contrast(base, top, (noise[0], noise[1]), 0.0, df, sizes, sizes, rare)


def _regression(table: Measures, split: int, on_treated: bool, rare: bool) -> Contrast:
    """Least squares on the arm and the covariates within strata. The first `split` rows are the control.

    Weights give every stratum the overall split, so that a split that varies cannot bias the effect.
    The sandwich variance is HC2 for rows, which is Welch's when there is nothing else; CRV1 for clusters.
    """
    rows = len(table.y)
    sizes, parts = (split, rows - split), (np.s_[:split], np.s_[split:])
    arm = np.repeat([0, 1], sizes)
    strata = np.zeros(rows, int) if table.strata is None else table.strata
    counts = np.bincount(2 * strata + arm, minlength=2 * strata.max() + 2).reshape(-1, 2)
    totals = np.maximum(counts[:, 1] if on_treated else counts.sum(1), 1)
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
    require(inverse[0] @ gram[:, 0] > 1 - ROUNDING**0.5, GIVEN_AWAY)
    centred = within(y - y[0])
    slopes = inverse @ (z @ (weights * centred))
    residuals = centred - slopes @ z
    scores = weights * residuals * (inverse[0] @ z)
    absorbed = _distinct(strata)
    df: float = rows - rank - absorbed
    require(df > 0, "there are too few rows for so many strata and covariates")

    mass = weights if table.per is None else weights * table.per
    if (clusters := table.clusters) is None:
        leverage = _stratum_leverage(weights, strata, totals)
        leverage += weights * np.einsum("ij,ij->j", z, inverse @ z)
        scores /= np.sqrt(np.maximum(1 - leverage, MIN_RESIDUAL))
        sums, masses = [scores[part] for part in parts], [mass[part] for part in parts]
        covariance, units, df = 0.0, sizes, min(df, welch_df([part @ part for part in sums], sizes))
    else:
        if absorbed > 1:  # A stratum of few clusters, such as a pair, hides much of their noise.
            cells = renumber(clusters * len(totals) + strata)[1]
            hidden = _stratum_leverage(np.bincount(cells, weights)[cells], strata, totals, weights)
            scores /= np.sqrt(np.maximum(1 - hidden, MIN_RESIDUAL))
        units = (_distinct(clusters[:split]), _distinct(clusters[split:]))
        require(min(units) >= 2, "each arm needs at least two clusters")
        count, width = _distinct(clusters), clusters.max() + 1
        scores *= math.sqrt(count / (count - 1) * (rows - 1) / (rows - rank - 1))
        sums, masses = (
            [np.bincount(clusters[p], values[p], width) for p in parts] for values in (scores, mass)
        )
        covariance = -float(sums[0] @ sums[1])
        df = count - 1 if absorbed == 1 else max(count - 1 - min(absorbed, count // 2), 1)
        if min(units) < FEW_UNITS:  # The smaller arm's noise is barely known.
            df = min(df, min(units) - 1)
    noise = (
        Noise.of(-sums[0], _denominators(effective_units(masses[0]))),
        Noise.of(sums[1], _denominators(effective_units(masses[1]))),
    )
    base = float(np.average(y, weights=weights) - share * slopes[0])
    by_cluster = None if clusters is None else sums[0] + sums[1]
    return Contrast(base, base + slopes[0], noise, covariance, df, sizes, units, rare, scores=by_cluster)


def _stratum_leverage(
    mass: np.ndarray, strata: np.ndarray, totals: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """The share of a unit's variance that its stratum's mean absorbs, given the unit's weight, `mass`."""
    squares = np.bincount(strata, mass * (mass if weights is None else weights)) / totals**2
    return 2 * mass / totals[strata] - squares[strata]


def _distinct(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes)))
