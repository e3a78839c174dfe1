"""A pipelined connection to one Redis server, at a third of the cost per call of `redis.asyncio`."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Self, cast

import hiredis
from redis import ResponseError

from offerpilot.ledger.connection import Endpoint

pack_command: Callable[[Any], bytes] = hiredis.pack_command


class _Call(NamedTuple):
    answer: asyncio.Future[list[Any]]
    replies: list[Any]
    expected: int
    deadline: float


class Wire(asyncio.Protocol):
    """Callers share it without a lock, since each one's commands are written together."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self.usable = True
        self._loop = asyncio.get_running_loop()
        self._reader = hiredis.Reader(replyError=ResponseError)
        self._calls: deque[_Call] = deque()
        # One timer for the earliest deadline is cheaper than one for each call.
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf

    @classmethod
    async def open(cls, endpoint: Endpoint, deadline: float) -> Self:
        loop = asyncio.get_running_loop()
        async with asyncio.timeout_at(deadline):
            if endpoint.path:
                _, wire = await loop.create_unix_connection(cls, endpoint.path)
            else:
                _, wire = await loop.create_connection(cls, endpoint.host, endpoint.port, ssl=endpoint.tls)
        try:
            for command in endpoint.greeting:
                (reply,) = await wire.send(pack_command(command), 1, deadline)
                if isinstance(reply, ResponseError):
                    raise reply
        except BaseException:
            wire.retire()
            raise
        return wire

    def send(self, commands: bytes, count: int, deadline: float) -> asyncio.Future[list[Any]]:
        """The replies to `count` packed commands. A command that was refused has a `ResponseError`."""
        if not self.usable:
            raise ConnectionError("the connection to Redis was closed")
        self._transport.write(commands)
        answer = self._loop.create_future()
        self._calls.append(_Call(answer, [], count, deadline))
        if deadline < self._alarm_at:
            self._set_alarm(deadline)
        return answer

    def retire(self) -> None:
        """Take no more commands, and close once nobody awaits a reply."""
        self.usable = False
        if all(call.answer.done() for call in self._calls):
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        while self._calls and (reply := self._reader.gets()) is not False:
            answer, replies, expected, _ = self._calls[0]
            replies.append(reply)
            if len(replies) == expected:
                self._calls.popleft()
                if not answer.done():
                    answer.set_result(replies)
        if not self.usable:
            self.retire()

    def connection_lost(self, error: Exception | None) -> None:
        self.usable = False
        self._set_alarm(math.inf)
        for call in self._calls:
            if not call.answer.done():
                call.answer.set_exception(ConnectionError(f"Redis closed the connection: {error or 'EOF'}"))

    def _set_alarm(self, when: float) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm_at, self._alarm = when, self._loop.call_at(when, self._ring) if when < math.inf else None

    def _ring(self) -> None:
        due = max(self._alarm_at, self._loop.time())
        late = [call for call in self._calls if call.deadline <= due]
        for call in late:
            if not call.answer.done():
                call.answer.set_exception(TimeoutError())
        self._set_alarm(min((call.deadline for call in self._calls if call.deadline > due), default=math.inf))
        if late:
            self.retire()  # the primary may have moved
