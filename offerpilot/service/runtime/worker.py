"""One process that answers HTTP. The server runs it in its own process, or several as `python -m`."""

import asyncio
import gc
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from types import FrameType
from typing import Any

import orjson
import uvicorn
from threadpoolctl import threadpool_limits

from offerpilot.errors import InputError
from offerpilot.service.api.app import create_app
from offerpilot.service.runtime.connections import Connection, make_room_for_connections
from offerpilot.service.runtime.log import start_log
from offerpilot.service.runtime.workers import ORDERS_VARIABLE, Orders

DRAIN_SECONDS = 10
TICKS_A_SECOND = 10  # uvicorn's


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, announce: Callable[[], object]) -> None:
        super().__init__(config)
        self._announce = announce
        self._starting: asyncio.Task[Any] | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """The socket starts to listen in here, once the app has loaded and compiled all that it needs."""
        self._starting = asyncio.current_task()
        await super().startup(sockets)
        self._starting = None
        if any(listener.fileno() < 0 for listener in sockets or ()):  # uvloop closes one that cannot listen
            await self.lifespan.shutdown()
            raise InputError("another server took the port while this one was starting")
        self._announce()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        if self._starting:  # it may be waiting for Redis
            self._starting.get_loop().call_soon_threadsafe(self._starting.cancel)

    async def on_tick(self, counter: int) -> bool:
        if counter % TICKS_A_SECOND == 0:
            now, connections = monotonic(), list[Any](self.server_state.connections)
            for connection in connections:
                connection.close_if_overdue(now)
        return await super().on_tick(counter)


def work(orders: Orders, listener: socket.socket, announce: Callable[[], object]) -> None:
    """Serve on a socket that is bound but need not be listening. Calls `announce` once it answers."""
    make_room_for_connections()
    threadpool_limits(1)
    # Requests make many short-lived objects and no cycles.
    gc.set_threshold(50_000)
    config = uvicorn.Config(
        partial(create_app, orders.redis_url, orders.campaign_name, orders.api_key, orders.archive),
        factory=True,
        workers=1,
        http=Connection,
        ws="none",
        lifespan="on",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=orders.keep_alive,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    with suppress(asyncio.CancelledError):
        _Server(config, announce).run([listener])


if __name__ == "__main__":
    start_log()
    fields, listening, ready = orjson.loads(os.environ.pop(ORDERS_VARIABLE))
    work(Orders(*fields), socket.socket(fileno=listening), partial(os.write, ready, b"."))
