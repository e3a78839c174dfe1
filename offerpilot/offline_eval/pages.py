"""The HTML reports of an evaluation and of a sweep."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from offerpilot.offline_eval.findings import Evaluation
from offerpilot.offline_eval.intervals import Estimate, Z
from offerpilot.offline_eval.sweeps import Sweep
from offerpilot.offline_eval.tally import Sample
from offerpilot.reports import Page, Section
from offerpilot.reports.plots import COLOURS, new_figure

POLICY, REPLAY, FLOOR, LOG = COLOURS[0], COLOURS[1], COLOURS[3], COLOURS[7]
CALIBRATION_BINS = 10
LABEL_LENGTH = 40


def evaluation_page(result: Evaluation) -> Page:
    names, estimates, _ = zip(*result.lines(), strict=True)
    drift = [
        [name.replace("_", " ").capitalize(), stretch.sessions, stretch.revenue, f"{stretch.conversion:.1%}"]
        for name, stretch in result.diagnostics.drift.items()
    ]
    notes = "\n\n".join(f"{note[0].upper()}{note[1:]}." for note in result.warnings)
    sections = [
        Section(f"Verdict: {result.verdict}", f"{result.scope()} {result.explanation}"),
        *([Section("Warnings", notes)] if notes else []),
        Section(
            "Estimates",
            f"Each has its 95% interval. {result.about_fixed()}\n\n{result.about_replay()}",
            result.estimate_rows(),
            lambda: _intervals(names, estimates, result.baseline.value),
        ),
        Section("PPP over time", result.about_floor(), figure=lambda: _ppp(result)),
        Section("Offer mix", table=result.offer_rows(), figure=lambda: _mix(result)),
        Section(
            "Calibration",
            "The evaluator's chance of a purchase against what happened, for sessions that it was not fitted "
            "on, in groups of equal size. A sound model keeps to the diagonal.",
            figure=lambda: _calibration(result.charts.sample),
        ),
        Section(
            "Overlap",
            "A weight is the policy's chance of the logged offer over the log's. Where few sessions stand "
            "for many of the policy's decisions, the estimates hang on those few.",
            result.diagnostic_rows(),
            lambda: _overlap(result.charts.sample),
        ),
        Section(
            "Drift", table=[["Part of the log", "sessions", "revenue per session", "conversion"], *drift]
        ),
    ]
    return Page(f"Evaluation of {result.policy} on {result.campaign}", result.explanation, sections=sections)


def sweep_page(result: Sweep) -> Page:
    runs = result.settings
    figure = _intervals([run.setting for run in runs], [run.revenue for run in runs], result.baseline)
    revenue, violations = result.tables()
    sections = [Section(*revenue, lambda: figure), Section(*violations)]
    return Page(
        f"Sensitivity of the bandit on {result.campaign}", "Each setting, replayed.", sections=sections
    )


def _intervals(names: Sequence[str], estimates: Sequence[Estimate], baseline: float) -> Figure:
    figure, axes = new_figure()
    figure.set_figheight(1.2 + 0.3 * len(names))
    rows = range(len(names))
    axes.hlines(rows, [e.low for e in estimates], [e.high for e in estimates], color=POLICY, linewidth=2)
    axes.plot([e.value for e in estimates], rows, "o", color=POLICY)
    axes.axvline(baseline, color=LOG, linestyle="--", linewidth=1, label="as logged")
    figure.legend(loc="outside upper center", frameon=False)
    axes.set_yticks(rows, [name[:LABEL_LENGTH] for name in names])
    axes.set(xlabel="revenue per session", ylim=(len(names) - 0.5, -0.5))
    return figure


def _ppp(result: Evaluation) -> Figure:
    figure, axes = new_figure()
    for (label, curve), colour in zip(result.charts.ppp.items(), (LOG, POLICY, REPLAY), strict=False):
        axes.plot(*curve, label=label, color=colour, linewidth=1.3)
    if result.floor is not None:
        axes.axhline(result.floor, color=FLOOR, linestyle="--", linewidth=1, label="floor")
    axes.set(xlabel="session", ylabel="rolling PPP", xlim=(0, result.sessions))
    low, high = axes.get_ylim()
    if high - low < 1e-3 * high:  # One price for everything would magnify rounding.
        axes.set_ylim(0.9 * low, 1.1 * high)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.ticklabel_format(axis="y", useOffset=False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def _mix(result: Evaluation) -> Figure:
    figure, axes = new_figure()
    rows = np.arange(len(result.offer_mix))
    figure.set_figheight(1.3 + 0.35 * len(rows))
    axes.barh(rows - 0.2, list(result.logged_mix.values()), 0.4, color=LOG, label="log")
    axes.barh(rows + 0.2, list(result.offer_mix.values()), 0.4, color=POLICY, label="policy")
    axes.set_yticks(rows, [name[:LABEL_LENGTH] for name in result.offer_mix])
    axes.set(xlabel="share of sessions", ylim=(len(rows) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def _calibration(sample: Sample) -> Figure:
    figure, axes = new_figure()
    groups = np.array_split(np.argsort(sample.conversion), CALIBRATION_BINS)
    predicted, real, sizes = np.array(
        [(sample.conversion[rows].mean(), sample.bought[rows].mean(), len(rows)) for rows in groups]
    ).T
    axes.errorbar(predicted, real, Z * np.sqrt(predicted * (1 - predicted) / sizes), fmt="o", color=POLICY)
    axes.axline((0, 0), slope=1, color=LOG, linestyle="--", linewidth=1)
    axes.set(xlabel="predicted conversion", ylabel="real conversion", xlim=(0, None), ylim=(0, None))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure


def _overlap(sample: Sample) -> Figure:
    figure, axes = new_figure()
    edges = [0.1, 0.5, 2, 5, 10, 20, 50]
    band, places = np.searchsorted(edges, sample.weight), np.arange(len(edges) + 1)
    for shift, weights, colour, label in (
        (-0.2, None, LOG, "logged sessions"),
        (0.2, sample.weight, POLICY, "the policy's decisions that they stand for"),
    ):
        axes.bar(
            places + shift,
            np.bincount(band, weights, len(places)) / len(band),
            0.4,
            color=colour,
            label=label,
        )
    axes.set_xticks(places, [*(f"to {edge:g}" for edge in edges), f"over {edges[-1]:g}"])
    axes.set(xlabel="weight")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
