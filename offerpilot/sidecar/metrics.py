"""What the sidecar tells Prometheus. Evaluations are read from the archive, so they outlive a restart."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from offerpilot.archive.layout import EVALUATION, EVALUATION_FORMAT
from offerpilot.sidecar.jobs import Job

BOUNDS = ("value", "low", "high")
HELP = {
    "sidecar_archived_events_total": "Events archived since this sidecar started",
    "sidecar_last_archive_timestamp_seconds": "When this sidecar last caught up with the stream",
    "sidecar_failures_total": "Failed runs, by job",
    "evaluation_timestamp_seconds": "When the latest scheduled evaluation ended",
    "evaluation_sessions": "Sessions evaluated",
    "evaluation_revenue": "Revenue per session by estimator, the logged baseline and their difference",
    "evaluation_ppp": "Estimated revenue per unit",
    "evaluation_verdict": "1 for the verdict against the logged policy",
    "evaluation_effective_sample_size": "Effective sample size of the importance weights",
    "evaluation_unsupported_share": "Share of decisions that the log cannot support",
}


@dataclass(eq=False)
class SidecarMetrics(Collector):
    campaign: str
    folder: Path
    jobs: dict[str, Job]
    archived: int = 0
    caught_up: float = 0
    failures: int = 0

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for name, value, labels in self._samples():
            kind = "counter" if name.endswith("_total") else "gauge"
            family = Metric(f"offerpilot_{name}".removesuffix("_total"), HELP[name], kind)
            if value is not None:
                labels = {"campaign": self.campaign, **labels}
                families.setdefault(name, family).add_sample(f"offerpilot_{name}", labels, value)
        return iter(families.values())

    def _samples(self) -> Iterator[tuple[str, Any, dict[str, str]]]:
        yield "sidecar_archived_events_total", self.archived, {}
        yield "sidecar_last_archive_timestamp_seconds", self.caught_up or None, {}
        failures = {"archive": self.failures} | {name: job.failures for name, job in self.jobs.items()}
        for name, count in failures.items():
            yield "sidecar_failures_total", count, {"task": name}
        path = self.folder / EVALUATION
        stored = orjson.loads(path.read_bytes()) if path.exists() else {}
        if stored.get("format") == EVALUATION_FORMAT:
            yield "evaluation_timestamp_seconds", stored["time"], {}
            for policy, result in stored["policies"].items():
                for name, value, labels in _evaluation(result):
                    yield f"evaluation_{name}", value, {"policy": policy, **labels}


def _evaluation(result: dict[str, Any]) -> Iterator[tuple[str, Any, dict[str, str]]]:
    yield "sessions", result["sessions"], {}
    estimates = result["estimates"] | {name: result[name] for name in ("baseline", "difference")}
    for bound in BOUNDS:
        for name, estimate in estimates.items():
            yield "revenue", estimate[bound], {"estimator": name, "bound": bound}
        yield "ppp", (result["ppp"] or {}).get(bound), {"bound": bound}
    for verdict in ("better", "worse", "inconclusive"):
        yield "verdict", float(result["verdict"] == verdict), {"verdict": verdict}
    for name in ("effective_sample_size", "unsupported_share"):
        yield name, result["diagnostics"][name], {}
