"""A caller's connection. Check-in's calls skip ASGI, and idle or half-sent ones must not lock others out."""

import asyncio
import resource
from contextlib import suppress
from operator import attrgetter
from time import monotonic
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from offerpilot.service.api.metrics import ENDPOINTS
from offerpilot.service.api.routes import CHECK_IN, HEADERS, MAX_BODY_BYTES

REQUEST_SECONDS = 10.0  # to start a first request, and to send the whole of any
MAX_CONNECTIONS = 10_000
SPARE_FILES = 128  # for Redis, the metrics, and connections that are being accepted or closed
EVICTED_SHARE = 0.1
PATHS = {f"/{endpoint}".encode(): endpoint for endpoint in ENDPOINTS}
HEADS = {
    code: line
    + "".join(f"{name}: {value}\r\n" for name, value in HEADERS.get(code, {}).items()).encode()
    + b"content-type: application/json\r\n"
    for code, line in STATUS_LINE.items()
}


class _Call:
    """A request that goes straight to its handler, with what uvicorn reads of a request in progress."""

    response_started = response_complete = disconnected = False
    keep_alive = more_body = True
    message_event = asyncio.Event()  # nobody waits on it


class Connection(HttpToolsProtocol):
    """uvicorn times only the quiet after a reply, and with a timer for each request."""

    room = MAX_CONNECTIONS
    since: float
    patience = REQUEST_SECONDS
    cycle: Any
    _endpoint: str | None = None  # of the `_Call` whose body is arriving

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.since = monotonic()
        if len(self.connections) >= self.room:
            self._make_room()
        super().connection_made(transport)
        self._handle = self.app_state[CHECK_IN]

    def on_message_begin(self) -> None:
        self.since, self.patience = monotonic(), REQUEST_SECONDS
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        """Anything unusual, such as a pipelined request or a caller that does not read, goes to ASGI."""
        parser = self.parser
        if (
            self.url in PATHS
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and not (self.expect_100_continue or self.flow.write_paused or parser.should_upgrade())
            and (self.cycle is None or self.cycle.response_complete)
        ):
            self._call = self.cycle = _Call()
            self._endpoint, self._body = PATHS[self.url], bytearray()
            self._call.keep_alive = parser.should_keep_alive()
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if not self._endpoint:
            return super().on_body(body)
        self._body += body
        if len(self._body) > MAX_BODY_BYTES:
            self._hand_over(self._endpoint)

    def on_message_complete(self) -> None:
        self.patience = REQUEST_SECONDS + self.timeout_keep_alive
        if not self._endpoint:
            return super().on_message_complete()
        self.cycle.more_body = False
        self._hand_over(self._endpoint)

    def _hand_over(self, endpoint: str) -> None:
        self._endpoint = None
        self._handle(endpoint, b"POST", self.headers, self._body, self._respond)

    def _respond(self, code: int, content: bytes) -> None:
        call, transport = self._call, self.transport
        call.response_complete = True
        if transport.is_closing():
            return
        fields = self.server_state.default_headers + ([] if call.keep_alive else [(b"connection", b"close")])
        head = HEADS[code] + b"".join([b"%b: %b\r\n" % field for field in fields])
        transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(content), content))
        if not call.keep_alive:
            transport.close()
        self.on_response_complete()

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
