"""What every method returns."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from offerpilot import reports
from offerpilot.impact.common.inference import ALPHA, Estimate, p_text
from offerpilot.text import cell, format_table, number

Rows = list[dict[str, Any]]
PRINTED_ROWS = 30


@dataclass(frozen=True)
class Check:
    """A test of what the method assumes. `passed` is None where the data cannot tell."""

    name: str
    passed: bool | None
    text: str

    def __str__(self) -> str:
        state = {True: "passed", False: "FAILED", None: "not tested"}[self.passed]
        return f"{self.name}: {state}. {self.text}"


@dataclass(frozen=True)
class Shown:
    """Rows to print, and which of their keys (all by default)."""

    heading: str
    rows: Rows
    columns: Sequence[str] = ()

    def table(self) -> list[list[Any]]:
        keys = self.columns or list(self.rows[0])
        return [
            [key.replace("_", " ") for key in keys],
            *([_shown(key, row[key]) for key in keys] for row in self.rows),
        ]


@dataclass(frozen=True, repr=False)
class Result(Estimate, reports.Result):
    """An estimate with its checks and its reading. `result[key]` gives anything in `to_dict()`.

    `verdict` is `positive`, `negative`, `inconclusive` or, when a check fails, `unreliable`.
    """

    method: str
    title: str
    verdict: str
    reading: str
    checks: list[Check]
    warnings: list[str]
    details: dict[str, Any]
    _shown: Sequence[Shown] = ()
    _curves: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def to_dict(self) -> dict[str, Any]:
        keys = ("method", "effect", "se", "low", "high", "p_value", "verdict", "reading", "warnings")
        checks = [vars(check) for check in self.checks]
        return _plain({**{key: getattr(self, key) for key in keys}, "checks": checks, **self.details})

    def __str__(self) -> str:
        blocks = [cell(self.title), _wrap(self.reading)]
        for shown in self._shown:
            more = len(shown.rows) - PRINTED_ROWS
            rest = f"\n... and {more:,} more, in the JSON and the report" if more > 0 else ""
            blocks.append(f"{shown.heading}\n{format_table(shown.table()[: PRINTED_ROWS + 1])}{rest}")
        blocks.append("\n".join(map(_wrap, self._remarks())))
        return "\n\n".join(filter(None, blocks))

    __repr__ = __str__

    def page(self) -> reports.Page:
        from offerpilot.impact.common.plots import figures

        sections = [
            *(reports.Section(name, figure=partial(deepcopy, f)) for name, f in figures(self, self._curves)),
            *(reports.Section(shown.heading, table=shown.table()) for shown in self._shown),
        ]
        return reports.Page(self.title, self.reading, notes=self._remarks(), sections=sections)

    def _remarks(self) -> list[str]:
        failed = {check.text for check in self.checks}
        return [*map(str, self.checks), *(f"Note: {note}" for note in self.warnings if note not in failed)]


def conclude(
    method: str,
    title: str,
    found: Estimate,
    *,
    checks: Sequence[Check] = (),
    notes: Sequence[str] = (),
    details: dict[str, Any],
    shown: Sequence[Shown] = (),
    curves: Mapping[str, Any] | None = None,
    verdict: str | None = None,
    reading: str,
) -> Result:
    """Build a result. A failed check overrides the verdict, opens the reading and joins the warnings."""
    failed = [check for check in checks if check.passed is False]
    if failed:
        names = " and ".join(check.name.lower() for check in failed)
        reading = f"Do not rely on this estimate: it fails the check of {names}. {reading}"
    return Result(
        **vars(found),
        method=method,
        title=title,
        verdict="unreliable" if failed else verdict or direction(found),
        reading=reading,
        checks=list(checks),
        warnings=[*(check.text for check in failed), *notes],
        details=details,
        _shown=[table for table in shown if table.rows],
        _curves=curves or {},
    )


def direction(found: Estimate, p_value: float | None = None) -> str:
    """Which way the evidence points, judged by `p_value` where a correction has replaced the estimate's."""
    if not (found.p_value if p_value is None else p_value) < ALPHA or found.low <= 0 <= found.high:
        return "inconclusive"
    return "positive" if found.low > 0 else "negative"


def describe(found: Estimate, subject: str, p_value: float | None = None) -> str:
    """Two plain sentences about an estimate of `subject`."""
    if math.isnan(found.p_value):
        return f"{subject} is {number(found.effect)}, with no interval."
    meaning = {
        "positive": "That is a rise beyond chance.",
        "negative": "That is a fall beyond chance.",
        "inconclusive": "The data cannot tell that from no effect, which does not show that there is none.",
    }[direction(found, p_value)]
    p = p_text(found.p_value) if p_value in (None, found.p_value) else f"corrected {p_text(p_value or 0)}"
    return f"{subject} is {number(found.effect)} (95% interval {found.interval}, {p}). {meaning}"


def _shown(key: str, value: Any) -> Any:
    style = "+.1%" if key == "lift" else ".2g" if key.startswith("p_") else None
    return format(value, style) if style and math.isfinite(value) else value


def _wrap(text: str) -> str:
    return textwrap.fill(cell(text), 100, break_on_hyphens=False)


def _plain(value: Any) -> Any:
    """Python's own types throughout, with None for numbers that JSON cannot hold."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
