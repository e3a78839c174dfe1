"""Each impact method from Python and as a command, as its input grows tenfold.

    python -m benchmarks.impact_scale [WORD]

WORD picks the jobs whose names hold it. Python is given a pandas frame. The command's time includes starting
Python and reading Parquet files, and with Dask its memory is the calling process's.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import command, markdown, timed
from offerpilot import impact
from offerpilot.impact import sample
from offerpilot.tables import write_table

COVARIATES = [f"x{i}" for i in range(8)]
MATCH = f"match --treatment joined --outcome spend --covariates {','.join(COVARIATES)}"
ARMS = "--group arm --control holdout"
VALUE = "value --effect 0.04 --low 0.03 --high 0.05 --members 1000000 --margin 90"
FILE_ROWS = 1_000_000
ROWS = (10_000, 500_000, 5_000_000)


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
            "match, by group": f"{MATCH} --by x0",
            "match, on two Dask workers": f"{MATCH} --scheduler local:2",
        },
    ),
    (
        partial(sample, "bonus"),
        ROWS,
        {
            "ab": f"ab {ARMS} --outcome booked,spend,spend/seats",
            "ab, regression": f"ab {ARMS} --outcome spend --strata tier --covariates past_spend,traveller",
            "ab, by group": f"ab {ARMS} --outcome spend --by tier",
            "power": "power --outcome spend --covariates past_spend --lift 0.02",
            "uplift": f"uplift {ARMS} --outcome booked --covariates tier,traveller,past_spend",
        },
    ),
    (partial(sample, "ramp"), ROWS, {"rollout": "rollout"}),
    (
        partial(sample, "flights"),
        tuple(rows // 40 for rows in ROWS),
        {"rollout, flights by group": "rollout --by buyer"},
    ),
    (partial(sample, "offers"), ROWS, {"rollout, horizon": "rollout --horizon 14d"}),
    (
        partial(sample, "status"),
        ROWS,
        {"rd": "rd --running points --outcome next_spend --cutoff 50000 --treatment gold"},
    ),
    (
        partial(sample, "routes"),
        (500, 25_000, 250_000),
        {"did": "did --unit route --time month --outcome revenue_index --first-treated go_live"},
    ),
    (
        partial(sample, "countries"),
        (40, 400, 4000),
        {"synth": "synth --unit country --time month --outcome revenue_index --treated-unit C1 --start 37"},
    ),
]


def write(frame: pd.DataFrame, folder: str) -> None:
    for start in range(0, len(frame), FILE_ROWS):
        write_table(Path(folder, f"{start}.parquet"), dict(frame[start : start + FILE_ROWS].items()))


def keywords(flags: list[str]) -> dict[str, object]:
    """Python takes each flag's own text."""
    pairs = zip(flags, [*flags, "--"][1:], strict=True)
    return {
        flag[2:].replace("-", "_"): text.startswith("--") or text
        for flag, text in pairs
        if flag.startswith("--")
    }


def measure(line: str, frame: pd.DataFrame | None, folder: str | None) -> str:
    method, *flags = line.split()
    seconds, peak = command("impact", method, *filter(None, [folder]), *flags, budget=1.5)
    if "--scheduler" in flags:
        return f"{seconds:.1f} s, {peak:,.0f} MB"
    own = timed(partial(getattr(impact, method), frame, **keywords(flags)), budget=1)[0]
    return f"{own * 1000:,.{int(own < 0.01)}f} ms; {seconds:.1f} s, {peak:,.0f} MB"


def rows(word: str) -> Iterator[list[str]]:
    for make, sizes, commands in JOBS:
        cells: dict[str, list[str]] = {name: [] for name in commands if word in name}
        for size in sizes if cells else ():
            with tempfile.TemporaryDirectory() as folder:
                write(frame := pd.DataFrame(make(size)), folder)
                for name, found in cells.items():
                    found.append(f"{len(frame):,} rows: {measure(commands[name], frame, folder)}")
        yield from ([name, *found] for name, found in cells.items())
    if word in "value":
        yield ["value", measure(VALUE, None, None), "", ""]


if __name__ == "__main__":
    markdown(["Job", "Small: Python; command", "Usual", "Ten times that"], rows("".join(sys.argv[1:])))
