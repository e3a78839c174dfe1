"""The plots that show whether a match can be believed."""

from typing import TYPE_CHECKING

import numpy as np

from offerpilot.impact.common.plots import MAX_LINES, PERCENT
from offerpilot.impact.common.result import Rows
from offerpilot.impact.matching.diagnostics import BALANCED
from offerpilot.impact.matching.pairing import Pairing, Points
from offerpilot.reports.plots import BLUE, GREY, ORANGE, new_figure
from offerpilot.text import short_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BINS = 30
MARGIN = 1e-3


def overlap(treated: Points, controls: Points, pairing: Pairing) -> Figure:
    figure, axes = new_figure()
    low, high = min(treated.score[0], controls.score[0]), max(treated.score[-1], controls.score[-1])
    edges = np.linspace(low - MARGIN, high + MARGIN, BINS + 1)

    def shares(points: Points, weights: np.ndarray) -> np.ndarray:
        return np.histogram(points.score, edges, weights=weights)[0] / weights.sum()

    axes.stairs(shares(treated, treated.sizes), edges, fill=True, color=BLUE, alpha=0.4, label="treated")
    axes.stairs(shares(controls, controls.sizes), edges, color=GREY, linewidth=1.5, label="controls")
    matches = shares(controls, controls.sizes * pairing.controls)
    axes.stairs(matches, edges, color=ORANGE, linewidth=1.5, label="matched controls")
    axes.set(xlabel="chance of treatment (propensity score)", ylabel="share of the group")
    axes.yaxis.set_major_formatter(PERCENT)
    return figure


def balance(rows: Rows) -> Figure:
    rows = sorted(rows, key=lambda row: abs(row["before"]))[-MAX_LINES:]
    figure, axes = new_figure(1.2 + 0.28 * len(rows))
    axes.axvspan(-BALANCED, BALANCED, color=BLUE, alpha=0.08, linewidth=0, label="balanced")
    for key, colour in (("before", GREY), ("after", BLUE)):
        axes.plot([row[key] for row in rows], range(len(rows)), "o", color=colour, label=f"{key} matching")
    axes.set_yticks(range(len(rows)), short_names([row["covariate"] for row in rows]))
    axes.set(
        xlabel="treated less controls, in standard deviations",
        ylabel="covariate",
        ylim=(-0.5, len(rows) - 0.5),
    )
    return figure
