"""Time and peak memory of each impact command, from a file, as its input grows tenfold.

    python -m benchmarks.impact_scale [WORD]

WORD picks the commands whose names hold it. Times include starting Python and reading the file.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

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


def measure(command: str, folder: str) -> str:
    method, *flags = command.split()
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "offerpilot", "impact", method, folder, *flags], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return f"{time.perf_counter() - start:.2f} s | {usage.ru_maxrss / 1024:,.0f} MB"


def main(word: str = "") -> None:
    print("| Command | Rows | Time | Peak memory of one process |\n|---|---|---|---|")
    for make, sizes, commands in JOBS:
        chosen = {name: command for name, command in commands.items() if word in name}
        for size in sizes if chosen else ():
            # The data is made elsewhere, as a child's peak memory starts from its parent's.
            with (
                tempfile.TemporaryDirectory() as folder,
                ProcessPoolExecutor(1, get_context("spawn")) as pool,
            ):
                rows = pool.submit(write, make, size, folder).result()
                for name, command in chosen.items():
                    print(f"| {name} | {rows:,} | {measure(command, folder)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
