"""`evaluate`: what a policy would have earned on the latest part of a log."""

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from offerpilot.campaign import CampaignSource, load_campaign
from offerpilot.logs import Log
from offerpilot.offline_eval import diagnostics, targets
from offerpilot.offline_eval.estimators import ESTIMATORS, Reading
from offerpilot.offline_eval.evidence import parts
from offerpilot.offline_eval.findings import BestFixed, Charts, Evaluation, ReplaySummary
from offerpilot.offline_eval.intervals import Estimate
from offerpilot.offline_eval.promises import Violations, logged_breaches, unit_price
from offerpilot.offline_eval.replay import Replay, real_lessons, replay
from offerpilot.offline_eval.study import Study, check_seed
from offerpilot.offline_eval.tally import Tally, tally
from offerpilot.offline_eval.verdict import explanation, sessions_to_detect, verdict
from offerpilot.policy.risk import window_sums
from offerpilot.progress import progress
from offerpilot.tables import Source
from offerpilot.text import number

CURVE_POINTS = 600


def evaluate(
    campaign: CampaignSource,
    log: Source | Log,
    *,
    holdout: float = 0.3,
    policy: targets.PolicySource = "bandit",
    seed: int = 0,
    scheduler: str | None = None,
) -> Evaluation:
    """Estimate a policy's revenue per session on the latest `holdout` share of a log.

    `policy` is "bandit", "logged", "uniform", "always:OFFER_ID", or your own probabilities: a mapping or
    frame by offer id, or an array with a column per offer. Give one row, or one for each row of `log`.
    `scheduler` is "local:N" or a Dask scheduler's address, and does not change the numbers.
    """
    campaign = load_campaign(campaign)
    check_seed(seed)
    if isinstance(policy, str):
        targets.check_name(campaign, policy)
    study = Study.open(campaign, log, holdout, rows=not isinstance(policy, str))
    with threadpool_limits(1, "blas"):  # The matrices are small, and one thread always rounds alike.
        return judge(study, policy, seed, scheduler)


def judge(
    study: Study, policy: targets.PolicySource, seed: int = 0, scheduler: str | None = None
) -> Evaluation:
    campaign, period = study.campaign, study.period
    name = policy if isinstance(policy, str) else "custom"
    replays = _replays(study, seed) if name == "bandit" else []
    decisions, real_only = [played.probabilities for played in replays] or (None, None)
    if name not in ("bandit", "logged"):
        decisions = targets.probabilities(study, policy)
    found = tally(study, decisions, real_only, seed, scheduler)
    reading = Reading(found.sums, study.spend)
    difference = reading.difference()
    checks, ppp = diagnostics.diagnose(study, found, reading, bool(replays)), _ppp(study, found)
    return Evaluation(
        campaign=campaign.name,
        policy=name,
        sessions=len(period),
        history_sessions=len(study.history),
        verdict=verdict(reading),
        explanation=explanation(reading),
        baseline=found.sums["baseline"].estimate(study.spend).at_least(0.0),
        estimates={estimator: reading.value(estimator) for estimator in ESTIMATORS},
        difference=difference,
        ab_test_sessions=sessions_to_detect(reading, difference.value),
        floor=campaign.pricing.floor,
        ppp=ppp,
        logged_ppp=unit_price(period.revenue, period.quantity),
        logged_windows_breached=logged_breaches(campaign, period),
        offer_mix=dict(zip(campaign.offer_ids, (found.mix / len(period)).tolist(), strict=True)),
        logged_mix=dict(zip(campaign.offer_ids, study.logged_mix.tolist(), strict=True)),
        **_fixed_offers(study, found, reading),
        replay=_summary(study, found, *replays) if replays else None,
        diagnostics=checks,
        warnings=[*_campaign_warnings(study, ppp, bool(replays)), *diagnostics.warnings(checks, reading)],
        probabilities=decisions,
        charts=Charts(found.sample, _ppp_curves(study, found, replays)),
    )


def _replays(study: Study, seed: int) -> list[Replay]:
    """The replay that learns from every outcome, and the one that learns from real ones only."""
    model, examiner, propensity = study.model, study.examiner, study.period.propensity
    with progress("Replaying", len(study.period)) as bar:
        if propensity is None:
            propensity = np.concatenate([examiner.examine(part).propensity for part in parts(study.period)])
        return replay(model, study.period, seed, [None, real_lessons(propensity, seed)], bar)


def _summary(study: Study, found: Tally, first: Replay, real_only: Replay) -> ReplaySummary:
    return ReplaySummary(
        float((first.offer != study.period.offer).mean()),
        unit_price(first.revenue(study.campaign), first.quantity),
        Violations.of(study.campaign, first),
        Reading(found.real_only, study.spend).value("doubly_robust"),
        int(real_only.learned.sum()),
    )


def _fixed_offers(study: Study, found: Tally, policy: Reading) -> dict[str, Any]:
    campaign, readings = study.campaign, [Reading(sums, study.spend) for sums in found.fixed]
    values = [reading.value("doubly_robust") for reading in readings]
    allowed = [offer for offer, escrow in enumerate(campaign.escrows) if not escrow]
    best = max(allowed, key=lambda offer: values[offer].value)
    lead = readings[best].difference("lead").widened(policy.doubt)
    return {
        "fixed_offers": dict(zip(campaign.offer_ids, values, strict=True)),
        "best_fixed": BestFixed(campaign.offer_ids[best], values[best], lead),
    }


def _ppp(study: Study, found: Tally) -> Estimate | None:
    """Weighted revenue over weighted quantity. An unseen purchase could pull it toward any price on offer."""
    sums = found.sums["ppp"]
    if not sums.d:
        return None
    period, offers = study.period, np.flatnonzero(found.mix)
    sold = np.isin(period.offer, offers) & (period.quantity > 0)
    ppp, listed = sums.value, np.array(study.campaign.prices)[offers]
    moved = sums.jumps(study.spend)[1] / listed.mean()
    down, up = (sums.reach(moved * max(room, 0)) for room in (ppp - listed.min(), listed.max() - ppp))
    possible = np.concatenate([[ppp], listed, period.revenue[sold] / period.quantity[sold]])
    return Estimate(ppp, *np.clip([ppp - down, ppp + up], possible.min(), possible.max()).tolist())


def _ppp_curves(
    study: Study, found: Tally, replays: list[Replay]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    period, sample = study.period, found.sample

    def curve(revenue: np.ndarray, quantity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A long period is drawn in blocks, and then a window is at least one block.
        starts = np.arange(0, len(revenue), -(-len(revenue) // CURVE_POINTS))
        blocks = int(np.clip(study.campaign.constraints.window * len(starts) // len(period), 1, len(starts)))
        money, units = (window_sums(np.add.reduceat(x, starts), blocks) for x in (revenue, quantity))
        ends = np.arange(blocks, len(starts) + 1) * len(period) / len(starts)
        return ends, money / np.where(units > 0, units, np.nan)

    curves = {
        "log": curve(period.revenue, period.quantity),
        "policy, expected": curve(sample.revenue, sample.units),
    }
    if replays:
        curves["policy, in the replay"] = curve(replays[0].revenue(study.campaign), replays[0].quantity)
    return curves


def _campaign_warnings(study: Study, ppp: Estimate | None, bandit: bool) -> list[str]:
    pricing = study.campaign.pricing
    notes = [note[0].lower() + note[1:].rstrip(".") for note in study.period.notes]
    # The bandit's escrow holds the floor whatever a noisy estimate of its PPP says.
    if not bandit and ppp and ppp.value < (pricing.floor or 0) * (1 - 1e-9):
        notes.append(f"this policy's PPP, {number(ppp.value)}, is under the floor of {number(pricing.floor)}")
    if bandit and not len(study.history):
        notes.append("there is no history before the evaluated period, so the bandit starts cold")
    if bandit and (above := np.count_nonzero(study.period.quantity > pricing.max_quantity)):
        notes.append(f"{above:,} purchases are above max_quantity; the bandit was told max_quantity for them")
    return notes
