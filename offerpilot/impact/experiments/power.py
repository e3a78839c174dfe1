"""How large a test must be, or how small an effect it can find."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import stdtr, stdtrit

from offerpilot.impact.common.arguments import Names, analysis, as_names
from offerpilot.impact.common.columns import (
    complete_rows,
    dropped_notes,
    read_with_covariates,
    require,
)
from offerpilot.impact.common.design import design_matrix, invert
from offerpilot.impact.common.inference import ALPHA, estimate
from offerpilot.impact.common.result import Exhibit, Result, conclude
from offerpilot.impact.experiments import plots
from offerpilot.reports import Check
from offerpilot.tables import Source, Table, open_table
from offerpilot.text import number

MAX_SIZE = 1e13
MAX_ERRORS = 1e4  # No plan looks for an effect of more standard errors.
HALVINGS = 60
MIN_EXPECTED = 5
CURVE = np.linspace(0, 1.6, 65)  # Multiples of the planned effect.


@dataclass(frozen=True)
class Metric:
    """`sd` is None for a rate. `inflation` multiplies the variance: up for clusters, down for CUPED."""

    mean: float | None
    sd: float | None
    inflation: float
    cluster_size: float


@analysis
def power(
    source: Source | None = None,
    *,
    outcome: str | None = None,
    covariates: Names = (),
    cluster: str | None = None,
    rate: float | None = None,
    mean: float | None = None,
    sd: float | None = None,
    correlation: float = 0.0,
    cluster_size: float = 1,
    icc: float = 0.0,
    effect: float | None = None,
    lift: float | None = None,
    size: int | None = None,
    treated_share: float = 0.5,
    power: float = 0.8,
    alpha: float = ALPHA,
) -> Result:
    """The members needed to find `effect` (or a relative `lift`), or the least effect that `size` can find.

    Describe the metric by `rate`, by `mean` and `sd`, or by an `outcome` column of past data.
    `correlation` is the CUPED covariate's, and `icc` the share of variance that lies between
    clusters; past data gives both, through `covariates` and `cluster`. Assumes one look at one
    comparison, and enough events for a normal error.
    """
    require([effect, lift, size].count(None) == 2, "give exactly one of effect, lift and size")
    require(
        sum(given is not None for given in (source, rate, sd)) == 1,
        "give exactly one of rate, sd and a file of past data",
    )
    require(0 < treated_share < 1, "treated_share must lie between 0 and 1")
    require(0 < alpha < 0.5 <= power < 1, "alpha must lie between 0 and 0.5, and power between 0.5 and 1")
    notes: list[str] = []
    about = {"Data": "the figures given"}
    if source is None:
        require(
            not (outcome or covariates or cluster), "outcome, covariates and cluster name columns of a file"
        )
        metric = _stated(rate, mean, sd, correlation, cluster_size, icc)
    else:
        require(outcome, "name the outcome column of the past data")
        require(
            (mean, correlation, cluster_size, icc) == (None, 0, 1, 0),
            "past data gives the mean, correlation and clusters",
        )
        table = open_table(source)
        metric = _measured(table, outcome or "", as_names(covariates, table.has), cluster, notes)
        about["Data"] = table.origin
    base = metric.mean
    if lift is not None:
        require(base, "a relative lift needs a mean that is not zero")
        effect = lift * (base or 0)

    def noise(total: float, shift: float) -> tuple[float, float]:
        """The standard error and degrees of freedom of a test of `total` members."""
        if metric.sd is None:
            zero, one = (p * (1 - p) for p in (base or 0, (base or 0) + shift))
        else:  # A relative lift scales each member's spend, and so the spread as well.
            zero, one = metric.sd**2, (metric.sd * (1 + (lift or 0))) ** 2
        variance = metric.inflation * (one / treated_share + zero / (1 - treated_share)) / total
        exact = metric.sd is None and metric.cluster_size == 1
        return math.sqrt(variance), math.inf if exact else max(total / metric.cluster_size - 2, 1)

    def chance(total: float, shift: float) -> float:
        se, df = noise(total, shift)
        return stdtr(df, abs(shift) / se - stdtrit(df, 1 - alpha / 2))

    fewest = 2 * metric.cluster_size / min(treated_share, 1 - treated_share)
    if effect is None:
        require(
            size and fewest <= size <= MAX_SIZE,
            f"size must be at least {math.ceil(fewest):,}, two units an arm",
        )
        total = float(size or 0)
        most = 1 - (base or 0) if metric.sd is None else MAX_ERRORS * noise(total, 0)[0]
        shift = _least(
            lambda shift: chance(total, shift) >= power,
            most * 1e-12,
            most,
            "no effect can be found at this size",
        )
        treated = round(total * treated_share)
        arms = [int(total) - treated, treated]
    else:
        shift = effect
        require(shift and math.isfinite(shift), "the effect must be a number other than zero")
        require(
            metric.sd or 0 < (base or 0) + shift < 1,
            "the rate with the effect added must lie between 0 and 1",
        )
        total = _least(
            lambda total: chance(total, shift) >= power,
            fewest,
            MAX_SIZE,
            "the effect is too small for any test",
        )
        units = [
            math.ceil(total * share / metric.cluster_size - 1e-9)
            for share in (1 - treated_share, treated_share)
        ]
        arms = [math.ceil(count * metric.cluster_size) for count in units]

    rows = [{"arm": name, "members": count} for name, count in zip(("control", "treated"), arms, strict=True)]
    if metric.cluster_size > 1:
        rows = [
            {**row, "clusters": round(count / metric.cluster_size)}
            for row, count in zip(rows, arms, strict=True)
        ]
    relative = shift / abs(base) if base else None
    shifts = CURVE * shift
    shifts = shifts if metric.sd else shifts[((base or 0) + shifts > 0) & ((base or 0) + shifts < 1)]
    found = estimate(shift, *noise(sum(arms), shift))
    if metric.sd is None:
        found = replace(found, low=max(found.low, -1.0), high=min(found.high, 1.0))
    curve = [chance(sum(arms), each) for each in shifts]
    figure = partial(plots.power_curve, shifts, curve, (shift, power), outcome or "the metric")
    return conclude(
        "power",
        "Test plan",
        found,
        checks=[_normality_check(metric, min(arms))],
        notes=notes,
        details={
            "size": sum(arms),
            "arms": rows,
            "lift": relative,
            "power": power,
            "alpha": alpha,
            "baseline": base,
            "variance_factor": metric.inflation,
        },
        exhibits=[Exhibit("Sample", rows), Exhibit(f"Power with {sum(arms):,} members", figure=figure)],
        main_table=rows,
        verdict="planned",
        answer=f"A test of {sum(arms):,} members finds an effect of {number(shift)}"
        + (f" ({relative:+.1%})" if relative else "")
        + f" {power:.0%} of the time, at the {alpha * 100:g}% level.",
        detail=f"Expect a 95% interval like {found.interval}. This is a plan, not a measurement.",
        about=about,
    )


def _least(enough: Callable[[float], bool], low: float, high: float, otherwise: str) -> float:
    """The least value that is enough, by halving on the log scale."""
    require(enough(high), otherwise)
    for _ in range(HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def _stated(
    rate: float | None,
    mean: float | None,
    sd: float | None,
    correlation: float,
    cluster_size: float,
    icc: float,
) -> Metric:
    require(rate is None or 0 < rate < 1, "rate must lie between 0 and 1")
    require(sd is None or 0 < sd < math.inf, "sd must be positive")
    require(abs(correlation) < 1, "correlation must lie between -1 and 1")
    require(
        1 <= cluster_size < MAX_SIZE and 0 <= icc <= 1, "cluster_size must be at least 1, and icc from 0 to 1"
    )
    require(cluster_size > 1 or not icc, "icc needs a cluster_size")
    # The covariate is taken to explain members, and none of what their cluster shares.
    inflation = (1 - icc) * (1 - correlation**2) + cluster_size * icc
    return Metric(mean if rate is None else rate, sd, inflation, cluster_size)


def _measured(
    table: Table, outcome: str, covariates: list[str], cluster: str | None, notes: list[str]
) -> Metric:
    columns, known = read_with_covariates(table, covariates, (), [outcome], [cluster] if cluster else [])
    keep, lost = complete_rows({**columns.numbers, **columns.labels})
    notes += dropped_notes(lost, columns.rows)
    y = columns.numbers[outcome][keep]
    require(np.ptp(y), f"{outcome!r} has the same value on every row")
    x = design_matrix({name: column[keep] for name, column in known.items()}, len(y))
    inverse, rank = invert(x @ x.T)
    residuals = y - inverse @ (x @ y) @ x
    units = len(y)
    if cluster:
        codes = np.unique(columns.labels[cluster].codes[keep], return_inverse=True)[1]
        residuals = np.bincount(codes, residuals)
        units, rank = len(residuals), 1
    require(units > rank + 1, "the past data has too few rows or clusters to measure their spread")
    inflation = residuals @ residuals * units / (units - rank) / len(y) / y.var(ddof=1)
    require(
        inflation > 1e-12,
        f"the covariates predict {outcome!r} exactly; they must come from an earlier period",
    )
    is_rate = ((y == 0) | (y == 1)).all()
    return Metric(y.mean(), None if is_rate else y.std(ddof=1), inflation, len(y) / units)


def _normality_check(metric: Metric, smaller: int) -> Check:
    count, what = smaller / metric.cluster_size, "clusters" if metric.cluster_size > 1 else "members"
    if metric.sd is None and (events := smaller * min(metric.mean or 0, 1 - (metric.mean or 0))) < count:
        count, what = events, "of the rarer outcome"
    text = f"The smaller arm should have about {count:,.0f} {what}"
    if count < MIN_EXPECTED:
        return Check("Enough data", False, f"{text}, too few for the normal approximation.")
    return Check("Enough data", True, f"{text}.")
