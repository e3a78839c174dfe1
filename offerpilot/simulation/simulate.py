"""`simulate`: train on a world's history, serve its live sessions, and compare with the oracle."""

from collections.abc import Sequence
from os import PathLike

import numpy as np
from threadpoolctl import threadpool_limits

from offerpilot.errors import InputError, suggestion
from offerpilot.logs import read_log
from offerpilot.models.bundle import load_model
from offerpilot.models.model import Model
from offerpilot.progress import progress
from offerpilot.simulation.arrivals import USUAL_RATE
from offerpilot.simulation.fitted import fitted_world
from offerpilot.simulation.results import Run, Simulation
from offerpilot.simulation.trial import Trial
from offerpilot.simulation.world import World
from offerpilot.simulation.worlds import WORLDS
from offerpilot.tables import Source

MAX_SESSIONS = 5_000_000
RATES = 0.001, 10_000
USUAL_DELAY = 50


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


def sample_log(
    world: str | World = "points", sessions: int | None = None, seed: int = 0
) -> dict[str, np.ndarray]:
    """A simulated history, as columns, to try the other commands on: 7,000 sessions, or 100 flights."""
    found = find_world(world)
    sessions = (found.history or World.history) if sessions is None else sessions
    check_counts(sessions, 1, seed=seed)
    return found.past(seed, sessions)


def simulate(
    world: str | World = "points",
    *,
    model: Model | str | PathLike[str] | None = None,
    log: Source | None = None,
    sessions: int | None = None,
    rate: float | None = None,
    delay: int | None = None,
    risks: Sequence[float] = (),
    seeds: int = 1,
    seed: int = 0,
    confirm: bool | None = None,
    floor_window: int | str | None = None,
) -> Simulation:
    """Run a built-in world, or one made from `model` and `log`, for each seed and `window_risk` in `risks`.

    Sessions come at `rate` a second, with an airline's late and silent outcomes, or else every outcome is
    reported `delay` sessions late. Given neither, a campaign that needs a clock runs at five a second, and
    any other with a delay of 50. `risks`, `confirm` and `floor_window` default to the campaign's own.
    """
    world = find_world(world, model, log)
    changes = {"confirm": confirm, "floor_window": floor_window}
    campaign = world.campaign.changed(**{key: value for key, value in changes.items() if value is not None})
    if rate is not None and delay is not None:
        raise InputError("give a rate or a delay, not both")
    needs_clock = (
        world.personal or campaign.constraints.floor_span[1] or (campaign.budget and campaign.budget.every)
    )
    if rate is None and delay is None:
        rate, delay = (USUAL_RATE, None) if needs_clock else (None, USUAL_DELAY)
    if rate is not None and not RATES[0] <= rate <= RATES[1]:
        raise InputError(f"rate must be between {RATES[0]} and {RATES[1]:,} sessions a second, not {rate:g}")
    sessions = world.sessions if sessions is None else sessions
    check_counts(sessions, campaign.constraints.window, delay=delay or 0, seed=seed)
    if seeds < 1:
        raise InputError(f"seeds must be 1 or more, not {seeds}")
    campaigns = [campaign.changed(window_risk=risk) for risk in risks] or [campaign]
    runs = []
    with progress("Simulating", seeds * len(campaigns)) as bar, threadpool_limits(1, "blas"):
        for each in range(seed, seed + seeds):
            trial = Trial.of(world, each, sessions, rate=rate, delay=delay or 0)
            for setting in campaigns:
                found = trial.judge(trial.play(setting), setting)
                runs.append(
                    Run(setting.constraints.window_risk, each, trial.oracle, found.expected_breached, found)
                )
                bar.update()
    return Simulation(campaign, world.about, sessions, delay, rate, runs)


def check_counts(sessions: int, fewest: int, **counts: int) -> None:
    if not fewest <= sessions <= MAX_SESSIONS:
        raise InputError(f"sessions must be between {fewest:,} and {MAX_SESSIONS:,}, not {sessions:,}")
    for name, value in counts.items():
        if value < 0:
            raise InputError(f"{name} must be 0 or more, not {value}")
