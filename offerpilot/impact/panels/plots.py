"""The plots of difference-in-differences and of synthetic control."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from offerpilot.impact.common.plots import intervals
from offerpilot.impact.common.result import Rows
from offerpilot.impact.panels.adoption import Adoption
from offerpilot.impact.panels.panel import Panel
from offerpilot.reports.plots import BLUE, GREY, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_COHORTS = 6
MAX_TICKS = 6
MAX_PLACEBOS = 100
PALE = "#b9c1c9"


class Timeline(NamedTuple):
    """The periods' names, how many are before treatment, and the name of their column."""

    periods: Sequence[str]
    before: int
    column: str


def _name_periods(axes: Axes, periods: Sequence[str], column: str) -> None:
    ticks = range(0, len(periods), math.ceil(len(periods) / MAX_TICKS))
    axes.set_xticks(ticks, [periods[tick] for tick in ticks])
    axes.set_xlabel(column)


def _mark_start(axes: Axes, first: int, colour: str = GREY) -> None:
    axes.axvline(first - 0.5, color=colour, linestyle=":", linewidth=1.2, label="treatment begins")


def groups_over_time(panel: Panel, adoption: Adoption, time: str, outcome: str) -> Figure:
    figure, axes = new_figure()
    first, never = adoption.first, len(panel.periods)
    starts = np.unique(first[first < never])
    groups = [(f"treated from {panel.periods[start]}", first == start, start) for start in starts]
    if len(starts) > MAX_COHORTS:
        groups = [("ever treated", first < never, 0)]
    for name, units, start in groups:
        [line] = axes.plot(np.ma.masked_invalid(panel.y[:, units]).mean(1), ".-", label=name)
        if start:
            _mark_start(axes, start, str(line.get_color()))
    if (controls := (first == never) & ~adoption.unknown).any():
        axes.plot(np.ma.masked_invalid(panel.y[:, controls]).mean(1), ".-", color=GREY, label="never treated")
    _name_periods(axes, panel.periods, time)
    axes.set_ylabel(f"mean {outcome}")
    return figure


def event_study(events: Rows, time: str, outcome: str) -> Figure:
    figure, axes = new_figure()
    for later, name, colour in ((False, "before", GREY), (True, "after", BLUE)):
        if rows := [row for row in events if (row["periods_after"] >= 0) == later]:
            intervals(axes, "periods_after", rows, f"{name}, with 95% interval", colour)
    axes.plot(-1, 0, "o", color=GREY, markerfacecolor="white", label="base period")
    axes.set(xlabel=f"periods ({time}) since treatment began", ylabel=f"effect on {outcome}")
    return figure


def twin(actual: np.ndarray, gap: np.ndarray, timeline: Timeline, name: str, outcome: str) -> Figure:
    figure, axes = new_figure()
    axes.plot(actual, label=f"treated: {name}")
    axes.plot(actual - gap, "--", label="synthetic twin")
    _mark_start(axes, timeline.before)
    _name_periods(axes, timeline.periods, timeline.column)
    axes.set_ylabel(outcome)
    return figure


def placebos(paths: np.ndarray, timeline: Timeline, name: str, outcome: str) -> Figure:
    """The first of `paths` is the treated unit's."""
    figure, axes = new_figure()
    lines = axes.plot(paths[1 :: math.ceil(len(paths) / MAX_PLACEBOS)].T, color=PALE, linewidth=0.7)
    lines[0].set_label("placebos")
    axes.plot(paths[0], color=BLUE, linewidth=2, label=f"treated: {name}")
    _mark_start(axes, timeline.before)
    _name_periods(axes, timeline.periods, timeline.column)
    axes.set_ylabel(f"gap to the twin in {outcome}")
    return figure
