import argparse
from typing import Any

from offerpilot.cli.options import TABLE_HELP, Commands, add_command

ROLES = {
    "offer": "the offer shown",
    "quantity": "the units bought, 0 for none",
    "price": "the price paid per unit",
    "revenue": "the total paid",
    "max_quantity": "the most units that the session could buy",
    "eligible": "the offers that the session could be shown",
    "stock": "the id of what perishes, such as a flight",
    "stock_left": "the units of it that were left",
    "stock_to_come": "the sessions still expected for it",
}


def register(commands: Commands) -> None:
    parser = add_command(commands, "init", "Draft a campaign file from a log's columns.", run)
    parser.add_argument("log", metavar="LOG", help=f"past sessions: {TABLE_HELP}")
    parser.add_argument("--out", metavar="FILE", help="write the draft here instead of printing it")
    parser.add_argument("--name", help="the campaign's name (default: the log's, and a digest of it)")
    for role, meaning in ROLES.items():
        parser.add_argument(
            f"--{role.replace('_', '-')}", metavar="COLUMN", help=f"{meaning} (default: guessed)"
        )
    parser.add_argument("--list-price", metavar="X|COLUMN", help="per unit, before any discount")
    parser.add_argument("--unit-cost", metavar="X|COLUMN", help="what giving up one unit costs")
    parser.add_argument("--no-offer", metavar="VALUE", help="the offer column's value for no offer")
    floors = parser.add_mutually_exclusive_group()
    floors.add_argument("--floor", metavar="X", type=float, help="the least revenue per unit to allow")
    floors.add_argument("--floor-share", metavar="X", type=float, help="or as a share of the list price")


def run(args: argparse.Namespace) -> Any:
    from offerpilot.draft.draft import init

    names = ("name", *ROLES, "list_price", "unit_cost", "no_offer", "floor", "floor_share")
    options = {name: getattr(args, name) for name in names}
    return init(args.log, args.out, **options)
