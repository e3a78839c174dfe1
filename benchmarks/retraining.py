"""What retraining earns in simulation: python -m benchmarks.retraining [FIRST_SEED [SEEDS]]

The serving policy meets an airline's traffic, at five sessions a second with default settings, in spells
with a round of retraining after each. A frozen model meets the same customers, and its online layer goes on
learning. Both carry their slack from spell to spell. Revenue is a share of the oracle's, over all spells.
"""

import sys
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measure import markdown
from offerpilot.logs import read_log, read_logs
from offerpilot.models.history import History
from offerpilot.policy.playback import play
from offerpilot.retraining import gate
from offerpilot.retraining.scoring import forecast
from offerpilot.simulation.drift import RESHAPED, UNCHANGED
from offerpilot.simulation.trial import Trial

FIRST_SEED, SEEDS, SPELLS, SESSIONS, RATE = 100, 10, 5, 20_000, 5
START = 2e9  # later than any history


def serve(model, trial, spell, slack):
    """A spell's revenue, the log that it leaves, and the slack after it."""
    campaign, population = trial.world.campaign, trial.population
    log = read_log(campaign, population.table(np.zeros(SESSIONS, int)))
    serving = replace(model, campaign=campaign.changed(opening_reserve=max(slack, 0)))
    rows = model.encoder.from_log(log)
    played = play(serving, rows, population.candidates, population.quantities, trial.traffic, seed=trial.seed)
    run, time = played.run, START + spell * SESSIONS + np.arange(SESSIONS)
    log = replace(
        log, offer=run.offer, quantity=run.kept, revenue=run.kept * run.price / campaign.scale, time=time
    )
    return trial.judge(played).revenue, log, slack + run.kept @ run.over_floor / campaign.scale


def learned(model, log):
    return forecast(model, History.of(model.campaign, model.encoder, log)).learned


def campaign_run(model, trials, retrain):
    """Revenue per session, and how many models were published and rolled back."""
    current, former, logs, served = model, None, [], 0  # `model` is as published; `current` has learned since
    revenue, slack, published, rolled_back = 0.0, 0.0, 0, 0
    for spell, trial in enumerate(trials):
        earned, log, slack = serve(current, trial, spell, slack)
        revenue, served, current = revenue + earned, served + SESSIONS, learned(current, log)
        logs.append(log)
        if not retrain or spell == len(trials) - 1:
            continue
        if former and gate.watch(model, former[1], log).below_zero(gate.WATCH_ALPHA):
            model, current, served, rolled_back = *former[:2], former[2] + SESSIONS, rolled_back + 1
        former, verdict = None, gate.contest(model, read_logs(model.campaign, logs), served)
        if not verdict.objection:
            former, served, published = (model, verdict.live, served), 0, published + 1
            model = current = verdict.challenger
    return revenue / len(trials), published, rolled_back


def one_seed(world, seed):
    model = Trial.of(world, seed, SESSIONS).model
    trials = [Trial.of(world, 1000 * seed + spell, SESSIONS, rate=RATE) for spell in range(SPELLS)]
    oracle = np.mean([trial.oracle for trial in trials])
    (frozen, *_), (retrained, *steps) = (campaign_run(model, trials, retrain) for retrain in (False, True))
    return frozen / oracle, retrained / oracle, *steps


def main(first=FIRST_SEED, seeds=SEEDS):
    runs = []
    with threadpool_limits(1):
        for seed in range(first, first + seeds):
            runs.append([one_seed(world, seed) for world in (UNCHANGED, RESHAPED)])
            print(f"seed {seed}: {np.round(runs[-1], 4).tolist()}", file=sys.stderr)
    steady, changed = np.array(runs).swapaxes(0, 1)
    rows = [
        [
            name,
            *(f"{v:.3f}" for v in runs[:, :2].mean(0)),
            f"{change.mean():+.2%}",
            f"{change.min():+.2%}",
            *runs[:, 2:].sum(0).astype(int),
        ]
        for name, runs in (("Steady", steady), ("Changed", changed))
        for change in [runs[:, 1] / runs[:, 0] - 1]
    ]
    markdown(["World", "Frozen", "Retrained", "Change", "Worst seed", "Published", "Rolled back"], rows)
    frozen, retrained = changed[:, :2].mean(0)
    for name, reference in (
        ("the change costs", steady[:, 0].mean()),
        ("a frozen model lacks of the oracle", 1),
    ):
        print(f"\nRetraining recovers {(retrained - frozen) / (reference - frozen):.0%} of what {name}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
