"""How often each method finds an effect that is not there, where buyers are few and arms uneven.

    python -m benchmarks.impact_errors [RUNS] [WORD]

WORD picks the designs whose names hold it. Each design is run RUNS times at every split and number of
buyers. The worst of twenty cases is partly luck, so it is run again, ten times as often, on fresh data.
A refusal or a failed check counts as no finding.
"""

import sys
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from benchmarks.measure import markdown
from offerpilot import InputError, impact
from offerpilot.progress import progress

MEMBERS = 2000
SHARES = (0.5, 0.2, 0.05, 0.01)  # Of the smaller arm.
BUYERS = (4, 12, 40, 150, 600)  # Expected, in both arms together.


def members(random: np.random.Generator, share: float, buyers: int) -> dict[str, np.ndarray]:
    """Nothing that a member does depends on their arm."""
    habit = random.normal(size=MEMBERS)
    bought = random.random(MEMBERS) < buyers / MEMBERS * (1 + np.tanh(habit) / 2)
    seats = bought * (1 + random.poisson(0.5, MEMBERS))
    return {
        "arm": (np.arange(MEMBERS) < share * MEMBERS).astype(np.int8),
        "habit": habit,
        "tier": random.integers(3, size=MEMBERS),
        "flight": np.arange(MEMBERS) // 5,
        "bought": bought.astype(float),
        "seats": seats,
        "spend": seats * random.choice([160, 240, 320], MEMBERS),
        "long_tail": bought * random.lognormal(4, 1.5, MEMBERS),
    }


def ab(outcome: str, **options: Any) -> Callable[..., Any]:
    def run(data: dict, share: float, _: np.random.Generator) -> Any:
        return impact.ab(
            data, group="arm", control=1, outcome=outcome, split={1: share, 0: 1 - share}, **options
        )

    return run


def did(method: str) -> Callable[..., Any]:
    def run(data: dict, share: float, _: np.random.Generator) -> Any:
        """400 routes over five months, the last of them treated."""
        panel = {**data, "month": np.arange(MEMBERS) % 5}
        return impact.did(
            panel, unit="flight", time="month", outcome="spend", treated="arm", start=4, method=method
        )

    return run


def rd(data: dict, share: float, random: np.random.Generator) -> Any:
    return impact.rd({**data, "x": random.random(MEMBERS)}, running="x", outcome="spend", cutoff=share)


def match(method: str) -> Callable[..., Any]:
    return lambda data, *_: impact.match(
        data, treatment="arm", outcome="spend", covariates="habit", method=method
    )


def uplift(data: dict, *_: Any) -> Any:
    return impact.uplift(data, group="arm", control=1, outcome="spend", score="habit")


def found(result: Any) -> bool:
    return result.verdict in ("positive", "negative")


# Each design, and what counts as a finding.
DESIGNS: dict[str, tuple[Callable[..., Any], Callable[[Any], bool]]] = {
    "ab: rate": (ab("bought"), found),
    "ab: amount": (ab("spend"), found),
    "ab: long-tailed amount": (ab("long_tail"), found),
    "ab: rate, CUPED": (ab("bought", covariates="habit"), found),
    "ab: amount, strata": (ab("spend", strata="tier"), found),
    "ab: amount, clusters": (ab("spend", cluster="flight"), found),
    "ab: price per seat": (ab("spend/seats"), found),
    "ab --by: groups differ": (ab("spend", by="tier"), lambda result: result.details["by"]["p_value"] < 0.05),
    "uplift: targeting helps": (uplift, lambda result: "targeting helps" in result.reading),
    "did: fixed effects": (did("twfe"), found),
    "did: Callaway-Sant'Anna": (did("cs"), found),
    "rd": (rd, found),
    "match: nearest": (match("nearest"), found),
    "match: ipw": (match("ipw"), found),
}


def false_positives(name: str, share: float, buyers: int, runs: int, seed: int = 0) -> float:
    random, (run, finding), count = (
        np.random.default_rng([buyers, round(100 * share), seed]),
        DESIGNS[name],
        0,
    )
    for _ in range(runs):
        try:
            count += finding(run(members(random, share, buyers), share, random))
        except InputError:
            continue
    return count / runs


def rows(runs: int, word: str) -> Iterator[list[str]]:
    for name in DESIGNS:
        if word in name:
            with progress(name):
                rates = {case: false_positives(name, *case, runs) for case in product(SHARES, BUYERS)}
                share, buyers = max(rates, key=rates.__getitem__)
                again = false_positives(name, share, buyers, 10 * runs, seed=1)
            worst = f"{share:.0%} in one arm, {buyers} buyers"
            yield [name, f"{np.mean([*rates.values()]):.1%}", worst, f"{again:.1%}"]


def main(runs: str = "200", word: str = "") -> None:
    cases = len(SHARES) * len(BUYERS)
    markdown(
        ["Design", f"Mean of {cases} cases", "Worst case", f"That case, over {10 * int(runs):,} fresh runs"],
        rows(int(runs), word),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
