"""Revenue against other policies, each tuned to the most revenue at the default breach rate.

    python -m benchmarks.peers [WORLD ...]

Peers are tuned for each world on seeds of their own, and all policies are scored on the same ten others.
"""

import sys
from functools import cache
from statistics import fmean

from benchmarks.measure import markdown
from benchmarks.rivals import Article, LinTS, Trial, Vowpal, safe_rule
from benchmarks.worlds import DELAY, SEEDS, SESSIONS
from offerpilot.logs import read_log
from offerpilot.models.training import no_history
from offerpilot.simulation.audit import audit
from offerpilot.simulation.oracle import oracle
from offerpilot.simulation.play import Bandit, play
from offerpilot.simulation.simulate import trained
from offerpilot.simulation.worlds import WORLDS

TUNING_SEEDS = range(100, 103)
MORE_SEEDS = range(10, 60)
LAMBDAS = (2, 0, 4, 8, 16)
MARGINS = (0.06, 0.03, 0.045, 0.075, 0.09)  # of the floor
VOWPAL = {"rate": (0.05, 0.01, 0.5), "gamma": (30, 3, 1000)}
LINTS = {"alpha": (0.1, 0.01, 0.4)}
RIVALS = {
    "Article's policy": (Article, {"margin": MARGINS, "lam": LAMBDAS, "band": (0.02, 0.005, 0.06)}),
    "Vowpal Wabbit alone": (Vowpal, {"margin": (None,), "lam": LAMBDAS, **VOWPAL}),
    "Vowpal Wabbit, guardrail": (Vowpal, {"margin": MARGINS, "lam": LAMBDAS, **VOWPAL}),
    "LinTS alone": (LinTS, {"margin": (None,), "lam": LAMBDAS, **LINTS}),
    "LinTS, guardrail": (LinTS, {"margin": MARGINS, "lam": LAMBDAS, **LINTS}),
}


@cache
def trial(name, seed):
    world = WORLDS[name]
    columns = world.campaign.log.model_copy(update={"propensity": "propensity"})
    campaign = world.campaign.model_copy(update={"log": columns})
    history = read_log(campaign, world.past(seed)) if world.history else no_history(campaign)
    population = world.live(seed, SESSIONS)
    return Trial(trained(world, seed), history, population, seed), oracle(population)


def score(world, seeds, serve):
    """Mean share of the oracle's revenue, mean breach rate, runs under the floor, runs short of a share."""
    trials = [trial(world, seed) for seed in seeds]
    audits = [(audit(each.population, serve(each)), best) for each, best in trials]
    return (
        fmean(found.revenue / best for found, best in audits),
        fmean(found.breached for found, _ in audits),
        sum(found.lowest_slack < 0 for found, _ in audits),
        sum(min(found.shares) < trials[0][0].campaign.constraints.min_share - 0.001 for found, _ in audits),
    )


def ours(each):
    return play(Bandit(each.model, each.population, each.seed), each.population, DELAY)


def serving(kind, settings):
    return lambda each: play(kind(each, **settings), each.population, DELAY)


def tune(world, kind, grid):
    """Coordinate search until nothing improves: first get under the breach rate, then earn the most."""
    limit = WORLDS[world].campaign.constraints.window_risk

    @cache
    def merit(values):
        revenue, breached, *_ = score(
            world, TUNING_SEEDS, serving(kind, dict(zip(grid, values, strict=True)))
        )
        return -max(breached, limit), revenue

    best, previous = tuple(options[0] for options in grid.values()), None
    while best != previous:
        previous = best
        for i, options in enumerate(grid.values()):
            best = max(((*best[:i], option, *best[i + 1 :]) for option in options), key=merit)
    return dict(zip(grid, best, strict=True))


def rows(world):
    policies = {
        "offerpilot": (ours, ""),
        "Safe rule": (safe_rule, ""),
        "Article's policy, floor as given": (serving(Article, {"lam": 2, "margin": 0, "band": 0.02}), ""),
    }
    for name, (kind, grid) in RIVALS.items():
        settings = tune(world, kind, grid)
        shown = ", ".join(f"{key} {value}" for key, value in settings.items() if value is not None)
        policies[name] = serving(kind, settings), shown
    for name, (serve, shown) in policies.items():
        revenue, breached, under, short = score(world, SEEDS, serve)
        yield [world, name, f"{revenue:.3f}", f"{breached:.1%}", under, short, shown]


def recheck(world):
    """Ten seeds leave a standard error of 0.005, which is too much to judge the lead over the safe rule."""
    for name, serve in (("offerpilot", ours), ("Safe rule", safe_rule)):
        revenue, breached, *_ = score(world, MORE_SEEDS, serve)
        yield [world, name, f"{revenue:.3f}", f"{breached:.1%}"]


if __name__ == "__main__":
    header = [
        "World",
        "Policy",
        "Revenue",
        "Breached",
        "Runs under the floor",
        "Runs short of a share",
        "Tuned to",
    ]
    for world in sys.argv[1:] or ["varied", "flat"]:
        markdown(header, rows(world))
        markdown(["World", f"Policy, on {len(MORE_SEEDS)} more seeds", "Revenue", "Breached"], recheck(world))
        trial.cache_clear()
