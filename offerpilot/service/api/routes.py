"""The calls that check-in makes. Plain Starlette routes, since FastAPI's cost more than a decision."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import orjson
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from offerpilot.service.api.access import CHALLENGE, check_caller
from offerpilot.service.api.metrics import ENDPOINTS
from offerpilot.service.api.schemas import Schemas
from offerpilot.service.batcher import Batcher
from offerpilot.service.postings import KINDS
from offerpilot.service.requests import Refusal
from offerpilot.service.settings import Settings

MAX_BODY_BYTES = 256 * 1024
# Not only POST, so that the refusal of the others is JSON too.
METHODS = ("POST", "GET", "PUT", "PATCH", "DELETE", "OPTIONS")
HEADERS = {401: CHALLENGE, 405: {"allow": "POST"}, 503: {"retry-after": "1"}}


class JsonReply(Response):
    """It knows its headers, which a `Response` takes a twentieth of a request's time to work out."""

    background = None

    def __init__(self, content: Any, status_code: int = 200) -> None:
        self.status_code, self.body = status_code, orjson.dumps(content, option=orjson.OPT_UTC_Z)
        self.raw_headers = [
            (b"content-length", b"%d" % len(self.body)),
            (b"content-type", b"application/json"),
        ]
        if status_code in HEADERS:
            self.headers.update(HEADERS[status_code])


def check_in_routes(current: Callable[[], Batcher], api_key: str | None) -> list[Route]:
    built: dict[str, Schemas] = {}

    def schemas(settings: Settings) -> Schemas:
        if settings.revision not in built:
            built.clear()
            built[settings.revision] = Schemas(settings)
        return built[settings.revision]

    def route(endpoint: str) -> Route:
        async def handle(request: Request) -> Response:
            started, batcher, code = perf_counter(), current(), 200
            try:
                check_caller(request.scope, api_key)
                if request.method != "POST":
                    raise Refusal(405, "use POST")
                sent = await body_of(request)
                body = schemas(batcher.serving.settings).read(endpoint, sent)
                result: Any = await (
                    batcher.offer(body) if endpoint == "offer" else batcher.post(KINDS[endpoint], body)
                )
            except Refusal as refusal:
                code, result = refusal.code, {"detail": refusal.detail}
            batcher.meters.answered(endpoint, code, perf_counter() - started)
            return JsonReply(result, code)

        return Route(f"/{endpoint}", handle, methods=METHODS)

    return [route(endpoint) for endpoint in ENDPOINTS]


async def body_of(request: Request) -> bytes:
    body, more = b"", True
    while more:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise Refusal(400, "the caller left before sending the whole body")
        body, more = body + message.get("body", b""), message.get("more_body", False)
        if len(body) > MAX_BODY_BYTES:
            raise Refusal(413, f"the body is too large: the limit is {MAX_BODY_BYTES} bytes")
    return body
