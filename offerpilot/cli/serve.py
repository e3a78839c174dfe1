"""`offerpilot serve`, and the commands that change a running campaign."""

import argparse
import os
from typing import Any

from offerpilot.cli.options import Commands, add_command
from offerpilot.cli.sidecar import add_upkeep


def register(commands: Commands) -> None:
    parser = add_command(commands, "serve", "Serve offers over HTTP.", _serve, json=False)
    parser.add_argument("model_dir", metavar="MODEL_DIR", help="the folder that train wrote")
    parser.add_argument("--host", default="127.0.0.1", help="any but loopback needs $OFFERPILOT_API_KEY")
    parser.add_argument("--port", type=int, default=8000, help="default 8000; 0 picks a free one")
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="processes; default 1")
    parser.add_argument(
        "--start-at",
        default="full",
        metavar="STAGE",
        help="a new campaign's rollout, such as shadow; default full",
    )
    parser.add_argument(
        "--keep-alive",
        type=int,
        metavar="SECONDS",
        help="set above your load balancer's idle time; default 620",
    )
    _add_place(parser, "run a private Redis in this folder; default MODEL_DIR/state")
    add_upkeep(parser)

    parser = add_command(
        commands, "rollout", "Set or show the share of members that the bandit serves.", _rollout
    )
    parser.add_argument(
        "stage", nargs="?", metavar="STAGE", help="off, shadow, a share such as 10%%, or full"
    )
    parser.add_argument("--holdout", metavar="SHARE", help="members kept out at every stage, such as 5%%")
    _add_place(parser)
    _add_campaign(parser)

    parser = add_command(commands, "publish", "Make every replica serve a retrained model.", _publish)
    parser.add_argument("model_dir", metavar="MODEL_DIR", help="the folder that train wrote")
    parser.add_argument("--dry-run", action="store_true", help="only print what would change")
    parser.add_argument(
        "--yes", action="store_true", help="allow a price to more than double or halve, or an untrained model"
    )
    _add_place(parser)
    _add_new_features(parser)

    parser = add_command(
        commands, "rollback", "Go back to the model before the last one published.", _rollback
    )
    _add_place(parser)
    _add_campaign(parser)
    _add_new_features(parser)


def _add_place(
    parser: argparse.ArgumentParser, folder: str = "the data folder of a server without --redis"
) -> None:
    place = parser.add_mutually_exclusive_group()
    place.add_argument(
        "--redis", metavar="URL", help="the Redis that replicas share; default $OFFERPILOT_REDIS"
    )
    place.add_argument("--data-dir", metavar="DIR", help=folder)


def _add_campaign(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--campaign", metavar="NAME", help="needed where Redis holds several, or is a cluster"
    )


def _add_new_features(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--new-features", action="store_true", help="check-in sends the features that it adds"
    )


def _place(args: argparse.Namespace) -> dict[str, Any]:
    redis = None if args.data_dir else args.redis or os.environ.get("OFFERPILOT_REDIS") or None
    return {"redis": redis, "data_dir": args.data_dir}


def _serve(args: argparse.Namespace) -> None:
    from offerpilot.service.runtime.server import run
    from offerpilot.service.runtime.upkeep import Upkeep

    run(
        args.model_dir,
        args.host,
        args.port,
        args.workers,
        start_at=args.start_at,
        upkeep=Upkeep(args.retrain, args.history or (), args.keep_days),
        keep_alive=args.keep_alive,
        **_place(args),
    )


def _rollout(args: argparse.Namespace) -> Any:
    from offerpilot.service.admin import rollout

    return rollout(args.stage, holdout=args.holdout, campaign=args.campaign, **_place(args))


def _publish(args: argparse.Namespace) -> Any:
    from offerpilot.service.admin import publish

    return publish(
        args.model_dir, new_features=args.new_features, dry_run=args.dry_run, yes=args.yes, **_place(args)
    )


def _rollback(args: argparse.Namespace) -> Any:
    from offerpilot.service.admin import rollback

    return rollback(campaign=args.campaign, new_features=args.new_features, **_place(args))
