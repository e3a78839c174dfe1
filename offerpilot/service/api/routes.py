"""The calls that check-in makes. Plain Starlette routes, since FastAPI's cost more than a decision."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import orjson
from starlette.requests import ClientDisconnect, Request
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
                sent = await _body(request)
                body = schemas(batcher.serving.settings).read(endpoint, sent)
                result: Any = await (
                    batcher.offer(body) if endpoint == "offer" else batcher.post(KINDS[endpoint], body)
                )
            except Refusal as refusal:
                code, result = refusal.code, {"detail": refusal.detail}
            batcher.meters.requests(endpoint, code).inc()
            batcher.meters.seconds[endpoint].observe(perf_counter() - started)
            return Response(
                orjson.dumps(result, option=orjson.OPT_UTC_Z), code, HEADERS.get(code), "application/json"
            )

        return Route(f"/{endpoint}", handle, methods=METHODS)

    return [route(endpoint) for endpoint in ENDPOINTS]


async def _body(request: Request) -> bytes:
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise Refusal(413, f"the body is too large: the limit is {MAX_BODY_BYTES} bytes")
    except ClientDisconnect:
        raise Refusal(400, "the caller left before sending the whole body") from None
    return body
