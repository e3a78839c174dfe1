"""Start and stop the whole server: Redis if need be, the archiver, and the workers."""

import gc
import ipaddress
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from offerpilot.errors import InputError
from offerpilot.service.admin import Folder, join
from offerpilot.service.runtime.embedded_redis import default_data_dir, redis_at
from offerpilot.service.runtime.supervisor import Child

KEY_VARIABLE = "OFFERPILOT_API_KEY"
DRAIN_SECONDS = 10
MAX_WORKERS = 256


def run(
    model_dir: Folder,
    host: str,
    port: int,
    workers: int,
    redis: str | None,
    data_dir: Folder | None,
    start_at: str,
) -> None:
    """Serve in this process until it is told to stop. Prints the URL once the port is listening."""
    if not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"--workers must be from 1 to {MAX_WORKERS}")
    api_key = os.environ.get(KEY_VARIABLE) or None
    # uvicorn raises the signal again once it has drained, and the blocks below must still unwind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        listener = stack.enter_context(_bind(host, port, api_key))
        # The Prometheus client reads this when it is first imported.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        _travel_light()
        import uvicorn
        from uvicorn.supervisors import Multiprocess

        from offerpilot.models.bundle import load_model

        model = load_model(model_dir)
        data_dir = data_dir or (None if redis else default_data_dir(model_dir))
        url = stack.enter_context(redis_at(redis, data_dir))
        deployment = join(url, model, alone=not redis, start_at=start_at)
        print(deployment, file=sys.stderr)
        if deployment.settings.models[-1] != model.version:
            print(
                f"Model {model.version} is not the published one; see `offerpilot publish`", file=sys.stderr
            )
        if data_dir:
            archive = Path(data_dir, "archive")
            print(f"Books in {data_dir}, archive in {archive}", file=sys.stderr)
            sidecar = ["sidecar", str(model_dir), "--redis", url, "--archive", str(archive), "--archive-only"]
            stack.enter_context(Child("The archiver", _command(*sidecar), stdout=subprocess.DEVNULL))
        else:
            print(
                "Events are kept for the retention period, or until `offerpilot sidecar` archives them",
                file=sys.stderr,
            )

        config = uvicorn.Config(
            partial(_worker, url, model.campaign.name, api_key, os.getpid() if workers > 1 else None),
            factory=True,
            workers=workers,
            ws="none",
            lifespan="on",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than a load balancer's, so that it closes first
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        listener.listen(config.backlog)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"Serving on {address} (live page at /live, API at /docs)", flush=True)
        if workers > 1:
            Multiprocess(config, [listener]).run()
        else:
            uvicorn.Server(config).run([listener])


@contextmanager
def serve(
    model_dir: Folder,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    workers: int = 1,
    redis: str | None = None,
    data_dir: Folder | None = None,
    api_key: str | None = None,
    start_at: str | float = "full",
) -> Iterator[str]:
    """Run `offerpilot serve` for the length of a `with` block, and yield its URL. Port 0 picks a free one."""
    options = {"host": host, "port": port, "workers": workers, "data-dir": data_dir, "start-at": start_at}
    command = _command(
        "serve", *(f"--{k}={v}" for k, v in options.items() if v is not None), "--", str(model_dir)
    )
    environment = os.environ | {KEY_VARIABLE: api_key or "", "OFFERPILOT_REDIS": redis or ""}
    with (
        tempfile.TemporaryFile() as errors,
        Child(
            "The server", command, restart=False, env=environment, stdout=subprocess.PIPE, stderr=errors
        ) as child,
    ):
        assert child.process.stdout
        with child.process.stdout as output:
            words = output.readline().decode().split()
        if not words:
            errors.seek(0)
            raise InputError(errors.read().decode().strip().removeprefix("offerpilot: "))
        _await_ready(words[2])
        yield words[2]


def _command(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "offerpilot", *arguments]


def _await_ready(url: str) -> None:
    from http.client import HTTPConnection

    connection = HTTPConnection(url.removeprefix("http://"), timeout=120)
    connection.request("GET", "/readyz")
    connection.getresponse().close()
    connection.close()


def _bind(host: str, port: int, api_key: str | None) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not api_key and not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(f"{host} is reachable from other machines, so set an API key in {KEY_VARIABLE}")
        if address[1] != port:
            raise OverflowError("a port is from 0 to 65535")
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}:{port}: {error}") from None
    return listener


def _travel_light() -> None:
    """Keep LightGBM from importing what only training uses, which would double a worker's memory."""
    for name in ("sklearn", "pandas", "dask", "matplotlib"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


def _worker(*arguments: Any) -> Any:
    _travel_light()
    from threadpoolctl import threadpool_limits

    from offerpilot.service.api.app import create_app

    threadpool_limits(1)
    # Requests make many short-lived objects and no cycles.
    gc.set_threshold(50_000)
    return create_app(*arguments)
