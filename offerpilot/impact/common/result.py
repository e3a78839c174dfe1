"""What every method returns."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from offerpilot import reports
from offerpilot.impact.common.inference import Estimate, direction, p_text
from offerpilot.reports import Check, Page, Section
from offerpilot.reports.result import plain
from offerpilot.text import number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rows = list[dict[str, Any]]
HEADLINE = ("method", "effect", "se", "low", "high", "p_value", "verdict", "reading", "warnings")
HEADINGS = {"low": "95% low", "high": "95% high", "p_value": "p", "p_holm": "p, corrected"}


@dataclass(frozen=True)
class Exhibit:
    """A table, a plot or both. `columns` picks what to show of `rows`; the first `keys` name a row."""

    heading: str
    rows: Rows = field(default_factory=list)
    columns: Sequence[str] = ()
    figure: Callable[[], Figure] | None = None
    text: str = ""
    keys: int = 1

    def section(self) -> Section:
        names = self.columns or list(self.rows[0] if self.rows else ())
        header = [HEADINGS.get(name, name.replace("_", " ")) for name in names]
        body = [[_cell(name, row[name]) for name in names] for row in self.rows]
        return Section(self.heading, self.text, [header, *body] if body else None, self.figure, self.keys)


@dataclass(frozen=True, repr=False)
class Result(Estimate, reports.Result):
    """An estimate with its checks and its reading. `result[key]` gives anything in `to_dict()`.

    `verdict` is `positive`, `negative`, `inconclusive` or, when a check fails, `unreliable`.
    """

    method: str
    title: str
    verdict: str
    answer: str
    detail: str
    checks: list[Check]
    notes: list[str]
    details: dict[str, Any]
    about: Mapping[str, object] = field(compare=False)
    exhibits: Sequence[Exhibit] = field(compare=False)
    main_table: Rows = field(compare=False)

    __repr__ = reports.Result.__repr__

    @property
    def reading(self) -> str:
        return " ".join([self.answer, *self.detail.split("\n\n")]).strip()

    @property
    def warnings(self) -> list[str]:
        return [*(check.text for check in failed(self.checks)), *self.notes]

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def to_dict(self) -> dict[str, Any]:
        checks = [vars(check) for check in self.checks]
        return plain({**{key: getattr(self, key) for key in HEADLINE}, "checks": checks, **self.details})

    def rows(self) -> Rows:
        return plain(self.main_table) or super().rows()

    def page(self) -> Page:
        sections = [exhibit.section() for exhibit in self.exhibits if exhibit.rows or exhibit.figure]
        return Page(self.title, self.answer, self.detail, self.about, self.checks, self.notes, sections)


def conclude(
    method: str,
    title: str,
    found: Estimate,
    *,
    answer: str,
    detail: str,
    about: Mapping[str, object],
    checks: Sequence[Check],
    notes: Sequence[str],
    details: dict[str, Any],
    exhibits: Sequence[Exhibit],
    main_table: Rows | None = None,
    verdict: str | None = None,
) -> Result:
    """Build a result. A failed check overrides the verdict and becomes the answer."""
    if names := " and ".join(check.name.lower() for check in failed(checks)):
        detail = f"Taken at face value: {answer} {detail}"
        answer, verdict = f"Do not rely on this estimate: it fails the check of {names}.", "unreliable"
    return Result(
        **vars(found),
        method=method,
        title=title,
        verdict=verdict or direction(found),
        answer=answer,
        detail=detail.strip(),
        checks=list(checks),
        notes=list(dict.fromkeys(notes)),
        details=details,
        about=about,
        exhibits=exhibits,
        main_table=main_table or [],
    )


def failed(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if check.passed is False]


def describe(found: Estimate, cause: str, outcome: str, p_value: float | None = None) -> str:
    """The answer in a sentence. `p_value` is the one corrected for other comparisons, if there are any."""
    size = number(found.effect)
    if not math.isfinite(found.high - found.low):
        return (
            f"The data cannot tell whether {cause} changed {outcome}: "
            f"the estimate is {size}, with no interval."
        )
    evidence = f"95% interval {found.interval}, {p_text(found.p_value)}"
    if (way := direction(found, p_value)) != "inconclusive":
        change = f"{'raised' if way == 'positive' else 'lowered'} {outcome} by {number(abs(found.effect))}"
        return f"{cause[0].upper()}{cause[1:]} {change} ({evidence})."
    if direction(found) != "inconclusive":
        evidence = f"alone, {evidence}; corrected for the other comparisons, {p_text(p_value or 0)}"
    return f"The data cannot tell whether {cause} changed {outcome}: the estimate is {size} ({evidence})."


def rows_used(origin: str, rows: int, used: int) -> str:
    """The line that says which data was analysed."""
    return f"{origin}, {used:,} of {rows:,} rows" if used < rows else f"{origin}, {rows:,} rows"


def _cell(name: str, value: Any) -> Any:
    if not isinstance(value, float) or not math.isfinite(value):
        return value
    if name.startswith("p_"):
        return "< 0.0001" if value < 1e-4 else f"{value:.2g}"
    return f"{value:+.1%}" if name == "lift" else f"{value:.1%}" if name.endswith("share") else value
