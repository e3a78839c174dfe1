"""The front door: the API key, the body limit, and the short path for /offer and /outcome.

Those two are answered here because FastAPI's routing and dependency solver cost more than the decision.
"""

import secrets
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import perf_counter
from typing import Any

import orjson
from fastapi import FastAPI
from starlette.types import Receive, Scope, Send

from offerpilot.service.api.schemas import Refusal

MAX_BODY_BYTES = 256 * 1024
OPEN_PATHS = ("/healthz", "/readyz")
NO_KEY = "send the API key as `Authorization: Bearer KEY`"
EXTRA_HEADERS = {
    401: [(b"www-authenticate", b'Basic realm="offerpilot"')],
    405: [(b"allow", b"POST")],
    503: [(b"retry-after", b"1")],
}


class Gate:
    def __init__(self, app: FastAPI, api_key: str | None) -> None:
        self.app, self.key = app, api_key.encode() if api_key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path")
        if path in ("/offer", "/outcome"):
            await self._answer(path[1:], scope, receive, send)
        elif path is None or path in OPEN_PATHS or self._has_key(scope):
            await self.app(scope, receive, send)
        else:
            await _reply(send, 401, {"detail": NO_KEY})

    async def _answer(self, endpoint: str, scope: Scope, receive: Receive, send: Send) -> None:
        started, desk = perf_counter(), self.app.state.desk
        handle: Callable[[bytes], Awaitable[Any]] = getattr(desk, endpoint)
        try:
            self._check(scope)
            code, result = 200, await handle(await _read_body(receive))
        except Refusal as refusal:
            code, result = refusal.code, {"detail": refusal.detail}
        desk.meters.requests(endpoint, code).inc()
        desk.meters.seconds[endpoint].observe(perf_counter() - started)
        await _reply(send, code, result)

    def _check(self, scope: Scope) -> None:
        if not self._has_key(scope):
            raise Refusal(401, NO_KEY)
        if scope["method"] != "POST":
            raise Refusal(405, "use POST")
        # Otherwise any page open in a browser on this machine could post sales to a server with no key.
        if (b"sec-fetch-site", b"cross-site") in scope["headers"]:
            raise Refusal(403, "a page on another site may not call this service")

    def _has_key(self, scope: Scope) -> bool:
        """The key comes as a bearer token or, so that a browser can ask for it, as a password."""
        if self.key is None:
            return True
        scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"basic":
            with suppress(ValueError):
                given = b64decode(given).partition(b":")[2]
        return secrets.compare_digest(given, self.key)


async def _read_body(receive: Receive) -> bytes:
    body = b""
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise Refusal(400, "the caller left before sending the whole body")
        body += message["body"]
        if len(body) > MAX_BODY_BYTES:
            raise Refusal(413, f"the body is too large: the limit is {MAX_BODY_BYTES} bytes")
        if not message.get("more_body"):
            return body


async def _reply(send: Send, code: int, result: Any) -> None:
    body = orjson.dumps(result, option=orjson.OPT_UTC_Z)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send(
        {"type": "http.response.start", "status": code, "headers": headers + EXTRA_HEADERS.get(code, [])}
    )
    await send({"type": "http.response.body", "body": body})
