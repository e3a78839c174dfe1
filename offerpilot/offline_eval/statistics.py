"""Weigh a policy's decisions against real outcomes, a part of the log at a time, and keep only sums."""

from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from offerpilot.offline_eval.estimators import Estimators, Scores, accept
from offerpilot.offline_eval.holdout import Holdout
from offerpilot.offline_eval.intervals import Sums, merged
from offerpilot.offline_eval.nuisance import NuisanceModels
from offerpilot.offline_eval.policies import restricted
from offerpilot.offline_eval.sessions import Sessions
from offerpilot.offline_eval.threads import side_by_side
from offerpilot.parallel import map_tasks
from offerpilot.progress import progress

PARTS_AT_ONCE = 2
LARGEST = 5  # purchases whose influence is reported
SAMPLE = 50_000  # sessions kept for plots


class Sample(NamedTuple):
    """Sessions spread over the period, in order."""

    position: np.ndarray
    shown: np.ndarray  # whether the session saw one of the campaign's offers
    weight: np.ndarray
    conversion: np.ndarray  # the evaluator's chance of a purchase
    bought: np.ndarray
    revenue: np.ndarray  # this and the next are what the evaluator expects under the policy
    units: np.ndarray
    list_price: np.ndarray


@dataclass(frozen=True)
class Statistics:
    sums: dict[str, Sums]
    fixed: list[dict[str, Sums]]  # the same for each fixed offer, with the policy's `lead` over it
    real_only: dict[str, Sums]  # for the replay that learns from real outcomes only, if there is one
    counts: dict[str, int]
    mix: np.ndarray  # the policy's probabilities and the log's offers, summed over sessions: [2, offers]
    prices: np.ndarray  # the lowest and highest that the policy asks, and the same with those really paid
    largest: np.ndarray  # the weightiest purchases: weighted revenue, and what each adds to the difference
    max_weight: float
    sample: Sample


def collect(
    holdout: Holdout,
    policy: np.ndarray | None,
    real_only: np.ndarray | None,
    seed: int,
    scheduler: str | None,
) -> Statistics:
    """`policy` and `real_only` are [sessions, offers] probabilities. No policy means the logged one."""
    work = partial(_collect_part, holdout.nuisance, seed)
    tasks = (
        (part, [None if given is None else given[part.position] for given in (policy, real_only)])
        for part in holdout.parts()
    )
    if scheduler:
        found = map_tasks(work, tasks, scheduler, "Weighing decisions")
    else:  # A few parts at a time, so that the log is not held twice.
        found = []
        with progress("Weighing decisions", len(holdout.period)) as bar:
            while few := list(islice(tasks, PARTS_AT_ONCE)):
                found += side_by_side([partial(work, task) for task in few])
                bar.update(sum(len(part) for part, _ in few))
    sample = Sample(*map(np.concatenate, zip(*(part.sample for part in found), strict=True)))
    order, prices = np.argsort(sample.position), np.array([part.prices for part in found])
    return Statistics(
        merged([part.sums for part in found]),
        [merged(list(offer)) for offer in zip(*(part.fixed for part in found), strict=True)],
        merged([part.real_only for part in found]),
        {name: sum(part.counts[name] for part in found) for name in found[0].counts},
        np.sum([part.mix for part in found], axis=0),
        np.column_stack([prices[:, :, 0].min(0), prices[:, :, 1].max(0)]),
        _largest(np.vstack([part.largest for part in found])),
        max(part.max_weight for part in found),
        Sample._make(column[order] for column in sample),
    )


def _collect_part(
    nuisance: NuisanceModels, seed: int, task: tuple[Sessions, list[np.ndarray | None]]
) -> Statistics:
    sessions, (chances, real_only) = task
    log, period, predictions = sessions.log, nuisance.featurizer.sessions, nuisance.predict(sessions)
    estimators = Estimators(sessions, predictions, period)
    logged = np.eye(len(nuisance.mix))[sessions.offer] * sessions.shown[:, None]
    policy, kept = (estimators.logged, 1.0) if chances is None else (estimators.score(chances), sessions.kept)
    chances = logged if chances is None else chances
    rng = np.random.default_rng([seed, 3, sessions.position[0]])
    weight, bought = policy.weight, log.revenue > 0
    accepted, revenue, sold = accept(weight, rng), weight * kept * log.revenue, weight * kept * log.quantity
    sums = estimators.robust(policy) | estimators.weighted(policy, accepted)
    sums |= {
        "baseline": estimators.sums(sessions.earned, estimators.logged.leverage),
        "logged_model": Sums.mean(estimators.logged.modelled),
        "ppp": estimators.sums(revenue, weight, sold),
        "floor": Sums.mean(sold * sessions.floor, d=sold),
        "weighted_revenue": Sums.mean(revenue),
        "raw_weight": Sums.mean(weight + policy.no_offer),
        "overlap": Sums.mean(weight),
    }
    counts = {
        "accepted": accepted > 0,
        "baseline": bought,
        "rejection_sampling": bought & (accepted > 0),
        "weighted": bought & (weight > 0),
        "other_offers": ~sessions.shown & (log.offer != len(nuisance.mix)),
        "cut": sessions.shown & (sessions.kept < 1),
    }
    asked = sessions.price[chances > 0]
    prices = [asked, np.append(asked, revenue[sold > 0] / sold[sold > 0])]
    influence = (policy.leverage - estimators.logged.leverage) * log.revenue + policy.shift
    units, rows = chances * estimators.units, rng.random(len(weight)) * period < SAMPLE
    sample = (
        *(sessions.position, sessions.shown, weight, sessions.at_offer(predictions.conversion), bought),
        *(np.einsum("ij,ij->i", units, sessions.price), np.einsum("ij->i", units), sessions.list_price),
    )
    return Statistics(
        sums,
        [_fixed_offer(estimators, policy, offer) for offer in range(len(nuisance.mix))],
        {} if real_only is None else estimators.robust(estimators.score(real_only)),
        {name: int(np.count_nonzero(mask)) for name, mask in counts.items()},
        np.einsum("pij->pj", [chances, logged]),
        np.array([(some.min(initial=np.inf), some.max(initial=0)) for some in prices]),
        _largest(np.column_stack([revenue, influence])[bought]),
        float(weight.max()),
        Sample._make(column[rows] for column in sample),
    )


def _fixed_offer(estimators: Estimators, policy: Scores, offer: int) -> dict[str, Sums]:
    sessions, chances = estimators.sessions, np.zeros(estimators.units.shape)
    chances[:, offer] = 1
    fixed = estimators.score(restricted(sessions.campaign, chances, sessions.allowed))
    slack = estimators.units[:, offer] * (sessions.price[:, offer] - sessions.floor)
    return estimators.robust(fixed) | {
        "lead": estimators.difference(policy, fixed),
        "slack": Sums.mean(slack),
    }


def _largest(purchases: np.ndarray) -> np.ndarray:
    return purchases[np.argsort(-purchases[:, 0], kind="stable")[:LARGEST]]
