"""`simulate`: train on a world's history, serve its live sessions, and compare with the oracle."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

import numpy as np
from threadpoolctl import threadpool_limits

from offerpilot.errors import InputError, suggestion
from offerpilot.logs import read_log
from offerpilot.models.bundle import load_model
from offerpilot.models.fitting import fit
from offerpilot.models.model import Model
from offerpilot.models.training import no_history
from offerpilot.progress import progress
from offerpilot.simulation.audit import audit, breach_rate
from offerpilot.simulation.fitted import fitted_world
from offerpilot.simulation.oracle import oracle
from offerpilot.simulation.play import Bandit, play
from offerpilot.simulation.results import Run, Simulation
from offerpilot.simulation.world import World
from offerpilot.simulation.worlds import WORLDS
from offerpilot.tables import Source

MAX_SESSIONS = 5_000_000


def find_world(
    world: str | World = "points", model: Model | str | PathLike[str] | None = None, log: Source | None = None
) -> World:
    if model is not None and log is not None:
        model = model if isinstance(model, Model) else load_model(model)
        return fitted_world(model, read_log(model.campaign, log))
    if model is not None or log is not None:
        raise InputError("a world of your own needs both the model and the log")
    if isinstance(world, str) and world not in WORLDS:
        raise InputError(f"unknown world {world!r}{suggestion(world, WORLDS)}; there are {', '.join(WORLDS)}")
    return WORLDS[world] if isinstance(world, str) else world


def sample_log(world: str | World = "points", sessions: int = 7_000, seed: int = 0) -> dict[str, np.ndarray]:
    """A simulated history, as columns, to try the other commands on."""
    check_counts(sessions, 1, seed=seed)
    return find_world(world).past(seed, sessions)


def trained(world: World, seed: int) -> Model:
    """The policy never sees the truth, only a history drawn from it."""
    campaign = world.campaign
    return fit(campaign, read_log(campaign, world.past(seed)) if world.history else no_history(campaign))


def simulate(
    world: str | World = "points",
    *,
    model: Model | str | PathLike[str] | None = None,
    log: Source | None = None,
    sessions: int = 30_000,
    delay: int = 50,
    risks: Sequence[float] = (),
    seeds: int = 1,
    seed: int = 0,
) -> Simulation:
    """Run a built-in world, or one made from `model` and `log`, for each seed and `window_risk` in `risks`.

    Outcomes are reported `delay` sessions late. Without `risks`, the campaign's own setting is used.
    """
    world = find_world(world, model, log)
    check_counts(sessions, world.campaign.constraints.window, delay=delay, seed=seed)
    if seeds < 1:
        raise InputError(f"seeds must be 1 or more, not {seeds}")
    campaigns = [world.campaign.changed(window_risk=risk) for risk in risks] or [world.campaign]
    runs = []
    with progress("Simulating", seeds * len(campaigns)) as bar, threadpool_limits(1, "blas"):
        for each in range(seed, seed + seeds):
            fitted, population = trained(world, each), world.live(each, sessions)
            best = oracle(population)
            for campaign in campaigns:
                bandit = Bandit(replace(fitted, campaign=campaign), population, each)
                offers, rules = play(bandit, population, delay), campaign.constraints
                expected = breach_rate(np.array(bandit.expected), rules.window)
                runs.append(Run(rules.window_risk, each, best, expected, audit(population, offers)))
                bar.update()
    return Simulation(world.campaign, world.about, sessions, delay, runs)


def check_counts(sessions: int, fewest: int, **counts: int) -> None:
    if not fewest <= sessions <= MAX_SESSIONS:
        raise InputError(f"sessions must be between {fewest:,} and {MAX_SESSIONS:,}, not {sessions:,}")
    for name, value in counts.items():
        if value < 0:
            raise InputError(f"{name} must be 0 or more, not {value}")
