"""Speed and memory of the service: python -m benchmarks.service [PART ...]

Linux only. Each server has one core; Redis, with its append-only file on, and the load generator share
another. The contexts and purchases are the storefront log's, with fresh session and member ids.
"""

import argparse
import csv
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

import offerpilot
from benchmarks.measure import STOREFRONT, markdown
from benchmarks.service_load import Traffic, drive
from offerpilot.archive.journal import Journal
from offerpilot.campaign import Campaign, parse_campaign
from offerpilot.ledger.connection import connect
from offerpilot.ledger.events import Keys
from offerpilot.service.runtime.embedded_redis import redis_at
from offerpilot.service.runtime.supervisor import Child
from offerpilot.simulation.world import SEATS
from offerpilot.simulation.worlds import WORLDS

SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[-2:]
ROUNDS = 5
PEERS = {
    "service_peer": "Vowpal Wabbit, FastAPI",
    "service_batching_peer": "Vowpal Wabbit, our routes and batching",
}
Visits = list[tuple[dict[str, Any], int]]


@contextmanager
def on_core(core: int) -> Iterator[None]:
    """Processes started in this block stay on that core."""
    os.sched_setaffinity(0, {core})
    yield
    os.sched_setaffinity(0, {LOAD_CORE})


@contextmanager
def fresh_redis() -> Iterator[tuple[str, Any]]:
    with tempfile.TemporaryDirectory() as folder, redis_at(None, folder) as url, connect(url, "") as client:
        yield url, client


@contextmanager
def ours(model: Path, redis: str, core: int = SERVER_CORE) -> Iterator[str]:
    with on_core(core), offerpilot.serve(model, redis=redis) as url:
        os.sched_setaffinity(0, {LOAD_CORE})
        yield url


@contextmanager
def peer(redis: str, module: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        "taskset",
        "-c",
        str(SERVER_CORE),
        sys.executable,
        "-m",
        "uvicorn",
        f"benchmarks.{module}:app",
    ]
    command += [f"--port={port}", "--log-level=warning", "--no-proxy-headers", "--no-server-header"]
    if module == "service_batching_peer":
        command.append("--http=offerpilot.service.runtime.connections:Connection")
    with Child("The peer", command, restart=False, env=os.environ | {"PEER_REDIS": redis.partition("?")[0]}):
        with httpx2.Client(transport=httpx2.HTTPTransport(retries=7)) as client:
            client.get(f"http://127.0.0.1:{port}/readyz")
        yield f"http://127.0.0.1:{port}"


def storefront(folder: Path, **serving: float) -> tuple[Path, Visits]:
    campaign = offerpilot.load_campaign(STOREFRONT / "campaign.toml")
    campaign = parse_campaign(campaign.model_dump() | {"serving": serving})
    offerpilot.train(campaign, STOREFRONT / "sessions.csv", out=folder)
    with open(STOREFRONT / "sessions.csv") as lines:
        rows = list(csv.DictReader(lines))
    names, quantity = campaign.features.names, campaign.log.quantity
    return folder, [({name: float(row[name]) for name in names}, int(float(row[quantity]))) for row in rows]


def worker_mb() -> float:
    servers = [child for child in psutil.Process().children() if "serve" in child.cmdline()]
    return max(server.memory_info().rss for server in servers) / 1e6


def metric(url: str, name: str) -> float:
    families = text_string_to_metric_families(httpx2.get(f"{url}/metrics").text)
    return sum(s.value for family in families for s in family.samples if s.name == f"offerpilot_{name}")


def speed(folder: Path, seconds: float) -> None:
    """Rounds alternate between the servers, each on a Redis of its own; a figure is the rounds' median."""
    model, visits = storefront(folder)
    with ExitStack() as stack:
        first, *others = (stack.enter_context(fresh_redis())[0] for _ in range(1 + len(PEERS)))
        urls = [stack.enter_context(ours(model, first))]
        urls += [
            stack.enter_context(peer(redis, module)) for redis, module in zip(others, PEERS, strict=True)
        ]

        def each(outcomes: bool, callers: int = 64, rates: Any = None, pause: float = 0) -> list[Any]:
            rounds = [
                [
                    drive([url], Traffic(visits, outcomes=outcomes), seconds, callers, rate, pause)
                    for url, rate in zip(urls, rates or repeat(0), strict=False)
                ]
                for _ in range(ROUNDS)
            ]
            return list(zip(*rounds, strict=True))

        def row(name: str, figures: list[float], form: str) -> list[str]:
            """Beside each peer's figure is ours over it."""
            return [
                name,
                format(figures[0], form),
                *(f"{x:{form}} ({figures[0] / x:.2f}x)" for x in figures[1:]),
            ]

        def times(name: str, sides: list[Any], *percentiles: int) -> Iterator[list[str]]:
            for percentile in percentiles:
                found = [statistics.median(load.ms(percentile) for load in loads) for loads in sides]
                yield row(name.format(f"p{percentile}") + ", ms", found, ".2f")

        for url in urls:
            drive([url], Traffic(visits, outcomes=True), 1)
        rows, failures = [], 0
        for name, outcomes in (("Offers and outcomes", True), ("Offers alone", False)):
            rows += times(name + ", one caller's {}, 30 ms apart", each(outcomes, 1, pause=0.03), 50)
            rows += times(name + ", one caller's {}, back to back", each(outcomes, 1), 50, 99)
            full = each(outcomes)
            rates = [statistics.median(load.rate for load in loads) for loads in full]
            half = each(outcomes, rates=[rate / 2 for rate in rates])
            rows.append(row(f"{name}, requests/s", rates, ",.0f"))
            rows += times(name + ", {} at half of own full load", half, 50, 99)
            failures += sum(load.failures for loads in full + half for load in loads)
        rows += [
            ["Worker memory, MB", f"{worker_mb():.0f}", "", ""],
            ["Failures or fallbacks", failures, "", ""],
        ]
    markdown(["", "offerpilot", *PEERS.values()], rows)


def stock(folder: Path, seconds: float) -> None:
    """The same passengers with and without their flight's terms, and then each call about money."""
    world = WORLDS["cabins"]
    offerpilot.train(world.campaign, world.past(0), out=folder)
    population = world.live(0, 20_000)
    x = {name: values.tolist() for name, values in population.contexts.items()}
    visits = [
        ({name: x[name][i] for name in world.campaign.features.names}, 0) for i in range(len(population))
    ]
    terms = [
        {"list_price": price, "stock": {"id": flight, "left": left, "to_come": to_come}}
        for price, flight, left, to_come in zip(
            x["list_price"], x["flight"], x[SEATS], x["to_come"], strict=True
        )
    ]
    with fresh_redis() as (redis, _), ours(folder, redis) as url, httpx2.Client(base_url=url) as client:
        rounds = [
            [
                [
                    drive([url], Traffic(visits, outcomes=False, terms=own), seconds, callers)
                    for callers in (1, 64)
                ]
                for own in (None, terms)
            ]
            for _ in range(ROUNDS)
        ]
        rows = [
            [
                name,
                f"{statistics.median(a.ms(50) for a, _ in side):.3f}",
                f"{statistics.median(b.rate for _, b in side):,.0f}",
            ]
            for name, side in zip(("/offer", "/offer with stock"), zip(*rounds, strict=True), strict=True)
        ]
        calls = {
            "/offer": {"context": visits[0][0]},
            "/accept": {"quantity": 1},
            "/refund": {"quantity": 1, "refund_id": 1},
        }
        for path, body in calls.items():
            replies = [
                client.post(path, json={"session_id": n, **body}).raise_for_status() for n in range(300)
            ]
            rows.append(
                [
                    f"{path}, from httpx2",
                    f"{statistics.median(r.elapsed.total_seconds() for r in replies) * 1e3:.3f}",
                    "",
                ]
            )
    markdown(["", "One caller's median, ms", "Requests/s"], rows)


def retraining(folder: Path, seconds: float) -> None:
    """A hundred sessions a second, alone and while a sidecar retrains on the server's own core."""
    model, visits = storefront(folder / "model")
    traffic = Traffic(visits, outcomes=True)
    with fresh_redis() as (redis, _), ours(model, redis) as url:
        while traffic.sessions < 30_000:
            drive([url], traffic, 1)
        sidecar = [sys.executable, "-m", "offerpilot", "sidecar", str(model), "--redis", redis]
        sidecar += ["--archive", str(folder / "archive"), "--archive-only"]
        subprocess.run([*sidecar, "--once"], check=True, capture_output=True)
        alone, beside = [drive([url], traffic, seconds, rate=200) for _ in range(ROUNDS)], []
        with Child("The sidecar", ["taskset", "-c", str(SERVER_CORE), *sidecar, "--retrain=1d"]):
            time.sleep(2)  # for its own start
            while not {"refused", "passed"} & {step["step"] for step in Journal(folder / "archive").steps}:
                beside.append(drive([url], traffic, seconds, rate=200))
                assert len(beside) < 60, "it never retrained"
    times = [[t for load in loads for t in load.latencies[b"offer"]] for loads in (alone, beside)]
    rows = [
        [name, f"{len(each):,}", *(f"{1e3 * t:.2f}" for t in np.percentile(each, [50, 99]))]
        for name, each in zip(("Alone", "While retraining"), times, strict=True)
    ]
    markdown(["", "Offers", "p50, ms", "p99, ms"], rows)


def replicas(folder: Path, seconds: float) -> None:
    model, visits = storefront(folder)
    rows = []
    with (
        fresh_redis() as (redis, _),
        ours(model, redis) as a,
        ours(model, redis, LOAD_CORE) as b,
        ours(model, redis) as c,
        ours(model, redis, LOAD_CORE) as d,
    ):
        drive([a], Traffic(visits, outcomes=True), 1)  # a new campaign has no slack to share
        for urls, rate in (([a, b], 0), ([a, b], 1_000), ([a, b, c, d], 0), ([a, b, c, d], 1_000)):
            traffic, before = (
                Traffic(visits, outcomes=True),
                sum(metric(u, "refused_decisions_total") for u in urls),
            )
            overrides = metric(a, "usage_overrides_total")
            load = drive(urls, traffic, 2 * seconds, rate=rate)
            refused = sum(metric(url, "refused_decisions_total") for url in urls) - before
            overrides = metric(a, "usage_overrides_total") - overrides
            rows.append(
                [len(urls), f"{load.rate:,.0f}", f"{refused / traffic.sessions:.2%}", f"{overrides:.0f}"]
            )
    markdown(
        ["Replicas, on two cores", "Requests/s", "Decisions refused and remade", "Usage overrides"], rows
    )


def invented(offers: int, features: int) -> tuple[Campaign, dict[str, Any], Visits]:
    rng, rows = np.random.default_rng(0), 10_000
    columns: dict[str, Any] = {f"x{i}": rng.normal(size=rows) for i in range(features * 9 // 10)}
    names = {"numeric": list(columns), "categorical": [f"c{i}" for i in range(features // 10)]}
    columns |= {name: rng.choice(list("ABCDEFGH"), rows) for name in names["categorical"]}
    shown = rng.integers(offers, size=rows)
    bought = rng.logistic(size=rows) < -2.5 + columns["x0"] + 0.5 * columns["x1"] + shown / offers
    quantity = bought * np.exp(8.7 + 0.3 * columns["x2"] + 0.7 * rng.normal(size=rows)).clip(
        1, 60_000
    ).astype(int)
    fields = {
        "name": "shapes",
        "pricing": {"floor": 0.016, "max_quantity": 60_000},
        "offers": [
            {"id": f"o{k}", "price": price} for k, price in enumerate(np.linspace(0.019, 0.015, offers))
        ],
        "constraints": {"min_share": 0.3 / offers},
        "features": names,
    }
    visits = [({k: v[i].item() for k, v in columns.items()}, int(quantity[i])) for i in range(2_000)]
    return (
        parse_campaign(fields),
        columns | {"offer_id": np.char.add("o", shown.astype(str)), "quantity": quantity},
        visits,
    )


def shapes(folder: Path, seconds: float) -> None:
    rows = []
    for offers, features in ((3, 10), (30, 10), (3, 200), (30, 200)):
        campaign, log, visits = invented(offers, features)
        offerpilot.train(campaign, log, out=folder)
        with fresh_redis() as (redis, _), ours(folder, redis) as url, httpx2.Client(base_url=url) as client:
            traffic = Traffic(visits, outcomes=True)
            full, alone = drive([url], traffic, seconds), drive([url], traffic, seconds, callers=1)
            times = [alone.ms(50), alone.ms(99), alone.ms(50, b"outcome")]
            for path in ("/status", "/metrics", "/healthz", "/readyz"):
                times.append(
                    statistics.median(client.get(path).elapsed.total_seconds() * 1e3 for _ in range(30))
                )
            rows.append(
                [offers, features, f"{full.rate:,.0f}", *(f"{t:.2f}" for t in times), f"{worker_mb():.0f}"]
            )
    paths = ["/offer", "/offer p99", "/outcome", "/status", "/metrics", "/healthz", "/readyz"]
    markdown(["Offers", "Features", "Mixed requests/s", *(f"{path} ms" for path in paths), "Worker MB"], rows)


def soak(folder: Path, sessions: int) -> None:
    """Sessions are kept for 20 s, so Redis should level off. Then what one session costs Redis."""
    model, visits = storefront(
        folder,
        offer_seconds=10,
        grace_seconds=0,
        retention_seconds=10,
        refund_seconds=0,
        drop_events_seconds=20,
    )
    rows, traffic = [], Traffic(visits, outcomes=True)
    with fresh_redis() as (redis, client), ours(model, redis) as url:
        keys, failures = Keys.of("storefront"), 0
        for part in range(1, 6):
            while traffic.sessions < sessions * part / 5:
                failures += drive([url], traffic, 1).failures
            memory = client.info("memory")["used_memory"] / 1e6
            rows.append([f"{traffic.sessions:,}", f"{worker_mb():.0f}", f"{memory:.0f}", failures])
        assert httpx2.get(f"{url}/status").json()["sessions"] == traffic.sessions
        held = client.hlen(keys.transfers)
        records = (
            sum(client.memory_usage(key, samples=0) for key in (keys.transfers, keys.deadlines, keys.chores))
            / held
        )
        events = 2 * client.memory_usage(keys.events, samples=0) / client.xlen(keys.events)
        cpu = [_redis_cpu(client, url, traffic, rate) for rate in (0, 200)]
    markdown(["Sessions", "Worker MB", "Redis MB", "Failures or fallbacks"], rows)
    costs = [
        ["Record, until retention ends", f"{records:,.0f} bytes"],
        ["Events, until archived", f"{events:,.0f} bytes"],
        ["CPU at full load", f"{cpu[0]:.0f} µs"],
        ["CPU at 100 sessions/s, unbatched", f"{cpu[1]:.0f} µs"],
    ]
    markdown(["Redis, per session", ""], costs)


def _redis_cpu(client: Any, url: str, traffic: Traffic, rate: float) -> float:
    def used() -> float:
        info = client.info("cpu")
        return info["used_cpu_sys"] + info["used_cpu_user"]

    # At a low rate, the expiries of the traffic before would be charged to these sessions.
    time.sleep(21 if rate else 0)
    before, sessions = used(), traffic.sessions
    drive([url], traffic, 5, rate=rate)
    return (used() - before) / (traffic.sessions - sessions) * 1e6


def main() -> None:
    parts = {part.__name__: part for part in (speed, stock, retraining, replicas, shapes, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seconds", type=float, default=2, help="length of each round")
    parser.add_argument("--sessions", type=int, default=1_000_000, help="length of the soak")
    args = parser.parse_args()
    os.sched_setaffinity(0, {LOAD_CORE})
    for name in args.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), args.sessions if name == "soak" else args.seconds)


if __name__ == "__main__":
    main()
