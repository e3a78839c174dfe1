"""The plots that several methods draw."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from offerpilot.impact.common.result import Rows
from offerpilot.reports.plots import BLUE, GREY, new_figure
from offerpilot.text import short_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_LINES = 40
PERCENT = "{x:.0%}"
INTERVAL = "estimate and 95% interval"


def forest(rows: Rows, names: Sequence[str], kind: str, xlabel: str) -> Figure:
    """One named interval under another. `kind` says what the names are."""
    rows, names = rows[:MAX_LINES], short_names(names[:MAX_LINES])
    figure, axes = new_figure(1.1 + 0.35 * len(rows))
    at = range(len(rows))
    axes.hlines(at, [row["low"] for row in rows], [row["high"] for row in rows], linewidth=2, color=BLUE)
    axes.plot([row["effect"] for row in rows], at, "o", color=BLUE, label=INTERVAL)
    axes.axvline(0, color=GREY, linewidth=1, label="no effect")
    axes.set_yticks(at, names)
    axes.locator_params(axis="x", nbins=4)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=xlabel, ylabel=kind)
    return figure


def intervals(axes: Axes, key: str, rows: Rows, label: str = INTERVAL, colour: str = BLUE) -> None:
    """Upright intervals, each at its row's whole number under `key`."""
    at = [row[key] for row in rows]
    axes.vlines(at, [row["low"] for row in rows], [row["high"] for row in rows], color=colour)
    axes.plot(at, [row["effect"] for row in rows], "o", color=colour, label=label)
    axes.axhline(0, color=GREY, linewidth=1)
    axes.locator_params(axis="x", integer=True)
