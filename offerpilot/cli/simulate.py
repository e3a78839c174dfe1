import argparse
import sys
from typing import Any

from offerpilot.cli.options import Commands, add_command

OPTIONS = ("sessions", "rate", "delay", "seeds", "seed", "confirm", "floor_window")
REPORT_RISKS = [0.005, 0.02, 0.05, 0.1, 0.25, 1.0]


def risks(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def span(text: str) -> int | str:
    return int(text) if text.isdigit() else text


def register(commands: Commands) -> None:
    parser = add_command(commands, "simulate", "Run the policy against customers whose truth is known.", run)
    worlds = "points (default), seats, varied, flat, slump, shift, eight, cold or routes; "
    worlds += "with stock: cabins, hourly, parties or misjudged"
    parser.add_argument("--world", default="points", help=worlds)
    parser.add_argument("--model", metavar="MODEL_DIR", help="with --log: a world made from your own model")
    parser.add_argument("--log", metavar="LOG", help="the log to draw that world's customers from")
    parser.add_argument(
        "--sessions", type=int, metavar="N", help="default 30000 or 600 flights; fewer with --write-log"
    )
    parser.add_argument(
        "--delay", type=int, metavar="N", help="without --rate: sessions until an outcome (50)"
    )
    parser.add_argument(
        "--rate",
        type=float,
        metavar="PER_SECOND",
        help="sessions a second, with late purchases and silent declines",
    )
    parser.add_argument("--confirm", action="store_true", default=None, help="as if check-in called /accept")
    parser.add_argument(
        "--floor-window", type=span, metavar="SPAN", help="sessions, or a duration such as 1h"
    )
    parser.add_argument("--window-risk", type=risks, metavar="R,..", help="settings to compare")
    parser.add_argument("--seeds", type=int, default=1, metavar="N", help="runs to average (1)")
    parser.add_argument("--seed", type=int, default=0, help="the first seed (0)")
    parser.add_argument("--report", metavar="F.html", help="plot revenue against window_risk")
    parser.add_argument(
        "--write-log", metavar="FILE", help="only write a simulated history, as CSV or Parquet"
    )


def run(args: argparse.Namespace) -> Any:
    from offerpilot.simulation.simulate import find_world, sample_log, simulate
    from offerpilot.tables import write_table

    world = find_world(args.world, args.model, args.log)
    if args.write_log:
        write_table(args.write_log, sample_log(world, args.sessions, args.seed))
        print(f"Wrote {args.write_log}", file=sys.stderr)
        return None
    settings = args.window_risk or (REPORT_RISKS if args.report else [])
    result = simulate(world, risks=settings, **{name: getattr(args, name) for name in OPTIONS})
    if args.report:
        result.report(args.report)
    return result
