"""Time labels put in order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from offerpilot.errors import InputError
from offerpilot.tables import Labels, open_table


@dataclass(frozen=True)
class Periods:
    """`codes` gives each row's place among the ascending `times` (-1 if missing), which are spelt `names`."""

    codes: np.ndarray
    times: np.ndarray
    names: list[str]


def order_periods(
    labels: Labels, column: str, others: Sequence[str] = (), time_format: str | None = None
) -> tuple[Periods, np.ndarray]:
    """A column's periods, and the times of `others` on the same scale."""
    words = [level.lower() for level in (*labels.levels, *others)]
    worded = set(words) in ({"before", "after"}, {"pre", "post"})
    cells = [int(word in ("after", "post")) for word in words] if worded else [*labels.levels, *others]
    try:
        table = open_table({column: cells})
        read = table.read(times=[column], time_format=time_format).times[column]
    except InputError as error:
        # The row it names is one of the distinct labels, not of the user's table.
        raise InputError(
            f"column {str(error).partition(', column ')[2]}" if ", column " in str(error) else error
        ) from None
    own = read[: len(labels.levels)]
    known = np.flatnonzero(np.isfinite(own))
    times, first, places = np.unique(own[known], return_index=True, return_inverse=True)
    lookup = np.full(len(own) + 1, -1, np.int32)
    lookup[known] = places
    return Periods(lookup[labels.codes], times, [labels.levels[i] for i in known[first]]), read[len(own) :]
