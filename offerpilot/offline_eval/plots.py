"""The plots of an evaluation and of a sweep."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from offerpilot.offline_eval.intervals import Estimate, Z
from offerpilot.offline_eval.statistics import Sample
from offerpilot.reports.plots import BLUE, GREY, ORANGE, RED, new_figure
from offerpilot.text import short_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CALIBRATION_BINS = 10
WEIGHT_EDGES = (0.1, 0.5, 2, 5, 20)
MAX_ROWS = 40
PERCENT = "{x:.0%}"


def _named_rows(names: Sequence[str], inches: float = 0.3) -> tuple[Figure, Axes, np.ndarray]:
    figure, axes = new_figure(0.8 + inches * len(names))
    rows = np.arange(len(names))
    axes.set_yticks(rows, short_names(names))
    axes.set_ylim(len(names) - 0.5, -0.5)
    return figure, axes, rows


def intervals(values: Sequence[tuple[str, Estimate]], reference: float, label: str, unit: str) -> Figure:
    names, estimates = zip(*values[:MAX_ROWS], strict=True)
    figure, axes, rows = _named_rows(names)
    axes.plot([e.value for e in estimates], rows, "o", color=BLUE, label="estimate")
    bounds = [e.low for e in estimates], [e.high for e in estimates]
    axes.hlines(rows, *bounds, color=BLUE, linewidth=2, label="95% interval")
    axes.axvline(reference, color=GREY, linestyle="--", linewidth=1, label=label)
    axes.set_xlabel(unit)
    return figure


def mix(mixes: Mapping[str, Mapping[str, float]]) -> Figure:
    largest = sorted(mixes["log"], key=lambda name: -mixes["log"][name] - mixes["policy"][name])[:MAX_ROWS]
    names = [name for name in mixes["log"] if name in largest]
    figure, axes, rows = _named_rows(names, 0.4)
    for (label, shares), shift, colour in zip(mixes.items(), (-0.2, 0.2), (GREY, BLUE), strict=True):
        axes.barh(rows + shift, [shares[name] for name in names], 0.4, color=colour, label=label)
    axes.set_xlabel("share of sessions")
    axes.xaxis.set_major_formatter(PERCENT)
    return figure


def ppp(curves: Mapping[str, tuple[np.ndarray, np.ndarray]], floor: float | None, share: bool) -> Figure:
    figure, axes = new_figure()
    for (label, curve), colour in zip(curves.items(), (GREY, BLUE, ORANGE), strict=False):
        axes.plot(*curve, label=label, color=colour, linewidth=1.2)
    if floor:
        axes.axhline(floor, color=RED, linestyle="--", linewidth=1, label="floor")
    axes.set(xlabel="evaluated session", xlim=(0, curves["log"][0][-1]))
    axes.set_ylabel("PPP, as a share of list price" if share else "PPP (revenue per unit)")
    low, high = axes.get_ylim()
    if high - low < 1e-3 * high:  # One price for everything would magnify rounding.
        axes.set_ylim(0.9 * low, 1.1 * high)
    return figure


def calibration(sample: Sample) -> Figure:
    figure, axes = new_figure()
    conversion, bought = sample.conversion[sample.shown], sample.bought[sample.shown]
    groups = [rows for rows in np.array_split(np.argsort(conversion), CALIBRATION_BINS) if len(rows)]
    points = [(conversion[rows].mean(), bought[rows].mean(), len(rows)) for rows in groups]
    predicted, real, sizes = 100 * np.array(points).reshape(-1, 3).T
    chance = Z * np.sqrt(100 * predicted * (100 - predicted) / sizes)
    axes.errorbar(predicted, real, chance, fmt="o", color=BLUE, label="a tenth of the sessions")
    axes.axline((0, 0), slope=1, color=GREY, linestyle="--", linewidth=1, label="as predicted")
    axes.set(xlabel="predicted conversion (%)", ylabel="real conversion (%)", xlim=(0, None), ylim=(0, None))
    return figure


def overlap(sample: Sample) -> Figure:
    figure, axes = new_figure()
    band, places = np.searchsorted(WEIGHT_EDGES, sample.weight), np.arange(len(WEIGHT_EDGES) + 1)
    for shift, weights, colour, label in (
        (-0.2, None, GREY, "logged sessions"),
        (0.2, sample.weight, BLUE, "decisions that they stand for"),
    ):
        shares = np.bincount(band, weights, len(places)) / len(band)
        axes.bar(places + shift, shares, 0.4, color=colour, label=label)
    axes.set_xticks(places, [*(f"≤{edge:g}" for edge in WEIGHT_EDGES), f">{WEIGHT_EDGES[-1]:g}"])
    axes.set(xlabel="weight", ylabel="share of sessions")
    axes.yaxis.set_major_formatter(PERCENT)
    return figure


def breaches(names: Sequence[str], shares: Sequence[float], limits: Sequence[float]) -> Figure:
    figure, axes, rows = _named_rows(names[:MAX_ROWS])
    real, limit = (100 * np.array(values[:MAX_ROWS]) for values in (shares, limits))
    for chosen, colour, label in (
        (real <= limit, BLUE, "within its limit"),
        (real > limit, RED, "over its limit"),
    ):
        if chosen.any():
            axes.barh(rows[chosen], real[chosen], 0.55, color=colour, label=label)
    # A limit far above every bar would flatten them all.
    end = max(1.2 * real.max(), 2 * limit[0], 1)
    axes.plot(limit.clip(max=end), rows, "|", color="black", markersize=14, markeredgewidth=2, label="limit")
    axes.lines[-1].set_markevery((limit <= end).tolist())
    axes.set(xlabel="windows under the floor (%)", xlim=(0, 1.03 * end))
    return figure
