"""`sweep`: replay the bandit under other constraints, and say which setting to choose."""

import math
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, fields, replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

from offerpilot.campaign import Campaign, CampaignSource, load_campaign
from offerpilot.logs import Log
from offerpilot.models.model import Model
from offerpilot.offline_eval.bandit import run_bandit
from offerpilot.offline_eval.diagnostics import log_warnings
from offerpilot.offline_eval.estimators import Estimators, Scores
from offerpilot.offline_eval.holdout import Holdout
from offerpilot.offline_eval.inference import Inference
from offerpilot.offline_eval.intervals import ALPHA, Estimate, Sums, merged
from offerpilot.offline_eval.options import as_holdout
from offerpilot.offline_eval.policies import restricted
from offerpilot.offline_eval.replay import simulate_outcomes
from offerpilot.offline_eval.sessions import count_stocks
from offerpilot.offline_eval.sweep_page import sweep_page
from offerpilot.offline_eval.sweep_settings import CURRENT, plan
from offerpilot.offline_eval.sweep_summary import Setting, SweepSummary
from offerpilot.offline_eval.threads import side_by_side
from offerpilot.offline_eval.violations import Violations
from offerpilot.parallel import cluster, map_tasks
from offerpilot.progress import progress
from offerpilot.reports import Page, Result
from offerpilot.reports.result import plain
from offerpilot.tables import Source

# A short replay's luck matters more, so each setting gets seeds until it has this many sessions.
SEEDED_SESSIONS, MAX_SEEDS = 15_000, 5
CURRENT_SEEDS = 3  # at least, to measure that luck

Task = tuple[Campaign, list[int]]  # a setting and its seeds


class Sweep(SweepSummary, Result):
    """What `sweep` found. Its frame has a row for each setting."""

    def to_dict(self) -> dict[str, Any]:
        return plain({field.name: getattr(self, field.name) for field in fields(self) if field.repr})

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for setting in self.settings:
            row = {key: x for key, x in vars(setting).items() if isinstance(x, str | int | float | None)}
            for key, x in ((key, x) for key, x in vars(setting).items() if isinstance(x, Estimate)):
                row |= {key: x.value, f"{key}_low": x.low, f"{key}_high": x.high}
            rows.append(row)
        return rows

    def page(self) -> Page:
        return sweep_page(self)


def sweep(
    campaign: CampaignSource,
    log: Source | Log,
    *,
    holdout: float | str = 0.3,
    vary: Mapping[str, Any] | None = None,
    scheduler: str | None = None,
) -> Sweep:
    """Replay the campaign as written, then with one thing changed at a time, and compare each with it.

    `vary` gives the values to try for any of floor, floor_share, floor_window, window, min_share and
    window_risk; by default they lie around the campaign's own. Its `seed` lists the seeds that every
    setting is replayed with. The choice is the current setting, unless one that keeps its limits earns
    more beyond chance, allowing for the number tried. The assumptions are those of `evaluate`.
    """
    campaign, share = load_campaign(campaign), as_holdout(holdout)
    settings, seeds, skipped = plan(campaign, vary)
    split = Holdout.open(campaign, log, share)
    period = split.period
    seeds = seeds or list(range(min(-(-SEEDED_SESSIONS // len(period)), MAX_SEEDS)))
    spare = range(max(seeds) + 1, max(seeds) + 1 + CURRENT_SEEDS - len(seeds))
    tasks = [(campaign, [*seeds, *spare]), *((other, seeds) for other in list(settings.values())[1:])]
    with threadpool_limits(1), cluster(scheduler) as address:
        model, nuisance = split.fit_beside(lambda: split.model), split.nuisance
        with progress("Examining the log"):
            parts = [Estimators(part, nuisance.predict(part), len(period)) for part in split.parts()]
            every = tasks[0][1]
            outcomes = side_by_side([partial(simulate_outcomes, model, period, seed) for seed in every])
        bench = _Bench(model, period, dict(zip(every, outcomes, strict=True)), split.allowed, parts)
        with progress("Replaying the current setting"):
            current, scores = bench.replay(tasks[0])
        others = _each(partial(_compare, bench, scores), tasks[1:], address)
    replays = [current, *others]
    spread = _seed_spread(replays)
    found = [
        _setting(label, *task, replay, current, split, spread, ALPHA / max(len(others), 1))
        for label, task, replay in zip(settings, tasks, replays, strict=True)
    ]
    better = [setting for setting in found if setting.against_current == "better" and setting.within_limits]
    checks = Inference(current.sums, split.scale, nuisance.contradicted).checks
    notes = [*log_warnings(split), *(f"{label} was left out: {why}" for label, why in skipped.items())]
    if nuisance.estimated:
        notes.append("propensities are estimated from the features")
    return Sweep(
        campaign=campaign.name,
        log=split.source,
        sessions=len(period),
        history_sessions=len(split.history),
        stocks=count_stocks(period),
        measure=split.measure,
        baseline=float(sum(part.sessions.earned.sum() for part in parts) / len(period)),
        choice=max(better, key=lambda setting: setting.gain.low).setting if better else CURRENT,
        seed_spread=spread,
        settings=found,
        skipped=skipped,
        checks=checks,
        warnings=[*(check.text for check in checks if not check.passed), *notes],
    )


class _Replays(NamedTuple):
    """One setting, over its seeds."""

    sums: dict[str, Sums]
    values: list[float]  # the modelled value of each seed's decisions
    mix: list[float]
    ppp: float | None
    simulated_share: float
    violations: Violations


@dataclass(frozen=True)
class _Bench:
    """What all settings share."""

    model: Model
    period: Log
    outcomes: dict[int, np.ndarray]  # by seed, so that every setting meets the same simulated customers
    allowed: np.ndarray | None
    parts: list[Estimators]

    def replay(self, task: Task, against: list[Scores] | None = None) -> tuple[_Replays, list[Scores]]:
        """The seeds are pooled into one policy, which is compared with `against` or else with itself."""
        campaign, seeds = task
        model = replace(self.model, campaign=campaign)
        jobs = [partial(run_bandit, model, self.period, self.outcomes[seed], seed) for seed in seeds]
        runs = [job() for job in jobs] if against else side_by_side(jobs)  # Other settings run side by side.
        decisions = [restricted(campaign, run.probabilities, self.allowed) for run in runs]
        pooled = sum(decisions[1:], decisions[0]) / len(seeds)
        scores = [part.score(pooled[part.sessions.position]) for part in self.parts]
        sums = [
            part.robust(own) | {"gain": part.difference(own, other)}
            for part, own, other in zip(self.parts, scores, against or scores, strict=True)
        ]
        values = [
            sum(part.score(chances[part.sessions.position]).modelled.sum() for part in self.parts)
            / len(pooled)
            for chances in (decisions if len(seeds) > 1 else [])
        ]
        sold = sum(run.quantity.sum() for run in runs)
        return _Replays(
            merged(sums),
            values,
            pooled.mean(0).tolist(),
            float(sum(run.revenue.sum() for run in runs) / sold) if sold else None,
            fmean(run.simulated_share for run in runs),
            Violations(*map(sum, zip(*(astuple(run.violations) for run in runs), strict=True))),
        ), scores


def _compare(bench: _Bench, current: list[Scores], task: Task) -> _Replays:
    return bench.replay(task, current)[0]


def _each(work: Callable[[Task], _Replays], tasks: list[Task], scheduler: str | None) -> list[_Replays]:
    if scheduler:
        return map_tasks(work, tasks, scheduler, "Settings")
    with progress("Settings", len(tasks)) as bar:

        def counted(task: Task) -> _Replays:
            replays = work(task)
            bar.update()
            return replays

        return side_by_side([partial(counted, task) for task in tasks])


def _seed_spread(replays: list[_Replays]) -> float:
    """The sd of a setting's value from seed to seed, taken to be the same for all."""
    repeated = [replay.values for replay in replays if replay.values]
    squares = sum(np.var(values) * len(values) for values in repeated)
    return math.sqrt(squares / sum(len(values) - 1 for values in repeated))


def _setting(
    label: str,
    campaign: Campaign,
    seeds: list[int],
    replays: _Replays,
    current: _Replays,
    split: Holdout,
    spread: float,
    alpha: float,
) -> Setting:
    own, base = (Inference(r.sums, split.scale, split.nuisance.contradicted) for r in (replays, current))
    gain = Estimate(0.0, 0.0, 0.0)
    if replays is not current:
        paired = own.paired("gain", base, alpha)
        luck = ndtri(1 - alpha / 2) * spread * math.sqrt(1 / len(seeds) + 1 / len(current.values))
        down, up = (math.hypot(bound - paired.value, luck) for bound in (paired.low, paired.high))
        gain = Estimate(paired.value, paired.value - down, paired.value + up).within(*split.scale.differences)
    rules, broken = campaign.constraints, replays.violations
    breached = broken.realised / (broken.windows or 1)
    return Setting(
        setting=label,
        floor=campaign.pricing.floor,
        floor_share=campaign.pricing.floor_share,
        window=rules.window,
        min_share=rules.min_share,
        window_risk=rules.window_risk,
        seeds=seeds,
        revenue=own.value("doubly_robust"),
        difference=own.difference(),
        verdict=own.verdict(),
        gain=gain,
        modelled_gain=replays.sums["model_conditional"].value - current.sums["model_conditional"].value,
        against_current="inconclusive" if base.obstacle else own.verdict(gain),
        ppp=replays.ppp,
        offer_mix=dict(zip(campaign.offer_ids, replays.mix, strict=True)),
        simulated_share=replays.simulated_share,
        violations=broken,
        breached=breached,
        within_limits=not broken.campaign and breached <= rules.window_risk,
    )
