"""`evaluate`: what a policy would have earned on the latest part of a log."""

from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from offerpilot.campaign import CampaignSource, load_campaign
from offerpilot.logs import Log
from offerpilot.models.model import Model
from offerpilot.offline_eval import diagnostics, policies, trained
from offerpilot.offline_eval.bandit import BanditRun, predicted_revenue, run_bandit
from offerpilot.offline_eval.estimators import ESTIMATORS
from offerpilot.offline_eval.holdout import Holdout
from offerpilot.offline_eval.inference import Inference, ab_test_sessions
from offerpilot.offline_eval.intervals import ROUNDING
from offerpilot.offline_eval.options import as_holdout, as_seed
from offerpilot.offline_eval.page import estimate_rows, evaluation_page, explanation
from offerpilot.offline_eval.prices import logged_breaches, ppp_curves, ppp_estimate, unit_price
from offerpilot.offline_eval.replay import accepted_outcomes, simulate_outcomes
from offerpilot.offline_eval.sessions import count_stocks
from offerpilot.offline_eval.statistics import Statistics, collect
from offerpilot.offline_eval.summary import BestFixed, Charts, ReplaySummary, Summary
from offerpilot.offline_eval.threads import side_by_side
from offerpilot.progress import progress
from offerpilot.reports import Check, Page, Result
from offerpilot.reports.result import plain
from offerpilot.tables import Source
from offerpilot.text import number


class Evaluation(Summary, Result):
    """What `evaluate` found. Its frame has a row for each estimate."""

    def to_dict(self) -> dict[str, Any]:
        return plain({field.name: getattr(self, field.name) for field in fields(self) if field.repr})

    def rows(self) -> list[dict[str, Any]]:
        return [{"estimate": key, **vars(value), "purchases": n} for key, _, value, n in estimate_rows(self)]

    def page(self) -> Page:
        return evaluation_page(self)


def evaluate(
    campaign: CampaignSource,
    log: Source | Log,
    *,
    holdout: float | str = 0.3,
    policy: policies.PolicySource = "bandit",
    seed: int | str = 0,
    scheduler: str | None = None,
) -> Evaluation:
    """Estimate what a policy would have earned a session on the latest `holdout` share of a log.

    `policy` is "bandit", "logged", "uniform", "always:OFFER_ID", "model:MODEL_DIR", or your own
    probabilities: a mapping or frame by offer id, or an array with a column per offer. Give one row, or one
    for each row of `log`. `scheduler` is "local:N" or a Dask scheduler's address, and changes no number.

    The estimates assume that the old policy chose offers by its stated propensities or, without them, by
    the campaign's features alone, and that `policy` was built without the evaluated sessions' outcomes.
    """
    campaign, share, seed = load_campaign(campaign), as_holdout(holdout), as_seed(seed)
    model = None
    if isinstance(policy, str) and policy.startswith(policies.MODEL):
        model = trained.open_model(campaign, policy.removeprefix(policies.MODEL))
    elif isinstance(policy, str):
        policies.check_name(campaign, policy)
    split = Holdout.open(campaign, log, share, rows=not isinstance(policy, str))
    given = (model, trained.sessions_for(model, split, log)) if model else None
    with threadpool_limits(1):  # The matrices are small, and one thread always rounds alike.
        return evaluate_holdout(split, policy, seed, scheduler, given)


def evaluate_holdout(
    holdout: Holdout,
    policy: policies.PolicySource,
    seed: int = 0,
    scheduler: str | None = None,
    given: tuple[Model, Log] | None = None,
) -> Evaluation:
    """`evaluate`, on a split that policies can share. `given` is a trained model, with its own period."""
    campaign, period = holdout.campaign, holdout.period
    name = policy if isinstance(policy, str) else "custom"

    def prepare() -> tuple[Model, Log, np.ndarray] | None:
        chosen = (holdout.model, period) if name == "bandit" else given
        return chosen and (*chosen, simulate_outcomes(*chosen, seed))

    bandit = holdout.fit_beside(prepare)
    runs = _bandit_runs(holdout, *bandit, seed) if bandit else []
    wished, real_only = [run.probabilities for run in runs] or (None, None)
    if name != "logged" and not runs:
        wished = policies.wishes(holdout, policy)
    decisions, real_only = (
        None if given is None else policies.restricted(campaign, given, holdout.allowed)
        for given in (wished, real_only)
    )
    found = collect(holdout, decisions, real_only, seed, scheduler)
    unseen = [trained.unseen_check(given[0], holdout)] if given else []
    inference = Inference(found.sums, holdout.scale, holdout.nuisance.contradicted, unseen)
    cold = bool(bandit and bandit[0].trained_on == 0)
    predicted = predicted_revenue(*bandit[:2]) if bandit and not cold else None
    measured, ppp = diagnostics.diagnose(holdout, found, inference, predicted), ppp_estimate(found, inference)
    floor = campaign.pricing.floor or found.sums["floor"].value or None
    checks = [*inference.checks, diagnostics.model_check(measured.model_check)]
    # The bandit's books hold the floor whatever a noisy estimate of its PPP says.
    if not runs and ppp and floor and ppp.value < floor * (1 - ROUNDING):
        text = f"This policy's PPP, {number(ppp.value)}, is under the floor of {number(floor)}."
        checks.append(Check("Floor", False, text))
    notes = [*diagnostics.log_warnings(holdout), *_policy_warnings(holdout, found, bool(runs))]
    if cold:
        notes.append("there is no history before the evaluated period, so the bandit starts cold")
    if wished is not None and (moved := _moved(wished, holdout.allowed)):
        notes.append(
            f"{moved:.1%} of the policy's choices were ineligible or under cost, and went to other offers"
        )
    baseline = found.sums["baseline"].estimate(holdout.scale.purchase).within(*holdout.scale[1:])
    difference = inference.difference().within(
        holdout.scale.least - baseline.high, holdout.scale.most - baseline.low
    )
    verdict, test_size = inference.verdict(), ab_test_sessions(found.sums["baseline"])
    mix, logged_mix = found.mix / len(period)
    return Evaluation(
        campaign=campaign.name,
        log=holdout.source,
        policy=name,
        seed=seed,
        sessions=len(period),
        history_sessions=len(holdout.history),
        stocks=count_stocks(period),
        measure=holdout.measure,
        verdict=verdict,
        explanation=explanation(verdict, inference.obstacle, difference, holdout.measure),
        baseline=baseline,
        estimates={estimator: inference.value(estimator) for estimator in ESTIMATORS},
        difference=difference,
        ab_test_sessions=test_size,
        floor=floor,
        ppp=ppp,
        logged_ppp=unit_price(period.revenue, period.quantity),
        logged_windows_breached=logged_breaches(holdout),
        offer_mix=dict(zip(campaign.offer_ids, mix.tolist(), strict=True)),
        logged_mix=dict(zip(campaign.offer_ids, logged_mix.tolist(), strict=True)),
        no_offer_share=max(round(1 - float(mix.sum()), 9), 0.0),
        logged_no_offer_share=float((period.offer == len(campaign.offers)).mean()),
        **_fixed_offers(holdout, found, inference),
        replay=_replay_summary(holdout, found, *runs) if runs else None,
        diagnostics=measured,
        checks=checks,
        warnings=[
            *(c.text for c in checks if c.passed is False),
            *(c.text for c in unseen if c.passed is None),
            *notes,
            *diagnostics.warnings(measured),
        ],
        probabilities=decisions,
        charts=Charts(
            found.sample,
            ppp_curves(holdout, found.sample, runs[0] if runs else None),
            campaign.pricing.floor_share,
        ),
    )


def _bandit_runs(
    holdout: Holdout, model: Model, log: Log, outcomes: np.ndarray, seed: int
) -> list[BanditRun]:
    """The run that learns from every outcome, and the one that learns from real ones only."""
    run = partial(run_bandit, model, log, outcomes, seed)

    def real_only() -> BanditRun:
        propensity = np.concatenate([holdout.nuisance.propensities(part)[0] for part in holdout.runs()])
        return run(accepted_outcomes(propensity, seed))

    with progress("Replaying", len(log)) as bar:
        return side_by_side([partial(run, None, bar), real_only])


def _replay_summary(holdout: Holdout, found: Statistics, run: BanditRun, real: BanditRun) -> ReplaySummary:
    return ReplaySummary(
        run.simulated_share,
        unit_price(run.revenue, run.quantity),
        run.violations,
        Inference(found.real_only, holdout.scale).value("doubly_robust"),
        real.outcomes_learned,
    )


def _fixed_offers(holdout: Holdout, found: Statistics, policy: Inference) -> dict[str, Any]:
    names = holdout.campaign.offer_ids
    fixed = [Inference(sums, holdout.scale) for sums in found.fixed]
    values = [offer.value("doubly_robust") for offer in fixed]
    best = max(
        range(len(names)),
        key=lambda k: (min(fixed[k].sums["slack"].value, 0), not fixed[k].obstacle, values[k].value),
    )
    lead = fixed[best].paired("lead", policy)
    verdict = "inconclusive" if fixed[best].obstacle else policy.verdict(lead)
    return {
        "fixed_offers": dict(zip(names, values, strict=True)),
        "unreliable_offers": {
            n: offer.obstacle for n, offer in zip(names, fixed, strict=True) if offer.obstacle
        },
        "best_fixed": BestFixed(names[best], values[best], lead, verdict),
    }


def _moved(wished: np.ndarray, allowed: np.ndarray | None) -> float:
    """The share of a policy's choices that were ruled out while another offer could be made."""
    if allowed is None:
        return 0.0
    return float(wished[~allowed & allowed.any(1, keepdims=True)].sum() / len(wished))


def _policy_warnings(holdout: Holdout, found: Statistics, bandit: bool) -> list[str]:
    notes = []
    if other := found.counts["other_offers"]:
        notes.append(
            f"{other:,} sessions saw an offer that has since been retired or repriced; they count in the "
            "baseline, and say nothing of the present offers"
        )
    if cut := found.counts["cut"]:
        notes.append(f"{cut:,} purchases are above their cap or stock; a policy is credited up to that")
    if bandit and (
        above := np.count_nonzero(holdout.period.quantity > holdout.campaign.pricing.max_quantity)
    ):
        notes.append(f"{above:,} purchases are above max_quantity; the bandit was told max_quantity for them")
    return notes
