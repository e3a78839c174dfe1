import numpy as np
import pandas as pd
import pytest

from offerpilot import evaluate
from tests.evaluate.logs import covers, plain_campaign


def storefront(shared, policy):
    return evaluate(shared / "storefront/campaign.toml", shared / "storefront/sessions.csv", policy=policy)


def test_the_unchanged_policy_gets_no_lift_on_the_real_log(shared):
    result = storefront(shared, "logged")
    assert result.baseline.value == pytest.approx(11.375, abs=5e-4)
    assert all(covers(result.baseline, estimate.value) for estimate in result.estimates.values())
    assert result.verdict == "inconclusive"
    assert result.diagnostics.model_check.passed


def test_the_real_log_cannot_show_the_bandit_to_be_better(shared):
    result = storefront(shared, "bandit")
    assert result.verdict == "inconclusive"
    assert result.diagnostics.model_check.trained_on_history > result.baseline.high
    assert any("drifts between the history" in note for note in result.warnings)


@pytest.mark.parametrize("features", [[], [f"user_feature_{i}" for i in range(4)]])
def test_open_bandit_matches_obp(shared, features):
    """Reference values from obp 0.5.7. Run for real, the uniform policy earned 0.0046."""
    columns = {"offer": "item_id", "quantity": "click", "propensity": "propensity_score", "time": "timestamp"}
    campaign = plain_campaign(range(34), categorical=features, most=1, **columns)
    result = evaluate(campaign, shared / "open-bandit/bts.csv", holdout=1, policy="uniform")
    assert result.estimates["ips"].value == pytest.approx(0.0030086263, abs=1e-10)
    assert result.estimates["snips"].value == pytest.approx(0.0031894232, abs=1e-10)
    assert result.diagnostics.effective_sample_size == pytest.approx(655.7, abs=0.05)
    assert all(covers(estimate, 0.0046) for estimate in result.estimates.values())


@pytest.mark.parametrize("columns", [{"propensity": "p"}, {}], ids=["logged", "estimated"])
def test_a_skewed_sample_of_an_experiment_recovers_each_arm(shared, columns):
    full = pd.read_csv(shared / "impact/hillstrom.csv")
    truth = full.groupby("segment").spend.mean()
    chances = np.where((full.history > 200).to_numpy()[:, None], [0.7, 0.1, 0.2], [0.15, 0.6, 0.25])
    full["p"] = chances[np.arange(len(full)), truth.index.get_indexer(full.segment)]
    sample = full[np.random.default_rng(0).random(len(full)) < full.p / 0.7]
    campaign = plain_campaign(
        truth.index, ["history", "recency"], offer="segment", quantity="spend", **columns
    )
    for arm, value in truth.items():
        estimates = evaluate(campaign, sample, holdout=1, policy=f"always:{arm}").estimates
        assert all(covers(estimate, value) for estimate in estimates.values())
        assert estimates["doubly_robust"].value == pytest.approx(value, abs=0.35)
