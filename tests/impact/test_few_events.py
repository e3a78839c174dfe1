"""No method may be sure on the strength of a few events."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from benchmarks.impact_errors import DESIGNS, false_positives
from offerpilot.impact import ab, did, match, rd, uplift
from offerpilot.impact.common.few_events import Fisher
from offerpilot.impact.common.inference import Difference


def arms(events, sizes, amounts=1):
    y = np.concatenate([np.arange(size) < count for count, size in zip(events, sizes, strict=True)])
    return {"arm": np.repeat([0, 1], sizes), "y": y * amounts, "x": np.random.default_rng(0).random(len(y))}


def compare(data, **options):
    split = dict(enumerate(np.bincount(data["arm"])))
    return ab(data, **{"group": "arm", "control": 0, "outcome": "y", "split": split, **options})


@pytest.mark.parametrize(
    "amounts", [1, 320, np.random.default_rng(0).gamma(2, 100, 2000)], ids=["rate", "fare", "any"]
)
def test_a_holdout_without_buyers_proves_nothing(amounts):
    data = arms((0, 38), (100, 1900), amounts)
    results = [
        compare(data),
        compare(data, covariates="x"),
        compare({**data, "half": data["x"] > 0.5}, strata="half"),
        uplift(data, group="arm", control=0, outcome="y", score="x"),
        match({**data, "arm": 1 - data["arm"]}, treatment="arm", outcome="y", covariates="x", method="ipw"),
    ]
    for result in results:
        assert (result.verdict, result.p_value > 0.15, result.low < 0 < result.high) == (
            "inconclusive",
            True,
            True,
        )


@pytest.mark.parametrize(
    ("events", "sizes"), [((0, 38), (100, 1900)), ((3, 0), (50, 5000)), ((0, 3), (3, 3)), ((8, 30), (8, 60))]
)
def test_a_rate_gets_fishers_test_and_an_interval_that_agrees(events, sizes):
    table = [events, np.subtract(sizes, events)]
    tail = min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
    result = compare(arms(events, sizes))
    assert result.p_value == approx(2 * tail)
    assert -1 <= result.low < result.effect <= result.high <= 1
    facing_zero = Fisher(events, sizes, 1).limit(-1 if result.effect > 0 else 1, tail)
    assert facing_zero == approx(0, abs=abs(result.effect) / 200)


def test_a_real_effect_in_a_small_holdout_is_still_found():
    assert (
        compare(arms((0, 190), (100, 1900), np.random.default_rng(0).gamma(4, 50, 2000))).verdict
        == "positive"
    )


@pytest.mark.parametrize("name", DESIGNS)
def test_false_positives_are_rare(name):
    assert false_positives(name, 0.05, 20, runs=50) <= 0.08


def test_the_lift_agrees_with_the_effect_about_zero():
    random = np.random.default_rng(0)
    for sequential in [False, True] * 40:
        data = {"arm": np.arange(400) % 4 // 3, "y": random.exponential(1, 400)}
        data["y"] *= 1 + (0.3 + 0.4 * sequential) * data["arm"]
        [row] = compare(data, sequential=sequential, planned_size=400)["comparisons"]
        assert (row["lift_low"] > 0) == (row["low"] > 0) == (row["p_value"] < 0.05)


def test_no_events_at_all_give_no_interval():
    assert Difference(0, 0, scarce=True).estimate().high == np.inf


def test_an_effect_on_a_rate_stays_between_minus_one_and_one():
    y = np.array([0, 0, 1, 0, 1, 1, 0, 1])
    clustered = compare({"arm": np.arange(8) // 4, "y": y, "pair": np.arange(8) // 2}, cluster="pair")
    panel = {"u": np.arange(8) // 2, "t": np.arange(8) % 2, "y": y, "d": [0, 0, 0, 0, 0, 1, 0, 1]}
    near = {"x": np.arange(-8, 8), "y": np.tile(y, 2)}
    others = (
        did(panel, unit="u", time="t", outcome="y", treated="d"),
        rd(near, running="x", outcome="y", cutoff=0, bandwidth=7),
    )
    for result in (clustered, *others):
        assert -1 <= result.low < result.high <= 1


def test_an_event_study_of_few_events_shows_no_intervals():
    cell = np.arange(1200)
    panel = {"u": cell // 6, "t": cell % 6, "y": (cell % 97 == 0) * 50, "d": (cell < 120) & (cell % 6 > 2)}
    result = did(panel, unit="u", time="t", outcome="y", treated="d", method="cs")
    assert {row["low"] for row in result["event_study"]} == {None}
    assert result["averages"]["simple"]["low"] == result.low < 0
