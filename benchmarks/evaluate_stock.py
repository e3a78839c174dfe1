"""Do the intervals cover the truth where seats run out?

    python -m benchmarks.evaluate_stock [--logs 100] [--worlds cabins,parties] [--sessions 12000]

Each log is of flights at random offers, and the bandit is trained on as many earlier ones. The truth is what
each policy earns when the simulator serves it to other flights, so that its own sales empty the cabins.
"""

import argparse
from functools import cache

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measure import markdown
from offerpilot.logs import read_log
from offerpilot.offline_eval.evaluation import evaluate_holdout
from offerpilot.offline_eval.holdout import Holdout
from offerpilot.parallel import map_tasks
from offerpilot.simulation.trial import Trial
from offerpilot.simulation.worlds import WORLDS

POLICIES = ("bandit", "always:off15", "always:off45", "always:off60", "uniform")
TRUTH_SEED, FIXED_SESSIONS, BANDIT_RUNS = 10**6, 1_500_000, 5
COLUMNS = (
    "world",
    "policy",
    "true lift",
    "bias",
    "value covers",
    "difference covers",
    "lift overstated",
    "`better`",
)


def earned(population, policy, seed=0):
    """Margin a session, for a policy that does not learn. Only the logged one makes offers under cost."""
    campaign, count, terms = population.campaign, len(population), population.candidates
    margins = terms.price - terms.cost[:, None]
    wish = np.random.default_rng(seed).random(margins.shape)
    if policy.startswith("always:"):
        wish[:, 0], wish[:, campaign.offer_index(policy.removeprefix("always:"))] = 1, 2  # else the dearest
    offers = (wish if policy == "logged" else wish * (margins >= 0)).argmax(1)
    return population.sales(offers)[0] @ margins[np.arange(count), offers] / campaign.scale / count


@cache
def fixed_values(name):
    population = WORLDS[name].live(TRUTH_SEED, FIXED_SESSIONS)
    return {policy: earned(population, policy) for policy in ("logged", *POLICIES[1:])}


def bandit_value(name, model, seed, sessions):
    """Measured against a fixed offer on the same flights, which removes most of their luck."""
    leads = []
    for run in range(BANDIT_RUNS):
        trial = Trial.of(WORLDS[name], TRUTH_SEED + 1 + seed * BANDIT_RUNS + run, sessions, delay=16)
        vars(trial)["model"] = model
        leads.append(trial.judge(trial.play()).revenue - earned(trial.population, "always:off45"))
    return fixed_values(name)["always:off45"] + np.mean(leads)


def measure(task):
    name, seed, sessions = task
    world = WORLDS[name]
    history, period = (read_log(world.campaign, world.past(2 * seed + k, sessions)) for k in (0, 1))
    holdout, rows = Holdout(world.campaign, history, period), {}
    with threadpool_limits(1):
        values = fixed_values(name) | {"bandit": bandit_value(name, holdout.model, seed, sessions)}
        for policy in POLICIES:
            result, lift = evaluate_holdout(holdout, policy, seed), values[policy] - values["logged"]
            value, difference = result.estimates["doubly_robust"], result.difference
            rows[policy] = [
                lift,
                difference.value - lift,
                value.low <= values[policy] <= value.high,
                difference.low <= lift <= difference.high,
                difference.low > lift,
                result.verdict == "better",
            ]
    return rows


def summaries(args):
    for world in args.worlds.split(","):
        tasks = [(world, seed, args.sessions) for seed in range(args.first, args.first + args.logs)]
        logs = map_tasks(measure, tasks, args.scheduler, world)
        for policy in POLICIES:
            lift, bias, *shares = np.mean([log[policy] for log in logs], axis=0)
            yield [world, policy, f"{lift:.2f}", f"{bias:+.2f}", *(f"{share:.0%}" for share in shares)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first log's seed")
    parser.add_argument("--sessions", type=int, default=12_000)
    parser.add_argument("--worlds", default="cabins,parties,hourly,misjudged")
    parser.add_argument("--scheduler")
    markdown(COLUMNS, summaries(parser.parse_args()))
