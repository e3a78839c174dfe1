"""Inputs that tempt an evaluator into a confident wrong number."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from offerpilot import evaluate, sweep
from tests.evaluate.logs import covers, plain_campaign, plain_log, skewed_log

CLICKS = plain_campaign("ab", ["x"], most=1, propensity="p")


def targeted_log(sessions=6_000):
    """Good customers mostly saw b, which does no better than a."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal(sessions)
    chance, conversion = expit(1.5 * x), expit(x - 1)
    clicks = 1.0 * (rng.random(sessions) < conversion)
    return (
        plain_log(rng, np.column_stack([1 - chance, chance]), clicks[:, None], x=x),
        chance,
        conversion.mean(),
    )


@pytest.mark.parametrize("kind", ["placeholder", "one offer's", "shuffled", "overall share", "ones", "time"])
def test_propensities_that_the_offers_refute_give_no_verdict(kind):
    log, chance, truth = targeted_log()
    share = np.mean(log["offer"] == "b")
    log["p"] = {
        "one offer's": chance,
        "shuffled": log["p"][::-1],
        "overall share": np.where(log["offer"] == "b", share, 1 - share),
        "ones": np.ones(len(chance)),
    }.get(kind, np.full(len(chance), 0.5))
    if kind == "time":
        log = {name: values[np.argsort(log["x"])] for name, values in log.items()} | {"x": 0 * chance}
    for policy in ("always:a", "always:b"):
        result = evaluate(CLICKS, log, holdout=1, policy=policy)
        assert result.verdict == "inconclusive" and result.page().failed
        assert covers(result.estimates["doubly_robust"], truth)


def test_true_propensities_are_kept_even_if_they_know_more_than_the_features():
    log, _, truth = targeted_log()
    for features in (log, log | {"x": np.zeros(len(log["x"]))}):
        result = evaluate(CLICKS, features, holdout=1, policy="always:b")
        assert result.diagnostics.propensities == "logged" and not result.page().failed
        assert covers(result.estimates["doubly_robust"], truth)


def test_a_rounded_propensity_is_not_refuted():
    log = plain_log(np.random.default_rng(0), np.full((20_000, 3), 1 / 3), 1.0) | {"p": np.full(20_000, 0.33)}
    assert not evaluate(plain_campaign(propensity="p"), log, holdout=1, policy="uniform").page().failed


def test_a_sweep_does_not_choose_on_refuted_propensities():
    log = targeted_log()[0] | {"p": np.full(6_000, 0.5)}
    result = sweep(CLICKS, log, vary={"min_share": [0.3], "seed": 0})
    assert "cannot judge" in str(result) and result.choice == "as written"


@pytest.mark.parametrize("clicked", [0.0, 1.0])
def test_no_interval_leaves_the_possible_range(clicked):
    rng = np.random.default_rng(0)
    log = plain_log(rng, np.full((3_000, 2), 0.5), 1.0 * (rng.random((3_000, 1)) < 0.02), x=np.zeros(3_000))
    log["p"][7], log["quantity"][7] = 1e-5, clicked
    result = evaluate(CLICKS, log, holdout=1, policy="uniform")
    for estimate in (result.baseline, *result.estimates.values(), *result.fixed_offers.values()):
        assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1
    for estimate in (result.difference, result.best_fixed.difference):
        assert -1 <= estimate.low <= estimate.high <= 1


@pytest.mark.parametrize(("share", "buyers"), [(0.05, 8), (0.5, 4), (0.95, 30)])
def test_a_few_buyers_give_no_verdict_and_no_drift(share, buyers):
    found = []
    for rng in map(np.random.default_rng, range(20)):
        amounts = (rng.random((1_000, 1)) < buyers / 1_000) * rng.lognormal(3, 1, (1_000, 1))
        log = plain_log(rng, np.tile([share, 1 - share], (1_000, 1)), amounts)
        result = evaluate(plain_campaign("ab", propensity="p"), log, holdout=1, policy="always:a")
        found.append(result.verdict != "inconclusive" or any("drifts" in note for note in result.warnings))
    assert sum(found) <= 1


def test_the_best_fixed_offer_is_one_that_the_log_can_speak_for():
    result = evaluate(plain_campaign("abcd"), skewed_log(1_000), holdout=1, policy="uniform")
    assert result.best_fixed.offer == "c" and result.best_fixed.verdict == "inconclusive"
    assert "cannot support" in result.unreliable_offers["d"]


def test_the_test_size_does_not_depend_on_the_seed(points, bandit):
    assert evaluate(*points, seed=1).ab_test_sessions == bandit.ab_test_sessions


def test_arguments_may_be_written_as_their_flags_are():
    def run(**options):
        return evaluate(plain_campaign(), skewed_log(300), **options).to_dict()

    expected = run(holdout=0.5, seed=1, policy={"a": 0.25, "c": 0.75})
    assert run(holdout="0.5", seed="1", policy=pd.Series({"c": 0.75, "b": 0, "a": 0.25})) == expected
    assert run(holdout="50%", seed=1.0, policy=[0.25, 0, 0.75]) == expected
