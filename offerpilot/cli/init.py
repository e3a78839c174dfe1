import argparse
from typing import Any

from offerpilot.cli.options import Commands, add_command

ROLES = {
    "offer": "the offer shown",
    "quantity": "the units bought, 0 for none",
    "price": "the price paid per unit",
    "revenue": "the total paid",
}


def register(commands: Commands) -> None:
    parser = add_command(commands, "init", "Draft a campaign file from a log's columns.", run)
    parser.add_argument("log", metavar="LOG", help="a file or a folder of past sessions")
    parser.add_argument("--out", metavar="FILE", help="write the draft here instead of printing it")
    parser.add_argument("--name", help="the campaign's name (default: the log's)")
    for role, meaning in ROLES.items():
        parser.add_argument(f"--{role}", metavar="COLUMN", help=f"{meaning} (default: guessed)")
    parser.add_argument("--list-price", metavar="X", type=float, help="per unit, before any discount")
    parser.add_argument("--floor", metavar="X", type=float, help="the least revenue per unit to allow")


def run(args: argparse.Namespace) -> Any:
    from offerpilot.draft.draft import init

    options = {name: getattr(args, name) for name in ("name", *ROLES, "list_price", "floor")}
    return init(args.log, args.out, **options)
