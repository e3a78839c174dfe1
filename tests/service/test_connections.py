"""HTTP as callers write it, on a real socket: the direct way in must answer as ASGI's does."""

import json
import socket
from http.client import parse_headers
from urllib.parse import urlsplit

import pytest

import offerpilot
from offerpilot.service.api.routes import MAX_BODY_BYTES
from tests.service.support import CONTEXT, PATIENT

KEY = b"Authorization: Bearer k\r\n"


@pytest.fixture(scope="module")
def url(variant, redis_url):
    with offerpilot.serve(variant(serving=PATIENT), redis=redis_url, api_key="k") as served:
        yield served


class Caller:
    def __init__(self, connection):
        self.send, self.file = connection.sendall, connection.makefile("rb")

    def reply(self):
        status, fields = int(self.file.readline().split()[1]), dict(parse_headers(self.file))
        return status, fields, json.loads(self.file.read(int(fields["content-length"])))


@pytest.fixture
def caller(url):
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30) as connection:
        yield Caller(connection)


def request(path, body, headers=KEY):
    return b"POST %b HTTP/1.1\r\nHost: a\r\n%bContent-Length: %d\r\n\r\n%b" % (path, headers, len(body), body)


def visit(session):
    return json.dumps({"session_id": session, "context": CONTEXT}).encode()


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (visit("same"), KEY, 200),
        (visit("same"), b"", 401),
        (visit("same"), KEY + b"Sec-Fetch-Site: cross-site\r\n", 403),
        (b"{", KEY, 422),
        (b" " * 4 * MAX_BODY_BYTES, KEY, 413),
    ],
    ids=range(5),
)
def test_both_ways_in_give_one_reply_and_keep_the_connection(caller, body, headers, status):
    replies = []
    for path in (b"/offer", b"/offer?through=asgi", b"/offer"):
        caller.send(request(path, body, headers))
        code, fields, content = caller.reply()
        replies.append((code, fields | {"date": bool(fields["date"])}, content))
    assert replies[0][0] == status and replies[0] == replies[1] == replies[2]


def test_pipelined_requests_are_answered_in_order(caller):
    outcome = request(b"/outcome", b'{"session_id": "first", "quantity": 0}')
    health = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
    for receipt in ("booked", "repeated"):
        caller.send(request(b"/offer", visit("first")) + outcome + health + request(b"/offer", visit("last")))
        replies = [caller.reply()[2] for _ in range(4)]
        assert [reply.get("status") or reply["session_id"] for reply in replies] == [
            "first",
            receipt,
            "ok",
            "last",
        ]


def test_a_body_may_come_in_chunks_or_wait_for_leave(caller):
    body = visit("chunked")
    caller.send(b"POST /offer HTTP/1.1\r\nHost: a\r\n%bTransfer-Encoding: chunked\r\n\r\n" % KEY)
    for part in (body[:9], body[9:], b""):
        caller.send(b"%x\r\n%b\r\n" % (len(part), part))
    offer = caller.reply()[2]
    caller.send(request(b"/offer", body, KEY + b"Expect: 100-continue\r\n").removesuffix(body))
    assert caller.file.readline().startswith(b"HTTP/1.1 100") and caller.file.readline() == b"\r\n"
    caller.send(body)
    assert offer["session_id"] == "chunked" and caller.reply()[2] == offer


def test_a_caller_that_asks_to_close_is_answered_first(caller):
    caller.send(request(b"/offer", visit("closing"), KEY + b"Connection: close\r\n"))
    code, fields, _ = caller.reply()
    assert (code, fields["connection"], caller.file.read()) == (200, "close", b"")


def test_a_caller_that_hangs_up_harms_no_other(url, caller):
    for session in range(20):
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as hasty:
            hasty.sendall(request(b"/offer", visit(session)))
        caller.send(request(b"/offer", visit(session)))
        assert caller.reply()[2]["reason"] != "fallback"
