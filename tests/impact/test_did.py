import numpy as np
import pandas as pd
import pytest
from pytest import approx

from offerpilot import InputError
from offerpilot.impact import did, sample

COUNTIES = {"unit": "countyreal", "time": "year", "outcome": "lemp", "first_treated": "first_treat"}
STORES = {"unit": "store", "time": "post", "outcome": "fte"}
ROUTES = {"unit": "route", "time": "month", "outcome": "revenue_index"}


@pytest.fixture
def routes():
    return pd.DataFrame(sample("routes"))


@pytest.mark.parametrize("treated", ["nj", "raised"])
def test_card_and_krueger(studies, treated):
    stores = pd.read_csv(studies / "card_krueger.csv").eval("raised = nj * post")
    result = did(stores, **STORES, treated=treated)
    assert (result.effect, result.se) == approx((2.75, 1.337723), abs=1e-6)
    assert result["dropped_rows"] == 820 - 768


def test_two_stores_that_share_an_id_are_refused(studies):
    with pytest.raises(InputError, match="'407' has more than one row"):
        did(studies / "card_krueger.csv", **{**STORES, "unit": "sheet"}, treated="nj")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [-0.039951, 0.012034, -0.031018, 0.012446, -0.077240, 0.019965]),
        ({"controls": "not-yet"}, [-0.039764, 0.012052, -0.030462, 0.012575, -0.077399, 0.019560]),
        ({"covariates": "lpop"}, [-0.041752, 0.011503, -0.032820, 0.011898, -0.080354, 0.018958]),
    ],
)
def test_callaway_and_santanna_averages(studies, options, expected):
    result = did(studies / "mpdta.csv", **COUNTIES, **options)
    assert [row[key] for row in result["averages"].values() for key in ("effect", "se")] == approx(
        expected, abs=1e-6
    )
    assert [result.effect, result.se] == approx(expected[:2], abs=1e-6)


def test_callaway_and_santanna_cells_trend_test_and_gaps(studies):
    counties = pd.read_csv(studies / "mpdta.csv")
    result = did(counties, **COUNTIES)
    cohort = [cell for cell in result["cells"] if cell["cohort"] == "2006"]
    assert [cell["effect"] for cell in cohort] == approx(
        [0.006520, -0.002751, -0.004595, -0.041224], abs=1e-6
    )
    assert [cell["se"] for cell in cohort] == approx([0.023327, 0.019559, 0.017755, 0.020229], abs=1e-6)
    assert result["pre_trend_p"] == approx(0.16812, abs=1e-5)
    plain = did(counties, **COUNTIES, method="twfe")
    assert (plain.effect, plain.se) == approx((-0.036549, 0.013265), abs=1e-6)
    # The rule for an unbalanced panel: incomplete units are dropped, and counted.
    gappy = did(counties[(counties.year != 2005) | (counties.countyreal % 7 > 0)], **COUNTIES)
    assert gappy.effect == approx(-0.044419, abs=1e-6)
    assert "Dropped 74 units" in gappy.warnings[0]


def test_one_treated_state_gets_an_interval_from_the_noise_of_all(studies):
    result = did(
        studies / "prop99.csv", unit="State", time="Year", outcome="PacksPerCapita", treated="treated"
    )
    assert result.effect == approx(-27.34911, abs=1e-5)
    assert result.high - result.low > 10 * result.se


@pytest.mark.parametrize("units", [8, 40])
def test_an_unbalanced_panel_equals_the_regression_on_dummies(routes, units):
    routes = routes[routes.route <= units].sample(frac=0.7, random_state=0)
    x = pd.get_dummies(routes[["live", "route", "month"]], columns=["route", "month"]).to_numpy(float)
    expected = np.linalg.lstsq(x, routes.revenue_index)[0][0]
    assert did(routes, **ROUTES, treated="live", method="twfe").effect == approx(expected)


@pytest.mark.parametrize(
    "options", [{"treated": "live"}, {"first_treated": "go_live", "covariates": "go_even"}]
)
def test_a_panel_in_which_every_unit_has_gaps(options):
    routes = pd.DataFrame(sample("routes", 600)).eval("go_even = route % 2")
    result = did(routes[(routes.route + routes.month) % 7 > 0], **ROUTES, **options)
    assert (result["estimator"], result["dropped_rows"]) == ("cs", 0)
    assert 1.6 < result.low < 2 < result.high < 2.4


def test_a_missing_first_treated_row_does_not_make_a_cohort(routes):
    wave = routes[routes.go_live.isin([0, 10]) & ((routes.month != 10) | (routes.route % 2 == 0))]
    assert did(wave, **ROUTES, treated="live")["estimator"] == "twfe"


@pytest.mark.parametrize("never", [0, None, np.inf, "never", 99])
def test_every_spelling_of_never_treated(routes, never):
    expected = did(routes, **ROUTES, treated="live").effect
    routes["go_live"] = [first or never for first in routes.go_live]
    assert did(routes, **ROUTES, first_treated="go_live").effect == approx(expected)


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%b %Y", "%Y-%m"])
def test_dates_are_ordered_as_dates(routes, spelling):
    expected = did(routes, **ROUTES, first_treated="go_live").effect
    months = ["0", *pd.date_range("2024-01-01", periods=18, freq="MS").strftime(spelling)]
    dated = routes.assign(month=np.take(months, routes.month), go_live=np.take(months, routes.go_live))
    assert did(dated, **ROUTES, first_treated="go_live").effect == approx(expected)


def test_a_group_and_a_start_stand_for_the_treated_rows(routes):
    wave = routes[routes.go_live.isin([0, 10])].assign(pilot=lambda f: f.go_live > 0)
    assert did(wave, **ROUTES, treated="pilot", start=10) == did(wave, **ROUTES, treated="live")
    with pytest.raises(InputError, match="--start"):
        did(wave, **ROUTES, treated="pilot")


def test_growing_effects_mislead_fixed_effects_but_not_the_default(routes):
    growth = routes.live * (routes.month - routes.go_live)
    result = did(routes.assign(revenue_index=routes.revenue_index + growth), **ROUTES, treated="live")
    truth = 2 + growth.sum() / routes.live.sum()
    assert result.low < truth < result.high
    assert result["fixed_effects"]["high"] < truth


def test_a_trend_of_their_own_fails_the_check(routes):
    routes["revenue_index"] += 0.3 * routes.month * (routes.go_live > 0)
    result = did(routes, **ROUTES, treated="live")
    assert result.verdict == "unreliable"
    assert "Pre-trends" in result.warnings[0]


def test_no_controls_left(routes):
    everyone = routes[routes.go_live > 0]
    with pytest.raises(InputError, match=r"no controls are left.*not-yet"):
        did(everyone, **ROUTES, treated="live")
    later = did(everyone, **ROUTES, treated="live", controls="not-yet")
    assert later.low < 2 < later.high
    with pytest.raises(InputError, match="no controls are left"):
        did(routes[routes.go_live == 10], **ROUTES, treated="live")


@pytest.mark.parametrize("times", [["before", "after"], ["Pre", "Post"], [9, 10]])
def test_four_means_give_the_articles_estimate_but_no_interval(times):
    means = {"u": list("aabb"), "t": times * 2, "y": [100, 109, 90, 93], "d": [0, 1, 0, 0]}
    result = did(means, unit="u", time="t", outcome="y", treated="d")
    assert (result.effect, result["low"], result.verdict) == (approx(6), None, "unreliable")


def test_labels_with_no_order_are_refused(routes):
    seasons = routes[routes.month < 4].replace({"month": {1: "spring", 2: "summer", 3: "autumn"}})
    with pytest.raises(InputError, match=r"column 'month'.*no clear order"):
        did(seasons, **ROUTES, first_treated="go_live")
