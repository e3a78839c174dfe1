"""The policy's promises and revenue in every world, with one set of defaults.

    python -m benchmarks.worlds [promises] [strain] [drift] [losses] [caution]

The defaults were tuned on seeds from 100 up; these are not among them.
"""

import sys
from dataclasses import replace
from statistics import fmean

import numpy as np

from benchmarks.measure import markdown
from offerpilot.policy.scoring import DRAWS, Scorer
from offerpilot.simulation.audit import audit
from offerpilot.simulation.oracle import oracle
from offerpilot.simulation.play import Bandit, play
from offerpilot.simulation.simulate import simulate, trained
from offerpilot.simulation.worlds import WORLDS

SEEDS = range(10)
SESSIONS, DELAY = 30_000, 50


def promises():
    def row(world):
        found = [simulate(world, delay=delay, seeds=len(SEEDS)).settings[0] for delay in (0, 50, 400)]
        return [
            world,
            " / ".join(f"{setting.share_of_oracle:.3f}" for setting in found),
            " / ".join(f"{setting.breached:.1%}" for setting in found),
            " / ".join(f"{setting.warm_up:,}" for setting in found),
            "yes" if min(setting.lowest_slack for setting in found) < 0 else "no",
        ]

    markdown(
        ["World", "Revenue", "Windows breached", "Longest warm-up", "Ever under the floor"], map(row, WORLDS)
    )


def strain():
    """The varied world under settings that make the window's floor harder to keep."""

    def row(setting):
        world = replace(WORLDS["varied"], campaign=WORLDS["varied"].campaign.changed(**setting))
        return [setting, f"{simulate(world, seeds=len(SEEDS)).settings[0].breached:.1%}"]

    markdown(
        ["Setting", "Windows breached"], map(row, ({"window": 50}, {"floor": 0.0172}, {"min_share": 0.25}))
    )


def drift():
    """Predicted over true conversion in the hundred sessions before the 1,000th after demand halves."""

    def ratio(seed, delay):
        population = WORLDS["slump"].live(seed, SESSIONS)
        bandit = Bandit(trained(WORLDS["slump"], seed), population, seed)
        offers, part = play(bandit, population, delay), np.arange(SESSIONS // 2 + 900, SESSIONS // 2 + 1_000)
        return np.array(bandit.conversion)[part].sum() / population.conversion[part, offers[part]].sum()

    def row(delay):
        errors = np.array([ratio(seed, delay) for seed in SEEDS]) - 1
        return [delay, f"{errors.mean():+.1%}", f"{np.abs(errors).mean():.1%}", f"{np.abs(errors).max():.1%}"]

    markdown(["Delay", "Mean error", "Mean size of error", "Worst seed"], map(row, (50, 400)))


class Informed(Bandit):
    """The policy with its draws replaced by their mean, or with its forecasts replaced by the truth."""

    def __init__(self, model, population, seed, truth):
        super().__init__(model, population, seed)
        self.population, self.truth = population, truth

    def choose(self, start, stop):
        scorer = self.agent.policy.scorer

        def forecast(design):
            chances, bands = Scorer.forecast(scorer, design)
            conversion = chances.mean(2)
            if self.truth:
                conversion = self.population.conversion[start:stop]
                bands = self.model.quantities(self.population.units[start:stop] / conversion)
            return np.repeat(conversion[:, :, None], DRAWS, 2), bands

        scorer.forecast = forecast
        return super().choose(start, stop)


def losses():
    """Where the varied world's revenue goes: each row takes away one more source of loss."""
    world = WORLDS["varied"]
    trials = [(trained(world, seed), world.live(seed, SESSIONS), seed) for seed in SEEDS]

    def share(truth, **settings):
        shares = []
        for model, population, seed in trials:
            model = replace(model, campaign=world.campaign.changed(**settings))
            player = (
                Bandit(model, population, seed) if truth is None else Informed(model, population, seed, truth)
            )
            shares.append(audit(population, play(player, population, DELAY)).revenue / oracle(population))
        return f"{fmean(shares):.3f}"

    steps = {
        "As shipped": (None, {}),
        "No Thompson draws": (False, {}),
        "True conversion and quantity": (True, {}),
        "Escrow funded by a reserve": (True, {"opening_reserve": 1e6}),
        "No usage floor": (True, {"opening_reserve": 1e6, "min_share": 0}),
    }
    rows = (
        [name, share(truth, **more), share(truth, window_risk=1, **more)]
        for name, (truth, more) in steps.items()
    )
    markdown(["Change", "window_risk 0.02", "window_risk 1"], rows)


def caution():
    found = simulate("varied", risks=[0.005, 0.02, 0.05, 0.1, 0.25, 1], seeds=len(SEEDS))
    found.figure().savefig("docs/caution.png", dpi=110)
    rows = ([s.window_risk, f"{s.share_of_oracle:.3f}", f"{s.breached:.1%}"] for s in found.settings)
    markdown(["window_risk", "Revenue", "Windows breached"], rows)


if __name__ == "__main__":
    for study in (promises, strain, drift, losses, caution):
        if study.__name__ in sys.argv[1:] or not sys.argv[1:]:
            study()
