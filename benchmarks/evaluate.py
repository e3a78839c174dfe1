"""Speed and memory of offline evaluation, beside obp and Vowpal Wabbit.

    python -m benchmarks.evaluate [estimates] [replay] [memory]

estimates  five estimates with intervals on 1M rows; both sides are handed propensities and predictions
replay     one adaptive pass over 20,000 sessions, against a predict-and-learn loop on ready-made text
memory     the peak of `offerpilot evaluate --holdout 1` with a fixed offer on 10M rows of 12 features
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measure import EXAMPLE, command, markdown, timed
from offerpilot.logs import read_log
from offerpilot.offline_eval.estimators import ESTIMATORS, Estimators, accept
from offerpilot.offline_eval.holdout import Holdout, Scale
from offerpilot.offline_eval.inference import Inference
from offerpilot.offline_eval.intervals import large_purchase, merged
from offerpilot.offline_eval.nuisance import Predictions
from offerpilot.offline_eval.replay import replay, simulate_outcomes
from offerpilot.offline_eval.sessions import parts
from offerpilot.simulation.worlds import WORLDS
from offerpilot.tables import write_table

WORLD = WORLDS["varied"]


def seconds(function, repeats=5):
    return timed(function, repeats, budget=60)[0]


def prices(campaign):
    return campaign.price_list.default.price[0] / campaign.scale


def estimates(rows=1_000_000):
    from obp import ope

    table, population = WORLD.logged(0, np.zeros(rows))
    campaign, rng = WORLD.campaign, np.random.default_rng(0)
    log = read_log(campaign, table)
    offer, revenue, propensity = log.offer, log.revenue, table["propensity"]
    rewards, target = population.units * prices(campaign), rng.dirichlet(np.ones(len(campaign.offers)), rows)

    def ours():
        sums = []
        for sessions in parts(campaign, log):
            part = slice(sessions.position[0], sessions.position[-1] + 1)
            unsupported = np.zeros(target[part].shape, bool)
            given = Predictions(
                population.conversion[part], population.units[part], propensity[part], unsupported
            )
            estimators = Estimators(sessions, given, rows)
            policy = estimators.score(target[part])
            sums.append(estimators.robust(policy) | estimators.weighted(policy, accept(policy.weight, rng)))
        inference = Inference(merged(sums), Scale(large_purchase(revenue, 0), 0, revenue.max()))
        return [inference.value(name) for name in ESTIMATORS]

    def theirs():
        inputs = {"reward": revenue, "action": offer, "pscore": propensity, "action_dist": target[:, :, None]}
        inputs["estimated_rewards_by_reg_model"] = rewards[:, :, None]
        kinds = ("ReplayMethod", "DoublyRobust", "DirectMethod", "InverseProbabilityWeighting")
        for kind in (*kinds, "SelfNormalizedInverseProbabilityWeighting"):
            getattr(ope, kind)().estimate_interval(**inputs, n_bootstrap_samples=100, random_state=0)

    mine, peer = seconds(ours), seconds(theirs, 2)
    yield (
        "Five estimates with intervals, 1M rows",
        f"{mine:.3f} s",
        f"obp: {peer:.1f} s",
        f"{peer / mine:.0f}x",
    )


def replays(sessions=20_000):
    for name in ("varied", "eight"):
        world = WORLDS[name]
        table, population = world.logged(0, np.zeros(7_000 + sessions))
        holdout = Holdout.open(world.campaign, table, sessions / len(population))
        log = holdout.period
        model, worth = holdout.model, population.quantities[-sessions:] * prices(world.campaign)
        mine = sessions / seconds(lambda: replay(model, log, simulate_outcomes(model, log, 0), 0))  # noqa: B023
        peer = sessions / seconds(vowpal_wabbit_loop(holdout, worth))
        label = f"Adaptive replay, {worth.shape[1]} offers"
        yield label, f"{mine:,.0f} sessions/s", f"Vowpal Wabbit: {peer:,.0f}", f"{mine / peer:.1f}x"


def vowpal_wabbit_loop(holdout, worth):
    import vowpalwabbit

    names, costs = holdout.campaign.features.numeric, (-worth / worth.max()).tolist()
    shared = [
        "shared |User " + " ".join(f"{name}:{value:.4f}" for name, value in zip(names, row, strict=True))
        for row in holdout.period.numeric
    ]
    actions = [f"|Action {offer}" for offer in holdout.campaign.offer_ids]
    luck = np.random.default_rng(0).random(len(shared)).tolist()

    def loop():
        learner = vowpalwabbit.Workspace("--cb_explore_adf -q UA --quiet")
        for context, cost, left in zip(shared, costs, luck, strict=True):
            lines = [context, *actions]
            chances = learner.predict(lines)
            offer = next((k for k, chance in enumerate(chances) if (left := left - chance) < 0), 0)
            lines[1 + offer] = f"0:{cost[offer]}:{chances[offer]} {actions[offer]}"
            learner.learn(lines)
        learner.finish()

    return loop


def memory(files=20, rows=500_000):
    features = [*WORLD.campaign.features.numeric, *(f"noise{i}" for i in range(7))]
    with tempfile.TemporaryDirectory() as folder:
        for index in range(files):
            table, _ = WORLD.logged(index, np.zeros(rows))
            table |= {
                name: np.random.default_rng([index, i]).random(rows) for i, name in enumerate(features[5:])
            }
            table |= {name: table[name] + index * rows for name in ("session_id", "member_id")}
            table["time"] += index * rows * np.timedelta64(10, "s")
            write_table(Path(folder, "log", f"{index}.parquet"), table)
        before, after = EXAMPLE.read_text().split("[features]")
        campaign = Path(folder, "campaign.toml")
        campaign.write_text(
            f"{before}[features]\nnumeric = {json.dumps(features)}\n{after[after.index('[log]') :]}"
        )
        took, peak = command(
            "evaluate", campaign, Path(folder, "log"), "--holdout=1", "--policy=always:off45"
        )
    yield f"Fixed offer, {files * rows:,} rows", f"{peak / 1e3:.2f} GB, {took:.0f} s", "", ""


if __name__ == "__main__":
    jobs = {"estimates": estimates, "replay": replays, "memory": memory}
    with threadpool_limits(1):
        rows = (row for part in sys.argv[1:] or jobs for row in jobs[part]())
        markdown(["Job", "offerpilot", "Peer", "Ratio"], rows)
