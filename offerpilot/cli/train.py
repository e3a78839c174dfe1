import argparse
from typing import Any

from offerpilot.cli.options import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "train", "Fit a model to a log of past sessions.", run)
    parser.add_argument("campaign", metavar="CAMPAIGN", help="the campaign file")
    parser.add_argument(
        "log", metavar="LOG", nargs="*", help="files, folders or archives; omit to start cold"
    )
    parser.add_argument("--out", metavar="MODEL_DIR", required=True, help="where to write the model")


def run(args: argparse.Namespace) -> Any:
    from offerpilot.models.training import train

    return train(args.campaign, args.log, args.out)
