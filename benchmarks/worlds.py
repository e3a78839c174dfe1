"""The policy's promises and revenue in every world without stock, with one set of defaults.

    python -m benchmarks.worlds [traffic] [confirm] [budget] [delays] [strain] [drift] [caution]

The defaults were tuned on other seeds than these.
"""

import sys
from dataclasses import replace
from functools import lru_cache
from statistics import fmean

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measure import markdown
from offerpilot.simulation.simulate import simulate
from offerpilot.simulation.trial import Trial
from offerpilot.simulation.worlds import WORLDS

SEEDS = range(10, 20)
SESSIONS = {5: 60_000, 50: 300_000}  # by rate
NAMES = [name for name, world in WORLDS.items() if not world.personal]


@lru_cache(len(SEEDS))
def trial(name, seed, rate):
    return Trial.of(WORLDS[name], seed, SESSIONS[rate], rate=rate)


def served(each, **changes):
    campaign = each.world.campaign.changed(**changes)
    return each.judge(each.play(campaign), campaign)


def safe_rule(each):
    """The deepest offer at or above the floor, while the least valuable sessions fill the other shares.

    It ranks sessions by their true value, which no real rule could, and waits for no escrow.
    """
    campaign, prices = each.world.campaign, np.array(each.world.campaign.prices)
    safe = min(np.flatnonzero(prices >= campaign.pricing.floor), key=prices.__getitem__)
    others = [offer for offer in np.argsort(prices) if offer != safe]
    rank = each.population.units[:, safe].argsort().argsort()
    band = rank // round(len(rank) * campaign.constraints.min_share)
    return np.array([*others, safe])[np.minimum(band, len(others))]


def share(trials, audits):
    return f"{fmean(a.revenue / each.oracle for each, a in zip(trials, audits, strict=True)):.3f}"


def traffic():
    def row(name, rate):
        trials = [trial(name, seed, rate) for seed in SEEDS]
        ours, safe = [served(t) for t in trials], [t.judge(t.run_of(safe_rule(t))) for t in trials]
        lead = fmean(a.revenue for a in ours) / fmean(a.revenue for a in safe)
        return [
            f"`{name}`",
            rate,
            share(trials, ours),
            f"{lead:.3f}x",
            f"{fmean(a.breached for a in ours):.1%}",
            f"{fmean(min(a.shares) for a in ours):.1%}",
            f"{fmean(a.dearer for a in ours):.2%}",
            sum(a.lowest_slack < 0 for a in ours),
        ]

    header = ["World", "Rate", "Of the oracle", "Of the safe rule", "Windows breached", "Least share"]
    markdown(
        [*header, "Shown a higher price", "Runs under the floor"],
        (row(n, r) for r in SESSIONS for n in NAMES),
    )


def confirm():
    def row(name, rate):
        trials = [trial(name, seed, rate) for seed in SEEDS]
        audits = [served(each, confirm=True, floor_window="1h") for each in trials]
        means = f"{fmean(a.breached for a in audits):.1%}", f"{1_000 * fmean(a.refused for a in audits):.2f}"
        worst = max(a.warm_up for a in audits), sum(a.lowest_slack < 0 for a in audits)
        return [f"`{name}`", rate, share(trials, audits), *means, *worst]

    header = [
        "World",
        "Rate",
        "Of the oracle",
        "Windows breached",
        "Refused in 1,000 sales",
        "Shares met from",
    ]
    markdown([*header, "Runs under the floor"], (row(n, r) for r in SESSIONS for n in ("varied", "flat")))


def budget():
    """All but the last minutes of a day, at five sessions a second."""

    def row(discount):
        settings = {"confirm": True, "floor_window": "1h", "budget": {"discount": discount, "every": "1d"}}
        world = replace(WORLDS["varied"], campaign=WORLDS["varied"].campaign.changed(**settings))
        runs = simulate(world, rate=5, sessions=5 * 86_400 - 2_000, seeds=len(SEEDS)).runs
        spent = [run.audit.budget_spent for run in runs]
        revenue, refused = (
            fmean(r.audit.revenue / r.oracle for r in runs),
            fmean(r.audit.refused for r in runs),
        )
        return [
            f"{discount:,}",
            f"{revenue:.3f}",
            f"{min(spent):.1%} to {max(spent):.1%}",
            f"{1_000 * refused:.2f}",
        ]

    markdown(
        ["Daily budget", "Of the oracle", "Spent", "Refused in 1,000 sales"], map(row, (2_500_000, 1_000_000))
    )


def delays():
    """Every outcome is reported 0, 50 and 400 sessions late, over 30,000 sessions."""

    def row(name):
        found = [simulate(name, delay=delay, seeds=len(SEEDS)).settings[0] for delay in (0, 50, 400)]
        return [
            f"`{name}`",
            " / ".join(f"{setting.share_of_oracle:.3f}" for setting in found),
            " / ".join(f"{setting.breached:.1%}" for setting in found),
            " / ".join(f"{setting.warm_up:,}" for setting in found),
            "yes" if min(setting.lowest_slack for setting in found) < 0 else "no",
        ]

    markdown(
        ["World", "Of the oracle", "Windows breached", "Longest warm-up", "Ever under the floor"],
        map(row, NAMES),
    )


def strain():
    """The varied world under settings that make the window's floor harder to keep."""

    def row(setting):
        world = replace(WORLDS["varied"], campaign=WORLDS["varied"].campaign.changed(**setting))
        found = (
            simulate(world, seeds=len(SEEDS), **how).settings[0]
            for how in ({}, {"rate": 5, "sessions": 60_000})
        )
        return [setting, *(f"{each.breached:.1%}" for each in found)]

    settings = {"window": 20}, {"window": 50}, {"floor": 0.0168}, {"floor": 0.0172}, {"min_share": 0.25}
    markdown(["Setting", "Breached, 50 sessions late", "At five a second"], map(row, settings))


def drift():
    """Predicted over true conversion in the hundred sessions around the 1,000th after demand halves."""

    def error(each):
        part = np.arange(950, 1_050) + len(each.population) // 2
        made = each.play().served[part]
        return made["conversion"].sum() / each.population.conversion[part, made["offer"]].sum() - 1

    def row(rate):
        errors = np.array([error(trial("slump", seed, rate)) for seed in SEEDS])
        return [rate, f"{errors.mean():+.1%}", f"{np.abs(errors).mean():.1%}", f"{np.abs(errors).max():.1%}"]

    markdown(["Rate", "Mean error", "Mean size of error", "Worst seed"], map(row, SESSIONS))


def caution():
    risks = [0.005, 0.02, 0.05, 0.1, 0.25, 1]
    found = simulate("varied", rate=5, sessions=SESSIONS[5], confirm=True, risks=risks, seeds=len(SEEDS))
    found.figure().savefig("docs/caution.png", dpi=110)
    rows = ([s.window_risk, f"{s.share_of_oracle:.3f}", f"{s.breached:.1%}"] for s in found.settings)
    markdown(["window_risk", "Of the oracle", "Windows breached"], rows)


def run(*studies):
    with threadpool_limits(1):
        for study in studies:
            if study.__name__ in sys.argv[1:] or not sys.argv[1:]:
                study()


if __name__ == "__main__":
    run(traffic, confirm, budget, delays, strain, drift, caution)
