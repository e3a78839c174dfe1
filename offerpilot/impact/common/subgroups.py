"""The effect within each level of a field, and whether the levels differ."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import ndtri

from offerpilot.errors import InputError
from offerpilot.impact.common.columns import require
from offerpilot.impact.common.inference import ALPHA, Estimate, direction, gap_between, p_text
from offerpilot.impact.common.plots import forest
from offerpilot.impact.common.result import Exhibit, Rows
from offerpilot.tables import Labels, Table, open_table
from offerpilot.text import number

MAX_GROUPS = 100
MAX_NUMBERS = 20  # A field of more is cut into bands.
BANDS = 4
PEEK_ROWS = 1000
MISSING = "(missing)"


@dataclass(frozen=True)
class GroupEffect:
    """`estimate` takes the number of tests to correct for. `scores` are by cluster, if there are any."""

    name: str
    estimate: Callable[[int], Estimate]
    fields: dict[str, Any]
    scores: np.ndarray | None = None
    sound: bool = True


def is_continuous(table: Table, field: str) -> bool:
    """Whether a field's first rows are many different numbers, which are far quicker read as such."""
    batch = next(table.batches([table.column(field).name], PEEK_ROWS), None)
    levels = (
        open_table({field: batch[0][:PEEK_ROWS]}).read(labels=[field]).labels[field].levels if batch else []
    )
    return len(_as_numbers(levels)) > MAX_NUMBERS


def _as_numbers(levels: list[str]) -> np.ndarray:
    try:
        return np.array(levels, float)
    except ValueError:
        return np.empty(0)


def subgroups(field: Labels | np.ndarray, name: str) -> Labels:
    """A field's groups. Many numbers become quartiles, and missing values a group of their own."""
    if isinstance(field, Labels) and len(numbers := _as_numbers(field.levels)) > MAX_NUMBERS:
        field = np.append(numbers, np.nan)[field.codes]
    if not isinstance(field, Labels):
        field = _bands(field)
    elif len(numbers):
        order = np.argsort(numbers)
        field = Labels(
            np.append(np.argsort(order), -1)[field.codes], [field.levels[index] for index in order]
        )
    names, missing = field.levels, field.codes < 0
    require(names, f"column {name!r} has no values to group by")
    require(len(names) <= MAX_GROUPS, f"column {name!r} has {len(names):,} groups; the limit is {MAX_GROUPS}")
    return Labels(np.where(missing, len(names), field.codes), [*names, MISSING]) if missing.any() else field


def _bands(values: np.ndarray) -> Labels:
    known = np.isfinite(values)
    if not known.any():
        return Labels(np.full(len(values), -1), [])
    tops = np.unique(np.quantile(values[known], np.arange(1, BANDS + 1) / BANDS, method="lower"))
    codes = np.where(known, np.searchsorted(tops, values), -1)
    ends = [(values.min(where=codes == band, initial=top), top) for band, top in enumerate(tops)]
    return Labels(codes, [" to ".join(dict.fromkeys(f"{end:,.10g}" for end in pair)) for pair in ends])


def each_group(
    groups: Labels, field: str, measure: Callable[[str, np.ndarray], GroupEffect], notes: list[str]
) -> list[GroupEffect]:
    """Measure each group, given its name and a mask of its rows. One that cannot be measured gets a note."""
    found = []
    for code, name in enumerate(groups.levels):
        if (inside := groups.codes == code).any():
            try:
                found.append(measure(name, inside))
            except InputError as error:
                notes.append(f"No estimate for {field} {name!r}: {error}.")
    return found


def differ(groups: Sequence[GroupEffect]) -> tuple[float, str]:
    """The p-value that all groups share one effect, and a clause on the pair that speaks most against it.

    Every pair is tested, with Bonferroni's correction. Each error is taken from an interval at the
    corrected level, so that a group with few events cannot pass for precise.
    """
    pairs = math.comb(len(groups), 2)
    shrink = ndtri(ALPHA / 2) / ndtri(ALPHA / 2 / max(pairs, 1))
    found = [
        replace(e, low=e.effect - (e.effect - e.low) * shrink, high=e.effect + (e.high - e.effect) * shrink)
        for e in (group.estimate(max(pairs, 1)) for group in groups)
    ]
    tests = []
    for high, low in combinations(sorted(range(len(groups)), key=lambda i: -found[i].effect), 2):
        gap = gap_between(found[high], found[low], _correlation(groups[high].scores, groups[low].scores))
        if not math.isnan(gap.p_value):
            tests.append(
                (gap.p_value, f"{groups[high].name} is {number(gap.effect)} above {groups[low].name}")
            )
    p_value, pair = min(tests, default=(math.nan, ""))
    return min(p_value * pairs, 1.0), pair


def _correlation(a: np.ndarray | None, b: np.ndarray | None) -> float:
    if a is None or b is None or not (a.any() and b.any()):
        return 0.0
    shared = min(len(a), len(b))
    return float(a[:shared] @ b[:shared] / math.sqrt((a @ a) * (b @ b)))


def group_rows(groups: Sequence[GroupEffect], tests: int, sound: bool) -> Rows:
    """A row for each group, with its interval and p-value corrected for `tests` in all."""
    rows = []
    for group in groups:
        found = group.estimate(tests)
        verdict = direction(found) if sound and group.sound else "unreliable"
        rows.append({"group": group.name, **vars(found), "verdict": verdict, **group.fields})
    return rows


def difference_text(field: str, p_value: float, pair: str) -> str:
    if math.isnan(p_value):
        return f"Too few groups of {field} can be measured to test whether they differ."
    if p_value < ALPHA:
        return f"The effect differs by {field} ({p_text(p_value)}): {pair}."
    return f"The groups of {field} do not differ beyond chance ({p_text(p_value)})."


def group_exhibit(field: str, rows: Rows, outcome: str, text: str) -> Exhibit:
    names = [row["group"] for row in rows]
    return Exhibit(
        f"Effect on {outcome}, by {field}",
        rows,
        ("group", "effect", "low", "high", "p_value", "verdict"),
        partial(forest, rows, names, field, f"effect on {outcome}") if rows else None,
        f"{text} Intervals and p-values are corrected for the number of groups, so all hold at once.",
    )
