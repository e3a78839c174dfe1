"""`offerpilot explain` and `offerpilot forget`."""

import argparse
import os
from typing import Any

from offerpilot.cli.options import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "explain", "Say why a session got its offer.", _explain)
    parser.add_argument("session_id", metavar="SESSION_ID", help="as it was sent to /offer")
    _add_place(parser)

    parser = add_command(commands, "forget", "Remove a member's id and features from the records.", _forget)
    parser.add_argument("member_id", metavar="MEMBER_ID", help="as it was sent to /offer")
    _add_place(parser)


def _add_place(parser: argparse.ArgumentParser) -> None:
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--data-dir", metavar="DIR", help="a lone server's folder, such as model/state")
    place.add_argument("--redis", metavar="URL", help="the replicas' Redis; default $OFFERPILOT_REDIS")
    parser.add_argument("--archive", metavar="DIR", help="the sidecar's folder")
    parser.add_argument("--campaign", metavar="NAME", help="only this one; default the archive's, or all")


def _place(args: argparse.Namespace) -> dict[str, Any]:
    redis = None if args.data_dir else args.redis or os.environ.get("OFFERPILOT_REDIS") or None
    return {"redis": redis, "data_dir": args.data_dir, "archive": args.archive, "campaign": args.campaign}


def _explain(args: argparse.Namespace) -> Any:
    from offerpilot.records.explaining import explain

    return explain(args.session_id, **_place(args))


def _forget(args: argparse.Namespace) -> Any:
    from offerpilot.records.forgetting import forget

    return forget(args.member_id, **_place(args))
