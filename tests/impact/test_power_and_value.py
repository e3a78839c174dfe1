import numpy as np
import pytest
from pytest import approx

from offerpilot import InputError
from offerpilot.impact import ab, power, sample, value

Z = 1.959964 + 0.841621
CAMPAIGN = {"members": 100_000, "margin": 80, "points": 1000, "point_cost": 0.008, "fixed_cost": 5000}


def test_the_textbook_sample_size_for_rates():
    each = Z**2 * (0.05 * 0.95 + 0.055 * 0.945) / 0.005**2
    assert [arm["members"] for arm in power(rate=0.05, effect=0.005)["arms"]] == [np.ceil(each)] * 2


@pytest.mark.parametrize(
    ("options", "factor"),
    [
        ({}, 1),
        ({"treated_share": 0.9}, 0.25 / 0.09),
        ({"correlation": 0.6}, 1 - 0.6**2),
        ({"cluster_size": 21, "icc": 0.05}, 1 + 20 * 0.05),
    ],
)
def test_the_design_scales_the_sample_and_the_two_questions_agree(options, factor):
    size = power(sd=500, effect=5, **options)["size"]
    assert size == approx(factor * 4 * (Z * 500 / 5) ** 2, rel=1e-3)
    assert power(sd=500, size=size, **options).effect == approx(5, rel=1e-3)


def test_past_data_supplies_the_spread_and_the_correlation():
    past = sample("bonus")
    stated = {"mean": past["spend"].mean(), "sd": past["spend"].std(), "lift": 0.05}
    expected = power(**stated, correlation=np.corrcoef(past["spend"], past["past_spend"])[0, 1])["size"]
    assert power(past, outcome="spend", covariates="past_spend", lift=0.05)["size"] == approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 0.05}, "exactly one of effect"),
        ({"effect": 1}, "exactly one of rate"),
        ({"rate": 5, "effect": 0.01}, "between 0 and 1"),
        ({"rate": 0.95, "effect": 0.1}, "with the effect added"),
        ({"sd": 10, "lift": 0.1}, "needs a mean"),
        ({"sd": 10, "effect": 1e-9}, "too small"),
        ({"rate": 0.9, "size": 10}, "no effect can be found"),
    ],
)
def test_power_refusals(options, message):
    with pytest.raises(InputError, match=message):
        power(**options)


def test_points_are_charged_on_every_booking():
    result = value(effect=0.015, low=0.002, high=0.028, baseline=0.105, **CAMPAIGN)
    # 1,500 extra bookings earn 120,000; all 12,000 bookings are paid 8 in points.
    assert result.effect == approx(120_000 - 96_000 - 5000)
    assert (result.low, result.high) == approx((16_000 - 85_600 - 5000, 224_000 - 106_400 - 5000))
    assert result.verdict == "inconclusive"
    even = result["break_even_effect"]
    assert value(effect=even, low=0, high=1, baseline=0.105, **CAMPAIGN).effect == approx(0, abs=1e-6)


def test_value_from_a_test_equals_the_test_on_each_members_net():
    data = sample("bonus")
    data["net"] = data["booked"] * (80 - 8 * (data["arm"] == "bonus"))
    booked, net = (ab(data, group="arm", control="holdout", outcome=name) for name in ("booked", "net"))
    result = value(booked, **CAMPAIGN)
    assert (result.low, result.high) == approx((1e5 * net.low - 5000, 1e5 * net.high - 5000))


def test_value_needs_a_baseline_and_inherits_a_failed_check():
    effect = {"effect": 0.015, "low": 0.01, "high": 0.02}
    with pytest.raises(InputError, match="give the baseline"):
        value(**effect, **CAMPAIGN)
    assert value({**effect, "verdict": "unreliable"}, baseline=0.1, **CAMPAIGN).verdict == "unreliable"


def test_value_names_what_it_prices_and_what_was_checked():
    test = ab(sample("bonus"), group="arm", control="holdout", outcome="spend,booked")
    first, chosen = value(test, members=10, margin=2), value(test, members=10, margin=2, outcome="booked")
    assert ("bonus on spend" in first.reading, "--outcome" in first.warnings[0]) == (True, True)
    assert (chosen.effect, chosen.warnings) == (approx(20 * test["comparisons"][1]["effect"]), [])
    untested = {**test.to_dict(), "checks": [{"name": "Parallel trends", "passed": None}]}
    assert [value(each, members=10, margin=2).checks[0].passed for each in (test, untested)] == [True, None]
    for result, options, message in (
        (power(rate=0.05, effect=0.01), {}, "no measured effect"),
        (first, {}, "already money"),
        (test, {"arm": "other"}, "no such comparison"),
        (None, {"effect": 3, "low": 1, "high": 2}, "between low and high"),
    ):
        with pytest.raises(InputError, match=message):
            value(result, members=10, margin=2, **options)
