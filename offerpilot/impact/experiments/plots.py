"""The plot of a test plan."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from offerpilot.impact.common.plots import PERCENT
from offerpilot.reports.plots import ORANGE, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def power_curve(
    effects: np.ndarray, power: Sequence[float], plan: tuple[float, float], metric: str
) -> Figure:
    figure, axes = new_figure()
    axes.plot(effects, power, label="power")
    axes.plot(*plan, "o", color=ORANGE, label="the plan")
    axes.set(xlabel=f"true effect on {metric}, per member", ylabel="chance of finding it", ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PERCENT)
    return figure
