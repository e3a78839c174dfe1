import argparse
import os
from pathlib import Path

from offerpilot.cli.options import Commands, add_command
from offerpilot.errors import InputError
from offerpilot.service.runtime.log import start_log


def register(commands: Commands) -> None:
    summary = "Archive the service's events, and evaluate or retrain on a schedule."
    parser = add_command(commands, "sidecar", summary, run, json=False)
    add = parser.add_argument
    add("model", metavar="MODEL_DIR", help="the model being served, or its campaign file")
    add("--redis", metavar="URL", default=os.environ.get("OFFERPILOT_REDIS"), help="or OFFERPILOT_REDIS")
    add("--archive", metavar="DIR", required=True, help="the archive's folder")
    add("--policy", action="append", help="a policy to evaluate; may be repeated (default: bandit)")
    add("--every", metavar="SECONDS", type=float, default=3600, help="between evaluations (default: 3600)")
    add("--days", metavar="N", type=int, default=7, help="latest days of traffic to evaluate (default: 7)")
    add_upkeep(parser)
    add("--host", default="127.0.0.1", help="address for /metrics (default: 127.0.0.1)")
    add("--port", type=int, default=9108, help="port for /metrics (default: 9108)")
    add("--archive-only", action="store_true", help="do not evaluate or bind a port")
    add("--once", action="store_true", help="archive what is there, evaluate and exit")
    add("--lone", metavar="CAMPAIGN", help=argparse.SUPPRESS)  # how `serve` starts its own archiver


def add_upkeep(parser: argparse.ArgumentParser) -> None:
    """The options that a lone server shares with the sidecar."""
    add = parser.add_argument
    add(
        "--retrain",
        metavar="EVERY",
        help="try a retrained model this often, such as 1d; publish it if better",
    )
    add("--history", metavar="LOG", action="append", help="a log to retrain on too; may be repeated")
    add("--keep-days", metavar="N", type=int, help="delete older days from the archive (default: keep all)")


def run(args: argparse.Namespace) -> None:
    import gc
    import signal
    import threading

    if not args.redis:
        raise InputError("give the service's Redis with --redis URL or OFFERPILOT_REDIS")
    if not 0 < args.port < 65_536:
        raise InputError(f"--port {args.port} is not between 1 and 65535")
    start_log()
    gc.set_threshold(200_000)  # A batch makes many objects and no cycles.
    stop = threading.Event()
    for number in () if args.once else (signal.SIGTERM, signal.SIGINT):
        # From another thread, since the handler may interrupt a wait that holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())

    from offerpilot.sidecar.handover import lone_campaign
    from offerpilot.sidecar.loop import run_sidecar

    run_sidecar(
        lone_campaign(args.lone, args.redis, Path(args.archive)) if args.lone else args.model,
        args.redis,
        args.archive,
        policies=() if args.archive_only else args.policy or ["bandit"],
        every=args.every,
        days=args.days,
        retrain=args.retrain,
        history=args.history or (),
        keep_days=args.keep_days,
        host=args.host,
        port=None if args.archive_only else args.port,
        once=args.once,
        stop=stop,
    )
