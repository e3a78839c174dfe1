"""What a result has to say, in the order that its reader wants it. Text and HTML both come from this."""

import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from offerpilot.text import cell, format_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PRINTED_ROWS = 30
PRINTED_WIDTH = 100


@dataclass(frozen=True)
class Check:
    """A test of what a method assumes. `passed` is None where the data cannot tell."""

    name: str
    passed: bool | None
    text: str

    @property
    def state(self) -> str:
        return "not tested" if self.passed is None else "passed" if self.passed else "FAILED"

    def __str__(self) -> str:
        return f"{self.name}: {self.state}. {self.text}"


@dataclass(frozen=True)
class Section:
    """A heading over any of text, a plot and a table.

    Blank lines in `text` separate paragraphs. The first row of `table` is its header, its first `keys`
    columns name a row and stay in view, and `highlight` picks rows, from 0 under the header. `figure` is
    called only for a report, so printing draws nothing. Printing leaves out a section with no table, and
    one that is not `printed`.
    """

    heading: str
    text: str = ""
    table: Sequence[Sequence[object]] | None = None
    figure: Callable[[], Figure] | None = None
    keys: int = 1
    highlight: Collection[int] = ()
    printed: bool = True


@dataclass(frozen=True)
class Page:
    """`answer` is a sentence, which `detail` may explain. `about` names the data and each option used."""

    title: str
    answer: str
    detail: str = ""
    about: Mapping[str, object] = field(default_factory=dict)
    checks: Sequence[Check] = ()
    notes: Sequence[str] = ()
    sections: Sequence[Section] = ()

    @property
    def failed(self) -> list[Check]:
        return [check for check in self.checks if check.state == "FAILED"]

    @property
    def other_checks(self) -> list[Check]:
        return [check for check in self.checks if check.state != "FAILED"]

    def __str__(self) -> str:
        blocks = [
            cell(self.title),
            _lines(f"{self.answer} {self.detail}".split("\n\n")),
            _lines(self.failed),
            _lines([f"{name}: {cell(value)}" for name, value in self.about.items()]),
            *(_printed(s.heading, s.table) for s in self.sections if s.table and s.printed),
            _lines([*self.other_checks, *(f"Note: {note}" for note in self.notes)]),
        ]
        return "\n\n".join(filter(None, blocks))


def _lines(items: Sequence[object]) -> str:
    return "\n".join(
        textwrap.fill(cell(item), PRINTED_WIDTH, break_on_hyphens=False, break_long_words=False)
        for item in items
    )


def _printed(heading: str, table: Sequence[Sequence[object]]) -> str:
    more = len(table) - 1 - PRINTED_ROWS
    rest = f"\n... and {more:,} more, in the JSON and the report" if more > 0 else ""
    return f"{cell(heading)}\n{format_table(table[: PRINTED_ROWS + 1])}{rest}"
