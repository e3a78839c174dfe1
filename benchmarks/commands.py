"""Each command and its Python function, on a small log, a usual one and one ten times that.

    python -m benchmarks.commands

Commands read a CSV file and are timed from process start to exit. Functions get a pandas frame, in a
process that has already imported them. The impact commands are in `benchmarks.impact_scale`.
"""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import offerpilot
from benchmarks.measure import EXAMPLE, STOREFRONT, command, markdown, timed

SIZES = (2_000, 30_000, 300_000)


def jobs(folder, size):
    """For each name, the command's arguments and the same job from Python."""
    log, model = folder / "log.csv", folder / "model"
    frame = pd.DataFrame(offerpilot.sample_log("points", size, seed=2027))
    frame.to_csv(log, index=False)
    fixed = "always:off45"
    return {
        "init": (["init", log], partial(offerpilot.init, frame)),
        "train": (["train", EXAMPLE, log, "--out", model], partial(offerpilot.train, EXAMPLE, frame, model)),
        "evaluate": (["evaluate", EXAMPLE, log], partial(offerpilot.evaluate, EXAMPLE, frame)),
        "evaluate, fixed offer": (
            ["evaluate", EXAMPLE, log, "--policy", fixed],
            partial(offerpilot.evaluate, EXAMPLE, frame, policy=fixed),
        ),
        "sweep": (["sweep", EXAMPLE, log], partial(offerpilot.sweep, EXAMPLE, frame)),
        "simulate": (["simulate", "--sessions", size], partial(offerpilot.simulate, sessions=size)),
    }


def compile_first(folder):
    """The first use after an install compiles, and is not timed."""
    command("demo", "--sessions", 200, repeats=1)
    for _, function in jobs(folder, SIZES[0]).values():
        function()


def growth(folder):
    cells = {}
    for size in SIZES:
        for name, (arguments, function) in jobs(folder, size).items():
            (seconds, peak), (inside, _) = command(*arguments), timed(function, 3, 6)
            cells.setdefault(name, []).append(f"{seconds:.2f} s, {peak:,.0f} MB ({inside:.2f} s)")
    markdown(
        ["Command (function)", *(f"{size:,} sessions" for size in SIZES)],
        ([name, *found] for name, found in cells.items()),
    )


def others(folder):
    def row(name, *arguments, **options):
        return [name, f"{command(*arguments, **options)[0]:.2f} s"]

    yield row("--help", "--help")
    if STOREFRONT.is_dir():
        real = STOREFRONT / "campaign.toml", STOREFRONT / "sessions.csv"
        yield row("train, real log", "train", *real, "--out", folder / "real")
        yield row("evaluate with a report, real log", "evaluate", *real, "--report", folder / "report.html")
    yield row("demo", "demo")
    place = "--data-dir", folder / "state"
    offerpilot.train(EXAMPLE, offerpilot.sample_log("points"), folder / "next")
    with offerpilot.serve(folder / "model", data_dir=place[1]):
        yield row("rollout", "rollout", "10%", *place)
        yield row("publish", "publish", folder / "next", *place, repeats=1)
        yield row("rollback", "rollback", *place, repeats=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compile_first(Path(scratch))
        growth(Path(scratch))
        markdown(["Command", "Time"], others(Path(scratch)))
