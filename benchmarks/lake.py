"""Ten million rows from the local S3 and Azure mocks, against the same files on disk.

Needs the `test` extra, and Azurite on the path. The mock runs on the same cores as the command.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

import offerpilot
from benchmarks.measure import EXAMPLE, command, markdown
from offerpilot import lake
from offerpilot.tables import write_table
from tests.tables import mocks

PARTS = 10
SECONDS_APART = 10  # in a sample log


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--commands", default="ab,match,init", help="train is left out for its length")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    size = options.rows // PARTS

    def sessions(part):
        log = offerpilot.sample_log("points", size, part)
        later = np.timedelta64(part * size * SECONDS_APART, "s")
        return log | {"session_id": log["session_id"] + part * size, "time": log["time"] + later}

    def members(part):
        return offerpilot.impact.sample("loyalty", size, part)

    compare = ["--outcome", "spend", "--covariates", "age,flights,past_spend"]
    cases = {
        "ab": (members, ["impact", "ab", "--group", "joined", "--control", "0", *compare]),
        "match": (members, ["impact", "match", "--treatment", "joined", *compare]),
        "init": (sessions, ["init", "--list-price", "0.03"]),
        "train": (sessions, ["train", "--out", "{scratch}/model", EXAMPLE]),
    }
    with (
        tempfile.TemporaryDirectory() as scratch,
        mocks.moto() as s3,
        mocks.azurite(Path(scratch, "azurite")) as azure,
    ):
        os.environ.update(s3 | azure)
        rows = []
        for name in options.commands.split(","):
            make, words = cases[name]
            folder = make.__name__
            places = {
                "disk": f"{scratch}/{folder}",
                "S3": f"s3://lake/{folder}",
                "Azure": f"az://lake/{folder}",
            }
            for part in range(0 if Path(places["disk"]).exists() else PARTS):
                write_table(file := Path(places["disk"], f"{part}.parquet"), make(part))
                for cloud in ("S3", "Azure"):
                    lake.upload(file, f"{places[cloud]}/{file.name}")
            words = [str(word).format(scratch=scratch) for word in words]
            # Sources take turns, so that other work on the machine slows them alike.
            turns = [
                [command(*words, at, repeats=1) for at in places.values()] for _ in range(options.repeats)
            ]
            found = dict(zip(places, map(min, zip(*turns, strict=True)), strict=True))
            disk = found["disk"]
            rows += [
                [
                    name,
                    place,
                    f"{time:.1f}",
                    f"{time / disk[0]:.2f}x",
                    f"{peak:,.0f}",
                    f"{peak / disk[1]:.2f}x",
                ]
                for place, (time, peak) in found.items()
            ]
        markdown(["Command", "Source", "Seconds", "Against disk", "Peak MB", "Against disk"], rows)


if __name__ == "__main__":
    main()
