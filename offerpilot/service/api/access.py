"""Who may call: the API key, and no page on another site."""

import secrets
from base64 import b64decode
from contextlib import suppress

from starlette.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from offerpilot.service.requests import Refusal

OPEN_PATHS = ("/healthz", "/readyz")
NO_KEY = (
    "send the API key as `Authorization: Bearer KEY`; in a browser, give any name and the key as password"
)
NO_PASSWORD = """This page needs a password.

Reload it, and type anything as the user name and the service's API key as the password.
The key is the value of OFFERPILOT_API_KEY on the server: ask whoever runs it.
"""
CHALLENGE = {"www-authenticate": 'Basic realm="offerpilot"'}


Headers = list[tuple[bytes, bytes]]


def has_key(headers: Headers, key: str | None) -> bool:
    """The key comes as a bearer token or, so that a browser can ask for it, as a password."""
    if key is None:
        return True
    scheme, _, given = dict(headers).get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            given = b64decode(given).partition(b":")[2]
    return secrets.compare_digest(given, key.encode())


def check_caller(headers: Headers, key: str | None) -> None:
    if not has_key(headers, key):
        raise Refusal(401, NO_KEY)
    # Otherwise any page open in a browser on this machine could post sales to a server with no key.
    if (b"sec-fetch-site", b"cross-site") in headers:
        raise Refusal(403, "a page on another site may not call this service")


def behind_key(app: ASGIApp, key: str | None) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in OPEN_PATHS or has_key(scope["headers"], key):
            await app(scope, receive, send)
        elif b"text/html" in dict(scope["headers"]).get(b"accept", b""):
            await PlainTextResponse(NO_PASSWORD, 401, CHALLENGE)(scope, receive, send)
        else:
            await JSONResponse({"detail": NO_KEY}, 401, CHALLENGE)(scope, receive, send)

    return guarded
