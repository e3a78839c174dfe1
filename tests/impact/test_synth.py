import numpy as np
import pandas as pd
import pytest
from pytest import approx

from offerpilot import InputError
from offerpilot.impact import sample, synth

CARD = {"unit": "country", "time": "month", "outcome": "revenue_index", "treated_unit": "C1", "start": 37}


@pytest.fixture
def countries():
    return pd.DataFrame(sample("countries"))


def test_proposition_99(studies):
    options = {"unit": "State", "time": "Year", "outcome": "PacksPerCapita"}
    result = synth(studies / "prop99.csv", **options, treated_unit="California", start=1989)
    weights = {"Utah": 0.3939, "Montana": 0.2318, "Nevada": 0.2049, "Connecticut": 0.1091}
    assert result["weights"] == approx({**weights, "New Hampshire": 0.0454, "Colorado": 0.0148}, abs=1e-4)
    found = result.effect, result["gaps"]["2000"], result["rmspe_before"], result["rmspe_ratio"]
    assert found == approx((-19.51363, -26.59664, 1.656400, 12.43997), abs=1e-5)
    assert (result["rank"], result.p_value) == (3, approx(3 / 39))
    # The published solver stops a little short of the optimum.
    assert result["synthetic_did"] == approx(-15.60383, abs=0.002)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_a_known_blend_is_found_at_any_scale(countries, scale):
    wide = countries.pivot(index="month", columns="country", values="revenue_index")
    wide["C1"] = 0.5 * wide.C2 + 0.3 * wide.C3 + 0.2 * wide.C4 + 4 * (wide.index >= 37)
    result = synth((wide * scale).stack().rename("revenue_index").reset_index(), **CARD)
    assert result["weights"] == approx({"C2": 0.5, "C3": 0.3, "C4": 0.2})
    assert (result.effect / scale, result["rank"]) == (approx(4), 1)


def test_a_unit_beyond_all_donors_is_called_unreliable(countries):
    countries.loc[countries.country == "C1", "revenue_index"] += 60
    result = synth(countries, **CARD)
    assert result.verdict == "unreliable"
    assert "fit is poor" in result.warnings[0]


def test_excluded_and_incomplete_donors_are_left_out(countries):
    countries.loc[(countries.country == "C3") & (countries.month == 5), "revenue_index"] = np.nan
    result = synth(countries, **CARD, exclude=["C16"])
    assert not {"C3", "C16"} & set(result["weights"])
    assert (result["placebos"], result["dropped_rows"]) == (37, 2 * 48)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": 2}, "two periods before"),
        ({"start": 49}, "no period from 49"),
        ({"start": "soon"}, "no clear order"),
        ({"treated_unit": "C0"}, "has no value 'C0'"),
        ({"exclude": [f"C{i}" for i in range(3, 41)]}, "no controls are left"),
    ],
)
def test_refusals_name_the_cause(countries, options, message):
    with pytest.raises(InputError, match=message):
        synth(countries, **{**CARD, **options})


@pytest.mark.parametrize("donors", [8, 39])
def test_the_interval_excludes_zero_only_with_the_reading(countries, donors):
    countries = countries[countries.country.str[1:].astype(int) <= donors + 1]
    own = countries.country == "C1"
    for noise in (0, 2, 4):
        for shift in np.linspace(-6, 10, 9):
            index = countries.revenue_index + own * np.where(
                countries.month < 37, noise * (-1) ** countries.month, shift
            )
            result = synth(countries.assign(revenue_index=index), **CARD)
            assert (result.low <= 0 <= result.high) == ("cannot tell" in result.reading)


def test_a_start_inside_a_period_ends_the_fit_before_it(countries):
    months = pd.period_range("2020-01", periods=48, freq="M").astype(str)
    result = synth(countries.assign(month=months[countries.month - 1]), **{**CARD, "start": "2023-01-02"})
    assert (result.effect, "partly treated" in result.warnings[0]) == (synth(countries, **CARD).effect, True)
