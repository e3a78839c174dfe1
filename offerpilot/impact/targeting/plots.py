"""The plots that show whether scores find those who respond."""

from typing import TYPE_CHECKING

import numpy as np

from offerpilot.impact.common.plots import PERCENT, intervals
from offerpilot.impact.common.result import Rows
from offerpilot.reports.plots import GREY, ORANGE, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def qini_curve(points: Rows, outcome: str) -> Figure:
    members, gains = np.array([[point["members"], point["gain"]] for point in points]).T
    figure, axes = new_figure()
    axes.plot(members / members[-1], gains, label="by score")
    axes.plot([0, 1], [0, gains[-1]], "--", color=GREY, label="at random")
    axes.set(xlabel="share of members targeted", ylabel=f"extra {outcome}, summed over the treated")
    axes.xaxis.set_major_formatter(PERCENT)
    return figure


def by_decile(rows: Rows, average: float, outcome: str) -> Figure:
    figure, axes = new_figure()
    intervals(axes, "decile", rows)
    axes.axhline(average, color=ORANGE, linestyle="--", label="average effect")
    axes.set(
        xlabel="decile of score, highest first", ylabel=f"effect on {outcome}, per member", xlim=(0.5, 10.5)
    )
    return figure
