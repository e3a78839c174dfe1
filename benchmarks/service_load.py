"""A load generator light enough to share a core with Redis, and to time requests to the microsecond."""

import random
import secrets
import select
import socket
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from urllib.parse import urlsplit

import numpy as np
import orjson

OUTCOME_DELAY = 50  # sessions
HEAD = (
    b"POST /%b HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
)


@dataclass
class Load:
    seconds: float
    latencies: dict[bytes, list[float]]  # by endpoint
    failures: int  # replies that were not 200, or were fallbacks

    @property
    def requests(self) -> int:
        return sum(map(len, self.latencies.values()))

    @property
    def rate(self) -> float:
        return (self.requests - self.failures) / self.seconds

    def ms(self, percentile: float, endpoint: bytes = b"offer") -> float:
        return float(np.percentile(self.latencies[endpoint], percentile)) * 1000


class Traffic:
    """Fresh sessions and members over the given (context, quantity) pairs, with or without outcomes."""

    def __init__(
        self, visits: Sequence[tuple[dict, int]], *, outcomes: bool, terms: list | None = None
    ) -> None:
        more = [b"," + orjson.dumps(each)[1:-1] for each in terms] if terms else [b""] * len(visits)
        self._visits = cycle([(orjson.dumps(c) + own, q) for (c, q), own in zip(visits, more, strict=True)])
        self._prefix, self._outcomes = secrets.token_hex(12).encode(), outcomes
        self._answered: deque[bytes] = deque()
        self.sessions = 0

    def next(self) -> tuple[bytes, bytes, bytes]:
        """An endpoint, a body, and the outcome to send once that is answered."""
        if len(self._answered) > OUTCOME_DELAY:
            return b"outcome", self._answered.popleft(), b""
        self.sessions += 1
        (context, quantity), session = next(self._visits), b"%b%012d" % (self._prefix, self.sessions)
        body = b'{"session_id":"%b","member_id":"%b","context":%b}' % (session, session[-19:], context)
        return b"offer", body, b'{"session_id":"%b","quantity":%d}' % (session, quantity)

    def answered(self, outcome: bytes) -> None:
        if outcome and self._outcomes:
            self._answered.append(outcome)


def drive(
    urls: Sequence[str],
    traffic: Traffic,
    seconds: float,
    callers: int = 64,
    rate: float = 0,
    pause: float = 0,
) -> Load:
    """Keep every caller busy or, given a `rate`, send at random times and time each from when it was due."""
    idle = deque(_dial(url) for url, _ in zip(cycle(urls), range(callers)))
    busy: dict[socket.socket, tuple[bytes, bytes, float, bytearray]] = {}
    load, gaps = Load(seconds, {b"offer": [], b"outcome": []}, 0), random.Random(0)
    due = started = time.perf_counter()
    while (now := time.perf_counter()) < started + seconds or busy:
        sending = now < started + seconds
        while sending and idle and due <= now:
            endpoint, body, outcome = traffic.next()
            caller = idle.popleft()
            busy[caller] = endpoint, outcome, due if rate else time.perf_counter(), bytearray()
            caller.sendall(HEAD % (endpoint, len(body), body))
            due += gaps.expovariate(rate) if rate else 0
        wait = max(due - time.perf_counter(), 0) if rate and idle and sending else 1
        for caller in select.select(list(busy), [], [], wait)[0]:
            endpoint, outcome, sent, reply = busy[caller]
            if not (received := caller.recv(65_536)):
                raise ConnectionError("the server hung up")
            reply += received
            if reply.endswith(b"}"):
                load.latencies[endpoint].append(time.perf_counter() - sent)
                load.failures += not reply.startswith(b"HTTP/1.1 200") or b'"fallback"' in reply
                traffic.answered(outcome)
                del busy[caller]
                idle.append(caller)
                if pause:
                    time.sleep(pause)
    load.seconds = time.perf_counter() - started
    for caller in idle:
        caller.close()
    return load


def _dial(url: str) -> socket.socket:
    parts = urlsplit(url)
    caller = socket.create_connection((parts.hostname, parts.port))
    caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return caller
