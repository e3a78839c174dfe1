"""Start and stop the whole server: Redis if need be, the archiver, and the workers."""

import ipaddress
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from offerpilot.errors import InputError
from offerpilot.service.admin import Folder, join
from offerpilot.service.runtime.embedded_redis import default_data_dir, redis_at
from offerpilot.service.runtime.log import start_log
from offerpilot.service.runtime.supervisor import Child
from offerpilot.service.runtime.upkeep import NO_UPKEEP, Upkeep
from offerpilot.service.runtime.workers import Orders, run_workers

KEY_VARIABLE = "OFFERPILOT_API_KEY"
MAX_WORKERS = 256
# Longer than a load balancer's, so that it closes first. Google's is fixed at 600.
KEEP_ALIVE_SECONDS = 620

log = logging.getLogger("offerpilot")


def run(
    model_dir: Folder,
    host: str,
    port: int,
    workers: int,
    redis: str | None,
    data_dir: Folder | None,
    start_at: str,
    keep_alive: int | None = None,
    upkeep: Upkeep = NO_UPKEEP,
) -> None:
    """Serve in this process until it is told to stop. Prints the URL once every worker answers."""
    if os.name != "posix":
        raise InputError("serving needs Linux or macOS; on Windows, use the container or WSL")
    if not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"--workers must be from 1 to {MAX_WORKERS}")
    keep_alive = KEEP_ALIVE_SECONDS if keep_alive is None else keep_alive
    if keep_alive < 1:
        raise InputError("--keep-alive must be at least 1 second")
    if upkeep.checked().options() and redis:
        raise InputError("with --redis, give --retrain and --keep-days to `offerpilot sidecar` instead")
    start_log()
    api_key = os.environ.get(KEY_VARIABLE) or None
    # uvicorn raises the signal again once it has drained, and the blocks below must still unwind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        listener = stack.enter_context(_bind(host, port, api_key))
        from offerpilot.models.bundle import load_model
        from offerpilot.service.precompile import compile_apart

        model = load_model(model_dir)
        log.info("Loading the policy; the first start after an install compiles it, which can take a minute")
        compile_apart(str(model_dir))
        data_dir = data_dir or (None if redis else default_data_dir(model_dir))
        writers: list[Child] = []
        url = stack.enter_context(redis_at(redis, data_dir, writers=writers))
        deployment = join(url, model, alone=not redis, start_at=start_at)
        for line in str(deployment).splitlines():
            log.info("%s", line)
        if deployment.settings.models[-1] != model.version:
            log.warning("Model %s is not the published one; see `offerpilot publish`", model.version)
        if data_dir:
            archive = Path(data_dir, "archive")
            log.info("Books in %s, archive in %s", data_dir, archive)
            sidecar = ["sidecar", str(model_dir), "--redis", url, "--archive", str(archive), "--archive-only"]
            sidecar += [f"--lone={model.campaign.name}", *upkeep.options()]
            writers.append(
                stack.enter_context(Child("The archiver", _command(*sidecar), stdout=subprocess.DEVNULL))
            )
        else:
            log.info("Events stay in Redis until `offerpilot sidecar` archives them")

        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        announce = partial(print, f"Serving on {address} (live page at /live, API at /docs)", flush=True)
        orders = Orders(url, model.campaign.name, api_key, keep_alive, str(archive) if data_dir else None)
        run_workers(workers, orders, listener, announce)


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
    keep_alive: int = KEEP_ALIVE_SECONDS,
    retrain: str | None = None,
    history: Sequence[Folder] = (),
    keep_days: int | None = None,
) -> Iterator[str]:
    """Run `offerpilot serve` for the length of a `with` block, and yield its URL. Port 0 picks a free one."""
    options = {"host": host, "port": port, "workers": workers, "data-dir": data_dir, "start-at": start_at}
    options["keep-alive"] = keep_alive
    command = _command(
        "serve",
        *Upkeep(retrain, history, keep_days).options(),
        *(f"--{k}={v}" for k, v in options.items() if v is not None),
        "--",
        str(model_dir),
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
        yield words[2]


def _command(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "offerpilot", *arguments]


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
