"""Callers, servers and audits that the service's tests share."""

import json
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

import offerpilot
from offerpilot.ledger.connection import connect
from offerpilot.ledger.events import Keys, read_event
from tests.faults.support import Callers, eventually

POINTS = Path(__file__).parents[2] / "examples" / "points.toml"
PRICES = {"off40": Fraction("0.018"), "off45": Fraction("0.0165"), "off50": Fraction("0.015")}
FLOOR = Fraction("0.016")
CONTEXT = {"balance": 20_000, "trips_last_year": 4, "days_since_purchase": 9999, "tier": None}
PASSENGER = {"z0": 0.5, "z1": 0.0, "route": "LHR-JFK"}
FUNDED = {"opening_reserve": 100_000}
PATIENT = {"deadline_seconds": 30}  # so that a busy test machine causes no fallback


def verdict(reply):
    """A receipt's status, or a refusal's code."""
    return reply.json().get("status", reply.status_code)


def at_once(call, count):
    """The results of `call(0)` to `call(count - 1)`, all started together."""
    with ThreadPoolExecutor(count) as pool:
        gate = threading.Barrier(count)
        return list(pool.map(lambda n: (gate.wait(), call(n))[1], range(count)))


class Replica:
    def __init__(self, client, folder, redis_url=None):
        self.http = httpx2.Client(base_url=client, timeout=60) if isinstance(client, str) else client
        self.folder, self.redis_url = folder, redis_url
        self.name = offerpilot.load_model(folder).campaign.name
        self.keys = Keys.of(self.name)
        self.place = {"redis": redis_url, "campaign": self.name}

    def ask(self, session, context=CONTEXT, **more):
        return self.http.post("/offer", json={"session_id": session, "context": context, **more})

    def offer(self, session, context=CONTEXT, **more):
        reply = self.ask(session, context, **more)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def outcome(self, session, quantity, **more):
        return self.http.post("/outcome", json={"session_id": session, "quantity": quantity, **more})

    def seat(self, session, left=10, to_come=0, flight="OP1", closes_at=None, list_price=600, **more):
        stock = {"id": flight, "left": left, "to_come": to_come, "closes_at": closes_at}
        return self.offer(session, PASSENGER, list_price=list_price, stock=stock, **more)

    def expect_slack(self, sessions=30):
        """Make offers above the floor, without which the guardrail allows none below it."""
        for n in range(sessions):
            self.offer(f"dear-{n}", eligible=["off40"])

    def accept(self, session, quantity, **more):
        return self.http.post("/accept", json={"session_id": session, "quantity": quantity, **more})

    def refund(self, session, refund_id, quantity, **more):
        body = {"session_id": session, "refund_id": refund_id, "quantity": quantity, **more}
        return self.http.post("/refund", json=body)

    def figures(self, *keys):
        status = self.status()
        return tuple(status[key] for key in keys)

    def status(self):
        return self.http.get("/status").json()

    def books(self):
        """The status, less what moves with the clock."""
        moving = ("lag_seconds", "problems", "redis_memory_share")
        return {key: value for key, value in self.status().items() if not key.endswith(moving)}

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == f"offerpilot_{name}" and labels.items() <= s.labels.items()
        )

    def redis(self, *command):
        with connect(self.redis_url, self.name) as client:
            return client.execute_command(*command)

    def events(self, kind):
        entries = (read_event(fields) for _, fields in self.redis("XRANGE", self.keys.events, "-", "+"))
        return [data for found, data in entries if found == kind]


def least_slack(outcomes):
    """The lowest that realised slack ever was, summed exactly from the outcome events."""
    slack = least = 0
    for outcome in outcomes:
        slack += outcome["quantity"] * (PRICES[outcome["offer_id"]] - FLOOR)
        least = min(least, slack)
    return least


class Crowd(Callers):
    """Concurrent callers. All who see 50% off buy the maximum. Outcomes are sent until acknowledged."""

    def __init__(self, urls, callers=8):
        self.urls, self.shown, self.bought, self.errors = urls, {}, {}, []
        super().__init__(self._call, [(n,) for n in range(callers)])

    def wait_for(self, sessions):
        """Return once this many more sessions have been decided by the policy and closed."""
        before = len(self.bought)
        eventually(
            lambda: (
                sum(self.shown[s]["reason"] != "fallback" for s in list(self.bought)[before:]) >= sessions
            ),
            60,
        )

    def reconcile(self, replica):
        assert not self.errors
        eventually(lambda: replica.status().get("sessions") == len(self.shown))
        status = replica.status()
        revenue = sum(quantity * PRICES[self.shown[s]["offer_id"]] for s, quantity in self.bought.items())
        assert (status["quantity"], status["revenue"]) == (sum(self.bought.values()), float(revenue))
        assert (status["open_offers"], status["escrow"]) == (0, 0)
        served = Counter({offer_id: offer["sessions"] for offer_id, offer in status["offers"].items()})
        assert served == Counter(offer["offer_id"] for offer in self.shown.values())
        assert status["ppp"] >= 0.016

    def _call(self, number):
        rng, waiting = random.Random(number), []
        connections = [HTTPConnection(url.removeprefix("http://"), timeout=10) for url in self.urls]
        for serial in range(100_000):
            if not self._stop.is_set():
                session = f"{number}-{serial}"
                request = {"session_id": session, "member_id": rng.randrange(2_000), "context": CONTEXT}
                self.shown[session] = self._post(connections, rng, "/offer", request)
                waiting.append(session)
            elif not waiting:
                break
            if len(waiting) > 3 or self._stop.is_set():
                session = waiting.pop(0)
                offer_id = self.shown[session]["offer_id"]
                quantity = 60_000 if offer_id == "off50" else 20_000 * (rng.random() < 0.3)
                outcome = {"session_id": session, "quantity": quantity, "offer_id": offer_id}
                self._post(connections, rng, "/outcome", outcome)
                self.bought[session] = quantity

    def _post(self, connections, rng, path, body):
        for _ in range(600):
            connection = rng.choice(connections)
            try:
                connection.request("POST", path, json.dumps(body).encode())
                reply = connection.getresponse()
                answer = json.load(reply)
            except OSError, HTTPException:
                connection.close()
            else:
                if reply.status == 200:
                    return answer
                if (path, reply.status) != ("/outcome", 503):
                    self.errors.append((path, reply.status, answer))
            time.sleep(0.05)
        pytest.fail(f"{path} was never answered")


@contextmanager
def command_line_server(folder, *options):
    """Yields the process and a Replica, so that a test can send it signals."""
    command = [sys.executable, "-m", "offerpilot", "serve", str(folder), "--port=0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            replica = Replica(process.stdout.readline().split()[2], folder)
            replica.http.get("/readyz")
            yield process, replica
        finally:
            process.terminate()
