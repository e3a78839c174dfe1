"""Time the sidecar, retraining, `explain` and `forget`: python -m benchmarks.archive [SESSIONS ...]

Each size is an archive of the `points` world at five sessions a second, with 3% of purchases refunded.
Commands are timed from start to exit, with the jobs that they run.
"""

import base64
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson

import offerpilot
from benchmarks.measure import EXAMPLE, command, markdown
from offerpilot.archive.store import EventStore
from offerpilot.ledger.connection import connect
from offerpilot.ledger.events import FORMAT, Keys
from offerpilot.service.runtime.embedded_redis import redis_at
from offerpilot.sidecar.archiver import Archiver

SIZES = (3_000, 30_000, 300_000)
RATE, REFUNDED, WHY_BYTES, PAGE = 5, 0.03, 60, 10_000


def events(model, sessions, start, first=0):
    """What a service would write. Explanations are noise of the usual length, and the ends have none."""
    campaign, rng = model.campaign, np.random.default_rng(first)
    log = {name: column.tolist() for name, column in offerpilot.sample_log("points", sessions, 1).items()}
    for row in range(sessions):
        offer, quantity, at = log["offer_id"][row], int(log["quantity"][row]), start + row / RATE
        price, chances = campaign.prices[campaign.offer_index(offer)], rng.dirichlet([1, 1, 1]).round(4)
        session = {"session_id": f"{(first + row) * 2654435761 % 2**48:012x}", "time": at}
        why = base64.b85encode(rng.bytes(WHY_BYTES)).decode() if 0 < row < sessions - 1 else None
        yield "decision", session | {
            "member_id": f"m{rng.integers(sessions) if row else 0}", "arm": "bandit", "share": 1.0,
            "offer_id": offer, "price": price, "propensity": log["propensity"][row], "reason": "thompson",
            "probabilities": dict(zip(campaign.offer_ids, chances.tolist(), strict=True)), "eligible": None,
            "model": model.version, "context": {name: log[name][row] for name in campaign.features.names},
            "conversion": rng.random(), "expected_quantity": 9e3 * rng.random(), "list_price": 0.03,
            "why": why,
        }  # fmt: skip
        sale = {"quantity": quantity, "revenue": round(quantity * price, 2)}
        yield (
            ("outcome", session | sale | {"offer_id": offer, "late": False})
            if quantity
            else ("expiry", session)
        )
        if quantity and rng.random() < REFUNDED:
            yield "refund", session | sale | {"began": at, "refund_id": "r"}


def send(client, keys, stream):
    pipe, last = client.pipeline(transaction=False), None
    for kind, data in stream:
        fields = {"v": FORMAT, "kind": kind, "data": orjson.dumps(data)}
        pipe.xadd(keys.events, fields, f"{int(data['time'] * 1000)}-*")
        last = data["session_id"]
        if len(pipe) == PAGE:
            pipe.execute()
    pipe.execute()
    return last


def timed(*arguments):
    """Wall and CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    wall, _ = command(*arguments, repeats=1)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return f"{wall:.1f} ({after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime:.1f})"


def steady_milliseconds(client, url, model, folder, seconds=30):
    """CPU for each second's write under live traffic."""
    archiver, spent = Archiver(EventStore(folder, model.campaign), url), 0.0
    for second in range(seconds):
        send(
            client,
            Keys.of(model.campaign.name),
            events(model, RATE, time.time() + second, 10**8 + second * RATE),
        )
        began = time.process_time()
        archiver.step()
        spent += time.process_time() - began
    return f"{1000 * spent / seconds:.0f}"


def measure(sessions, folder):
    model = offerpilot.train(EXAMPLE, offerpilot.sample_log("points"), out=folder / "model").model
    with redis_at(None, folder / "state") as url, connect(url, "") as client:
        with offerpilot.serve(folder / "model", redis=url):
            pass
        place = "--redis", url, "--archive", folder / "archive"
        sidecar = "sidecar", folder / "model", *place, "--once", "--archive-only"
        newest = send(
            client, Keys.of(model.campaign.name), events(model, sessions, time.time() - sessions / RATE)
        )
        times = {"`explain`, from the stream": timed("explain", newest, "--redis", url)}
        times["Archive them all, and write the daily files"] = timed(*sidecar)
        times["One second's traffic, in ms of CPU"] = steady_milliseconds(
            client, url, model, folder / "archive"
        )
        times["Update the daily files"] = timed(*sidecar)
        times["`explain`, the newest session"] = timed("explain", newest, *place)
        times["`explain`, the oldest"] = timed("explain", f"{0:012x}", *place)
        times["`forget`"] = timed("forget", "m0", *place)
        times["Retrain and judge"] = timed(*sidecar, "--retrain", "1d")
    size = sum(path.stat().st_size for path in (folder / "archive").rglob("*.parquet"))
    return times | {"Archive, in bytes a session": f"{size / sessions:.0f}"}


def main(sizes):
    columns = []
    for sessions in sizes:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(measure(sessions, Path(folder)))
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    markdown(["Seconds (of CPU)", *(f"{sessions:,} sessions" for sessions in sizes)], rows)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or SIZES)
