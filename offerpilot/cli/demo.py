import argparse
import sys

from offerpilot.cli.options import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "demo", "Train, serve and send check-in traffic, all simulated.", run, json=False
    )
    parser.add_argument(
        "--world",
        default="cabins",
        choices=["cabins", "points", "seats"],
        help="a flight's last seats (the default), loyalty points, or upgrades that never run out",
    )
    parser.add_argument("--sessions", type=int, default=4_000, metavar="N", help="check-ins to send (4000)")
    parser.add_argument("--port", type=int, default=0, help="default: a free one")
    parser.add_argument(
        "--stay",
        action=argparse.BooleanOptionalAction,
        default=sys.stdout.isatty(),
        help="keep serving until Ctrl-C; the default in a terminal",
    )


def run(args: argparse.Namespace) -> None:
    from offerpilot.demo import demo

    demo(args.world, args.sessions, args.port, args.stay)
