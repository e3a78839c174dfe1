"""A caller's connection: idle and half-sent ones must not lock others out."""

import asyncio
import resource
from contextlib import suppress
from operator import attrgetter
from time import monotonic
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

REQUEST_SECONDS = 10.0  # to start a first request, and to send the whole of any
MAX_CONNECTIONS = 10_000
SPARE_FILES = 128  # for Redis, the metrics, and connections that are being accepted or closed
EVICTED_SHARE = 0.1


class _Corked:
    """A transport that sends a reply's head with its body. As two packets they cost a tenth more time."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.head = transport, b""
        self.is_closing, self.abort = transport.is_closing, transport.abort

    def write(self, data: bytes) -> None:
        if not self.head and data.startswith(b"HTTP/1.1 200"):
            self.head = data
        else:
            data, self.head = self.head + data, b""
            self._transport.write(data)

    def close(self) -> None:
        if self.head and not self.is_closing():
            self.write(b"")
        self._transport.close()


class Connection(HttpToolsProtocol):
    """uvicorn times only the quiet after a reply, and with a timer for each request."""

    room = MAX_CONNECTIONS
    since: float
    patience = REQUEST_SECONDS

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.since = monotonic()
        if len(self.connections) >= self.room:
            self._make_room()
        super().connection_made(transport)
        self._corked = _Corked(transport)
        self.transport = cast(asyncio.Transport, self._corked)

    def on_message_begin(self) -> None:
        self.since, self.patience = monotonic(), REQUEST_SECONDS
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self.patience = REQUEST_SECONDS + self.timeout_keep_alive
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self._corked.head:  # a reply to HEAD has no body
            self._corked.write(b"")
        if self.pipeline or self.flow.read_paused or self.cycle.more_body:
            super().on_response_complete()
        else:
            self.since, self.patience = monotonic(), self.timeout_keep_alive

    def close_if_overdue(self, now: float) -> None:
        if now - self.since > self.patience:
            self.transport.abort()

    def _make_room(self) -> None:
        """Close those that have gone longest without starting a request."""
        connections: Any = self.connections
        for connection in sorted(connections, key=attrgetter("since"))[: int(self.room * EVICTED_SHARE) + 1]:
            connection.transport.abort()
            connections.discard(connection)


def make_room_for_connections() -> None:
    """Raise this process's limit on open files as far as is needed and allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + SPARE_FILES
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            soft = allowed
        Connection.room = max(soft - SPARE_FILES, soft // 2)
