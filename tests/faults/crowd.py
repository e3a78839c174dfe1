"""Callers that keep books of their own."""

import json
import math
import random
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from heapq import heappop, heappush
from http.client import HTTPConnection, HTTPException
from itertools import count

from tests.faults.support import CONTEXT, FLOOR, Callers, eventually

CALLERS = 4
PAUSE_SECONDS, THINKING_SECONDS, RETRY_SECONDS = 0.04, 0.4, 0.3
PATIENCE_SECONDS, WATCH_SECONDS = 60, 0.1


class Crowd(Callers):
    """Whoever sees a price under the floor buys the maximum. Each request is sent until it is answered.

    A share of the buyers, `accepting`, ask /accept first. Only `refunding_all` refunds a sale that earned
    slack, which is the one way that PPP may go under the floor.
    """

    def __init__(self, ports, seed, accepting, refunding_all):
        self.ports, self.seed, self.accepting, self.refunding_all = ports, seed, accepting, refunding_all
        self.taken_back, self.counts = [], Counter()
        self.shown, self.sales, self.errors = {}, {}, []
        jobs = [(self._call, n) for n in range(CALLERS)] + [(self._watch_the_floor, 0)]
        super().__init__(self._guarded, jobs)

    def wait_for(self, sessions):
        wanted = len(self.shown) + sessions
        eventually(lambda: len(self.shown) >= wanted or self.errors)

    def totals(self):
        """The quantity and revenue that were acknowledged."""
        quantities, revenues = zip((0, 0), *self.sales.values(), strict=True)
        return sum(quantities), round(float(sum(revenues)), 2)

    def check_the_floor(self, status):
        taken_back = round(sum(self.taken_back), 6)
        figures = {key: status[key] for key in ("ppp", "slack", "escrow", "late_outcomes")}
        assert status["reserve"] >= -taken_back, (figures, taken_back)
        assert taken_back or (status["ppp"] or FLOOR) >= FLOOR, figures

    def _guarded(self, job, number):
        links = [HTTPConnection("127.0.0.1", port, timeout=20) for port in self.ports]
        try:
            job(random.Random(f"{self.seed}-{number}"), links, number)
        except Exception as error:
            self.errors.append(repr(error))
        for link in links:
            link.close()

    def _call(self, rng, links, number):
        """New passengers keep coming while earlier ones' reports wait to be sent again."""
        due, serials, deadline = [], count(), math.inf
        while due or not self._stop.is_set():
            time.sleep(PAUSE_SECONDS)
            if self._stop.is_set():
                deadline = min(deadline, time.monotonic() + PATIENCE_SECONDS)
                assert time.monotonic() < deadline, "a report was never acknowledged"
            else:
                passenger = self._passenger(rng, links, f"{self.seed}-{number}-{next(serials)}")
                heappush(due, (0, next(serials), passenger))
            now = time.monotonic()
            while due and due[0][0] <= now:
                *_, passenger = heappop(due)
                if (pause := next(passenger, None)) is not None:
                    heappush(due, (time.monotonic() + pause, next(serials), passenger))

    def _passenger(self, rng, links, session):
        """Yields each pause, in seconds."""

        def post(path, **fields):
            body = {"session_id": session, **fields}
            while True:
                code, answer = _send(rng.choice(links), "POST", path, json.dumps(body).encode())
                if code == 200 or (code, path) == (409, "/accept"):
                    self.counts[f"{path} {answer.get('status', code)}"] += 1
                    return answer
                assert code is None or (code == 503 and path != "/offer"), (path, body, code, answer)
                yield rng.uniform(0, RETRY_SECONDS) if code else 0

        offer = self.shown[session] = yield from post("/offer", member_id=rng.randrange(500), context=CONTEXT)
        yield rng.uniform(0, THINKING_SECONDS)
        price = Fraction(str(offer["price"]))
        quantity = offer["max_quantity"] if price < FLOOR else rng.choice([0, 0, 9_000, 30_000])
        if datetime.fromisoformat(offer["expires_at"]).timestamp() < time.time():
            return
        path = "/accept" if quantity and rng.random() < self.accepting else "/outcome"
        if not quantity and rng.random() < 0.5:
            return
        receipt = yield from post(path, offer_id=offer["offer_id"], quantity=quantity)
        if not quantity or "status" not in receipt:
            return
        self.sales[session] = quantity, quantity * price
        if rng.random() < 0.1:
            again = yield from post(path, offer_id=offer["offer_id"], quantity=quantity)
            assert again.get("status") == "repeated", (session, again)
        if rng.random() < 0.15 and (price < FLOOR or self.refunding_all):
            yield rng.uniform(0, THINKING_SECONDS)
            returned = rng.choice([quantity, quantity // 3])
            self.taken_back.append(max(returned * (price - FLOOR), 0))
            for _ in range(rng.choice([1, 2])):
                yield from post("/refund", refund_id="r", quantity=returned)
            self.sales[session] = quantity - returned, (quantity - returned) * price

    def _watch_the_floor(self, rng, links, _):
        while not self._stop.wait(WATCH_SECONDS):
            code, status = _send(rng.choice(links), "GET", "/status")
            if code == 200:
                self.check_the_floor(status)


def _send(link, method, path, body=None):
    with suppress(OSError, HTTPException):
        link.request(method, path, body)
        reply = link.getresponse()
        return reply.status, json.load(reply)
    link.close()
    return None, None
