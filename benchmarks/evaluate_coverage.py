"""Do the intervals cover the truth? Many simulated logs, with drift and with estimated propensities.

    python -m benchmarks.evaluate_coverage [--logs 300] [--worlds varied,flat,slump] [--scheduler local:2]

Each log has 7,000 sessions of history and 3,000 to evaluate, between which demand falls. The peer is obp's
doubly robust estimator with its own cross-fitted propensity and reward models; of two reward models, the
table shows the one that did better.
"""

import argparse

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.evaluate import prices
from benchmarks.measure import markdown
from offerpilot.offline_eval.evaluation import evaluate_holdout
from offerpilot.offline_eval.holdout import Holdout
from offerpilot.parallel import map_tasks
from offerpilot.simulation.world import HISTORY
from offerpilot.simulation.worlds import WORLDS

PAST, LIVE = 7_000, 3_000
COLUMNS = (
    "world",
    "policy",
    "true lift",
    "rejection sampling covers",
    "doubly robust covers",
    "difference covers",
    "lift overstated",
    "false `better`",
    "RMSE, ours",
    "RMSE, history model",
    "RMSE, obp",
)


def trial(name, seed, policies=("bandit", "uniform", "always:off45", "old")):
    """Each policy evaluated on one log, with its true value and lift. `old` is the logging policy itself."""
    world = WORLDS[name]
    table, population = world.logged(seed, np.concatenate([np.full(PAST, HISTORY), np.arange(LIVE) / LIVE]))
    holdout = Holdout.open(world.campaign, table, LIVE / (PAST + LIVE))
    worth = population.units[PAST:] * prices(world.campaign)
    old = world.logging(population.contexts)
    found = {}
    for policy in policies:
        result = evaluate_holdout(holdout, old if policy == "old" else policy, seed)
        truth = (result.probabilities * worth).sum(1).mean()
        found[policy] = (result, truth, truth - (old[PAST:] * worth).sum(1).mean())
    return holdout, found


def history_rewards(holdout):
    """What an evaluator would expect of each offer if it trusted a model of the history."""
    model = holdout.model
    conversion, size = model.predict(model.design(model.encoder.from_log(holdout.period)))
    return conversion * size * prices(holdout.campaign)


def obp_estimator(holdout):
    from lightgbm import LGBMRegressor
    from obp.ope import DoublyRobust, PropensityScoreEstimator, RegressionModel
    from sklearn.linear_model import LogisticRegression, Ridge

    log, offers = holdout.period, len(holdout.campaign.offers)
    context, action = log.numeric.astype(float), log.offer.astype(int)
    propensity = PropensityScoreEstimator(LogisticRegression(), offers, calibration_cv=0).fit_predict(
        context, action, n_folds=3, random_state=0
    )
    trees = LGBMRegressor(objective="poisson", n_estimators=40, num_leaves=4, n_jobs=1, verbose=-1)
    rewards = [
        RegressionModel(base, offers).fit_predict(context, action, log.revenue, n_folds=3, random_state=0)
        for base in (Ridge(), trees)
    ]
    return lambda chances: [
        DoublyRobust().estimate_policy_value(log.revenue, action, chances[:, :, None].copy(), q, propensity)
        for q in rewards
    ]


def measure(task):
    """[policies, measures] for one log."""
    with threadpool_limits(1):
        holdout, found = trial(*task)
        history, obp = history_rewards(holdout), obp_estimator(holdout)
    rows = {}
    for policy, (result, truth, lift) in found.items():
        sampled, robust = result.estimates["rejection_sampling"], result.estimates["doubly_robust"]
        values = [robust.value, (result.probabilities * history).sum(1).mean(), *obp(result.probabilities)]
        rows[policy] = [
            lift,
            sampled.low <= truth <= sampled.high,
            robust.low <= truth <= robust.high,
            result.difference.low <= lift <= result.difference.high,
            result.difference.low > lift,
            result.verdict == "better" and lift <= 1e-9,
            *((value - truth) ** 2 for value in values),
        ]
    return rows


def summaries(trials):
    for world, logs in trials.items():
        for policy in logs[0]:
            lift, *shares, ours, history, ridge, trees = np.mean([log[policy] for log in logs], axis=0)
            errors = [f"{error**0.5:.2f}" for error in (ours, history, min(ridge, trees))]
            yield [world, policy, f"{lift:.2f}", *(f"{share:.1%}" for share in shares), *errors]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=300)
    parser.add_argument("--worlds", default="varied,flat,slump")
    parser.add_argument("--scheduler")
    args = parser.parse_args()
    tasks = {world: [(world, seed) for seed in range(args.logs)] for world in args.worlds.split(",")}
    trials = {world: map_tasks(measure, todo, args.scheduler, world) for world, todo in tasks.items()}
    markdown(COLUMNS, summaries(trials))
