"""The rules that all methods share for turning a table's columns into arrays."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from os import PathLike

import numpy as np

from offerpilot.errors import InputError, suggestion
from offerpilot.labels import find_word, label
from offerpilot.tables import Columns, Labels, Source, Table, open_table, write_table
from offerpilot.text import short_names

MAX_LISTED = 10
DENSE_KEYS = 16  # Possible keys for each row.
_UNTREATED = {"0", "false", "no", "n", "f", "off", "control", "untreated", "holdout"}
_MISSING = {"NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"}
_TREATED = {"1", "true", "yes", "y", "t", "on", "treated", "treatment", "treat"}


def listing(levels: Sequence[str]) -> str:
    return ", ".join(map(repr, short_names(levels[:MAX_LISTED]))) + ", ..." * (len(levels) > MAX_LISTED)


def find_level(levels: Sequence[str], value: object, column: str) -> int:
    """The index of a level that the user has named."""
    wanted = label(value)
    if wanted not in levels:
        wanted = {"0": "false", "1": "true", "false": "0", "true": "1"}.get(wanted, wanted)
    if (index := find_word(levels, wanted)) is None:
        hint = suggestion(wanted, levels[:10_000]) or f"; it holds {listing(levels) or 'nothing'}"
        raise InputError(f"column {column!r} has no value {label(value)!r}{hint}")
    return index


def treated_levels(levels: Sequence[str], column: str, control: object = None) -> list[str]:
    """The levels that mean treated: 1, true, yes and the like, or whichever of two is not `control`."""
    if control is not None:
        untreated = {levels[find_level(levels, control, column)]}
    elif all(level.lower() in _UNTREATED | _TREATED for level in levels):
        return [level for level in levels if level.lower() in _TREATED]
    else:
        untreated = {level for level in levels if level.lower() in _UNTREATED} or {
            level
            for level in levels
            if any(other.lower() in _TREATED - {"1"} for other in levels if other != level)
        }
    if len(levels) > 2:
        raise InputError(
            f"column {column!r} must hold two values, treated and not, but has {listing(levels)}"
        )
    if len(untreated) != 1:
        raise InputError(
            f"column {column!r} holds {listing(levels)}; name the untreated value with --control"
        )
    return [level for level in levels if level not in untreated]


def indicator(labels: Labels, treated: Sequence[str]) -> np.ndarray:
    """True on the rows at a treated level."""
    return np.array([*(level in treated for level in labels.levels), False]).take(labels.codes)


def read_with_covariates(
    table: Table,
    covariates: Sequence[str],
    categorical: Sequence[str] = (),
    numbers: Iterable[str] = (),
    labels: Iterable[str] = (),
    control: object = None,
    also: Sequence[str] = (),
) -> tuple[Columns, dict[str, np.ndarray | Labels]]:
    """Read a table, with each covariate as numbers unless it is named categorical or holds only words.

    The first of `labels` is the treatment, where "NA" and the like are missing unless they are `control`.
    The numbers in `also` may be covariates too.
    """
    numbers, labels = list(numbers), list(labels)
    own = {table.column(name).name for name in (*numbers, *labels[:1])}
    for name in (*covariates, *categorical):
        if table.column(name).name in own:
            raise InputError(f"{name!r} cannot also be a covariate: covariates are fixed before treatment")
    worded = list(categorical)
    plain = [name for name in covariates if name not in worded]
    try:
        columns = table.read([*numbers, *also, *plain], [*labels, *worded], named=control)
    except InputError:
        found = [name for name in plain if _only_words(table, name)]
        if not found:
            raise
        return read_with_covariates(table, covariates, [*worded, *found], numbers, labels, control, also)
    for name in labels[:1]:
        for mark in _MISSING.intersection(columns.labels[name].levels) - {label(control)}:
            columns.labels[name] = columns.labels[name].without(mark)
    names = dict.fromkeys((*covariates, *categorical))
    return columns, {
        name: columns.labels[name] if name in worded else columns.numbers[name] for name in names
    }


def _only_words(table: Table, name: str) -> bool:
    """A stray word among numbers is a fault to report, not a reason to make every number a category."""
    try:
        table.read([name])
    except InputError:
        levels = table.read(labels=[name]).labels[name].levels
        return all(any(map(str.isalpha, level)) or " " in level for level in levels)
    return False


def present(column: np.ndarray | Labels) -> np.ndarray:
    return column.codes >= 0 if isinstance(column, Labels) else np.isfinite(column)


def has_gaps(column: np.ndarray | Labels, name: str) -> bool:
    if isinstance(column, Labels):
        return bool(column.codes.min(initial=0) < 0)
    with np.errstate(all="ignore"):  # One product shows any NaN or infinity, with no array to fill.
        if np.isfinite(column @ column):
            return False
    require(not present(column).all(), f"column {name!r} holds numbers too large to square")
    return True


def complete_rows(columns: Mapping[str, np.ndarray | Labels]) -> tuple[np.ndarray | slice, dict[str, int]]:
    """An index of the rows with every column present, and how many rows each column cost."""
    keep, lost = None, {}
    for name, column in columns.items():
        if has_gaps(column, name):
            here = present(column)
            keep = np.ones(len(here), bool) if keep is None else keep
            lost[name] = int(np.count_nonzero(keep & ~here))
            keep &= here
    return slice(None) if keep is None else keep, lost


def dropped_notes(lost: Mapping[str, int], rows: int) -> list[str]:
    """A note that counts the dropped rows, if any. Refuses when none of `rows` is left."""
    causes = ", ".join(f"{count:,} with no usable {name!r}" for name, count in lost.items() if count)
    if sum(lost.values()) == rows:
        raise InputError(f"no row can be used: {causes}" if rows else "the table has no rows")
    return [f"Dropped {sum(lost.values()):,} of {rows:,} rows: {causes}."] if causes else []


def gaps(columns: Mapping[str, np.ndarray | Labels], rows: np.ndarray) -> Counter[str]:
    """How many of some rows lack each column."""
    return Counter({name: int(np.count_nonzero(~present(column[rows]))) for name, column in columns.items()})


def emptied(missing: Counter[str], rows: int, who: str) -> InputError:
    """The error for a group of `rows` of which none is complete. It names the columns at fault."""
    worst = [(name, count) for name, count in missing.most_common() if count]
    if worst[0][1] == rows:
        return InputError(f"column {worst[0][0]!r} is empty for all {rows:,} {who}, so none can be used")
    causes = ", ".join(f"{count:,} have no {name!r}" for name, count in worst)
    return InputError(f"none of the {rows:,} {who} can be used: {causes}")


def require_complete(
    columns: Mapping[str, np.ndarray | Labels], keep: np.ndarray | slice, groups: Mapping[str, np.ndarray]
) -> None:
    """Refuse where gaps in the columns cost a group, given as a mask, all of its rows."""
    for who, rows in groups.items():
        if not isinstance(keep, slice) and rows.any() and not rows[keep].any():
            raise emptied(gaps(columns, rows), int(np.count_nonzero(rows)), who)


def renumber(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, whole and not negative, and each row's place among them. Close keys need no sort."""
    if keys.max(initial=0) > DENSE_KEYS * len(keys):
        return np.unique(keys, return_inverse=True)
    used = np.zeros(keys.max(initial=0) + 1, bool)
    used[keys] = True
    return np.flatnonzero(used), (np.cumsum(used, dtype=np.int32) - 1).take(keys).astype(np.int64)


def write_scores(
    path: str | PathLike[str],
    source: Source,
    id: str | None,
    rows: np.ndarray,
    scores: Mapping[str, np.ndarray],
) -> None:
    """Write values for some of a table's rows, keyed by its `id` column or else by row number from 1."""
    require(id not in scores, f"the id column cannot be named {id!r}, which the output uses")
    key = {id: open_table(source).read(labels=[id]).labels[id][rows]} if id else {"row": rows + 1}
    write_table(path, {**key, **scores})


def require(holds: object, message: str) -> None:
    if not holds:
        raise InputError(message)


def one_of(name: str, value: str, choices: Collection[str]) -> None:
    require(value in choices, f"{name} must be one of {', '.join(choices)}, not {value!r}")
