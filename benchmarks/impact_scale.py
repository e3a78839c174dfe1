"""Time and peak memory of each impact command, from a file, as its input grows tenfold.

    python -m benchmarks.impact_scale [WORD]

WORD picks the commands whose names hold it. Times include starting Python and reading the file.
With Dask, the memory is the calling process's.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import command, markdown
from offerpilot.impact import sample
from offerpilot.tables import write_table

COVARIATES = [f"x{i}" for i in range(8)]
MATCH = f"match --treatment joined --outcome spend --covariates {','.join(COVARIATES)}"
ARMS = "--group arm --control holdout"
ROWS = (10_000, 1_000_000, 10_000_000)


def members(size: int) -> dict[str, np.ndarray]:
    """About a quarter join, led by eight covariates that also drive spend. Joining adds 125."""
    random = np.random.default_rng(0)
    x = random.normal(size=(8, size))
    joined = random.logistic(size=size) < np.linspace(-0.3, 0.4, 8) @ x - 1.2
    spend = 1000 + np.linspace(20, 150, 8) @ x + 125 * joined + random.normal(0, 200, size)
    return {"joined": joined.astype(np.int8), "spend": spend, **dict(zip(COVARIATES, x, strict=True))}


# What makes the data, its sizes, and the commands to run on it.
JOBS: list[tuple[Callable[[int], dict[str, np.ndarray]], tuple[int, ...], dict[str, str]]] = [
    (
        members,
        ROWS,
        {
            "match": MATCH,
            "match, no replacement": f"{MATCH} --no-replacement",
            "match, kernel": f"{MATCH} --method kernel",
            "match, on two Dask workers": f"{MATCH} --scheduler local:2",
        },
    ),
    (
        partial(sample, "bonus"),
        ROWS,
        {
            "ab": f"ab {ARMS} --outcome booked,spend,spend/seats",
            "ab, regression": f"ab {ARMS} --outcome spend --strata tier --covariates past_spend,traveller",
            "power": "power --outcome spend --covariates past_spend --lift 0.02",
            "uplift": f"uplift {ARMS} --outcome booked --covariates tier,traveller,past_spend",
        },
    ),
    (partial(sample, "ramp"), ROWS, {"rollout": "rollout"}),
    (
        partial(sample, "status"),
        ROWS,
        {"rd": "rd --running points --outcome next_spend --cutoff 50000 --treatment gold"},
    ),
    (
        partial(sample, "routes"),
        (500, 50_000, 500_000),
        {"did": "did --unit route --time month --outcome revenue_index --first-treated go_live"},
    ),
    (
        partial(sample, "countries"),
        (40, 400, 4000),
        {"synth": "synth --unit country --time month --outcome revenue_index --treated-unit C1 --start 37"},
    ),
]


def write(make: Callable[[int], dict[str, np.ndarray]], size: int, folder: str) -> int:
    """Write Parquet files of a million rows each, and count the rows."""
    columns = make(size)
    rows = len(next(iter(columns.values())))
    for start in range(0, rows, 1_000_000):
        write_table(
            Path(folder, f"{start}.parquet"),
            {name: column[start : start + 1_000_000] for name, column in columns.items()},
        )
    return rows


def rows(word: str) -> Iterator[list[str]]:
    for make, sizes, commands in JOBS:
        cells: dict[str, list[str]] = {name: [] for name in commands if word in name}
        for size in sizes if cells else ():
            with tempfile.TemporaryDirectory() as folder:
                count = write(make, size, folder)
                for name, found in cells.items():
                    method, *flags = commands[name].split()
                    seconds, peak = command("impact", method, folder, *flags, budget=2)
                    found.append(f"{count:,} rows: {seconds:.1f} s, {peak:,.0f} MB")
        yield from ([name, *found] for name, found in cells.items())


if __name__ == "__main__":
    markdown(["Command", "Small", "Usual", "Ten times that"], rows("".join(sys.argv[1:])))
