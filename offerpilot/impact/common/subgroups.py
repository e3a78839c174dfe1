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
from offerpilot.tables import Labels
from offerpilot.text import number

MAX_GROUPS = 100
MAX_NUMBERS = 20  # A field of more is cut into bands.
BANDS = 4
MISSING = "(missing)"


@dataclass(frozen=True)
class GroupEffect:
    """`estimate` takes the number of tests to correct for. `scores` are by cluster, if there are any."""

    name: str
    estimate: Callable[[int], Estimate]
    fields: dict[str, Any]
    scores: np.ndarray | None = None
    sound: bool = True


def subgroups(field: Labels, name: str) -> Labels:
    """A field's groups. Many numbers become quartiles, and missing values a group of their own."""
    try:
        numbers = np.array(field.levels, float)
    except ValueError:
        numbers = np.empty(0)
    lookup, names = np.arange(len(field.levels)), field.levels
    if len(numbers) > MAX_NUMBERS:
        cuts = np.quantile(
            numbers[field.codes[field.codes >= 0]], np.arange(1, BANDS) / BANDS, method="lower"
        )
        lookup = np.unique(np.searchsorted(np.unique(cuts), numbers), return_inverse=True)[1]
        bands = [numbers[lookup == band] for band in range(lookup.max() + 1)]
        names = [" to ".join(dict.fromkeys(f"{end:,.10g}" for end in (b.min(), b.max()))) for b in bands]
    elif len(numbers):
        lookup, names = np.argsort(np.argsort(numbers)), [names[index] for index in np.argsort(numbers)]
    require(names, f"column {name!r} has no values to group by")
    require(len(names) <= MAX_GROUPS, f"column {name!r} has {len(names):,} groups; the limit is {MAX_GROUPS}")
    codes = np.append(lookup, len(names)).astype(np.int32)[field.codes]
    return Labels(codes, [*names, MISSING] if (field.codes < 0).any() else list(names))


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
