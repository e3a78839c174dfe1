"""The plots of a rollout."""

from typing import TYPE_CHECKING

import numpy as np

from offerpilot.impact.common.plots import MAX_LINES, PERCENT, intervals
from offerpilot.impact.common.result import Rows
from offerpilot.reports.plots import new_figure
from offerpilot.text import short_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def over_time(rows: Rows) -> Figure:
    figure, axes = new_figure()
    intervals(axes, "days", rows)
    axes.set(xlabel="days since first exposure", ylabel="extra revenue per member, to date")
    axes.set_xlim(left=0)
    return figure


def offer_mix(rows: Rows, field: str) -> Figure:
    """Each group's sessions, divided by the offer that the bandit made."""
    rows = rows[:MAX_LINES]
    figure, axes = new_figure(1.1 + 0.35 * len(rows))
    offers, left = list(rows[0]["offers"]), np.zeros(len(rows))
    for offer, name in zip(offers, short_names(offers), strict=True):
        shares = [row["offers"][offer] for row in rows]
        axes.barh(range(len(rows)), shares, 0.7, left, label=name)
        left += shares
    axes.set_yticks(range(len(rows)), short_names([row["group"] for row in rows]))
    axes.set(xlabel="share of the bandit's sessions, dearest offer first", ylabel=field, xlim=(0, 1))
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PERCENT)
    return figure
