"""The simulator against a real server, on the same customers: python -m benchmarks.agreement

It is five sessions a second with every duration divided by SPEED, so that an hour's traffic takes 72 s.
"""

import tempfile
import time
from dataclasses import replace
from http.client import HTTPConnection

import numpy as np
import orjson

import offerpilot
from benchmarks.measure import markdown
from offerpilot.models.bundle import save_model
from offerpilot.policy.traffic import DECLINE, PURCHASE, REFUND, Traffic
from offerpilot.simulation.trial import Trial
from offerpilot.simulation.worlds import WORLDS

SPEED, SESSIONS, SIMULATIONS = 50, 18_000, 10
OFFER = -1


def over_http(trial, campaign):
    """The offers that a server shows."""
    traffic, population = trial.traffic, trial.population
    steps = [(at, i, OFFER) for i, at in enumerate(traffic.time.tolist())]
    steps += traffic.events(population.quantities.max(1) > 0, np.inf).tolist()
    columns = {name: population.contexts[name].tolist() for name in campaign.features.names}
    offers, units = np.zeros(SESSIONS, int), [0] * SESSIONS
    with tempfile.TemporaryDirectory() as folder:
        save_model(replace(trial.model, campaign=campaign), folder)
        with offerpilot.serve(folder) as url:
            server, start = HTTPConnection(url.removeprefix("http://")), time.monotonic()

            def post(path, i, **body):
                server.request("POST", path, orjson.dumps({"session_id": i, **body}))
                return orjson.loads(server.getresponse().read())

            for at, i, kind in sorted(step for step in steps if step[0] <= traffic.time[-1]):
                time.sleep(max(start + at - time.monotonic(), 0))
                if kind == OFFER:
                    member = int(traffic.member[i]) if traffic.member[i] >= 0 else None
                    made = post("/offer", i, member_id=member, context={k: v[i] for k, v in columns.items()})
                    offers[i] = campaign.offer_index(made["offer_id"])
                    units[i] = int(min(population.quantities[i, offers[i]], made["max_quantity"]))
                elif kind == (PURCHASE if units[i] else DECLINE):
                    post("/outcome", i, quantity=units[i])
                elif kind == REFUND and units[i]:
                    post("/refund", i, refund_id=1, quantity=units[i])
    return offers


if __name__ == "__main__":
    trial = Trial.of(WORLDS["varied"], 0, SESSIONS, rate=5)
    real = trial.traffic
    times = (at / SPEED for at in (real.time, real.purchase_at, real.decline_at, real.refund_at))
    trial = replace(trial, traffic=Traffic(*times, real.member))
    campaign = trial.world.campaign.changed(offer_seconds=900 / SPEED, grace_seconds=60 / SPEED)

    def figures(found):
        return [found.revenue / trial.oracle, found.ppp * 100, found.breached * 100, *found.shares]

    def simulated(seed):
        again = replace(trial, seed=seed)
        vars(again).update(model=trial.model, rows=trial.rows)  # only the policy's own draws differ
        return figures(trial.judge(again.play(campaign), campaign))

    runs = np.array([simulated(seed) for seed in range(SIMULATIONS)])
    served = figures(trial.judge(trial.run_of(over_http(trial, campaign)), campaign))
    names = [
        "Of the oracle",
        "PPP, cents",
        "Windows breached, %",
        *(f"Share of {o}" for o in campaign.offer_ids),
    ]
    rows = (
        [n, f"{x:.3f}", f"{r.min():.3f} to {r.max():.3f}"]
        for n, x, r in zip(names, served, runs.T, strict=True)
    )
    markdown(["", "A real server", f"{SIMULATIONS} simulations"], rows)
