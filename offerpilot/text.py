"""Figures and tables for people to read."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real


def number(x: float | None) -> str:
    """A figure to about five significant digits, with thousands separated."""
    if x is None or x != x:
        return "n/a"
    if isinstance(x, Integral):
        return f"{int(x):,}"
    if x == 0 or not 1e-6 <= abs(x) < 1e15:
        return f"{x + 0.0:.3g}"
    text = f"{x:,.{max(0, 4 - math.floor(math.log10(abs(x))))}f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def cell(value: object) -> str:
    if value is None or (isinstance(value, Real) and not isinstance(value, bool)):
        return number(value)  # type: ignore[arg-type]
    # A control character in a user's label could break the row or drive the terminal.
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def format_table(rows: Iterable[Sequence[object]]) -> str:
    """Rows as aligned text, the first column to the left and the others to the right."""
    cells = [[cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            text.rjust(widths[i]) if i else text.ljust(widths[i]) for i, text in enumerate(row)
        ).rstrip()
        for row in cells
    )
