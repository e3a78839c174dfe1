import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy import stats

from offerpilot import InputError
from offerpilot.impact import ab, sample

EMAIL = {"group": "segment", "control": "No E-Mail"}
ARMS = {"group": "arm", "control": "holdout"}
DAYS = {"group": "pricing", "control": "old", "outcome": "revenue", "switchback": "day"}


@pytest.fixture(scope="module")
def hillstrom(studies):
    return pd.read_csv(studies / "hillstrom.csv")


@pytest.fixture
def bonus():
    return pd.DataFrame(sample("bonus", 4000))


def pairs(result):
    return np.array([(row["effect"], row["se"]) for row in result["comparisons"]])


def test_hillstrom_welch_tests_with_holm(studies):
    result = ab(studies / "hillstrom.csv", **EMAIL, outcome=["visit", "conversion", "spend"])
    effects = [0.076590, 0.045233, 0.006805, 0.003111, 0.769827, 0.424412]
    errors = [0.003386, 0.003234, 0.000921, 0.000823, 0.145247, 0.130333]
    assert approx(np.array([effects, errors]), abs=1e-6) == pairs(result).T
    holm = [8.187e-112, 1.216e-43, 6.007e-13, 0.000312, 3.491e-07, 0.001129]
    assert [row["p_holm"] for row in result["comparisons"]] == approx(holm, rel=1e-3, abs=0)
    assert (result.low, result.high) == approx((0.069953, 0.083226), abs=1e-6)
    assert result["sample_ratio"]["chi_square"] == approx(0.202531, abs=1e-6)
    assert result.warnings == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"covariates": "history"}, [[0.767438, 0.145215], [0.422701, 0.130308]]),
        ({"winsorize": 0.999}, [[0.659158, 0.114473], [0.382917, 0.105776]]),
    ],
)
def test_hillstrom_cuped_and_cap(hillstrom, options, expected):
    assert pairs(ab(hillstrom, **EMAIL, outcome="spend", **options)) == approx(np.array(expected), abs=1e-6)


@pytest.mark.parametrize("quantile", [0.95, 0.99, 0.992])
def test_a_cap_that_erases_the_metric_is_refused(hillstrom, quantile):
    with pytest.raises(InputError, match="erase the metric"):
        ab(hillstrom, **EMAIL, outcome="spend", winsorize=quantile)


@pytest.mark.parametrize(
    ("covariates", "expected"),
    [((), (0.047260, 0.047878, 0.3298)), ("lagscore", (0.039892, 0.043847, 0.3687))],
)
def test_achievement_awards_clustered(studies, covariates, expected):
    design = {"group": "treated", "control": 0, "cluster": "school_id", "covariates": covariates}
    result = ab(studies / "achievement_awards.csv", outcome="Bagrut_status", **design)
    assert (result.effect, result.se, result.p_value) == approx(expected, rel=2e-4)


def test_card_and_kruegers_pooled_regression(studies):
    stores = pd.read_csv(studies / "card_krueger.csv").eval("raised = nj * post")
    result = ab(stores, group="raised", control=0, outcome="fte", covariates=["nj", "post"], cluster="store")
    assert (result.effect, result.se) == approx((2.753606, 1.306607), abs=1e-6)


def test_one_stratum_is_welch_and_pairs_are_the_paired_test():
    y = np.random.default_rng(0).normal(size=(2, 30)) * [[1], [3]]
    data = {"arm": np.repeat([0, 1], 30), "y": y.ravel(), "all": [1] * 60, "pair": np.tile(np.arange(30), 2)}
    options = {"group": "arm", "control": 0, "outcome": "y"}
    assert ab(data, **options, strata="all").p_value == approx(stats.ttest_ind(*y, equal_var=False).pvalue)
    assert ab(data, **options, strata="pair").p_value == approx(stats.ttest_rel(*y).pvalue)


def test_strata_undo_simpsons_paradox_and_count_what_they_drop():
    data = {
        "arm": [0] * 8 + [1] * 2 + [0] * 2 + [1] * 8 + [1],
        "cabin": ["front"] * 10 + ["back"] * 10 + ["lone"],
        "y": [99, 101] * 4 + [100, 102] + [9, 11] + [12, 14] * 4 + [500],
    }
    result = ab(data, group="arm", control=0, outcome="y", strata="cabin")
    assert result.effect == approx((1 + 3) / 2)
    assert any("Dropped 1 rows in strata" in warning for warning in result.warnings)


def test_a_ratio_is_of_sums(bonus):
    sums = bonus.groupby("arm")[["spend", "seats"]].sum()
    ratios = sums.spend / sums.seats
    [row] = ab(bonus, **ARMS, outcome="spend/seats")["comparisons"]
    assert (row["control_mean"], row["treated_mean"]) == approx((ratios.holdout, ratios.bonus))
    assert row["lift"] == approx(ratios.bonus / ratios.holdout - 1)


def test_an_uneven_split_is_flagged_unless_it_was_planned(bonus):
    uneven = bonus[(bonus.arm == "bonus") | (bonus.member % 9 == 0)]
    result = ab(uneven, **ARMS, outcome="spend")
    assert result.verdict == "unreliable"
    assert "Sample ratio mismatch" in result["comparisons"][0]["warnings"][0]
    assert ab(uneven, **ARMS, outcome="spend", split={"bonus": 90, "holdout": 10}).warnings == []


def test_missing_outcomes_are_counted_and_missing_covariates_drop_nobody(bonus):
    bonus.loc[:9, "spend"] = np.nan
    bonus.loc[10:14, "arm"] = None
    bonus.loc[20:99, "past_spend"] = np.nan
    bonus.loc[50:120, "tier"] = None
    result = ab(bonus, **ARMS, outcome="spend", covariates=["past_spend", "tier"])
    [row] = result["comparisons"]
    assert (result["dropped_rows"], row["control_rows"] + row["treated_rows"]) == (15, 3985)


def test_a_stray_word_in_a_numeric_covariate_is_named(bonus):
    bonus["past_spend"] = bonus.past_spend.astype(str).where(bonus.member != 7, "unknown")
    with pytest.raises(InputError, match=r"row 7.*not a number"):
        ab(bonus, **ARMS, outcome="spend", covariates="past_spend")


def test_redundant_covariates_and_their_scale_change_nothing(bonus):
    plain = ab(bonus, **ARMS, outcome="spend", covariates=["past_spend", "tier"])
    bonus = bonus.assign(cents=bonus.past_spend * 100 + 1e9, one=1)
    padded = ab(bonus, **ARMS, outcome="spend", covariates=["past_spend", "tier", "cents", "one"])
    assert pairs(padded) == approx(pairs(plain))


def test_a_covariate_that_the_strata_already_hold_changes_nothing(bonus):
    bonus["rank"] = bonus.tier.map({"blue": 1e11, "silver": 3e11, "gold": 7e11})
    options = {**ARMS, "outcome": "spend", "strata": "tier"}
    assert pairs(ab(bonus, **options, covariates="rank")) == approx(pairs(ab(bonus, **options)))


def test_one_price_in_both_arms_is_no_difference(bonus):
    result = ab(bonus.assign(spend=bonus.seats * 0.0165), **ARMS, outcome="spend/seats")
    assert (result.effect, result.verdict) == (0, "inconclusive")


def test_polars_and_pandas_agree(bonus):
    assert ab(pl.from_pandas(bonus), **ARMS, outcome="spend") == ab(bonus, **ARMS, outcome="spend")


def test_carry_over_is_caught_and_a_washout_removes_it():
    data = sample("switchback", 600)
    data["revenue"] = data["revenue"] + 600 * np.roll(data["pricing"] == "new", 40)
    assert ab(data, **DAYS).verdict == "unreliable"
    washed = ab(data, **DAYS, washout=1)
    assert washed.verdict == "positive"
    assert washed.low < 400 + 600 < washed.high


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": "holdot"}, "did you mean 'holdout'"),
        ({"outcome": "spent"}, "did you mean 'spend'"),
        ({"outcome": "zero"}, "same value on every row"),
        ({"outcome": "spend/zero"}, "denominator is zero"),
        ({"covariates": "spend"}, "cannot also be a covariate"),
        ({"covariates": "copy"}, "give away the arm"),
        ({"cluster": "copy"}, "two clusters"),
        ({"strata": "copy"}, "no stratum holds both arms"),
        ({"categorical": "member"}, "4,000 levels"),
        ({"switchback": "zero"}, "more than one arm"),
        ({"split": {"bonus": 1}}, "positive share for each"),
        ({"winsorize": 99}, "quantile"),
    ],
)
def test_refusals_name_the_cause(bonus, options, message):
    with pytest.raises(InputError, match=message):
        ab(bonus.assign(zero=0, copy=(bonus.arm == "bonus") * 1), **{**ARMS, "outcome": "spend", **options})


def test_an_unusable_metric_or_arm_leaves_the_others(bonus):
    expected = ab(bonus, **ARMS, outcome="spend")
    bonus = bonus.assign(refunds=0, empty=np.nan, half=bonus.spend.where(bonus.arm == "bonus"))
    stray = pd.concat([bonus, bonus[:1].assign(arm="a tester")])
    result = ab(stray, **ARMS, outcome="refunds,spend,empty,tier,half,spend/refunds")
    assert (result.effect, result.verdict, len(result["comparisons"])) == (
        expected.effect,
        expected.verdict,
        1,
    )
    for name in ("refunds", "empty", "tier", "half", "spend/refunds", "a tester"):
        assert any(repr(name) in warning for warning in result.warnings)
    assert result["dropped_rows"] == 1


def test_an_outcome_that_one_arm_lacks_more_often_fails_a_check(bonus):
    bonus["spend"] = bonus.spend.mask((bonus.arm == "bonus") & (bonus.spend == 0) & (bonus.member % 2 == 0))
    assert [
        row["verdict"] == "unreliable" for row in ab(bonus, **ARMS, outcome="booked,spend")["comparisons"]
    ] == [False, True]


@pytest.mark.parametrize("control", ["None", None])
def test_none_is_an_arm_among_numbers(bonus, control):
    offers = bonus.assign(arm=np.where(bonus.arm == "bonus", "10", "None"))
    assert (
        ab(offers, group="arm", control=control, outcome="spend").effect
        == ab(bonus, **ARMS, outcome="spend").effect
    )
