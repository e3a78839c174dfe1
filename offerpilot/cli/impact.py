"""`offerpilot impact`: each flag is the keyword of the same name in `offerpilot.impact`."""

import argparse
from functools import partial
from typing import Any

from offerpilot import impact
from offerpilot.cli.options import TABLE_HELP, Commands, add_command


def register(commands: Commands) -> None:
    summary = "Measure whether a change worked, by experiment or from observed data."
    parser = commands.add_parser("impact", help=summary, description=summary, suggest_on_error=True)
    methods = parser.add_subparsers(title="methods", metavar="METHOD", required=True)
    for add in (_ab, _rollout, _power, _did, _synth, _rd, _match, _uplift, _value, _sample):
        add(methods)


def _run(method: str, args: argparse.Namespace) -> Any:
    # Flags left out stay out, so the defaults stand once, in the functions.
    given = {key: value for key, value in vars(args).items() if value is not None and key != "run"}
    return getattr(impact, method)(**given)


class _Method:
    """A method's parser, with a short way to add each kind of flag."""

    def __init__(self, methods: Commands, name: str, summary: str) -> None:
        self.add = add_command(methods, name, summary, partial(_run, name)).add_argument
        self.add("--report", metavar="F.html", help="also write a page with the plots")

    def file(self) -> None:
        self.add("source", metavar="FILE", help=TABLE_HELP)

    def column(self, flag: str, help: str, required: bool = False) -> None:
        self.add(flag, metavar="C", help=help, required=required)

    def columns(self, flag: str, help: str, required: bool = False) -> None:
        self.add(flag, metavar="C,..", type=_names, action="extend", help=help, required=required)

    def number(self, flag: str, help: str, required: bool = False, kind: type = float) -> None:
        self.add(flag, metavar="X" if kind is float else "N", type=kind, help=help, required=required)

    def covariates(self, help: str) -> None:
        self.columns("--covariates", help)
        self.columns("--categorical", "covariates whose numbers are really categories")

    def arms(self) -> None:
        self.column("--group", "the arm each row was assigned to", required=True)
        self.add("--control", metavar="V", required=True, help="the control arm's value")

    def untreated(self) -> None:
        self.add("--control", metavar="V", help="the untreated value, unless it is 0, false, no or the like")

    def panel(self) -> None:
        self.file()
        self.column("--unit", "the route, market or other unit", required=True)
        self.column("--time", "the period: numbers or dates", required=True)
        self.column("--outcome", "what to measure", required=True)
        self.time_format()

    def time_format(self) -> None:
        self.add("--time-format", metavar="F", help="how dates are written, such as %%d/%%m/%%Y")

    def scores(self, what: str) -> None:
        self.add("--out", metavar="FILE", help=f"write each member's {what} as .csv or .parquet")
        self.column("--id", "the column that names members in --out (default: the row number)")

    def by(self, what: str = "the effect") -> None:
        self.add("--by", metavar="FIELD", help=f"also give {what} in each group of a field, such as tier")

    def planned_size(self) -> None:
        self.number(
            "--planned-size",
            "where always-valid intervals are tightest (default 20000, or 500 flights)",
            kind=int,
        )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _ab(methods: Commands) -> None:
    flags = _Method(methods, "ab", "A randomised test: every arm against the control.")
    flags.file()
    flags.arms()
    flags.columns(
        "--outcome", "metrics, the main one first; revenue/quantity is a ratio of sums", required=True
    )
    flags.covariates("values from before the test, to cut the noise")
    flags.column("--cluster", "what was randomised, if not the row")
    flags.columns("--strata", "groups within which rows were randomised")
    flags.number("--winsorize", "cap each outcome at this quantile, such as 0.999")
    flags.add("--split", metavar="ARM=SHARE,..", help="the planned split (default: even)")
    flags.column("--switchback", "the period column of a switchback test")
    flags.number("--washout", "periods to drop after each switch", kind=int)
    flags.time_format()
    flags.add("--sequential", action="store_true", help="intervals that hold however often you look")
    flags.planned_size()
    flags.by()


def _rollout(methods: Commands) -> None:
    flags = _Method(methods, "rollout", "What the bandit has earned over the baseline: ramp, wait or stop.")
    flags.add("source", metavar="ARCHIVE", help="the service's archive folder")
    flags.number("--floor", "the least acceptable PPP (default: the campaign's)")
    flags.number("--tolerance", "the share of revenue you would give up, such as 0.05 (default 0)")
    flags.planned_size()
    flags.by("the effect and the prices offered")
    flags.add("--horizon", metavar="90d", help="compare revenue per member for this long after a first offer")
    flags.add(
        "--spending", metavar="FILE", help="other purchases to count in it: member_id, time and revenue"
    )


def _power(methods: Commands) -> None:
    flags = _Method(methods, "power", "The size a test needs, or the least effect it can find.")
    flags.add("source", metavar="FILE", nargs="?", help="past data, in place of --rate or --mean and --sd")
    flags.column("--outcome", "the metric in FILE")
    flags.columns("--covariates", "earlier values in FILE that the analysis will adjust for")
    flags.column("--cluster", "what will be randomised in FILE, if not the row")
    flags.number("--rate", "the baseline of a yes-or-no metric")
    flags.number("--mean", "the baseline of an amount, such as revenue")
    flags.number("--sd", "its standard deviation")
    flags.number("--correlation", "between the metric and a CUPED covariate")
    flags.number("--cluster-size", "members in a cluster")
    flags.number("--icc", "the share of variance that lies between clusters")
    flags.number("--effect", "the least absolute effect worth finding")
    flags.number("--lift", "the same as a share of the baseline, such as 0.05")
    flags.number("--size", "members in both arms, to find the effect instead", kind=int)
    flags.number("--treated-share", "default 0.5")
    flags.number("--power", "default 0.8")
    flags.number("--alpha", "default 0.05; divide it by the number of comparisons")


def _did(methods: Commands) -> None:
    flags = _Method(methods, "did", "Difference-in-differences, for a change that reached some units first.")
    flags.panel()
    flags.column("--treated", "marks the rows under treatment")
    flags.column("--first-treated", "or each unit's first treated time: 0, empty or inf for never")
    flags.add("--start", metavar="T", help="when treatment began, if --treated marks whole units")
    flags.untreated()
    flags.add(
        "--method", choices=("auto", "twfe", "cs"), help="auto takes Callaway-Sant'Anna (cs) if staggered"
    )
    flags.add("--controls", choices=("never", "not-yet"), help="the units to compare with (default never)")
    flags.columns("--covariates", "what trends may depend on")


def _synth(methods: Commands) -> None:
    flags = _Method(methods, "synth", "Synthetic control, for one treated unit among many.")
    flags.panel()
    flags.add("--treated-unit", metavar="V", required=True, help="the unit that was treated")
    flags.add("--start", metavar="T", required=True, help="its first treated period")
    flags.add("--exclude", metavar="V,..", type=_names, action="extend", help="units that must not be donors")


def _rd(methods: Commands) -> None:
    flags = _Method(methods, "rd", "Regression discontinuity, for treatment given at a threshold.")
    flags.file()
    flags.column("--running", "the value that is held against the threshold", required=True)
    flags.column("--outcome", "what to measure", required=True)
    flags.number("--cutoff", "the threshold; a row exactly at it is on the treated side", required=True)
    flags.number("--bandwidth", "how far from the cutoff to fit (default: chosen from the data)")
    flags.column("--treatment", "who took up the treatment, for a fuzzy design")
    flags.untreated()
    flags.add("--treated-side", choices=("above", "below"), help="default above")
    flags.add("--kernel", choices=("triangular", "uniform", "epanechnikov"), help="default triangular")


def _match(methods: Commands) -> None:
    flags = _Method(methods, "match", "Propensity-score matching, when members chose for themselves.")
    flags.file()
    flags.column("--treatment", "who was treated", required=True)
    flags.column("--outcome", "what to measure", required=True)
    flags.covariates("what was known before treatment")
    flags.untreated()
    flags.add("--method", choices=("nearest", "caliper", "kernel", "ipw"), help="default nearest")
    flags.add(
        "--no-replacement", dest="replacement", action="store_false", help="use each control once at most"
    )
    flags.number("--caliper", "the widest pair, in standard deviations of the logit (default 0.2)")
    flags.number("--bandwidth", "the kernel's, on the score (default 0.06, less past 1,000 rows)")
    flags.column("--score", "ready-made propensity scores")
    flags.add("--scheduler", metavar="ADDRESS", help="spread a folder's files over Dask, or over local:N")
    flags.scores("score and weight")
    flags.by()


def _uplift(methods: Commands) -> None:
    flags = _Method(methods, "uplift", "Who responds to a randomised offer, with scores for targeting.")
    flags.file()
    flags.arms()
    flags.add("--treated", metavar="V", help="the treated arm, if there are several")
    flags.column("--outcome", "what to measure", required=True)
    flags.covariates("what was known before the test")
    flags.column("--score", "judge these scores instead of fitting models")
    flags.scores("uplift and decile")
    flags.number("--seed", "for the folds (default 0)", kind=int)


def _value(methods: Commands) -> None:
    flags = _Method(methods, "value", "Turn an effect on bookings into money.")
    flags.add("result", metavar="RESULT.json", nargs="?", help="another method's --json output")
    flags.add("--arm", metavar="V", help="the arm to price, if the result has several (default: the first)")
    flags.column("--outcome", "the outcome to price, likewise")
    flags.number("--effect", "or the effect on bookings per member")
    flags.number("--low", "the low end of its 95%% interval")
    flags.number("--high", "the high end")
    flags.number("--baseline", "bookings per member without the campaign (default: an ab result's control)")
    flags.number("--members", "how many the campaign reaches", required=True)
    flags.number("--margin", "earned on a booking", required=True)
    flags.number("--points", "issued on every booking")
    flags.number("--point-cost", "what a point costs you")
    flags.number("--fixed-cost", "of the whole campaign")


def _sample(methods: Commands) -> None:
    def run(args: argparse.Namespace) -> None:
        from offerpilot.tables import write_table

        write_table(args.out, impact.sample(args.name, args.size, args.seed))

    parser = add_command(
        methods, "sample", "Write simulated airline data to try a method on.", run, json=False
    )
    parser.add_argument(
        "name",
        metavar="NAME",
        help="bonus, switchback, ramp, flights, offers, purchases, routes, countries, status or loyalty",
    )
    parser.add_argument("--out", metavar="FILE", required=True, help=".csv or .parquet")
    parser.add_argument(
        "--size", metavar="N", type=int, help="members, days, sessions, flights, routes or countries"
    )
    parser.add_argument("--seed", metavar="N", type=int, default=0)
