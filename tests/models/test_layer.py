import numpy as np
import pytest
from scipy.special import expit

from offerpilot.models.calibration import Calibration
from offerpilot.models.gaussian import Gaussian
from offerpilot.models.layer import USUAL_PRICE_SPREAD, Posterior

DEPTHS = np.array([-1.0, 0.0, 1.0])


def prior(size=1, sd=2.0, drift=0.0, odds=0.0):
    return Gaussian.prior(np.zeros(size), *(np.full(size, value) for value in (sd, drift, odds)))


def design(x):
    """The documented terms, for two covariates and no trees: [sessions, offers, terms]."""
    bounded, ones, nothing = 1.5 * np.tanh(1.2 * x), np.ones((len(x), 1)), np.zeros((len(x), 2))
    context, response = np.hstack([ones, nothing, x, bounded - x]), np.hstack([ones, nothing, bounded])
    return np.stack(
        [np.hstack([context, d * response, nothing, ones * (d == DEPTHS)]) for d in DEPTHS], axis=1
    )


def sessions(rng, count):
    x, offers = rng.standard_normal((count, 2)), rng.integers(3, size=count)
    return x, DEPTHS[offers], design(x)[np.arange(count), offers]


def untrained(level=-2.0):
    return Posterior.prior(np.array([level, np.log(100)]), 0.5, 2, 3, USUAL_PRICE_SPREAD, cold=False)


def test_an_update_is_the_conjugate_one():
    # Prior N(0, 4) and three unit-noise readings that sum to 6.5: N(6.5 / 3.25, 1 / 3.25).
    after = prior().updated(np.array([6.5]), np.array([[3.0]]))
    assert (after.mean[0], after.covariance[0, 0]) == pytest.approx((2, 1 / 3.25))


def test_drift_never_leaves_a_weight_less_certain_than_its_prior():
    learned = prior(drift=0.01).updated(np.zeros(1), np.array([[0.75]]))
    assert learned.aged(100).covariance[0, 0] == pytest.approx(2)
    assert learned.aged(10**9).covariance[0, 0] == pytest.approx(4)


def test_pruning_gives_the_spike_and_slab_mean():
    learned = prior(odds=3).updated(np.array([1.0]), np.array([[0.75]]))  # N(1, 1)
    assert learned.pruned().mean[0] == pytest.approx(1 / (1 + 3 * 2 * np.exp(-0.5)))


def test_draws_have_the_posteriors_moments():
    learned = prior(2).updated(np.array([1.0, -1.0]), np.array([[2.0, 1.0], [1.0, 2.0]]))
    draws = learned.draws(np.random.default_rng(0), 100_000, 1.0)
    assert draws.mean(1) == pytest.approx(learned.mean)
    assert np.cov(draws) == pytest.approx(learned.covariance, abs=0.01)


def test_it_learns_who_responds_to_price_and_follows_a_reversal():
    rng, learned = np.random.default_rng(0), untrained()
    probe = design(np.array([[-2.0, 0], [2.0, 0]]))
    for sign in (1, -1):
        x, depth, rows = sessions(rng, 12_000)
        learned = learned.learn(
            rows, 100.0 * (rng.random(len(x)) < expit(-2 + 0.8 * depth * (sign * x[:, 0] > 0)))
        )
        chances = learned.pruned().conversion(probe)
        dull, keen = np.log(chances[:, 2] / chances[:, 0])[::sign]
        assert keen > 1 and abs(dull) < 0.5


def test_it_follows_growing_baskets():
    rng, learned = np.random.default_rng(1), untrained()
    for size in (100, 200):
        _, _, rows = sessions(rng, 5_000)
        learned = learned.learn(rows, rng.gamma(2, size / 2, len(rows)) * (rng.random(len(rows)) < 0.12))
        assert learned.size(rows).mean() == pytest.approx(size, rel=0.15)


@pytest.mark.parametrize(("level", "rate"), [(-7, 0.5), (-7, 0.99), (4, 0.02)])
def test_it_settles_after_a_shock(level, rate):
    rng = np.random.default_rng(2)
    _, _, rows = sessions(rng, 4_000)
    learned = untrained(level=level).learn(rows, 100.0 * (rng.random(len(rows)) < rate))
    assert learned.conversion(rows).mean() == pytest.approx(rate, abs=0.04)


def test_late_purchases_mend_the_declines_they_were_learned_as():
    rng, prompt, mended = np.random.default_rng(3), untrained(), untrained()
    for _ in range(40):
        _, _, rows = sessions(rng, 100)
        quantity = 100.0 * (rng.random(100) < 0.15)
        late = (quantity > 0) & (rng.random(100) < 0.2)
        prompt = prompt.learn(rows, quantity)
        mended = mended.learn(rows, quantity * ~late).learn(rows[late], quantity[late], late=True)
    assert mended.conversion(rows).mean() == pytest.approx(prompt.conversion(rows).mean(), rel=0.1)
    assert mended.sessions == 4_000


def test_calibration_mends_a_score_three_times_too_high_and_keeps_its_order():
    rng = np.random.default_rng(4)
    scores = rng.normal(-0.3, 1, 100_000)
    calibration = Calibration.fit(scores, rng.random(len(scores)) < expit(scores) / 3)
    grid = np.linspace(-2, 1.5, 50)
    logits = np.interp(grid, calibration.scores, calibration.logits)
    assert expit(logits) == pytest.approx(expit(grid) / 3, abs=0.02)
    assert (np.diff(logits) > 0).all()
    assert np.isfinite(calibration.logits).all()
