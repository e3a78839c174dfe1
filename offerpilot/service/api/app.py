"""One worker: its endpoints, its batcher and its learner."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import generate_latest
from starlette.routing import Router

from offerpilot.archive.journal import Journal, JournalMetrics
from offerpilot.ledger.store import StorageError, Store, within
from offerpilot.service.api.access import behind_key
from offerpilot.service.api.metrics import Meters
from offerpilot.service.api.openapi import INTRODUCTION, document
from offerpilot.service.api.routes import CHECK_IN, CheckIn, check_in_routes
from offerpilot.service.batcher import Batcher
from offerpilot.service.learner import Housekeeper
from offerpilot.service.precompile import compile_everything
from offerpilot.service.problems import ARCHIVER_SECONDS, find_problems
from offerpilot.service.serving import Serving
from offerpilot.service.status import StatusReader

START_SECONDS = 10.0
log = logging.getLogger("offerpilot")


def create_app(redis_url: str, campaign_name: str, api_key: str | None, archive: str | None = None) -> Router:
    """The ASGI app for a campaign that is already in Redis. `archive` is a lone server's."""
    stores = [Store(redis_url, campaign_name) for _ in range(3)]
    serving, reader, running = Serving(stores[0]), StatusReader(stores[1]), list[Batcher]()

    @asynccontextmanager
    async def lifespan(_: Router) -> AsyncIterator[dict[str, Any]]:
        await _open(serving)
        compile_everything(serving.policy.model)
        running.append(batcher := Batcher(serving, Meters(campaign_name)))
        batches = asyncio.create_task(batcher.run())
        upkeep = asyncio.create_task(Housekeeper(stores[2], serving, reader).run())
        check_in = CheckIn(batcher, api_key)
        # A full collection over everything imported would pause requests for tens of milliseconds.
        gc.freeze()
        yield {CHECK_IN: check_in.handle}
        upkeep.cancel()
        batcher.close()
        await asyncio.gather(batches, upkeep, return_exceptions=True)
        if batcher.backlog.offers:
            log.warning("Stopping with %d fallbacks unbooked", len(batcher.backlog.offers))
        for store in stores:
            await store.close()

    pages = behind_key(_pages(campaign_name, bool(api_key), reader, lambda: running[-1], archive), api_key)
    return Router(check_in_routes(), False, pages, lifespan=lifespan)


def _pages(
    campaign_name: str, keyed: bool, reader: StatusReader, current: Callable[[], Batcher], archive: str | None
) -> FastAPI:
    """Everything that is read with GET."""
    app = FastAPIOffline(
        title=f"offerpilot: {campaign_name}".replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}"),
        description=INTRODUCTION,
        version=version("offerpilot"),
        redoc_url=None,  # ReDoc fetches its logo from its makers' site
    )
    app.openapi = lambda: document(app, current().serving, keyed)  # type: ignore[method-assign]

    @app.exception_handler(StorageError)
    async def unreachable(request: Request, error: StorageError) -> Response:
        return JSONResponse({"detail": "Redis is out of reach"}, 503)

    async def report() -> dict[str, Any]:
        figures, steps = await reader.read(), Journal(Path(archive)).steps if archive else []
        figures |= {
            "recent": await reader.recent(figures),
            "redis_up": current().redis_up,
            "redis_memory_share": await reader.memory_share(),
            "retraining": steps[-1] if steps else None,
        }
        return {"problems": find_problems(figures)} | figures

    @app.get("/status", responses={503: {"description": "Redis is out of reach"}})
    async def status() -> Response:
        """What needs attention, and the books of the whole campaign."""
        return Response(orjson.dumps(await report()), media_type="application/json")

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> bytes:
        """Prometheus metrics."""
        figures = None
        with suppress(StorageError):
            figures = await report()
        retraining = generate_latest(JournalMetrics(campaign_name, Path(archive))) if archive else b""
        return current().meters.render(figures, current().redis_up and figures is not None) + retraining

    @app.get("/healthz")
    async def alive() -> dict[str, Any]:
        """The worker is running."""
        return {"status": "ok"}

    @app.get("/readyz")
    async def ready() -> dict[str, Any]:
        """The worker can make offers. It can without Redis too, so that outage must not unlist it."""
        if archive and current().redis_up:
            with suppress(StorageError):
                if (await reader.read(detail=False))["sidecar_lag_seconds"] > ARCHIVER_SECONDS:
                    return {"status": "not archiving"}
        return {"status": "ok" if current().redis_up else "fallback"}

    @app.get("/live", include_in_schema=False)
    async def live() -> Response:
        return HTMLResponse(files(__package__).joinpath("live.html").read_bytes())

    @app.get("/history", include_in_schema=False)
    async def history() -> Response:
        return Response(await reader.history(), media_type="application/json")

    @app.get("/redoc", include_in_schema=False)
    async def reference() -> Response:
        return RedirectResponse("docs")

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return RedirectResponse("live")

    return app


async def _open(serving: Serving) -> None:
    """Wait for Redis: a worker that gave up would take the server's other workers down with it."""
    while True:
        try:
            return await serving.open(within(START_SECONDS))
        except StorageError as error:
            log.warning("Waiting for Redis: %s", error)
            await asyncio.sleep(1)
