import numpy as np
import pandas as pd
import pytest
from pytest import approx

from offerpilot import InputError
from offerpilot.impact import rd, sample

GOLD = {"running": "points", "outcome": "next_spend", "cutoff": 50_000}


@pytest.fixture
def status():
    return pd.DataFrame(sample("status"))


def figures(result):
    return result.effect, result.se, result["bias_corrected"]["effect"], result["bias_corrected"]["se"]


@pytest.mark.parametrize(
    ("options", "expected", "rows"),
    [
        ({}, (7.414131, 1.458716, 7.506502, 1.741258), (360, 323)),
        ({"bandwidth": 10}, (7.984687, 1.838064, 11.921820, 2.717792), (245, 206)),
        ({"bandwidth": 10, "kernel": "uniform"}, (6.898794, 1.721581, 10.390011, 2.670447), (245, 206)),
    ],
)
def test_senate_elections(studies, options, expected, rows):
    result = rd(studies / "rd_senate.csv", running="margin", outcome="vote", cutoff=0, **options)
    assert figures(result) == approx(expected, abs=1e-6)
    assert (result["rows_below"], result["rows_above"], result["dropped_rows"]) == (*rows, 93)
    assert (result.low + result.high) / 2 == approx(expected[2])
    test = result["density_test"]
    assert (test["statistic"], *test["bandwidths"]) == approx((-0.875273, 19.841108, 27.118787), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"outcome": "Y", "treatment": "D"}, (0.434476, 0.034014, 0.445067, 0.040363)),
        ({"outcome": "Y", "treatment": "D", "bandwidth": 10}, (0.425911, 0.032286, 0.475516, 0.047007)),
        ({"outcome": "D"}, (0.624830, 0.012110, 0.623544, 0.014462)),
        ({"outcome": "Y"}, (0.269030, 0.022974, 0.274054, 0.027273)),
    ],
)
def test_scholarships(studies, options, expected):
    result = rd(studies / "rd_fuzzy_spp.csv", running="X1", cutoff=0, **options)
    assert figures(result) == approx(expected, abs=1e-5)
    assert result["density_test"]["statistic"] == approx(-0.799063, abs=1e-6)


@pytest.mark.parametrize("treatment", [None, "gold"])
def test_mirroring_the_running_variable_and_the_side_changes_nothing(status, treatment):
    status["points"] = status.points.round(-2)
    status.loc[::20, "gold"] ^= 1
    options = {"outcome": "next_spend", "running": "points", "treatment": treatment}
    mirrored = rd(status.assign(points=-status.points), **options, cutoff=-50_000, treated_side="below")
    assert figures(mirrored) == approx(figures(rd(status, **options, cutoff=50_000)))


def test_data_without_noise_gives_the_exact_jump():
    x = np.linspace(-1, 1, 201)
    assert rd({"x": x, "y": 2 * x + 3 * (x >= 0)}, running="x", outcome="y", cutoff=0).effect == approx(3)


def test_mileage_runs_show_as_bunching(status):
    runners = status.points.between(47_000, 49_999) & (status.index % 2 == 0)
    status.loc[runners, "points"] += 3000
    result = rd(status, **GOLD)
    assert result.verdict == "unreliable"
    assert "bunching just above" in result.warnings[0]


@pytest.mark.parametrize("bandwidth", [None, 25_000])
def test_too_few_distinct_values_are_refused(status, bandwidth):
    with pytest.raises(InputError, match="too few distinct values"):
        rd(status.assign(points=status.points.round(-4)), **GOLD, bandwidth=bandwidth)


def test_a_hole_around_the_cutoff_is_refused(status):
    with pytest.raises(InputError, match="too few distinct values"):
        rd(status[~status.points.between(40_000, 60_000)], **GOLD, bandwidth=15_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutoff": 1e7}, "no row has 'points' above"),
        ({"treatment": "coin"}, "does not jump"),
        ({"bandwidth": 0}, "positive"),
        ({"bandwidth": 2}, "too few distinct values"),
    ],
)
def test_refusals_name_the_cause(status, options, message):
    with pytest.raises(InputError, match=message):
        rd(status.assign(coin=status.index % 2), **{**GOLD, **options})
