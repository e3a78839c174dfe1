"""The frame of every HTML report: one page that needs no other file."""

import io
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike

import matplotlib
from jinja2 import Environment, PackageLoader
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogFormatter

from offerpilot.files import atomic_write
from offerpilot.text import cell

COLOURS = ("#1f6fb2", "#d9730d", "#2a9168", "#c2403d", "#7d5bb5", "#8a6a4f", "#c95fa0", "#5f6b76")


@dataclass(frozen=True)
class Section:
    """Blank lines in `text` separate paragraphs. The first row of `table` is its header."""

    heading: str
    text: str = ""
    table: Sequence[Sequence[object]] | None = None
    figure: Figure | None = None


def new_figure() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.add_subplot()
    axes.set_prop_cycle(color=COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#9aa4ad")
    axes.tick_params(color="#9aa4ad", labelcolor="#39434d")
    axes.grid(color="#e6eaee")
    axes.set_axisbelow(True)
    return figure, axes


def write_report(path: str | PathLike[str], title: str, sections: Iterable[Section]) -> None:
    pages = Environment(loader=PackageLoader("offerpilot"), autoescape=True, trim_blocks=True)
    pages.filters.update(cell=cell, svg=_svg)
    page = pages.get_template("report.html").render(title=title, sections=sections)
    with atomic_write(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _svg(figure: Figure) -> Markup:
    drawing = io.StringIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": "offerpilot", "text.parse_math": False}
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if isinstance(axis.get_major_formatter(), LogFormatter):  # It would write formulas.
                axis.set_major_formatter("{x:,g}")
                axis.set_minor_formatter("")
        for text in figure.findobj(Text):
            text.set_parse_math(False)
        figure.savefig(drawing, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = drawing.getvalue()
    return Markup(svg[svg.index("<svg") :])
