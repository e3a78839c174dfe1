"""Whether the impact methods keep their word, on simulated data with a known answer.

    python -m benchmarks.impact_study [RUNS] [WORD]

WORD picks the studies whose names hold it. With 1,000 runs, a true 95% reads 93.6% to 96.4%.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.measure import markdown
from offerpilot import impact
from offerpilot.impact import sample
from offerpilot.progress import progress

HORIZON_SEEDS = range(101, 111)
ARMS: dict[str, Any] = {"group": "arm", "control": "holdout"}
ROUTES: dict[str, Any] = {"unit": "route", "time": "month", "outcome": "revenue_index"}
COUNTRIES: dict[str, Any] = {"unit": "country", "time": "month", "outcome": "revenue_index"}
STATUS: dict[str, Any] = {"running": "points", "outcome": "next_spend", "cutoff": 50_000}
DAYS: dict[str, Any] = {"group": "pricing", "control": "old", "outcome": "revenue", "switchback": "day"}
LOYALTY: dict[str, Any] = {
    "treatment": "joined",
    "outcome": "spend",
    "covariates": ["age", "flights", "past_spend", "hub"],
}


def revenue(seed: int, size: int, lift: float = 0.0, share: Any = 0.5, cluster_size: int = 1) -> dict:
    """Long-tailed spend with mean 60: four members in five spend nothing. Clusters share a level."""
    random = np.random.default_rng(seed)
    cluster = np.arange(size) // cluster_size
    treated = (random.random(cluster[-1] + 1) < share)[cluster]
    habit = random.gamma(2, 0.5, size)
    seats = (random.random(size) < 0.2) * (1 + random.poisson(0.5, size))
    spend = seats * habit * random.gamma(4, 50, size) * (1 + lift * treated)
    if cluster_size > 1:
        spend = spend * random.gamma(10, 0.1, cluster[-1] + 1)[cluster]
    arm = np.where(treated, "offer", "holdout")
    return {"arm": arm, "spend": spend, "seats": seats, "habit": habit, "cluster": cluster}


def spend_test(seed: int, outcome: str = "spend", cluster_size: int = 1, **options: Any) -> Any:
    data = revenue(seed, 5000, 0.1, cluster_size=cluster_size)
    return impact.ab(data, **ARMS, outcome=outcome, **options)


def uneven_strata(seed: int, strata: int) -> Any:
    """The treated share and the level of spend both differ between strata."""
    stratum = np.arange(5000) % strata
    data = revenue(seed, 5000, 0.1, np.where(stratum % 2, 0.5, 0.2))
    data |= {"spend": data["spend"] + 50 * (stratum % 2), "stratum": stratum}
    return impact.ab(data, **ARMS, outcome="spend", strata="stratum")


def lift(result: Any) -> Any:
    row = result["comparisons"][0]
    return {"low": row["lift_low"], "high": row["lift_high"]}


def one_wave(seed: int, treated: int | None = None) -> Any:
    data = sample("routes", 60, seed)
    exposed = data["go_live"] > 0 if treated is None else data["route"] <= treated
    live = exposed & (data["month"] >= 10)
    data |= {"revenue_index": data["revenue_index"] + 2 * (live - data["live"]), "live": live}
    return impact.did(data, **ROUTES, treated="live")


def waves(seed: int, kept: float = 1, **options: Any) -> Any:
    data = sample("routes", seed=seed)
    data["size"] = (
        np.repeat(np.random.default_rng(seed + 10**6).normal(size=120), 18) + (data["go_live"] > 0) / 2
    )
    rows = np.random.default_rng(seed + 10**7).random(120 * 18) < kept
    data = {name: column[rows] for name, column in data.items()}
    return impact.did(data, **ROUTES, first_treated="go_live", **options)


def matched(**options: Any) -> Callable[[int], Any]:
    return lambda seed: impact.match(sample("loyalty", 3000, seed), **LOYALTY, **options)


def net_value(seed: int) -> Any:
    test = impact.ab(sample("bonus", 4000, seed), **ARMS, outcome="booked")
    return impact.value(test, members=1000, margin=90, points=3000, point_cost=0.01)


# Each study's true value, and how to estimate it from a seed.
COVERAGE: dict[str, tuple[float, Callable[[int], Any]]] = {
    "ab: rate": (0.04, lambda seed: impact.ab(sample("bonus", 4000, seed), **ARMS, outcome="booked")),
    "ab: revenue": (6, spend_test),
    "ab: relative lift": (0.1, lambda seed: lift(spend_test(seed))),
    "ab: CUPED": (6, lambda seed: spend_test(seed, covariates="habit")),
    "ab: regression": (6, lambda seed: spend_test(seed, covariates=["habit", "cluster"])),
    "ab: ratio": (20, lambda seed: spend_test(seed, "spend/seats")),
    "ab: 2 uneven strata": (6, lambda seed: uneven_strata(seed, 2)),
    "ab: 1,000 uneven strata": (6, lambda seed: uneven_strata(seed, 1000)),
    "ab: 40 clusters": (6, lambda seed: spend_test(seed, cluster_size=125, cluster="cluster")),
    "ab: switchback": (400, lambda seed: impact.ab(sample("switchback", seed=seed), **DAYS)),
    "ab: switchback, washout": (
        400,
        lambda seed: impact.ab(sample("switchback", seed=seed), **DAYS, washout=1),
    ),
    "did: fixed effects": (2, one_wave),
    "did: one treated unit": (2, lambda seed: one_wave(seed, 1)),
    "did: staggered": (2, waves),
    "did: staggered, 15% of rows missing": (2, lambda seed: waves(seed, 0.85)),
    "did: staggered, not-yet controls, covariate": (
        2,
        lambda seed: waves(seed, controls="not-yet", covariates="size"),
    ),
    "synth": (
        6,
        lambda seed: impact.synth(sample("countries", seed=seed), **COUNTRIES, treated_unit="C1", start=37),
    ),
    "rd: sharp": (400, lambda seed: impact.rd(sample("status", 4000, seed), **STATUS)),
    "rd: fuzzy": (500, lambda seed: impact.rd(sample("status", 4000, seed), **STATUS, treatment="gold")),
    "match: nearest": (125, matched()),
    "match: nearest, no replacement": (125, matched(replacement=False)),
    "match: caliper": (125, matched(method="caliper")),
    "match: caliper, no replacement": (125, matched(method="caliper", replacement=False)),
    "match: kernel": (125, matched(method="kernel")),
    "match: ipw": (125, matched(method="ipw")),
    "rollout: margin per flight": (241.2, lambda seed: impact.rollout(sample("flights", 200, seed))),
    # Without the offer, 17.57% book.
    "value": (1000 * (0.04 * 90 - (0.1757 + 0.04) * 30), net_value),
}


def covers(name: str, seed: int) -> bool:
    truth, run = COVERAGE[name]
    result = run(seed)
    return result["low"] <= truth <= result["high"]


def false_alarm(seed: int, sequential: bool) -> bool:
    """Whether any of 28 daily looks at a test with no effect finds one."""
    data = revenue(seed, 28 * 700)
    data = {"arm": data["arm"] == "offer", "spend": data["spend"]}
    looks = ({name: column[: 700 * day] for name, column in data.items()} for day in range(1, 29))
    options: dict[str, Any] = {"group": "arm", "control": False, "outcome": "spend", "sequential": sequential}
    return any(impact.ab(look, **options).p_value < 0.05 for look in looks)


def false_advice(seed: int) -> bool:
    """Whether any of 14 looks says ramp or stop, over a ramp during which demand halves and the arms tie."""
    data = sample("ramp", 14_000, seed)
    data["revenue"] = data["revenue"] / np.where(data["group"] == "bandit", 1.25, 1)
    looks = ({name: column[: 1000 * day] for name, column in data.items()} for day in range(1, 15))
    return any(impact.rollout(look)["recommendation"] != "wait" for look in looks)


def rate_plan() -> Callable[[int], bool]:
    size = impact.power(rate=0.1, effect=0.03, treated_share=0.8)["size"]

    def finds(seed: int) -> bool:
        random = np.random.default_rng(seed)
        arm = random.random(size) < 0.8
        data = {"arm": arm, "booked": random.random(size) < 0.1 + 0.03 * arm}
        return impact.ab(data, group="arm", control=False, outcome="booked").p_value < 0.05

    return finds


def revenue_plan(cluster_size: int = 1, **design: Any) -> Callable[[int], bool]:
    past = revenue(10**6, 1_000_000, cluster_size=cluster_size)
    size = impact.power(past, outcome="spend", lift=0.25, **design)["size"]
    return lambda seed: (
        impact.ab(revenue(seed, size, 0.25, 0.5, cluster_size), **ARMS, outcome="spend", **design).p_value
        < 0.05
    )


def studies() -> dict[str, tuple[str, Callable[[], Callable[[int], bool]]]]:
    """Each study's aim, and what prepares its trial."""
    return {
        **{
            f"coverage, {name}": (
                "95% at least" if "rollout" in name else "93% to 97%",
                lambda name=name: lambda seed: covers(name, seed),
            )
            for name in COVERAGE
        },  # type: ignore[misc]
        "peeking, ab": ("none", lambda: lambda seed: false_alarm(seed, False)),
        "peeking, ab --sequential": ("5% at most", lambda: lambda seed: false_alarm(seed, True)),
        "peeking, rollout": ("5% at most", lambda: false_advice),
        "power, rate, 80/20 split": ("80%", rate_plan),
        "power, revenue": ("80%", revenue_plan),
        "power, revenue, CUPED": ("80%", lambda: revenue_plan(covariates="habit")),
        "power, revenue, clusters": ("80%", lambda: revenue_plan(50, cluster="cluster")),
    }


def rows(runs: int, word: str) -> Iterator[list[str]]:
    for name, (aim, prepare) in studies().items():
        if word in name:
            with progress(name):
                share = np.mean([*map(prepare(), range(runs))])
            yield [name, aim, f"{share:.1%}"]


def brought_forward(seed: int) -> list[dict]:
    """The first week and 90 days, where the bandit's offers only bring purchases forward."""
    result = impact.rollout(
        sample("offers", seed=seed), horizon="90d", spending=sample("purchases", seed=seed)
    )
    checkpoints = result["horizon"]["checkpoints"]
    return [checkpoints[0], checkpoints[-1]]


def horizon_rows() -> Iterator[list[str]]:
    for found in zip(*map(brought_forward, HORIZON_SEEDS), strict=True):
        gains = sum(row["verdict"] == "positive" for row in found)
        effects = [row["effect"] for row in found]
        yield [
            f"{found[0]['days']:g} days",
            f"{min(effects):.1f} to {max(effects):.1f}",
            f"{gains} of {len(found)}",
        ]


def main(runs: str = "1000", word: str = "") -> None:
    markdown(["Study", "Aim", f"Share of {int(runs):,} runs"], rows(int(runs), word))
    if word in "horizon":
        markdown(
            ["Purchases brought forward", "Effect on revenue per member", "Seeds that find a gain"],
            horizon_rows(),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
