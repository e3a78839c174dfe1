"""The plots of a regression discontinuity."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from offerpilot.impact.discontinuity.local_polynomial import Limit, Side
from offerpilot.reports.plots import BLUE, GREY, ORANGE, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BINS = 20
REACH = 2.5  # Bandwidths shown on each side.
SIDES = ((-1, BLUE), (1, ORANGE))


def _edges(sides: Sequence[Side], bandwidth: float) -> np.ndarray:
    return np.linspace(0, min(REACH * bandwidth, max(side.distance[-1] for side in sides)), BINS + 1)


def jump(
    sides: Sequence[Side],
    limits: Sequence[Limit],
    bandwidth: float,
    cutoff: float,
    running: str,
    outcome: str,
) -> Figure:
    figure, axes = new_figure()
    edges = _edges(sides, bandwidth)
    for side, limit, (sign, colour) in zip(sides, limits, SIDES, strict=True):
        sizes, totals, places = (
            np.histogram(side.distance, edges, weights=w)[0] for w in (None, side.y[0], side.distance)
        )
        used = sizes > 0
        at, means = cutoff + sign * places[used] / sizes[used], totals[used] / sizes[used]
        axes.plot(at, means, "o", color=colour, alpha=0.6, markersize=4, label=f"means {side.name}")
        ends = np.array([0, min(bandwidth, side.distance[-1])])
        line = limit.values[0, 0] + limit.slope * ends
        axes.plot(cutoff + sign * ends, line, color=colour, linewidth=2, label=f"fit {side.name}")
    axes.axvline(cutoff, color=GREY, linestyle=":", label="cutoff")
    axes.set(xlabel=running, ylabel=f"mean {outcome}")
    return figure


def density(sides: Sequence[Side], bandwidth: float, cutoff: float, running: str) -> Figure:
    figure, axes = new_figure()
    edges = _edges(sides, bandwidth)
    for side, (sign, colour) in zip(sides, SIDES, strict=True):
        middles, sizes = (edges[1:] + edges[:-1]) / 2, np.histogram(side.distance, edges)[0]
        axes.bar(cutoff + sign * middles, sizes, edges[1] * 0.92, color=colour, label=side.name)
    axes.axvline(cutoff, color=GREY, linestyle=":", label="cutoff")
    axes.set(xlabel=running, ylabel="rows in the bin")
    return figure
