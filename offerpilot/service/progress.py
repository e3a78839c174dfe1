"""The learner's place in the journal, as it is stored."""

import math

import orjson

from offerpilot.policy.learner import Progress


def dump_progress(progress: Progress, heard: int) -> bytes:
    """`heard` is the number of the first journal entry that has not been read."""
    return orjson.dumps(
        {
            "serial": progress.serial,
            "began": progress.began,
            "delays": progress.delays,
            "predicted_purchases": progress.predicted_purchases,
            "learned_purchases": progress.learned_purchases,
            "heard": heard,
        }
    )


def parse_progress(stored: bytes | None) -> tuple[Progress, int]:
    if not stored:
        return Progress(), 0
    found = orjson.loads(stored)
    counts = found["predicted_purchases"], found["learned_purchases"]
    return Progress(found["serial"], found["began"] or math.inf, found["delays"], *counts), found["heard"]
