import argparse
from typing import Any

from offerpilot.cli.options import TABLE_HELP, Commands, add_command
from offerpilot.reports.result import check_report_name

KNOBS = ("floor", "floor_share", "floor_window", "window", "min_share", "window_risk")


def register(commands: Commands) -> None:
    evaluate = add_command(
        commands, "evaluate", "Estimate what a policy would have earned on a log.", run_evaluate
    )
    sweep = add_command(
        commands, "sweep", "Replay the bandit under other constraints, and choose among them.", run_sweep
    )
    for parser in (evaluate, sweep):
        parser.add_argument("campaign", metavar="CAMPAIGN", help="the campaign file")
        parser.add_argument("log", metavar="LOG", help=TABLE_HELP)
        parser.add_argument(
            "--holdout",
            default=0.3,
            metavar="SHARE",
            help="the latest share to evaluate (0.3); 1 is all",
        )
        parser.add_argument("--report", metavar="F.html", help="also write a self-contained page")
        parser.add_argument(
            "--scheduler", metavar="ADDRESS", help="a Dask scheduler, or local:N for N workers here"
        )
    evaluate.add_argument(
        "--policy",
        default="bandit",
        help="bandit (default), logged, uniform, always:OFFER_ID or model:MODEL_DIR",
    )
    evaluate.add_argument("--seed", type=int, default=0, help="for the replay and rejection sampling (0)")
    values = sweep.add_argument_group("values to try, one at a time, instead of the usual settings")
    for knob in KNOBS:
        values.add_argument("--" + knob.replace("_", "-"), metavar="X,..")
    sweep.add_argument("--seed", metavar="N,..", help="the seeds that every setting is replayed with")


def _check_report(args: argparse.Namespace) -> None:
    if args.report:
        check_report_name(args.report)


def run_evaluate(args: argparse.Namespace) -> Any:
    from offerpilot.offline_eval.evaluation import evaluate

    _check_report(args)
    result = evaluate(
        args.campaign,
        args.log,
        holdout=args.holdout,
        policy=args.policy,
        seed=args.seed,
        scheduler=args.scheduler,
    )
    if args.report:
        result.write_report(args.report)
    return result


def run_sweep(args: argparse.Namespace) -> Any:
    from offerpilot.offline_eval.sweeps import sweep

    _check_report(args)
    vary = {knob: getattr(args, knob) for knob in (*KNOBS, "seed") if getattr(args, knob)}
    result = sweep(args.campaign, args.log, holdout=args.holdout, vary=vary, scheduler=args.scheduler)
    if args.report:
        result.write_report(args.report)
    return result
