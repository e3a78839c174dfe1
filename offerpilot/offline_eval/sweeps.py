"""`sweep`: replay the bandit under other constraints and seeds, to see how much they matter."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, replace
from functools import partial
from textwrap import fill
from typing import Any

from threadpoolctl import threadpool_limits

from offerpilot.campaign import Campaign, CampaignSource, load_campaign
from offerpilot.errors import InputError, suggestion
from offerpilot.logs import Log
from offerpilot.models.model import Model
from offerpilot.offline_eval.estimators import Reading, Terms, merged
from offerpilot.offline_eval.evidence import Evidence, parts
from offerpilot.offline_eval.findings import WIDTH, Rows
from offerpilot.offline_eval.intervals import Estimate
from offerpilot.offline_eval.promises import Violations, unit_price
from offerpilot.offline_eval.replay import replay
from offerpilot.offline_eval.study import Study, check_seed
from offerpilot.offline_eval.verdict import verdict
from offerpilot.parallel import map_tasks
from offerpilot.progress import progress
from offerpilot.reports import Page, Result
from offerpilot.tables import Source
from offerpilot.text import cell, format_table, number

KNOBS = ("floor", "window", "min_share", "window_risk", "seed")
MIN_SETTINGS = 13
MAX_SETTINGS = 1_000

Setting = tuple[str, Campaign, int]  # a label, the campaign and the seed


@dataclass(frozen=True)
class Run:
    setting: str  # what differs from the campaign file
    floor: float | None
    window: int
    min_share: float
    window_risk: float
    seed: int
    revenue: Estimate  # doubly robust, per session
    difference: Estimate  # from the baseline
    verdict: str
    ppp: float | None  # in the replay
    offer_mix: dict[str, float]
    simulated_share: float
    violations: Violations


@dataclass(frozen=True)
class Sweep(Result):
    campaign: str
    sessions: int
    baseline: float
    settings: list[Run]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def page(self) -> Page:
        """Write one self-contained HTML page."""
        from offerpilot.offline_eval.pages import sweep_page  # Plotting is slow to import.

        return sweep_page(self)

    def tables(self) -> list[tuple[str, str, Rows]]:
        """A heading, a note and rows for each table."""
        revenue: Rows = [["Setting", "revenue", "low", "high", "verdict"]]
        violations: Rows = [["Setting", "PPP", "windows", "expected", "realised", "campaign", "share"]]
        for run in self.settings:
            revenue.append([run.setting, *astuple(run.revenue), run.verdict])
            violations.append([run.setting, run.ppp, *astuple(run.violations)])
        about_revenue = (
            f"The bandit's doubly robust revenue per session on the latest {self.sessions:,} sessions of "
            f"{cell(self.campaign)}, which earned {number(self.baseline)} as logged."
        )
        about_violations = (
            "In the replay, with its partly simulated outcomes: windows under the floor, as expected and as "
            "realised; sessions with the whole campaign under it; windows with an offer short of its share."
        )
        return [("Revenue", about_revenue, revenue), ("Violations", about_violations, violations)]

    def __str__(self) -> str:
        return "\n\n".join(f"{fill(note, WIDTH)}\n\n{format_table(rows)}" for _, note, rows in self.tables())


def sweep(
    campaign: CampaignSource,
    log: Source | Log,
    *,
    holdout: float = 0.3,
    vary: Mapping[str, Sequence[float]] | None = None,
    scheduler: str | None = None,
) -> Sweep:
    """Replay the campaign as written, then with one thing changed at a time.

    `vary` gives the values to try for any of floor, window, min_share, window_risk and seed. Without it,
    13 or more settings are chosen around the campaign's own.
    """
    campaign = load_campaign(campaign)
    settings = _chosen(campaign, vary) if vary else _usual(campaign)
    study = Study.open(campaign, log, holdout)
    with threadpool_limits(1, "blas"):
        model, examiner = study.model, study.examiner
        with progress("Examining the log"):
            evidence = [(part.rows, examiner.examine(part)) for part in parts(study.period)]
        runs = map_tasks(
            partial(_run, model, study.period, evidence, study.spend), settings, scheduler, "Settings"
        )
    return Sweep(campaign.name, len(study.period), float(study.period.revenue.mean()), runs)


def _setting(campaign: Campaign, knob: str, value: float) -> Setting:
    if knob == "seed":
        check_seed(value)
        return f"seed {int(value)}", campaign, int(value)
    return f"{knob} {value:g}", campaign.changed(**{knob: value}), 0


def _chosen(campaign: Campaign, vary: Mapping[str, Sequence[float]]) -> list[Setting]:
    for knob in vary:
        if knob not in KNOBS:
            raise InputError(f"cannot vary {knob!r}{suggestion(knob, KNOBS)}; choose from {', '.join(KNOBS)}")
    if (count := sum(map(len, vary.values()))) > MAX_SETTINGS:
        raise InputError(f"{count:,} settings is more than the limit of {MAX_SETTINGS:,}")
    changed = [_setting(campaign, knob, value) for knob, values in vary.items() for value in values]
    return [("as written", campaign, 0), *changed]


def _usual(campaign: Campaign) -> list[Setting]:
    rules, floor = campaign.constraints, campaign.pricing.floor
    step = (max(campaign.prices) - min(campaign.prices)) / 12
    vary: dict[str, list[float]] = {
        "floor": [float(f"{floor + k * step:.6g}") for k in (-2, -1, 1, 2)] if floor else [],
        "window": [max(rules.window // 2, 1), rules.window * 2],
        "min_share": [round(rules.min_share * k, 9) for k in (0.5, 1.5)],
        "window_risk": [0.005, 0.02, 0.1, 1.0] if floor else [],
    }
    settings = [("as written", campaign, 0)]
    for knob, value in ((knob, value) for knob, values in vary.items() for value in values):
        with suppress(InputError):  # A neighbour of a valid campaign may be impossible.
            setting = _setting(campaign, knob, value)
            if all(setting[1].model_dump() != other.model_dump() for _, other, _ in settings):
                settings.append(setting)
    seeds = range(1, max(3, MIN_SETTINGS - len(settings)) + 1)
    return settings + [_setting(campaign, "seed", seed) for seed in seeds]


def _run(
    model: Model, period: Log, evidence: list[tuple[slice, Evidence]], spend: float, setting: Setting
) -> Run:
    label, campaign, seed = setting
    [played] = replay(replace(model, campaign=campaign), period, seed)
    sums = []
    for rows, seen in evidence:
        terms = Terms(seen, len(period))
        sums.append(terms.robust(terms.target(played.probabilities[rows])))
    reading, rules = Reading(merged(sums), spend), campaign.constraints
    return Run(
        label,
        campaign.pricing.floor,
        rules.window,
        rules.min_share,
        rules.window_risk,
        seed,
        reading.value("doubly_robust"),
        reading.difference(),
        verdict(reading),
        unit_price(played.revenue(campaign), played.quantity),
        dict(zip(campaign.offer_ids, played.probabilities.mean(0).tolist(), strict=True)),
        float((played.offer != period.offer).mean()),
        Violations.of(campaign, played),
    )
