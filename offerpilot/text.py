"""Figures and tables for people to read."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise, takewhile
from numbers import Integral, Real
from operator import eq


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


def short_names(names: Sequence[object], width: int = 36) -> list[str]:
    """Names cut to about `width` letters, keeping the part of each that tells it from the others."""
    whole = [cell(name) for name in names]
    ordered = sorted(set(whole))
    # A name parts from all the others where it parts from its neighbours in order.
    forks: dict[str, set[int]] = {name: set() for name in ordered}
    for pair in pairwise(ordered):
        for name in pair:
            forks[name].add(sum(takewhile(bool, map(eq, *pair, strict=False))))

    def shorten(name: str) -> str:
        reach = width // 6
        kept = {*range(width // 3), *range(len(name) - width // 3, len(name))}
        kept.update(at for fork in forks[name] for at in range(fork - reach, fork + reach))
        runs = groupby(range(len(name)), kept.__contains__)
        return "".join("".join(name[at] for at in run) if keep else "…" for keep, run in runs)

    short = {name: name if len(name) <= width else shorten(name) for name in ordered}
    counts = Counter(short.values())
    return [short[name] if counts[short[name]] == 1 else name for name in whole]
