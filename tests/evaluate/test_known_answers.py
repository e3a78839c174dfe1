"""Logs whose truth is known, several of them built to talk an evaluator into a lift."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from threadpoolctl import threadpool_limits

from benchmarks.evaluate_coverage import trial
from offerpilot import evaluate
from tests.evaluate.logs import SKEWED, covers, plain_campaign, plain_log, skewed_log

BOTH = pytest.mark.parametrize("columns", [{"propensity": "p"}, {}], ids=["logged", "estimated"])


@BOTH
def test_uniform_is_worth_10_where_averaging_matches_says_17(columns):
    result = evaluate(plain_campaign(**columns), skewed_log(), holdout=1, policy="uniform")
    assert result.baseline.value == pytest.approx(17.2, abs=0.2)
    for name, estimate in result.estimates.items():
        assert estimate.value == pytest.approx(10, abs=0.7), name
        assert covers(estimate, 10), name
    assert result.verdict == "worse"
    assert result.diagnostics.propensities == ("logged" if columns else "estimated")


@BOTH
def test_a_real_lift_is_found(columns):
    result = evaluate(plain_campaign(**columns), skewed_log(), holdout=1, policy="always:c")
    assert result.verdict == "better"
    assert covers(result.difference, 20 - result.baseline.value)
    assert result.best_fixed.offer == "c"


def test_ips_and_snips_by_hand():
    log = {"offer": ["a", "b", "b", "c"] * 5, "quantity": [8, 0, 2, 4] * 5, "p": [0.001, 0.5, 0.5, 0.25] * 5}
    result = evaluate(plain_campaign(most=10**4, propensity="p"), log, holdout=1, policy={"a": 0.5, "b": 0.5})
    # The weights are 500, 1, 1 and 0, and the 500 must not be clipped.
    assert result.estimates["ips"].value == pytest.approx(4002 / 4)
    assert result.estimates["snips"].value == pytest.approx(4002 / 502)
    assert result.diagnostics.effective_sample_size == pytest.approx(5 * 502**2 / 250_002)
    assert result.diagnostics.purchases["ips"] == 10
    assert result.diagnostics.largest_purchases.share == pytest.approx(4000 / 4002)
    assert result.verdict == "inconclusive"


@BOTH
def test_an_offer_shown_to_the_best_customers_gets_no_credit_for_them(columns):
    rng = np.random.default_rng(1)
    x = rng.standard_normal(8_000)
    quantity = (rng.random(len(x)) < expit(x - 1.5)) * rng.lognormal(3, 0.7, len(x))
    log = plain_log(rng, softmax(np.outer(x, [1, 0, -0.5]), axis=1), quantity[:, None], x=x)
    assert quantity[log["offer"] == "a"].mean() > 1.3 * quantity.mean()
    result = evaluate(plain_campaign(numeric=["x"], **columns), log, holdout=1, policy="always:a")
    assert result.verdict == "inconclusive"
    assert result.estimates["doubly_robust"].value == pytest.approx(quantity.mean(), rel=0.12)


def test_an_offer_shown_only_on_good_days_gets_no_credit_for_them():
    rng = np.random.default_rng(2)
    good = np.arange(8_000) < 3_000
    chances = np.where(good[:, None], [0.8, 0.1, 0.1], [0.1, 0.45, 0.45])
    quantity = 10.0 * (rng.random(len(good)) < np.where(good, 0.4, 0.1))
    result = evaluate(
        plain_campaign(), plain_log(rng, chances, quantity[:, None]), holdout=1, policy="always:a"
    )
    assert covers(result.difference, 0)
    assert any("between the halves" in note for note in result.warnings)


@BOTH
def test_a_log_that_follows_rules_cannot_speak_for_other_choices(columns):
    rng = np.random.default_rng(3)
    x = rng.standard_normal(4_000)
    chances = np.eye(3)[np.digitize(x, [-0.5, 0.5])]
    log = plain_log(rng, chances, (rng.random((len(x), 1)) < 0.5) * [1, 1, 50], x=x)
    result = evaluate(plain_campaign(numeric=["x"], **columns), log, holdout=1, policy="always:c")
    assert result.diagnostics.unsupported_share == pytest.approx((x < 0.5).mean(), abs=0.05)
    assert result.verdict == "inconclusive"
    assert "cannot support" in result.explanation


@BOTH
def test_an_offer_never_logged_is_unsupported(columns):
    result = evaluate(plain_campaign("abcd", **columns), skewed_log(1_000), holdout=1, policy="always:d")
    assert result.diagnostics.unsupported_share == 1
    assert result.verdict == "inconclusive"
    assert all(e.low == 0 and e.high > 10 for e in result.estimates.values())


def test_propensities_that_are_too_small_give_no_verdict():
    log = skewed_log()
    result = evaluate(plain_campaign(propensity="p"), log | {"p": log["p"] / 2}, holdout=1, policy="always:c")
    assert result.verdict == "inconclusive"
    assert any("do not fit the offers shown" in note for note in result.warnings)


def test_one_huge_purchase_is_not_a_lift():
    rng = np.random.default_rng(4)
    log = plain_log(rng, np.tile(SKEWED, (3_000, 1)), 10.0 * (rng.random((3_000, 1)) < 0.1))
    log["quantity"][np.argmax(log["offer"] == "a")] = 1e5
    result = evaluate(plain_campaign(propensity="p"), log, holdout=1, policy="always:a")
    assert result.estimates["ips"].value > 10 * result.baseline.value
    assert result.verdict == "inconclusive"
    assert result.diagnostics.largest_purchases.share > 0.99


def test_a_member_who_comes_back_is_not_new_evidence():
    rng = np.random.default_rng(5)
    once = plain_log(rng, np.tile(SKEWED, (400, 1)), rng.exponential(10, (400, 1)), member=np.arange(400))
    repeated = {name: np.tile(values, 16) for name, values in once.items()}
    campaign = plain_campaign(propensity="p", member="member")

    def margin(log):
        snips = evaluate(campaign, log, holdout=1, policy="always:b").estimates["snips"]
        return snips.value - snips.low

    assert margin(repeated) == pytest.approx(margin(once), rel=0.01)
    # One id for everybody stands for no member at all.
    assert margin(repeated | {"member": np.full(6_400, "guest")}) == pytest.approx(margin(once) / 4, rel=0.01)


@pytest.mark.parametrize("policy", ["bandit", "logged", "uniform"])
def test_a_log_without_purchases_settles_nothing(policy):
    result = evaluate(plain_campaign(), skewed_log(200) | {"quantity": np.zeros(200)}, policy=policy)
    assert (result.verdict, result.baseline.value, result.ppp) == ("inconclusive", 0, None)
    assert result.baseline.high > 0


def test_intervals_cover_the_truth_under_drift():
    """A small version of `benchmarks.evaluate_coverage`."""
    with threadpool_limits(1):
        results = [found for seed in range(4) for found in trial("varied", seed)[1].values()]
    for name in ("rejection_sampling", "doubly_robust"):
        assert sum(covers(result.estimates[name], truth) for result, truth, _ in results) >= 0.9 * len(
            results
        )
    assert not any(result.verdict == "better" and lift <= 0 for result, _, lift in results)
