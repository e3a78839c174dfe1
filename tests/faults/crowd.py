"""Callers that keep books of their own."""

import json
import math
import random
import threading
import time
from contextlib import suppress
from fractions import Fraction
from heapq import heappop, heappush
from http.client import HTTPConnection, HTTPException
from itertools import count

from tests.faults.support import CONTEXT, FLOOR

CALLERS = 4
PAUSE_SECONDS, THINKING_SECONDS, RETRY_SECONDS = 0.04, 0.4, 0.3
PATIENCE_SECONDS = 60


class Crowd:
    """Whoever sees a price under the floor buys the maximum. Each request is sent until it is answered."""

    def __init__(self, ports, seed):
        self.ports, self.seed = ports, seed
        self.shown, self.sales, self.errors = {}, {}, []
        self._stop = threading.Event()
        jobs = [(self._call, n) for n in range(CALLERS)] + [(self._watch_the_floor, 0)]
        self._threads = [threading.Thread(target=self._guarded, args=job) for job in jobs]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def totals(self):
        """The quantity and revenue that were acknowledged."""
        quantities, revenues = zip((0, 0), *self.sales.values(), strict=True)
        return sum(quantities), round(float(sum(revenues)), 2)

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
                if code == 200:
                    return answer
                assert code is None or (code == 503 and path != "/offer"), (path, body, code, answer)
                yield rng.uniform(0, RETRY_SECONDS) if code else 0

        offer = self.shown[session] = yield from post("/offer", member_id=rng.randrange(500), context=CONTEXT)
        yield rng.uniform(0, THINKING_SECONDS)
        price = Fraction(str(offer["price"]))
        quantity = offer["max_quantity"] if price < FLOOR else rng.choice([0, 0, 9_000, 30_000])
        if quantity or rng.random() < 0.5:
            yield from post("/outcome", offer_id=offer["offer_id"], quantity=quantity)
        if quantity:
            self.sales[session] = quantity, quantity * price
            if rng.random() < 0.1:
                again = yield from post("/outcome", offer_id=offer["offer_id"], quantity=quantity)
                assert again["status"] == "repeated", session

    def _watch_the_floor(self, rng, links, _):
        while not self._stop.wait(PAUSE_SECONDS):
            code, status = _send(rng.choice(links), "GET", "/status")
            if code == 200:
                assert status["reserve"] >= 0 and (status["ppp"] or FLOOR) >= FLOOR, status


def _send(link, method, path, body=None):
    with suppress(OSError, HTTPException):
        link.request(method, path, body)
        reply = link.getresponse()
        return reply.status, json.load(reply)
    link.close()
    return None, None
