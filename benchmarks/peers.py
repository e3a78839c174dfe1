"""Revenue against other policies, each tuned to the most revenue at the default breach rate.

    python -m benchmarks.peers [WORLD ...]

Peers are tuned for each world on seeds of their own, and all policies are scored on the same ten others.
"""

import sys
from functools import cache, partial
from itertools import chain
from statistics import fmean

from threadpoolctl import threadpool_limits

from benchmarks.measure import markdown
from benchmarks.rivals import BetaGuardrail, Briefing, LinTS, Vowpal, play
from benchmarks.worlds import SEEDS, SESSIONS, safe_rule, served
from offerpilot.logs import read_log
from offerpilot.simulation.trial import Trial
from offerpilot.simulation.worlds import WORLDS

RATE = 5
TUNING_SEEDS = range(100, 102)
LAMBDAS = (2, 0, 4, 8, 16)
MARGINS = (0.06, 0.03, 0.045, 0.075, 0.09)  # of the floor
VOWPAL = {"rate": (0.05, 0.01, 0.5), "gamma": (30, 3, 1000)}
LINTS = {"alpha": (0.1, 0.01, 0.4)}
RIVALS = {
    "Beta draws behind a guardrail": (
        BetaGuardrail,
        {"margin": MARGINS, "lam": LAMBDAS, "band": (0.02, 0.005, 0.06)},
    ),
    "Vowpal Wabbit alone": (Vowpal, {"margin": (None,), "lam": LAMBDAS, **VOWPAL}),
    "Vowpal Wabbit, guardrail": (Vowpal, {"margin": MARGINS, "lam": LAMBDAS, **VOWPAL}),
    "LinTS alone": (LinTS, {"margin": (None,), "lam": LAMBDAS, **LINTS}),
    "LinTS, guardrail": (LinTS, {"margin": MARGINS, "lam": LAMBDAS, **LINTS}),
}


@cache
def trial(name, seed):
    world, each = WORLDS[name], Trial.of(WORLDS[name], seed, SESSIONS[RATE], rate=RATE)
    columns = world.campaign.log.model_copy(update={"propensity": "propensity"})
    return each, Briefing(each, read_log(world.campaign.changed(log=columns), world.past(seed)))


def score(world, seeds, serve):
    """Mean share of the oracle's revenue, mean breach rate, and the runs that were ever under the floor."""
    audits = [(serve(*trial(world, seed)), trial(world, seed)[0].oracle) for seed in seeds]
    return (
        fmean(found.revenue / best for found, best in audits),
        fmean(found.breached for found, _ in audits),
        sum(found.lowest_slack < 0 for found, _ in audits),
    )


def serving(kind, settings):
    return lambda each, briefing: each.judge(each.run_of(play(kind(briefing, **settings), each.population)))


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
        "offerpilot": (lambda each, _: served(each), ""),
        "Safe rule": (lambda each, _: each.judge(each.run_of(safe_rule(each))), ""),
    }
    for name, (serve, shown) in chain(policies.items(), map(partial(tuned, world), RIVALS)):
        revenue, breached, under = score(world, SEEDS, serve)
        yield [world, name, f"{revenue:.3f}", f"{breached:.1%}", under, shown]


def tuned(world, name):
    settings = tune(world, *RIVALS[name])
    shown = ", ".join(f"{key} {value}" for key, value in settings.items() if value is not None)
    return name, (serving(RIVALS[name][0], settings), shown)


if __name__ == "__main__":
    threadpool_limits(1)
    for world in sys.argv[1:] or ["varied", "flat"]:
        markdown(
            ["World", "Policy", "Of the oracle", "Breached", "Runs under the floor", "Tuned to"], rows(world)
        )
        trial.cache_clear()
