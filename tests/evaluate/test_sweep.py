from dataclasses import replace

import numpy as np
import pytest

from offerpilot import InputError, evaluate, sweep
from tests.evaluate.logs import covers, plain_campaign, plain_log, skewed_log


def test_the_usual_settings_vary_everything_but_the_seed(points):
    result = sweep(*points, vary={"seed": [0]})
    runs = result.settings
    for knob in ("floor", "window", "min_share", "window_risk"):
        assert len({getattr(run, knob) for run in runs}) >= 3
    assert not any("seed" in run.setting for run in runs)
    assert all(run.violations.campaign == 0 and run.ppp >= run.floor for run in runs)
    assert result.choice == "as written" and str(result).count("Keep the current settings") == 1
    assert list(result.to_pandas().setting) == [run.setting for run in runs]


def test_the_current_setting_is_the_evaluation_pooled_over_seeds(points):
    [current] = sweep(*points, vary={"seed": [0, 1, 2], "window": [200]}).settings
    runs = [evaluate(*points, seed=seed) for seed in range(3)]
    assert current.offer_mix["off50"] == pytest.approx(np.mean([run.offer_mix["off50"] for run in runs]))
    assert current.violations.realised == sum(run.replay.violations.realised for run in runs)


def test_a_lower_floor_lets_more_deep_discounts_through(points):
    _, low, high = sweep(*points, vary={"floor": [0.015, 0.017], "seed": 0}).settings
    assert low.offer_mix["off50"] > high.offer_mix["off50"]


def test_a_setting_that_really_earns_more_is_chosen():
    rng = np.random.default_rng(0)
    log = plain_log(rng, np.full((9_000, 3), 1 / 3), rng.random((9_000, 1)) < [0.1, 0.6, 0.1])
    campaign = plain_campaign(most=1, propensity="p").changed(min_share=0.2)
    result = sweep(
        campaign, log | {"quantity": 1.0 * log["quantity"]}, vary={"min_share": [0.05, 0.3], "seed": 0}
    )
    current, less, more = result.settings
    assert (result.choice, less.against_current, more.against_current) == (
        "min_share 0.05",
        "better",
        "worse",
    )
    assert covers(less.gain, 0.5 * (less.offer_mix["b"] - current.offer_mix["b"]))
    assert "Choose min_share 0.05" in str(result)
    assert "Keep the current" in str(replace(result, choice="as written"))


def test_one_impossible_setting_does_not_stop_the_others():
    result = sweep(plain_campaign(), skewed_log(200), vary={"min_share": [0.9, 0.1]})
    assert [run.setting for run in result.settings] == ["as written", "min_share 0.1"]
    assert "min_share 0.9 was left out" in " ".join(result.warnings)


def test_values_may_be_written_as_their_flags_are():
    def run(holdout, vary):
        return sweep(plain_campaign(), skewed_log(200), holdout=holdout, vary=vary).to_dict()

    expected = run(0.5, {"min_share": [0.1, 0.2], "window": [100], "seed": [1]})
    assert run("0.5", {"min-share": "0.1, 0.2", "--window": "100", "seed": "1"}) == expected
    assert run("50%", {"min_share": np.array([0.1, 0.2]), "window": 100, "seed": 1}) == expected


@pytest.mark.parametrize(
    ("vary", "cause"),
    [
        ({"flor": [1]}, "did you mean 'floor'"),
        ({"floor": [1]}, "floor 1 is impossible"),
        ({"floor": "low"}, "floor is 'low'"),
        ("floor", "by name"),
        ({"window": [2.5]}, "window"),
        ({"seed": [0.5]}, "whole number"),
        ({"seed": range(200)}, "limit of 100"),
        ({"window": range(1, 2_000)}, "limit of 1,000"),
    ],
)
def test_impossible_settings_are_refused(points, vary, cause):
    with pytest.raises(InputError, match=cause):
        sweep(*points, vary=vary)
