"""Pieces that several commands share."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

from offerpilot.errors import InputError

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]

TABLE_HELP = "a CSV, Parquet or JSON Lines file, BOOK.xlsx#SHEET, a folder or a Delta table; may be a URL"
# The arguments that name files, in any command.
INPUTS = ("campaign", "log", "logs", "source", "result", "model", "model_dir", "spending")
OUTPUTS = ("out", "report", "write_log")
LOCAL_FOLDERS = ("archive", "data_dir")


def add_command(
    commands: Commands,
    name: str,
    summary: str,
    run: Callable[[argparse.Namespace], Any],
    *,
    json: bool = True,
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=partial(_guarded, run))
    if json:
        parser.add_argument("--json", action="store_true", help="print one JSON object instead of text")
    return parser


def _guarded(run: Callable[[argparse.Namespace], Any], args: argparse.Namespace) -> Any:
    """Run a command, unless one of its outputs would overwrite one of its inputs."""
    from offerpilot.files import is_url, keep_inputs

    given = [getattr(args, name, None) for name in INPUTS]
    inputs = [path for paths in given for path in (paths if isinstance(paths, list) else [paths])]
    for name in OUTPUTS:
        keep_inputs(getattr(args, name, None), inputs)
    for name in LOCAL_FOLDERS:
        if is_url(getattr(args, name, None) or ""):
            raise InputError(f"--{name.replace('_', '-')} must be a folder on a disk, not a URL")
    return run(args)
