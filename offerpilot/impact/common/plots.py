"""Each method's usual pictures. A drawing function yields a heading and a figure for each."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from offerpilot.reports.plots import COLOURS, new_figure

Figures: TypeAlias = Iterator[tuple[str, Figure]]
BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], COLOURS[-1]
MAX_LINES = 40


def figures(result: Any, curves: Any) -> Figures:
    drawers: dict[str, Any] = {
        "ab": _ab,
        "rollout": _ab,
        "power": _power,
        "did": _did,
        "synth": _synth,
        "rd": _rd,
        "match": _match,
        "uplift": _uplift,
        "value": _value,
    }
    return drawers[result.method](result, **curves)


def _intervals(axes: Axes, at: Sequence[float], rows: Any, colour: str = BLUE) -> None:
    axes.vlines(at, [row["low"] for row in rows], [row["high"] for row in rows], color=colour)
    axes.plot(at, [row["effect"] for row in rows], "o", color=colour)
    axes.axhline(0, color=GREY, linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _name_periods(axes: Axes, names: Sequence[str]) -> None:
    ticks = range(0, len(names), -(-len(names) // 7))
    axes.set_xticks(ticks, [names[tick] for tick in ticks])


def _ab(result: Any) -> Figures:
    comparisons = result.details["comparisons"]
    for outcome in list(dict.fromkeys(row["outcome"] for row in comparisons))[:MAX_LINES]:
        rows = [row for row in comparisons if row["outcome"] == outcome]
        figure, axes = new_figure()
        figure.set_figheight(1 + 0.4 * len(rows))
        at = range(len(rows))
        axes.hlines(at, [row["low"] for row in rows], [row["high"] for row in rows], linewidth=2, color=BLUE)
        axes.plot([row["effect"] for row in rows], at, "o")
        axes.axvline(0, color=GREY, linewidth=1)
        axes.set_yticks(at, [row["arm"][:30] for row in rows])
        axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="difference from the control, with 95% interval")
        yield f"Effect on {outcome}", figure


def _power(result: Any, effects: np.ndarray, power: list[float]) -> Figures:
    figure, axes = new_figure()
    axes.plot(effects, power)
    axes.plot(result.effect, result.details["power"], "o", label="the plan")
    axes.set(xlabel="true effect", ylabel="chance of finding it", ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    yield f"Power with {result.details['size']:,} members", figure


def _did(result: Any, panel: Any, first: np.ndarray, outcome: str) -> Figures:
    figure, axes = new_figure()
    never = len(panel.periods)
    starts = np.unique(first)
    if len(starts) > 7:
        groups = [("ever treated", first < never, None), ("never treated", first == never, None)]
    else:
        groups = [
            (f"from {panel.periods[g]}", first == g, g) if g < never else ("never treated", first == g, None)
            for g in starts
        ]
    for name, units, start in groups:
        colour = GREY if name == "never treated" else None
        [line] = axes.plot(np.ma.masked_invalid(panel.y[:, units]).mean(1), label=name, color=colour)
        if start:
            axes.axvline(start - 0.5, color=line.get_color(), linestyle=":", linewidth=1)
    _name_periods(axes, panel.periods)
    axes.set_ylabel(f"mean {outcome}")
    figure.legend(frameon=False, loc="outside right upper")
    yield "Groups over time", figure
    if events := result.details.get("event_study"):
        figure, axes = new_figure()
        for later, shade in ((False, GREY), (True, BLUE)):
            rows = [row for row in events if (row["periods_after"] >= 0) == later]
            _intervals(axes, [row["periods_after"] for row in rows], rows, shade)
        axes.plot(-1, 0, "o", color=GREY, markerfacecolor="white")
        axes.set(xlabel="periods since treatment began", ylabel=f"effect on {outcome}")
        yield "Event study", figure


def _synth(
    result: Any, actual: np.ndarray, paths: np.ndarray, before: int, name: str, outcome: str
) -> Figures:
    (twin, levels), (placebos, gaps) = new_figure(), new_figure()
    levels.plot(actual, label=name)
    levels.plot(actual - paths[0], "--", label="synthetic twin")
    levels.set_ylabel(outcome)
    lines = gaps.plot(paths[1 :: -(-len(paths) // 100)].T, color="#b9c1c9", linewidth=0.7)
    lines[0].set_label("placebos")
    gaps.plot(paths[0], color=BLUE, linewidth=2, label=name)
    gaps.set_ylabel("gap to the twin")
    for axes in (levels, gaps):
        axes.axvline(before - 0.5, color=GREY, linestyle=":")
        _name_periods(axes, list(result.details["gaps"]))
        axes.legend(frameon=False)
    yield "The treated unit and its twin", twin
    yield "Gaps against the placebos", placebos


def _rd(result: Any, sides: Any, limits: Any, cutoff: float, running: str, outcome: str) -> Figures:
    h = result.details["bandwidth"]
    edges = np.linspace(0, min(2.5 * h, max(side.distance[-1] for side in sides)), 21)
    middles = (edges[1:] + edges[:-1]) / 2
    (jump, means), (density, counts) = new_figure(), new_figure()
    for side, limit, sign, colour in zip(sides, limits, (-1, 1), (BLUE, ORANGE), strict=True):
        sizes, totals, places = (
            np.histogram(side.distance, edges, weights=w)[0] for w in (None, side.y[0], side.distance)
        )
        used = sizes > 0
        means.plot(
            cutoff + sign * places[used] / sizes[used],
            totals[used] / sizes[used],
            "o",
            color=colour,
            alpha=0.6,
            markersize=4,
        )
        ends = np.array([0, min(h, side.distance[-1])])
        means.plot(cutoff + sign * ends, limit.values[0, 0] + limit.slope * ends, color=colour, linewidth=2)
        counts.bar(cutoff + sign * middles, sizes, edges[1] * 0.92, color=colour)
    for axes, label in ((means, f"mean {outcome}"), (counts, "rows")):
        axes.axvline(cutoff, color=GREY, linestyle=":")
        axes.set(xlabel=running, ylabel=label)
    yield "Binned means, and the fit within the bandwidth", jump
    yield "Rows near the cutoff", density


def _match(result: Any, treated: Any, controls: Any, pairing: Any) -> Figures:
    figure, axes = new_figure()
    edges = np.linspace(
        min(treated.score[0], controls.score[0]) - 1e-3, max(treated.score[-1], controls.score[-1]) + 1e-3, 31
    )

    def shares(points: Any, weights: np.ndarray) -> np.ndarray:
        return np.histogram(points.score, edges, weights=weights)[0] / weights.sum()

    axes.stairs(shares(treated, treated.sizes), edges, fill=True, color=BLUE, alpha=0.4, label="treated")
    axes.stairs(shares(controls, controls.sizes), edges, color=GREY, linewidth=1.5, label="controls")
    matches = shares(controls, controls.sizes * pairing.controls)
    axes.stairs(matches, edges, color=ORANGE, linewidth=1.5, label="matched controls")
    axes.set(xlabel="propensity score", ylabel="share of the group")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    yield "Overlap", figure
    if rows := sorted(result.details["balance"], key=lambda row: abs(row["before"]))[-MAX_LINES:]:
        figure, axes = new_figure()
        figure.set_figheight(1.2 + 0.28 * len(rows))
        axes.axvspan(-0.1, 0.1, color=BLUE, alpha=0.08, linewidth=0)
        for key, colour in (("before", GREY), ("after", BLUE)):
            axes.plot([row[key] for row in rows], range(len(rows)), "o", color=colour, label=key)
        axes.set_yticks(range(len(rows)), [row["covariate"][:30] for row in rows])
        axes.set(xlabel="standardised difference; the band is within 0.1", ylim=(-0.5, len(rows) - 0.5))
        figure.legend(frameon=False, loc="outside right upper")
        yield "Balance", figure


def _uplift(result: Any, outcome: str) -> Figures:
    members, gains = np.array([[point["members"], point["gain"]] for point in result.details["qini"]]).T
    figure, axes = new_figure()
    axes.plot(members / members[-1], gains, label="by score")
    axes.plot([0, 1], [0, gains[-1]], "--", color=GREY, label="at random")
    axes.set(xlabel="share of members targeted", ylabel=f"extra {outcome} among the treated")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    yield f"Qini curve (normalised area {result.details['qini_auc']:.3f})", figure
    figure, axes = new_figure()
    rows = result.details["deciles"]
    _intervals(axes, [row["decile"] for row in rows], rows)
    axes.axhline(result.effect, color=ORANGE, linestyle="--", label="average effect")
    axes.set(xlabel="decile of score, highest first", ylabel=f"effect on {outcome}", xticks=range(1, 11))
    axes.legend(frameon=False)
    yield "Effect by decile", figure


def _value(result: Any) -> Figures:
    case = result.details["cases"][0]
    steps = [case["margin"], -case["points"], -case["fixed"]]
    figure, axes = new_figure()
    axes.use_sticky_edges = False
    axes.bar(
        ["extra margin", "points", "fixed costs"],
        steps,
        0.6,
        np.cumsum(steps) - steps,
        color=[BLUE, ORANGE, ORANGE],
    )
    axes.bar("net, with 95% interval", result.effect, 0.6, color=GREY)
    axes.vlines(3, result.low, result.high, color="black")
    axes.axhline(0, color=GREY, linewidth=1)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    yield "From margin to net value", figure
