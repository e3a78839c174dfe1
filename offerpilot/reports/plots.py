"""The style of every plot.

Give each axis a label with its unit, and each series a `label`. The report adds the legend, wraps long
text, and lays the figure out once for a wide screen and once for a phone. Pass users' names through
`offerpilot.text.short_names` rather than cutting them.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = ("#1f6fb2", "#d9730d", "#2a9168", "#c2403d", "#7d5bb5", "#8a6a4f", "#c95fa0", "#5f6b76")
BLUE, ORANGE, GREEN, RED, *_, GREY = COLOURS
WIDE_INCHES = 8.6


def new_figure(height: float = 3.2) -> tuple[Figure, Axes]:
    """One pair of axes, `height` inches high before the legend."""
    from matplotlib.figure import Figure  # Slow to import, and only a report needs it.

    figure = Figure(figsize=(WIDE_INCHES, height), layout="constrained")
    axes = figure.add_subplot()
    axes.set_prop_cycle(color=COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#9aa4ad")
    axes.tick_params(color="#9aa4ad", labelcolor="#39434d")
    axes.grid(color="#e6eaee")
    axes.set_axisbelow(True)
    return figure, axes
