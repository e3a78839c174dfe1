"""What retraining earns in simulation: python -m benchmarks.retraining [FIRST_SEED [SEEDS]]

The serving policy meets an airline's traffic, at five sessions a second with default settings, in spells
with a round of retraining after each. A frozen model meets the same customers, and its online layer goes on
learning. Both carry their slack from spell to spell. Revenue is a share of the oracle's.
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

FIRST_SEED, SEEDS, SPELLS, SESSIONS, RATE = 300, 10, 3, 40_000, 5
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


def campaign_run(model, trials, first_spell, retrain):
    """Each spell's revenue per session, and how many models were published and rolled back."""
    current, former, logs, served = model, None, [], 0  # `model` is as published; `current` has learned since
    revenues, (earned, log, slack), published, rolled_back = [], first_spell, 0, 0
    for spell, trial in enumerate(trials[1:], 1):
        revenues.append(earned)
        logs.append(log)
        served, current = served + SESSIONS, learned(current, log)
        if former and gate.watch(model, former[1], log).below_zero(gate.WATCH_ALPHA):
            model, current, served, rolled_back = *former[:2], former[2] + SESSIONS, rolled_back + 1
        former, verdict = None, retrain and gate.contest(model, read_logs(model.campaign, logs), served)
        if verdict and not verdict.objection:
            former, served, published = (model, verdict.live, served), 0, published + 1
            model = current = verdict.challenger
        earned, log, slack = serve(current, trial, spell, slack)
    return np.array([*revenues, earned]), published, rolled_back


def one_seed(world, seed):
    """Frozen and retrained, from the first round on and then over the whole run; and the steps taken."""
    model = Trial.of(world, seed, SESSIONS).model
    trials = [Trial.of(world, 1000 * seed + spell, SESSIONS, rate=RATE) for spell in range(SPELLS)]
    oracle, first = np.array([trial.oracle for trial in trials]), serve(model, trials[0], 0, 0.0)
    (frozen, *_), (retrained, *steps) = (campaign_run(model, trials, first, on) for on in (False, True))
    return [
        *(run[start:].sum() / oracle[start:].sum() for start in (1, 0) for run in (frozen, retrained)),
        *steps,
    ]


def report(steady, changed):
    rows = []
    for name, runs in (("Steady", steady), ("Changed", changed)):
        change, shares = runs[:, 1] / runs[:, 0] - 1, [f"{share:.3f}" for share in runs[:, :2].mean(0)]
        rows.append(
            [name, *shares, f"{change.mean():+.2%}", f"{change.min():+.2%}", *map(int, runs[:, 4:].sum(0))]
        )
    markdown(["World", "Frozen", "Retrained", "Change", "Worst seed", "Published", "Rolled back"], rows)
    for span, column in (("From the first round on", 0), ("Over the whole run", 2)):
        frozen, retrained = changed[:, column : column + 2].mean(0)
        cost, gap = ((retrained - frozen) / (best - frozen) for best in (steady[:, column].mean(), 1))
        print(f"\n{span}, it recovers {cost:.0%} of the change's cost, and {gap:.0%} of the oracle's lead.")


def main(first=FIRST_SEED, seeds=SEEDS):
    runs = []
    with threadpool_limits(1):
        for seed in range(first, first + seeds):
            runs.append([one_seed(world, seed) for world in (UNCHANGED, RESHAPED)])
            print(f"seed {seed}: {np.round(runs[-1], 4).tolist()}", file=sys.stderr)
    report(*np.array(runs).swapaxes(0, 1))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
