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
def test_four_means_give_an_estimate_but_no_interval(times):
    means = {"u": list("aabb"), "t": times * 2, "y": [100, 109, 90, 93], "d": [0, 1, 0, 0]}
    result = did(means, unit="u", time="t", outcome="y", treated="d")
    assert (result.effect, result["low"], result.verdict) == (approx(6), None, "unreliable")


def test_labels_with_no_order_are_refused(routes):
    seasons = routes[routes.month < 4].replace({"month": {1: "spring", 2: "summer", 3: "autumn"}})
    with pytest.raises(InputError, match=r"column 'month'.*no clear order"):
        did(seasons, **ROUTES, first_treated="go_live")


@pytest.mark.parametrize(
    ("periods", "starts"),
    [
        (lambda m: m.strftime("%Y-%m"), lambda m: (m + pd.Timedelta("1D")).strftime("%Y-%m-%d")),
        (lambda m: m.strftime("%b %Y"), lambda m: (m + pd.offsets.MonthEnd()).strftime("%Y-%m-%d 18:30")),
        (lambda m: (m + pd.offsets.MonthEnd()).astype(str), lambda m: (m + pd.Timedelta("9D")).astype(str)),
        (lambda m: (m + pd.Timedelta("14D")).astype(str), lambda m: (m + pd.Timedelta("20D")).astype(str)),
        (lambda m: m.strftime("%Y%m"), lambda m: m.strftime("%Y%m02")),
        (lambda m: range(2001, 2019), lambda m: [f"{year}-07-01" for year in range(2001, 2019)]),
        (
            lambda m: pd.period_range("2020Q1", periods=18, freq="Q").strftime("Q%q%Y"),
            lambda m: pd.date_range("2020-03-01", periods=18, freq="3MS").strftime("%Y-%m"),
        ),
        (
            lambda m: pd.date_range("2024-01-01", periods=18, freq="7D").astype(str),
            lambda m: pd.date_range("2024-01-04", periods=18, freq="7D").astype(str),
        ),
        (lambda m: range(1, 19), lambda m: np.arange(1.5, 19)),
    ],
)
def test_a_period_that_holds_a_launch_is_treated_and_a_note_says_so(routes, periods, starts):
    expected = did(routes, **ROUTES, first_treated="go_live").effect
    months = pd.date_range("2024-01-01", periods=18, freq="MS")
    periods, starts = (np.array(["0", *map(str, spell(months))]) for spell in (periods, starts))
    dated = routes.assign(month=periods[routes.month], go_live=starts[routes.go_live])
    result = did(dated, **ROUTES, first_treated="go_live")
    assert (result.effect, "partly treated" in result.warnings[0]) == (approx(expected), True)
    wave = routes.go_live.isin([0, 10])
    pilot = did(dated.assign(pilot=routes.go_live > 0)[wave], **ROUTES, treated="pilot", start=starts[10])
    assert pilot.effect == approx(did(routes[wave], **ROUTES, treated="live").effect)


def test_a_start_between_two_surveys_or_coarser_than_the_periods(routes):
    wave = routes[routes.go_live.isin([0, 10])].assign(pilot=lambda f: f.go_live > 0)
    options = {**ROUTES, "treated": "pilot"}
    surveys = wave[wave.month.isin([2, 11])].assign(
        month=lambda f: f.month.map({2: "1992-02", 11: "1992-11"})
    )
    assert did(surveys, **options, start="1992-04-01").effect == did(surveys, **options).effect
    daily = did(
        wave.assign(month=pd.to_datetime(wave.month + 21, unit="D", origin="2024-01-01")),
        **options,
        start="2024-02",
    )
    assert (daily.effect, "its first day" in daily.warnings[0]) == (
        approx(did(wave, **options, start=10).effect),
        True,
    )


@pytest.mark.parametrize(
    "gone",
    [
        "go_live == 7 and month == 6",
        "month == 6",
        "go_live == 0 and month == 6",
        "month == go_live - 1 and route % 2 == 1",
    ],
)
def test_units_that_lack_their_last_untreated_period_use_an_earlier_one(routes, gone):
    effect = routes.live * routes.go_live
    exact = routes.assign(revenue_index=routes.route + routes.month**2 + effect)[~routes.eval(gone)]
    result = did(exact, **ROUTES, first_treated="go_live")
    assert result.effect == approx(effect.sum() / routes.live.sum())
    assert result["treated_units"] == routes[routes.live == 1].route.nunique()


@pytest.mark.parametrize("method", ["cs", "twfe"])
def test_treated_units_counts_only_those_in_the_estimate(routes, method):
    kept = routes.query("not (go_live == 7 and month < 7 or go_live == 13 and month >= 13)")
    result = did(kept, **ROUTES, first_treated="go_live", method=method)
    assert result["treated_units"] == routes[routes.go_live == 10].route.nunique()
    assert any("treated units" in warning for warning in result.warnings)


@pytest.mark.parametrize("marks", [{"treated": "pilot", "start": 10}, {"treated": "live"}])
def test_treated_units_with_no_later_outcome_are_not_plotted_as_controls(routes, marks):
    wave = routes[routes.go_live.isin([0, 10])].assign(pilot=lambda f: f.go_live > 0)
    wave["revenue_index"] = wave.revenue_index.mask((wave.live == 1) & (wave.route % 2 == 0))
    lines = did(wave, **ROUTES, **marks).page().sections[0].figure().axes[0].lines
    [controls] = [line.get_ydata() for line in lines if line.get_label() == "never treated"]
    assert list(controls) == approx(list(wave[~wave.pilot].groupby("month").revenue_index.mean()))


def test_card_and_kruegers_plot_has_the_published_means(studies):
    lines = (
        did(studies / "card_krueger.csv", **STORES, treated="nj").page().sections[0].figure().axes[0].lines
    )
    assert [*lines[-1].get_ydata(), *lines[0].get_ydata()] == approx([23.33, 21.17, 20.44, 21.03], abs=0.005)
