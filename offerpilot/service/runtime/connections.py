"""Keep idle and half-sent connections from locking callers out."""

import asyncio
import resource
from contextlib import suppress
from operator import attrgetter
from time import monotonic
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

REQUEST_SECONDS = 10.0  # to start a first request, and to send the whole of any
MAX_CONNECTIONS = 10_000
SPARE_FILES = 128  # for Redis, the metrics, and connections that are being accepted or closed
EVICTED_SHARE = 0.1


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

    def on_message_begin(self) -> None:
        self.since, self.patience = monotonic(), REQUEST_SECONDS
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self.patience = REQUEST_SECONDS + self.timeout_keep_alive
        super().on_message_complete()

    def on_response_complete(self) -> None:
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
