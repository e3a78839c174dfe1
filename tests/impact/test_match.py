import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import root
from scipy.special import expit, logit

from offerpilot import InputError
from offerpilot.impact import match, sample
from offerpilot.impact.matching import pairing

TRAINING = {
    "treatment": "treat",
    "outcome": "re78",
    "covariates": ["age", "educ", "race", "married", "nodegree", "re74", "re75"],
}
JOINING = {"treatment": "joined", "outcome": "spend", "covariates": ["age", "flights", "past_spend", "hub"]}


@pytest.fixture(scope="module")
def lalonde(studies):
    return pd.read_csv(studies / "lalonde_matchit.csv")


@pytest.fixture
def loyalty():
    return pd.DataFrame(sample("loyalty", 3000))


def test_two_pairs_worked_by_hand():
    customers = {"joined": [1, 0, 1, 0], "spend": [1000, 800, 600, 550], "score": [0.8, 0.78, 0.5, 0.45]}
    for options in ({"score": "score"}, {"covariates": "score"}):
        assert match(customers, treatment="joined", outcome="spend", **options).effect == approx(125)


def test_lalonde_with_replacement(lalonde):
    result = match(lalonde, **TRAINING)
    assert (result.effect, result.se, result["raw_difference"]) == approx(
        (1968.800, 1085.816, -635.026), abs=1e-3
    )
    assert result["log_likelihood"] == approx(-243.92197, abs=1e-5)


def test_lalonde_without_replacement_is_reported_as_badly_balanced(lalonde):
    result = match(lalonde, **TRAINING, replacement=False)
    assert 894.37 < result.effect < 908.20  # Between the orders in which ties can be broken.
    balance = {row["covariate"]: (row["before"], row["after"]) for row in result["balance"]}
    assert balance["age"] == approx((-0.3094, 0.0718), abs=1e-4)
    assert balance["race=black"] == approx((1.7615, 1.0259), abs=1e-4)
    assert balance["re74"] == approx((-0.7211, -0.0505), abs=1e-4)
    assert result.verdict == "unreliable"
    assert "Balance is poor" in result.warnings[0]


def test_lalonde_caliper_kernel_and_weights(lalonde):
    within = match(lalonde, **TRAINING, method="caliper", replacement=False)
    assert 1610.02 < within.effect < 1783.97
    assert (within["matched"], within["unmatched"]) == (117, 68)
    assert within["widest_pair"] <= within["caliper"]
    smooth = match(lalonde, **TRAINING, method="kernel")
    assert (smooth.effect, smooth["matched"]) == approx((1249.408, 184), abs=1e-3)
    weighted = match(lalonde, **TRAINING, method="ipw")
    found = weighted.effect, weighted["ate"], weighted["ate_unnormalised"]
    assert found == approx((1214.071, 224.676, -449.787), abs=1e-3)


scores = st.lists(st.integers(-20, 20), min_size=1, max_size=25).map(lambda values: np.sort(values) / 8)


def as_points(*logits):
    return [pairing.points(values, values) for values in logits]


@given(scores, scores, st.sampled_from([0.01, 0.125, 0.5, 100]))
def test_nearest_equals_a_search_of_every_pair(treated, controls, caliper):
    distance = np.abs(treated[:, None] - controls)
    best = (distance == distance.min(1, keepdims=True)) & (distance <= caliper)
    ones, zeros = as_points(treated, controls)
    found = pairing.nearest(ones, zeros, pairing.neighbours(ones, zeros), caliper)
    assert zeros.per_member(found.controls) == approx(
        (best / np.maximum(best.sum(1, keepdims=True), 1)).sum(0)
    )
    assert found.widest <= caliper


@given(scores, scores, st.sampled_from([0.01, 0.125, 0.5, 100]))
def test_greedy_equals_a_search_of_every_pair(treated, controls, caliper):
    free, used, matched = list(controls[::-1]), [], []
    for value in treated[::-1]:
        if free and abs((best := min(free, key=lambda other: abs(other - value))) - value) <= caliper:
            free.remove(best)
            used.append(best)
            matched.append(value)
    ones, zeros = as_points(treated, controls)
    found = pairing.greedy(ones, zeros, caliper)
    assert found.controls * zeros.sizes == approx([used.count(value) for value in zeros.logit])
    assert found.treated * ones.sizes == approx([matched.count(value) for value in ones.logit])
    assert found.widest <= caliper


@given(scores, scores)
def test_kernel_equals_the_full_matrix(treated, controls):
    weights = np.maximum(1 - ((expit(treated)[:, None] - expit(controls)) / 0.06) ** 2, 0)
    ones, zeros = as_points(treated, controls)
    expected = (weights / np.maximum(weights.sum(1, keepdims=True), 1e-9)).sum(0)
    assert zeros.per_member(pairing.kernel(ones, zeros, 0.06).controls) == approx(expected, abs=1e-9)


def test_the_scores_written_are_the_likeliest_and_the_weights_give_the_effect(tmp_path):
    members = pd.DataFrame(sample("loyalty", 120_000))  # Enough to start the fit from a sample.
    members.loc[:4, "age"] = None
    result = match(members, **JOINING, out=tmp_path / "weights.parquet", id="member")
    written, members = pd.read_parquet(tmp_path / "weights.parquet"), members[5:]
    x = pd.get_dummies(members[JOINING["covariates"]], drop_first=True).to_numpy(float)
    x, joined = np.c_[np.ones(len(x)), (x - x.mean(0)) / x.std(0)], members.joined.to_numpy(float)
    likeliest = root(lambda weights: (joined - expit(x @ weights)) @ x, np.zeros(x.shape[1]), tol=1e-12).x
    assert np.abs(logit(written.score) - x @ likeliest).max() < 1e-7
    assert written.member.iloc[0] == "6"
    signed = written.weight * np.where(written.treated, 1, -1)
    assert signed @ members.spend.to_numpy() / result["matched"] == approx(result.effect)


def test_discrete_covariates_match_exactly(loyalty):
    cells = loyalty.groupby(["hub", "joined"]).spend.agg(["mean", "size"]).unstack()
    expected = np.average(cells["mean"][1] - cells["mean"][0], weights=cells["size"][1])
    assert match(loyalty, **{**JOINING, "covariates": "hub"}).effect == approx(expected)


@pytest.mark.parametrize(
    ("levels", "control"),
    [
        ((False, True), None),
        (("No", "Yes"), None),
        (("control", "card"), None),
        (("guest", "member"), "guest"),
    ],
)
def test_every_spelling_of_treatment(loyalty, levels, control):
    respelt = loyalty.assign(joined=np.take(levels, loyalty.joined))
    assert match(respelt, **JOINING, control=control).effect == approx(match(loyalty, **JOINING).effect)


def test_a_treatment_written_na_is_missing(loyalty):
    result = match(
        loyalty.assign(joined=loyalty.joined.astype(str).mask(loyalty.member < 4, "NA")), **JOINING
    )
    assert (result.effect, result["dropped_rows"]) == (approx(match(loyalty[3:], **JOINING).effect), 3)


def test_scores_never_replace_the_input(loyalty, tmp_path):
    loyalty.to_csv(path := tmp_path / "members.csv", index=False)
    with pytest.raises(InputError, match="would replace the input"):
        match(path, **JOINING, out=path)
    assert pd.read_csv(path).shape == loyalty.shape


def test_partitions_on_dask_equal_one_table(loyalty, scheduler, tmp_path):
    """The folders' names hold a category and the arm, and some files have nothing usable."""
    loyalty.loc[:9, "spend"] = None
    for rows in (loyalty[:10], loyalty[10:]):
        rows.to_parquet(tmp_path, partition_cols=["hub", "joined"], index=False)
    spread, whole = match(tmp_path, **JOINING, scheduler=scheduler), match(loyalty, **JOINING)
    assert (spread.effect, spread.se, spread.low) == approx((whole.effect, whole.se, whole.low))
    assert (spread["dropped_rows"], spread.checks) == (10, whole.checks)


@pytest.mark.parametrize("method", ["nearest", "caliper", "kernel", "ipw"])
def test_no_overlap_is_refused(loyalty, method):
    with pytest.raises(InputError, match="no overlap"):
        match(loyalty.assign(joined=loyalty.past_spend > 1300), **JOINING, method=method)


def test_partial_overlap_fails_the_check_until_a_caliper_drops_the_stranded(loyalty):
    loyalty.loc[(loyalty.joined == 1) & (loyalty.member % 5 == 0), "hub"] = "members only"
    assert "Overlap is poor" in match(loyalty, **JOINING).warnings[0]
    trimmed = match(loyalty, **JOINING, method="caliper")
    assert trimmed["unmatched"] >= (loyalty.hub == "members only").sum()
    assert trimmed.low < 125 < trimmed.high


@pytest.mark.parametrize(
    ("joined", "options", "message"),
    [
        (lambda joined: joined * 0 + 1, {}, "no controls are left"),
        (lambda joined: 1 - joined, {"replacement": False}, "no controls are left"),
        (lambda joined: joined * 0, {}, "no row is treated"),
        (lambda joined: joined + 1, {}, "name the untreated value"),
        (lambda joined: joined.index % 3, {}, "must hold two values"),
        (lambda joined: joined, {"method": "ipw", "replacement": False}, "only nearest and caliper"),
    ],
)
def test_refusals_name_the_cause(loyalty, joined, options, message):
    with pytest.raises(InputError, match=message):
        match(loyalty.assign(joined=joined(loyalty.joined)), **JOINING, **options)


def test_the_effect_on_everyone_needs_treated_members_like_every_control():
    random = np.random.default_rng(0)
    x = random.normal(size=4000)

    def weigh(joined):
        members = {
            "x": x,
            "x2": x**2,
            "joined": joined,
            "spend": 30 * x + 5 * joined + random.normal(size=4000),
        }
        return match(members, treatment="joined", outcome="spend", covariates="x,x2", method="ipw")

    narrow, wide = weigh((x > 1) & (random.random(4000) < 0.3)), weigh(random.random(4000) < expit(x / 2))
    assert (narrow["ate"], "No effect on everyone" in narrow.warnings[-1]) == (None, True)
    assert wide["ate_low"] < 5 < wide["ate_high"]


@pytest.mark.parametrize("method", ["nearest", "ipw"])
@pytest.mark.parametrize(
    ("score", "sound"),
    [
        (lambda true, noise: true, True),
        (lambda true, noise: true + 1, True),
        (lambda true, noise: 0 * true, False),
        (lambda true, noise: noise / 2, False),
        (lambda true, noise: -true, False),
        (lambda true, noise: (true + noise) / 1.4, False),
    ],
)
def test_a_supplied_score_is_held_against_the_treatment(method, score, sound):
    random = np.random.default_rng(0)
    true, noise = random.normal(size=(2, 4000))
    joined = random.random(4000) < expit(true)
    members = {"joined": joined, "spend": true + random.normal(size=4000), "p": expit(score(true, noise))}
    result = match(members, treatment="joined", outcome="spend", score="p", method=method)
    assert result.verdict == ("inconclusive" if sound else "unreliable")
