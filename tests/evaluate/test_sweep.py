import pytest

from offerpilot import InputError, sweep
from tests.evaluate.logs import plain_campaign, skewed_log


def test_the_usual_settings_vary_everything_and_start_from_the_evaluation(points, bandit):
    runs = sweep(*points).settings
    assert len(runs) >= 13
    for knob in ("floor", "window", "min_share", "window_risk", "seed"):
        assert len({getattr(run, knob) for run in runs}) >= 3
    assert runs[0].revenue == bandit.estimates["doubly_robust"]
    assert runs[0].violations == bandit.replay.violations
    assert all(run.violations.campaign == 0 and run.ppp >= run.floor for run in runs)


def test_a_lower_floor_lets_more_deep_discounts_through(points):
    _, low, high = sweep(*points, vary={"floor": [0.015, 0.017]}).settings
    assert low.offer_mix["off50"] > high.offer_mix["off50"]


def test_a_campaign_without_constraints_still_has_13_different_settings():
    runs = sweep(plain_campaign(), skewed_log(200)).settings
    assert len({run.setting for run in runs}) == 13


@pytest.mark.parametrize(
    ("vary", "cause"),
    [
        ({"flor": [1]}, "did you mean 'floor'"),
        ({"floor": [1]}, "floor 1 is impossible"),
        ({"window": [2.5]}, "window"),
        ({"seed": [0.5]}, "whole number"),
        ({"seed": range(2_000)}, "limit of 1,000"),
    ],
)
def test_impossible_settings_are_refused(points, vary, cause):
    with pytest.raises(InputError, match=cause):
        sweep(*points, vary=vary)
