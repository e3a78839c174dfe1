import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offerpilot.offline_eval.estimators import accept
from offerpilot.offline_eval.inference import ab_test_sessions
from offerpilot.offline_eval.intervals import Sums, Z, large_purchase
from tests.evaluate.logs import covers


def mean(revenue, weight):
    return Sums.mean(weight * revenue).skewed(weight, np.ones(len(revenue)))


def test_with_no_purchase_the_bound_is_that_of_a_poisson_score_interval():
    assert mean(np.zeros(10**5), np.ones(10**5)).estimate(50).high == pytest.approx(
        Z**2 * 50 / 10**5, rel=1e-4
    )


def test_with_many_purchases_the_interval_is_the_normal_one():
    revenue = np.random.default_rng(0).exponential(size=200_000)
    estimate = mean(revenue, np.ones(len(revenue))).estimate(large_purchase(revenue, 0))
    assert estimate.high - estimate.low == pytest.approx(
        2 * Z * revenue.std() / len(revenue) ** 0.5, rel=0.01
    )


def test_heavy_tails_and_large_weights_are_covered_where_the_normal_interval_fails():
    rng, ours, normal = np.random.default_rng(0), [], []
    truth = 0.08 * np.exp(0.5)
    for _ in range(600):
        revenue = (rng.random(2_000) < 0.08) * rng.lognormal(0, 1, 2_000)
        sums = mean(revenue, (rng.random(2_000) < 0.04) / 0.04)
        ours.append(covers(sums.estimate(large_purchase(revenue, 0)), truth))
        normal.append(abs(sums.value - truth) <= Z * sums.se)
    assert np.mean(ours) >= 0.95
    assert np.mean(normal) < 0.85


@given(st.lists(st.tuples(st.floats(0, 1e3), st.floats(-1, 50)), min_size=2), st.data())
def test_sums_of_parts_add_up(sessions, data):
    revenue, weight = np.array(sessions).T
    cut = data.draw(st.integers(0, len(sessions)))
    joined = mean(revenue[:cut], weight[:cut]) + mean(revenue[cut:], weight[cut:])
    assert vars(joined) == pytest.approx(vars(mean(revenue, weight)), abs=1e-6)


def test_rejection_sampling_accepts_in_proportion_to_the_weight():
    weight = np.repeat([0.5, 2.0, 8.0, 400.0], [60_000, 20_000, 10_000, 2])
    accepted = accept(weight, np.random.default_rng(0))
    assert [(accepted[weight == w] > 0).mean() for w in (0.5, 2, 8)] == pytest.approx(
        [1 / 16, 1 / 4, 1], rel=0.05
    )
    assert set(accepted) == {0, 8, 400}


def test_test_size_is_the_textbook_one():
    # Lehr's rule rounds this to 16 sd^2 / difference^2.
    assert ab_test_sessions(Sums.mean(np.tile([0.0, 20.0], 10**5))) == 1570
    assert ab_test_sessions(Sums.mean(np.zeros(100))) is None
