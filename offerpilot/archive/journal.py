"""The record of retraining's steps. It is one file, replaced whole, and all the state that retraining has."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args

import orjson
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from offerpilot.errors import InputError
from offerpilot.files import atomic_write

FORMAT = 1
FOLDER = "_retraining"
STEPS_KEPT = 2_000

# `passed` and `worse` are written before Redis is changed, so that a killed run can be finished.
Step = Literal[
    "waiting",
    "failed",
    "trained",
    "refused",
    "passed",
    "published",
    "kept",
    "worse",
    "rolled_back",
    "superseded",
]

logger = logging.getLogger("offerpilot")


class Journal:
    def __init__(self, archive: Path) -> None:
        self.folder = archive / FOLDER
        self._path = self.folder / "steps.json"
        stored: Any = orjson.loads(self._path.read_bytes()) if self._path.exists() else {"format": FORMAT}
        if stored["format"] > FORMAT:
            raise InputError(
                f"{self._path} has format {stored['format']}; this release reads format {FORMAT}"
            )
        self.steps: list[dict[str, Any]] = stored.get("steps", [])
        self.counts: dict[str, int] = stored.get("counts", {})

    def latest(self, *kinds: Step) -> dict[str, Any]:
        """The latest step of any of these kinds; empty if there has been none."""
        return next((entry for entry in reversed(self.steps) if entry["step"] in kinds), {})

    def add(self, step: Step, why: str, **facts: Any) -> None:
        """Durably note a step. A run of waits or failures is kept as its last one."""
        if step in ("waiting", "failed") and self.steps and self.steps[-1]["step"] == step:
            self.steps.pop()
        else:
            logger.info("Retraining, %s: %s", step.replace("_", " "), why)
        self.steps = [*self.steps, {"time": time.time(), "step": step, "why": why, **facts}][-STEPS_KEPT:]
        self.counts[step] = self.counts.get(step, 0) + 1
        document = {"format": FORMAT, "counts": self.counts, "steps": self.steps}
        with atomic_write(self._path) as draft:
            draft.write_bytes(orjson.dumps(document, option=orjson.OPT_INDENT_2))


class JournalMetrics(Collector):
    """For the `/metrics` of a sidecar or a lone server. They are read from the file, so outlive a restart."""

    def __init__(self, campaign: str, archive: Path) -> None:
        self._campaign, self._archive = campaign, archive

    def collect(self) -> Iterator[Metric]:
        journal, name, labels = Journal(self._archive), "offerpilot_retraining", ["campaign", "step"]
        if not journal.steps:
            return
        counts = CounterMetricFamily(f"{name}_steps", "Steps of retraining, by kind", labels=labels)
        times = GaugeMetricFamily(f"{name}_step_timestamp_seconds", "When each was last taken", labels=labels)
        gains = GaugeMetricFamily(f"{name}_gain", "The fall in log loss that it last measured", labels=labels)
        for step in get_args(Step):
            entry = journal.latest(step)
            for family, value in (
                (counts, journal.counts.get(step, 0)),
                (times, entry.get("time")),
                (gains, entry.get("gain")),
            ):
                if value is not None:
                    family.add_metric([self._campaign, step], value)
        yield from (counts, times, gains)
