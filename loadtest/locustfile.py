"""Check-in traffic: offers, reloads, retries, slow and missing outcomes. It ends by checking /status.

The target must have no other traffic, and what is booked is real: use a campaign of its own.
"""

import csv
import logging
import math
import os
import random
import time
import uuid
from collections import Counter

import gevent
import gevent.pool
import requests
from locust import FastHttpUser, events, task
from locust.runners import LocalRunner

RELOADS, RETRIES, SILENT_DECLINES = 0.05, 0.02, 0.3
SETTLE_SECONDS = 30
KEY = os.environ.get("OFFERPILOT_API_KEY")
HEADERS = {"Authorization": f"Bearer {KEY}"} if KEY else {}


class Run:
    """What this test has sent. A request stays in `pending` until the service has acknowledged it."""

    def __init__(self, host, options):
        self.host, self.options = host, options
        self.sent, self.pending = Counter(), {}
        self.before = self.totals()
        request = self.get("/openapi.json")["paths"]["/offer"]["post"]["requestBody"]
        self.contexts = contexts(request["content"]["application/json"]["example"]["context"], options.log)

    def get(self, path):
        reply = requests.get(self.host + path, headers=HEADERS, timeout=10)
        reply.raise_for_status()
        return reply.json()

    def totals(self):
        status = self.get("/status")
        return {name: status[name] + status["control"][name] for name in ("sessions", "quantity", "revenue")}

    def plan(self, path, body, **counts):
        self.pending[path, body["session_id"]] = body, counts

    def send(self, client, path, session):
        """Send a planned request, sometimes twice, as a caller that timed out would."""
        body, _ = self.pending[path, session]
        for _ in range(1 + (random.random() < RETRIES)):
            reply = client.post(path, json=body, headers=HEADERS)
        if reply.status_code != 200:
            return None
        self.sent.update(self.pending.pop((path, session))[1])
        return reply.json()

    def post(self, path, **options):
        return requests.post(self.host + path, timeout=10, **options)

    def reconcile(self):
        """Finish what was cut off, and wait for fallback offers to be booked."""
        deadline = time.monotonic() + SETTLE_SECONDS
        while True:
            for path, session in list(self.pending):
                self.send(self, path, session)
            booked = {name: total - self.before[name] for name, total in self.totals().items()}
            agree = all(math.isclose(booked[name], self.sent[name], rel_tol=1e-9) for name in booked)
            if (agree and not self.pending) or time.monotonic() > deadline:
                break
            time.sleep(1)
        for name, total in booked.items():
            print(f"{name:>10}  sent {self.sent[name]:>16,.2f}  booked {total:>16,.2f}")
        return agree and not self.pending and self.sent["sessions"] > 0


def contexts(example, log):
    """The first rows of a CSV log, or else the service's own example with its numbers varied."""
    numeric = {name for name, value in example.items() if isinstance(value, float)}
    if not log:
        return [
            example | {name: example[name] * random.lognormvariate(0, 0.5) for name in numeric}
            for _ in range(1000)
        ]
    with open(log, newline="", encoding="utf-8-sig") as file:
        return [
            {
                name: (float(row[name]) if name in numeric else row[name]) if row[name] else None
                for name in example
            }
            for row, _ in zip(csv.DictReader(file), range(100_000), strict=False)
        ]


class Passenger(FastHttpUser):
    """Each user starts about a session a second, so `--users` is the rate of check-ins."""

    def wait_time(self):
        return random.expovariate(1)

    def on_start(self):
        self.waiting = gevent.pool.Group()
        self.wait()  # Users start together, and passengers do not.

    def on_stop(self):
        self.waiting.kill()

    @task
    def check_in(self):
        run = self.environment.run
        visit = {"member_id": uuid.uuid4().hex, "context": random.choice(run.contexts)}
        offer = None
        for _ in range(1 + (random.random() < RELOADS)):
            session = uuid.uuid4().hex
            run.plan("/offer", {"session_id": session, **visit}, sessions=1)
            offer = run.send(self.client, "/offer", session)
        if offer is None:
            return
        buys = random.random() < run.options.conversion * (0.6 + (offer["discount"] or 0.4))
        if not buys and random.random() < SILENT_DECLINES:
            return
        most = offer["max_quantity"]
        quantity = min(most, math.ceil(most * random.lognormvariate(-2.2, 0.75))) if buys else 0
        outcome = {"session_id": session, "quantity": quantity, "offer_id": offer["offer_id"]}
        run.plan("/outcome", outcome, quantity=quantity, revenue=quantity * offer["price"])
        self.waiting.spawn(self.report, run, session)

    def report(self, run, session):
        gevent.sleep(random.expovariate(1) * run.options.outcome_seconds)
        run.send(self.client, "/outcome", session)


@events.init_command_line_parser.add_listener
def add_options(parser):
    parser.add_argument("--log", default="", help="a CSV log to take contexts from")
    parser.add_argument("--conversion", type=float, default=0.1, help="about this share of sessions buys")
    parser.add_argument("--outcome-seconds", type=float, default=5, help="mean delay before an outcome")


@events.init.add_listener
def start(environment, **_):
    if not isinstance(environment.runner, LocalRunner) or not environment.host:
        raise SystemExit("Give --host, and run in one process: the totals are not shared between workers.")
    try:
        environment.run = Run(environment.host.rstrip("/"), environment.parsed_options)
    except (OSError, KeyError, ValueError) as error:
        raise SystemExit(f"Cannot start: {error!r}") from None


@events.quitting.add_listener
def finish(environment, **_):
    environment.runner.stop()
    environment.process_exit_code = 1
    if environment.run.reconcile():
        print("The service's books agree with what was sent.")
        environment.process_exit_code = int(environment.stats.total.num_failures > 0)
    else:
        logging.error("The service's books differ from what was sent.")
