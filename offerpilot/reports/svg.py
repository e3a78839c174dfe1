"""Laying a figure out for a wide screen and for a phone, so that its text is never shrunk."""

import io
import textwrap
import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.category import StrCategoryLocator
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, LogFormatter, MaxNLocator, NullFormatter, ScalarFormatter

from offerpilot.reports.plots import WIDE_INCHES
from offerpilot.text import cell

NARROW_INCHES = 4.2  # On a phone's 358 pixels, 10 points are 11.8 pixels.
FONT_POINTS = 10
LETTERS_PER_INCH = 11.5
LINE_INCHES = 0.19
LEGEND_KEY_LETTERS = 7  # the room that a series' sample takes
NAMES_SHARE = 0.38  # of the width, for the names down the side
AXIS_INCHES = 0.6  # ticks and label under the axes
SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "offerpilot", "text.parse_math": False}


def drawings(draw: Callable[[], Figure]) -> dict[str, Markup]:
    """The figure as SVG, `wide` and `narrow`."""
    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = draw()
        height, series = figure.get_figheight(), _take_legends(figure)
        for text in figure.findobj(Text):
            text.set(parse_math=False, fontsize=max(float(text.get_fontsize()), FONT_POINTS))
        for axes in figure.axes:
            _plain_numbers(axes.xaxis)
            _plain_numbers(axes.yaxis)
        fitters = [_fitter(axes) for axes in figure.axes]
        svgs = {}
        for name, width in (("wide", WIDE_INCHES), ("narrow", NARROW_INCHES)):
            needed = max(fit(width, height) for fit in fitters)
            figure.set_size_inches(width, needed + _add_legend(figure, series, width))
            figure.draw_without_rendering()
            for axes in figure.axes:
                _separate_ticks(axes)
            svgs[name] = _svg(figure)
            figure.legends.clear()
        return svgs


def _wrap(text: str, inches: float) -> str:
    width = int(inches * LETTERS_PER_INCH)
    return "\n".join(textwrap.fill(cell(line), width) for line in text.split("\n"))


def _take_legends(figure: Figure) -> dict[str, Any]:
    """Each series by its name. Legends that the figure came with are hidden."""
    series: dict[str, Any] = {}
    for legend in filter(None, [*figure.legends, *(axes.get_legend() for axes in figure.axes)]):
        series.update(zip((text.get_text() for text in legend.texts), legend.legend_handles, strict=True))
        legend.set_visible(False)
    for axes in figure.axes:
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True):
            series.setdefault(name, handle)
    return series


def _add_legend(figure: Figure, series: dict[str, Any], width: float) -> float:
    """Put the legend above the axes, in as many columns as fit, and return its height."""
    if not series:
        return 0
    names = [_wrap(name, width - LEGEND_KEY_LETTERS / LETTERS_PER_INCH) for name in series]
    longest = max(len(line) for name in names for line in name.split("\n"))
    columns = max(1, int(width * LETTERS_PER_INCH / (longest + LEGEND_KEY_LETTERS)))
    legend = figure.legend(series.values(), names, loc="outside upper left", ncols=columns, frameon=False)
    return legend.get_window_extent().height / figure.dpi


def _plain_numbers(axis: Axis) -> None:
    formatter = axis.get_major_formatter()
    if isinstance(formatter, LogFormatter | ScalarFormatter):  # They write formulas, offsets and powers.
        axis.set_major_formatter(lambda value, _: f"{round(value, 12) + 0:,.10g}")
        axis.set_minor_formatter(NullFormatter())


def _names(axis: Axis) -> list[str] | None:
    """The ticks' labels, where the ticks were chosen and not left to the scale."""
    chosen = isinstance(axis.get_major_locator(), FixedLocator | StrCategoryLocator)
    return [label.get_text() for label in axis.get_ticklabels()] if chosen else None


def _fitter(axes: Axes) -> Callable[[float, float], float]:
    """A function that wraps the axes' text to a width and height, and returns the height it needs."""
    xlabel, ylabel, across, down = (
        axes.get_xlabel(),
        axes.get_ylabel(),
        *map(_names, (axes.xaxis, axes.yaxis)),
    )

    def fit(width: float, height: float) -> float:
        side = AXIS_INCHES
        if down:
            names = [_wrap(name, width * NAMES_SHARE) for name in down]
            axes.set_yticks(axes.get_yticks(), names)
            lines = max(name.count("\n") for name in names) + 1
            height = max(height, AXIS_INCHES + len(names) * (lines + 0.4) * LINE_INCHES)
            side = max(len(line) for name in names for line in name.split("\n")) / LETTERS_PER_INCH
        if across:
            room = max((width - side) / len(across), 1)
            axes.set_xticks(axes.get_xticks(), [_wrap(name, room) for name in across])
        axes.set_xlabel(_wrap(xlabel, width - side - 0.3))
        axes.set_ylabel(_wrap(ylabel, max(height - AXIS_INCHES, 1)))
        return height + axes.get_xlabel().count("\n") * LINE_INCHES

    return fit


def _separate_ticks(axes: Axes) -> None:
    """Where labels along the bottom touch, slant chosen ones, and ask a scale for fewer."""
    low, high = sorted(axes.get_xlim())
    labels = [label for label in axes.get_xticklabels() if low <= label.get_position()[0] <= high]
    boxes = sorted((label.get_window_extent().padded(2) for label in labels), key=lambda box: box.x0)
    if not any(left.x1 > right.x0 for left, right in pairwise(boxes)):
        return
    locator = axes.xaxis.get_major_locator()
    if isinstance(locator, MaxNLocator):
        locator.set_params(nbins=3)
    else:
        for label in labels:
            label.set(rotation=45, ha="right", rotation_mode="anchor")


def _svg(figure: Figure) -> Markup:
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = drawing.getvalue()
    return Markup(svg[svg.index("<svg") :])
