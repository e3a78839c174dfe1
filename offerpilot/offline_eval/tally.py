"""The second pass: weigh frozen decisions against real outcomes, a part of the log at a time."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from offerpilot.offline_eval.estimators import Terms, accept, merged
from offerpilot.offline_eval.evidence import Examiner, Part, parts
from offerpilot.offline_eval.intervals import Sums
from offerpilot.offline_eval.study import Study
from offerpilot.parallel import map_tasks

LARGEST = 5  # purchases whose influence is reported
SAMPLE = 50_000  # sessions kept for plots


class Sample(NamedTuple):
    """Sessions spread over the period, in order."""

    position: np.ndarray
    offer: np.ndarray
    propensity: np.ndarray
    weight: np.ndarray
    conversion: np.ndarray  # the evaluator's chance of a purchase
    bought: np.ndarray
    revenue: np.ndarray  # this and the next are what the evaluator expects under the target
    units: np.ndarray


@dataclass(frozen=True)
class Tally:
    sums: dict[str, Sums]
    fixed: list[dict[str, Sums]]  # the same for each fixed offer, with the target's `lead` over it
    real_only: dict[str, Sums]  # for the replay that learns from real outcomes only, if there is one
    counts: dict[str, int]
    mix: np.ndarray  # the target's probabilities, summed over sessions
    largest: (
        np.ndarray
    )  # [LARGEST, 2]: the weightiest purchases, weighted, and what each adds to the difference
    max_weight: float
    sample: Sample


def tally(
    study: Study, target: np.ndarray | None, real_only: np.ndarray | None, seed: int, scheduler: str | None
) -> Tally:
    """`target` and `real_only` are [sessions, offers] probabilities. No target means the logged policy."""
    tasks = [
        (part, *(None if given is None else given[part.rows] for given in (target, real_only)))
        for part in parts(study.period)
    ]
    found = map_tasks(partial(_tally_part, study.examiner, seed), tasks, scheduler, "Weighing decisions")
    return Tally(
        merged([t.sums for t in found]),
        [merged(list(offer)) for offer in zip(*(t.fixed for t in found), strict=True)],
        merged([t.real_only for t in found]),
        {name: sum(t.counts[name] for t in found) for name in found[0].counts},
        np.sum([t.mix for t in found], axis=0),
        _largest(np.vstack([t.largest for t in found])),
        max(t.max_weight for t in found),
        Sample(*map(np.concatenate, zip(*(t.sample for t in found), strict=True))),
    )


def _tally_part(
    examiner: Examiner, seed: int, task: tuple[Part, np.ndarray | None, np.ndarray | None]
) -> Tally:
    part, chances, real_only = task
    seen, sessions = examiner.examine(part), examiner.describer.sessions
    terms, offers = Terms(seen, sessions), range(len(examiner.prices))
    target = terms.logged if chances is None else terms.target(chances)
    chances = np.eye(len(offers))[seen.offer] if chances is None else chances
    rng = np.random.default_rng([seed, 3, part.rows.start])
    weight, bought = target.weight, seen.revenue > 0
    accepted = accept(weight, rng)
    sums = terms.robust(target) | terms.weighted(target, accepted)
    sums["ppp"] = terms.sums(weight * seen.revenue, weight, weight * part.log.quantity)
    sums["logged_model"] = terms.sums(terms.logged.modelled, terms.ones)
    sums["overlap"] = terms.sums(weight * weight, weight, weight)
    counts = {
        "accepted": accepted > 0,
        "baseline": bought,
        "rejection_sampling": bought & (accepted > 0),
        "weighted": bought & (weight > 0),
    }
    kept = np.flatnonzero(rng.random(len(weight)) * sessions < SAMPLE)
    units = (chances[kept] * seen.rewards[kept] / examiner.prices).sum(1)
    columns = (seen.offer, seen.propensity, weight, seen.conversion, bought, target.modelled)
    return Tally(
        sums,
        [
            terms.robust(fixed) | {"lead": terms.doubly_robust(target, fixed)}
            for fixed in map(terms.fixed, offers)
        ],
        {} if real_only is None else terms.robust(terms.target(real_only)),
        {name: int(np.count_nonzero(mask)) for name, mask in counts.items()},
        chances.sum(0),
        _largest((np.column_stack([weight, terms.capped(target, 3) - 1]) * seen.revenue[:, None])[bought]),
        float(weight.max()),
        Sample._make([part.rows.start + kept, *(column[kept] for column in columns), units]),
    )


def _largest(purchases: np.ndarray) -> np.ndarray:
    return purchases[np.argsort(-purchases[:, 0], kind="stable")[:LARGEST]]
