"""The calls that check-in makes. They answer by callback, since a task and ASGI cost more than a decision."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import orjson
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from offerpilot.service.api.access import CHALLENGE, Headers, check_caller
from offerpilot.service.api.metrics import ENDPOINTS
from offerpilot.service.api.schemas import Schemas
from offerpilot.service.batcher import Batcher
from offerpilot.service.postings import KINDS
from offerpilot.service.requests import Refusal

MAX_BODY_BYTES = 256 * 1024
# Not only POST, so that the refusal of the others is JSON too.
METHODS = ("POST", "GET", "PUT", "PATCH", "DELETE", "OPTIONS")
HEADERS = {401: CHALLENGE, 405: {"allow": "POST"}, 503: {"retry-after": "1"}}
CHECK_IN = "check_in"  # the handler's name in the app's state

Respond = Callable[[int, bytes], object]  # takes a status and JSON
Handler = Callable[[str, bytes, Headers, bytes, Respond], None]

log = logging.getLogger("offerpilot")


class CheckIn:
    """The `Handler` of every endpoint that check-in calls."""

    def __init__(self, batcher: Batcher, api_key: str | None) -> None:
        self._batcher, self._api_key, self._schemas = batcher, api_key, Schemas(batcher.serving.settings)

    def handle(self, endpoint: str, method: bytes, headers: Headers, sent: bytes, respond: Respond) -> None:
        batcher, reply = self._batcher, partial(self._reply, endpoint, perf_counter(), respond)
        try:
            check_caller(headers, self._api_key)
            if method != b"POST":
                raise Refusal(405, "use POST")
            if len(sent) > MAX_BODY_BYTES:
                raise Refusal(413, f"the body is too large: the limit is {MAX_BODY_BYTES} bytes")
            if self._schemas.settings is not batcher.serving.settings:
                self._schemas = Schemas(batcher.serving.settings)
            body = self._schemas.read(endpoint, sent)
            if endpoint == "offer":
                batcher.offer(body, reply)
            else:
                batcher.post(KINDS[endpoint], body, reply)
        except Refusal as refusal:
            reply(refusal)
        except Exception:
            log.exception("A request to /%s met a fault in offerpilot itself", endpoint)
            reply(Refusal(500, "an internal error"))

    def _reply(self, endpoint: str, started: float, respond: Respond, result: Any) -> None:
        code = 200
        if type(result) is Refusal:
            code, result = result.code, {"detail": result.detail}
        respond(code, orjson.dumps(result, option=orjson.OPT_UTC_Z))
        self._batcher.meters.answered(endpoint, code, perf_counter() - started)


def check_in_routes() -> list[Route]:
    """The way in for the requests that `runtime/connections.py` does not hand over itself."""
    return [
        Route(f"/{endpoint}", partial(_through_asgi, endpoint), methods=METHODS) for endpoint in ENDPOINTS
    ]


async def _through_asgi(endpoint: str, request: Request) -> Response:
    body, more = bytearray(), True
    while more and len(body) <= MAX_BODY_BYTES:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            return Response(status_code=400)
        body += message.get("body", b"")
        more = message.get("more_body", False)
    replies = asyncio.Queue[tuple[int, bytes]]()
    handle: Handler = request.scope["state"][CHECK_IN]
    handle(
        endpoint,
        request.method.encode(),
        request.scope["headers"],
        bytes(body),
        lambda *reply: replies.put_nowait(reply),
    )
    code, content = await replies.get()
    return Response(content, code, HEADERS.get(code), "application/json")
