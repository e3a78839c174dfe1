"""Check-in traffic: offers, reloads, retries, slow and missing outcomes, refunds. It then checks /status.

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
SEATS, PASSENGERS, FLIGHTS_AT_ONCE = (1, 20), (60, 180), 20
REFUSED = 409  # from /accept: the floor or the budget cannot cover the sale
SETTLE_SECONDS = 30
KEY = os.environ.get("OFFERPILOT_API_KEY")
HEADERS = {"Authorization": f"Bearer {KEY}"} if KEY else {}


class Flight:
    """What a booking system knows of one flight's stock."""

    def __init__(self):
        self.id, self.left, self.to_come = (
            uuid.uuid4().hex,
            random.randint(*SEATS),
            random.randint(*PASSENGERS),
        )


class Run:
    """What this test has sent. A request stays in `pending` until the service has acknowledged it."""

    def __init__(self, host, options):
        self.host, self.options = host, options
        self.sent, self.pending = Counter(), {}
        self.before = self.totals()
        request = self.get("/openapi.json")["paths"]["/offer"]["post"]["requestBody"]
        example = request["content"]["application/json"]["example"]
        self.contexts = contexts(example["context"], options.log)
        self.terms = {"list_price": example["list_price"]} if "list_price" in example else {}
        with_stock = options.stock or "stock" in example
        self.flights = [Flight() for _ in range(FLIGHTS_AT_ONCE * with_stock)]

    def next_flight(self):
        """The flight of the next passenger. One whose passengers have all come gives way to a new one."""
        place = random.randrange(len(self.flights))
        if not self.flights[place].to_come:
            self.flights[place] = Flight()
        self.flights[place].to_come -= 1
        return self.flights[place]

    def get(self, path):
        reply = requests.get(self.host + path, headers=HEADERS, timeout=10)
        reply.raise_for_status()
        return reply.json()

    def totals(self):
        status = self.get("/status")
        names = "sessions", "quantity", "revenue", "refunded"
        return {name: status[name] + status["control"][name] for name in names}

    def plan(self, path, body, **counts):
        self.pending[path, body["session_id"]] = body, counts

    def send(self, client, path, session):
        """Send a planned request, sometimes twice, as a caller that timed out would."""
        body, _ = self.pending[path, session]
        for _ in range(1 + (random.random() < RETRIES)):
            reply = self.deliver(client, path, body)
        if (path, reply.status_code) == ("/accept", REFUSED):
            del self.pending[path, session]
            self.sent["refused"] += 1
        if reply.status_code != 200:
            return None
        self.sent.update(self.pending.pop((path, session))[1])
        return reply.json()

    def deliver(self, client, path, body):
        """Through a user's client, or with none once the users have stopped."""
        if client is None:
            return requests.post(self.host + path, json=body, headers=HEADERS, timeout=10)
        with client.post(path, json=body, headers=HEADERS, catch_response=True) as reply:
            if (path, reply.status_code) == ("/accept", REFUSED):
                reply.success()
        return reply

    def reconcile(self):
        """Finish what was cut off, and wait for fallback offers to be booked."""
        deadline = time.monotonic() + SETTLE_SECONDS
        while True:
            for path, session in list(self.pending):
                self.send(None, path, session)
            booked = {name: total - self.before[name] for name, total in self.totals().items()}
            agree = all(math.isclose(booked[name], self.sent[name], abs_tol=1e-6) for name in booked)
            if (agree and not self.pending) or time.monotonic() > deadline:
                break
            time.sleep(1)
        for name, total in booked.items():
            print(f"{name:>10}  sent {self.sent[name]:>16,.2f}  booked {total:>16,.2f}")
        if self.sent["refused"]:
            print(f"/accept refused {self.sent['refused']:,} sales.")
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
        visit |= run.terms
        if flight := run.flights and run.next_flight():
            visit["stock"] = {"id": flight.id, "left": flight.left, "to_come": flight.to_come}
        offer = None
        for _ in range(1 + (random.random() < RELOADS)):
            session = uuid.uuid4().hex
            run.plan("/offer", {"session_id": session, **visit}, sessions=1)
            offer = run.send(self.client, "/offer", session)
        if offer is None or offer["offer_id"] is None:
            return
        buys = random.random() < run.options.conversion * (0.6 + (offer["discount"] or 0.4))
        if not buys and random.random() < SILENT_DECLINES:
            return
        most = offer["max_quantity"]
        quantity = min(most, math.ceil(most * random.lognormvariate(-2.2, 0.75))) if buys else 0
        self.waiting.spawn(self.report, run, offer, quantity, flight)

    def report(self, run, offer, wanted, flight):
        gevent.sleep(random.expovariate(1) * run.options.outcome_seconds)
        session, quantity = offer["session_id"], min(wanted, flight.left) if flight else wanted
        path, revenue = (
            "/accept" if quantity and run.options.accept else "/outcome",
            quantity * offer["price"],
        )
        body = {"session_id": session, "quantity": quantity, "offer_id": offer["offer_id"]}
        if path == "/outcome":
            body["unfilled"] = wanted - quantity
        if flight:
            flight.left -= quantity
        run.plan(path, body, quantity=quantity, revenue=revenue)
        if not (run.send(self.client, path, session) and quantity) or random.random() >= run.options.refunds:
            return
        refund = {"session_id": session, "refund_id": "all", "quantity": quantity}
        run.plan("/refund", refund, quantity=-quantity, revenue=-revenue, refunded=revenue)
        run.send(self.client, "/refund", session)


@events.init_command_line_parser.add_listener
def add_options(parser):
    parser.add_argument("--log", default="", help="a CSV log to take contexts from")
    parser.add_argument("--conversion", type=float, default=0.1, help="about this share of sessions buys")
    parser.add_argument("--outcome-seconds", type=float, default=5, help="mean delay before an outcome")
    parser.add_argument(
        "--stock", action="store_true", help="send flights' seats; default if the log had any"
    )
    parser.add_argument("--accept", action="store_true", help="book purchases through /accept")
    parser.add_argument("--refunds", type=float, default=0.03, help="this share of purchases is refunded")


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
