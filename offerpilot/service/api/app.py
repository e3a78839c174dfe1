"""One worker: its endpoints, its desk and its learner."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse
from fastapi_offline import FastAPIOffline

from offerpilot.ledger.store import StorageError, Store, within
from offerpilot.service.api.gate import Gate
from offerpilot.service.api.metrics import Meters
from offerpilot.service.api.openapi import document
from offerpilot.service.desk import Desk
from offerpilot.service.learner import Learner
from offerpilot.service.ledger import Ledger
from offerpilot.service.status import read_history, read_status

START_SECONDS = 10.0
log = logging.getLogger("offerpilot")


def create_app(redis_url: str, campaign_name: str, api_key: str | None, parent: int | None = None) -> Gate:
    """The ASGI app for a campaign that is already in Redis. It stops if the process `parent` dies."""
    reader = Store(redis_url, campaign_name)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        ledger = Ledger(Store(redis_url, campaign_name))
        await _open(ledger)
        app.state.desk = desk = Desk(ledger, Meters(campaign_name))
        learner = Learner(Store(redis_url, campaign_name), ledger)
        serving = asyncio.create_task(desk.run())
        chores = [asyncio.create_task(learner.run()), asyncio.create_task(_outlive_none(parent))]
        # A full collection over everything imported would pause requests for tens of milliseconds.
        gc.freeze()
        yield
        for chore in chores:
            chore.cancel()
        desk.close()
        await asyncio.gather(serving, *chores, return_exceptions=True)
        if desk.backlog.bookings:
            log.warning("Stopping with %d fallbacks unbooked", len(desk.backlog.bookings))
        for store in (ledger.store, learner.store, reader):
            await store.close()

    app = FastAPIOffline(
        title=f"offerpilot: {campaign_name}".replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}"),
        description="Ask `/offer` what to show, then tell `/outcome` what was bought.",
        version=version("offerpilot"),
        lifespan=lifespan,
    )
    app.openapi = lambda: document(app, app.state.desk, bool(api_key))  # type: ignore[method-assign]

    @app.exception_handler(StorageError)
    async def unreachable(request: Request, error: StorageError) -> Response:
        return JSONResponse({"detail": "Redis is out of reach"}, 503)

    @app.get("/status", responses={503: {"description": "Redis is out of reach"}})
    async def status() -> Response:
        """The books of the whole campaign, the same from every replica."""
        return Response(orjson.dumps(await read_status(reader)), media_type="application/json")

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> bytes:
        """Prometheus metrics."""
        figures = None
        with suppress(StorageError):
            figures = await read_status(reader)
        return app.state.desk.meters.render(figures, app.state.desk.redis_up and figures is not None)

    @app.get("/healthz")
    async def alive() -> dict[str, Any]:
        """The worker is running."""
        return {"status": "ok"}

    @app.get("/readyz")
    async def ready() -> dict[str, Any]:
        """The worker can make offers. It can without Redis too, so that outage must not unlist it."""
        return {"status": "ok" if app.state.desk.redis_up else "fallback"}

    @app.get("/live", include_in_schema=False)
    async def live() -> Response:
        return HTMLResponse(files(__package__).joinpath("live.html").read_bytes())

    @app.get("/history", include_in_schema=False)
    async def history() -> Response:
        return Response(await read_history(reader), media_type="application/json")

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("live")

    return Gate(app, api_key)


async def _open(ledger: Ledger) -> None:
    """Wait for Redis: a worker that gave up would take the server's other workers down with it."""
    while True:
        try:
            return await ledger.open(within(START_SECONDS))
        except StorageError as error:
            log.warning("Waiting for Redis: %s", error)
            await asyncio.sleep(1)


async def _outlive_none(parent: int | None) -> None:
    """A worker left behind by a killed server would keep its port."""
    if parent:
        while os.getppid() == parent:
            await asyncio.sleep(0.2)
        signal.raise_signal(signal.SIGTERM)
