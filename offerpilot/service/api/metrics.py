"""Prometheus metrics. A replica's own are summed over its workers; the campaign's are read from Redis."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from offerpilot.service.problems import CHECKS

BUCKETS = (0.0005, 0.001, 0.002, 0.003, 0.004, 0.006, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
# Figures that go out under their names in /status.
COUNTERS = {
    "expired_offers": "Offers that expired with no outcome",
    "late_outcomes": "Purchases reported after expiry and grace",
    "unfilled": "Units that customers accepted and the caller could not supply",
    "unconfirmed_purchases": "Purchases sent to /outcome that should have gone to /accept first",
    "refused_acceptances": "Sales that /accept refused, since the floor or the budget could not cover them",
    "refunds": "Refunds booked",
    "usage_overrides": "Decisions that left an offer short of its share of the window",
    "segment_overflows": "Sessions whose segment was past max_segments",
    "windows": "Rolling windows whose outcomes are known",
    "windows_breached": "Rolling windows with realised PPP under the floor",
    "predicted_purchases": "Purchases that the model predicted in the sessions it has learned from",
    "learned_purchases": "Purchases that happened in those sessions",
}
GAUGES = {
    "ppp": "Realised revenue per unit",
    "expected_ppp": "Model-expected revenue per unit",
    "floor": "The lowest allowed revenue per unit",
    "slack": "Revenue above the floor, plus the opening reserve",
    "escrow": "Slack set aside for open offers",
    "reserve": "Slack that is free to spend",
    "lambda": "The price that the policy puts on slack",
    "open_offers": "The bandit's offers that await an outcome",
    "min_share": "The share of each window that every offer is owed",
    "window_risk": "The share of windows that may fall under the floor",
    "learner_lag_seconds": "Time since the learner last caught up",
    "sidecar_lag_seconds": "Age of the oldest event that is not archived",
    "stream_events": "Events held in Redis",
    "redis_memory_share": "Redis's memory in use, as a share of its maxmemory",
}
# Each metric's type, its name in /status, and its meaning. Prometheus reads a counter's fall as a restart.
BY_ARM = {
    "sessions": ("counter", "sessions", "Sessions"),
    "purchases": ("counter", "purchases", "Purchases"),
    "revenue": ("counter", "gross_revenue", "Revenue, before refunds"),
    "quantity": ("counter", "gross_quantity", "Units sold, before refunds"),
    "refunded": ("counter", "refunded", "Revenue given back"),
    "net_revenue": ("gauge", "revenue", "Revenue, net of refunds"),
    "margin": ("gauge", "margin", "Revenue less unit costs, net of refunds"),
}
BUDGET = {
    "discount": "The budget of one period",
    "spent": "Discounts given in this period",
    "left": "Budget that is free",
}
STOCKS = {
    "count": "Stocks in memory",
    "left": "Their units left, as last reported",
    "sold": "Their units sold",
}
ENDPOINTS = ("offer", "outcome", "accept", "refund")


class Meters:
    """Only counters and histograms: a dead worker's counts stay true, where its gauges would not."""

    def __init__(self, campaign: str) -> None:
        self.campaign, self._registry = campaign, CollectorRegistry()
        seconds = Histogram(
            "offerpilot_request_seconds",
            "Time to answer",
            ["campaign", "endpoint"],
            registry=self._registry,
            buckets=BUCKETS,
        )
        self._answered: dict[tuple[str, int], list[float]] = defaultdict(list)
        self._seconds = {endpoint: seconds.labels(campaign, endpoint) for endpoint in ENDPOINTS}
        self._requests = self._counter("requests", "Requests answered", "endpoint", "code")
        fallbacks = self._counter("fallbacks", "Offers made without the books", "cause")
        self.fallbacks = {cause: fallbacks(cause) for cause in ("redis", "overload", "error")}
        self.dropped = self._counter("fallbacks_dropped", "Fallbacks that there was no room to keep")()
        self.refused = self._counter("refused_decisions", "Decisions made again because the books moved")()
        self.unseen = self._counter("unseen_categories", "Categories that training never saw", "feature")

    def answered(self, endpoint: str, code: int, seconds: float) -> None:
        """Count a request, just after its reply and those of its batch have gone out."""
        if not self._answered:
            asyncio.get_running_loop().call_soon(self._count)
        self._answered[endpoint, code].append(seconds)

    def _count(self) -> None:
        while self._answered:
            (endpoint, code), times = self._answered.popitem()
            self._requests(endpoint, code).inc(len(times))
            for seconds in times:
                self._seconds[endpoint].observe(seconds)

    def _counter(self, name: str, meaning: str, *labels: str) -> Any:
        counter = Counter(f"offerpilot_{name}", meaning, ["campaign", *labels], registry=self._registry)
        return cache(lambda *values: counter.labels(self.campaign, *values))

    def render(self, status: dict[str, Any] | None, redis_up: bool) -> bytes:
        own: Any = MultiProcessCollector(None) if "PROMETHEUS_MULTIPROC_DIR" in os.environ else self._registry
        return generate_latest(own) + generate_latest(_Figures(self.campaign, status, redis_up))


class _Figures:
    def __init__(self, campaign: str, status: dict[str, Any] | None, redis_up: bool) -> None:
        self.campaign, self.status, self.redis_up = campaign, status, redis_up

    def collect(self) -> Iterator[Metric]:
        yield self._one("gauge", "redis_up", "Whether the books can be written", int(self.redis_up))
        if not (status := self.status):
            return
        for kind, figures in (("counter", COUNTERS), ("gauge", GAUGES)):
            for name, meaning in figures.items():
                yield self._one(kind, name, meaning, status[name])
        for name, (kind, key, meaning) in BY_ARM.items():
            arms = [({"arm": "bandit"}, status[key]), ({"arm": "control"}, status["control"][key])]
            yield self._many(kind, name, meaning, arms)
        for prefix, figures in (("budget", BUDGET), ("stocks", STOCKS)):
            for name, meaning in figures.items() if status[prefix] else ():
                yield self._one(
                    "gauge", f"{prefix}_{name}".removesuffix("_count"), meaning, status[prefix][name]
                )
        found = {problem["name"] for problem in status["problems"]}
        problems = [({"kind": name}, int(name in found)) for name in CHECKS]
        yield self._many("gauge", "problem", "1 while /status lists this problem", problems)
        withheld = [({"reason": reason}, count) for reason, count in status["no_offers"].items()]
        yield self._many("counter", "no_offers", "Sessions that got no offer", withheld)
        offers, segments = status["offers"].items(), status["segments"].values()
        shown = [
            ({"offer": offer_id, "reason": reason}, count)
            for offer_id, offer in offers
            for reason, count in offer["reasons"].items()
        ]
        yield self._many("counter", "offers", "Offers shown", shown)
        shares = [({"offer": key}, offer["window_share"]) for key, offer in offers if not offer["retired"]]
        yield self._many("gauge", "window_share", "An offer's share of the latest window", shares)
        yield self._many("gauge", "model_info", "The model being served", [({"version": status["model"]}, 1)])
        yield self._one("gauge", "rollout_share", "The bandit's share", status["rollout"]["bandit_share"])
        yield self._one("gauge", "segments", "Segments with books of their own", len(segments))
        under = sum(segment["slack"] < 0 for segment in segments)
        yield self._one("gauge", "segments_under_floor", "Segments whose slack is negative", under)

    def _one(self, kind: str, name: str, meaning: str, value: float | None) -> Metric:
        return self._many(kind, name, meaning, [({}, value)])

    def _many(self, kind: str, name: str, meaning: str, samples: list[tuple[dict[str, str], Any]]) -> Metric:
        metric = Metric(f"offerpilot_{name}", meaning, kind)
        for labels, value in samples:
            if value is not None:
                sample = metric.name + ("_total" if kind == "counter" else "")
                metric.add_sample(sample, {"campaign": self.campaign, **labels}, value)
        return metric
