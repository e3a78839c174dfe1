"""The command line.

Each module adds its commands with `register(commands)` and imports the work inside its `run`
function, which keeps `--help` quick. A command returns a result with `to_dict` and `__str__`, or None.
"""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

import orjson

from offerpilot.errors import InputError

MODULES: list[str] = [
    "demo",
    "init",
    "train",
    "serve",
    "evaluate",
    "impact",
    "simulate",
    "sidecar",
    "records",
]


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # Collecting numba's objects at exit would take a third of a second.
    parser = argparse.ArgumentParser(
        prog="offerpilot",
        description="Pick a discount for each customer, and hold a floor on revenue per unit.",
        suggest_on_error=True,
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in MODULES:
        import_module(f"offerpilot.cli.{name}").register(commands)
    args = parser.parse_args(argv)
    try:
        result = args.run(args)
        if result is not None and getattr(args, "json", False):
            print(orjson.dumps(result.to_dict(), option=orjson.OPT_SERIALIZE_NUMPY).decode(), flush=True)
        elif result is not None:
            print(result, flush=True)
    except KeyboardInterrupt, BrokenPipeError:  # the user, or a reader such as `head`, has had enough
        return 130
    except (InputError, OSError) as error:
        print(f"offerpilot: {error}", file=sys.stderr)
        return 2
    return 0
