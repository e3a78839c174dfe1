"""How often the gate publishes a damaged challenger: python -m benchmarks.retraining_gate [FIRST_SEED]

Each of ten seeds gives two tries: in a steady world, and in one that has changed, where an intact
challenger should be published. Offers are drawn uniformly. The broken feature takes turns among all five.
"""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measure import markdown
from offerpilot.logs import read_log
from offerpilot.models.fitting import fit
from offerpilot.retraining import gate
from offerpilot.simulation.drift import RESHAPED, UNCHANGED

FIRST_SEED, SEEDS, SESSIONS, CUT = 100, 10, 30_000, 21_000


def shuffled_outcomes(log, rng, column):
    return replace(log, quantity=rng.permutation(log.quantity))


def broken(change):
    def damage(log, rng, column):
        numeric = log.numeric.copy()
        numeric[:, column] = change(numeric[:, column], rng)
        return replace(log, numeric=numeric)

    return damage


MISSING = broken(lambda values, rng: np.nan)
# Each harms only what the challenger is trained on, or else the whole archive, held-out sessions too.
DAMAGE = {
    "None": (lambda log, rng, column: log, False),
    "Outcomes shuffled": (shuffled_outcomes, False),
    "A feature missing": (MISSING, False),
    "A feature shuffled": (broken(lambda values, rng: rng.permutation(values)), False),
    "A feature a hundred times too large": (broken(lambda values, rng: 100 * values), False),
    "Outcomes shuffled, held-out ones too": (shuffled_outcomes, True),
    "A feature missing, in held-out sessions too": (MISSING, True),
}


def tries(world, seed):
    campaign, rng = world.campaign, np.random.default_rng(seed)
    live = fit(campaign, read_log(campaign, world.past(seed)))
    uniform = replace(world, logging=lambda x: np.full((len(x["z0"]), 3), 1 / 3))
    log = read_log(campaign, uniform.logged(seed + 1000, np.zeros(SESSIONS))[0])
    for name, (damage, throughout) in DAMAGE.items():
        damaged = damage(log, rng, seed % log.numeric.shape[1])
        verdict = gate.judge(
            live, [fit(campaign, damaged[:CUT])], damaged if throughout else log, SESSIONS, CUT
        )
        yield name, verdict.objection is None


def main(first):
    published = Counter()
    with threadpool_limits(1):
        for seed in range(first, first + SEEDS):
            for label, world in (("steady", UNCHANGED), ("changed", RESHAPED)):
                published.update((name, label) for name, passed in tries(world, seed) if passed)
    rows = [[name, published[name, "steady"], published[name, "changed"]] for name in DAMAGE]
    markdown(["Damage", f"Published of {SEEDS}, steady world", f"Of {SEEDS}, changed world"], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else FIRST_SEED)
