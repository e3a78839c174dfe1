from dataclasses import replace

import numpy as np
import pytest

from offerpilot import evaluate, sample_log
from offerpilot.offline_eval.holdout import Holdout
from offerpilot.offline_eval.replay import DELAY, accepted_outcomes, replay, simulate_outcomes
from offerpilot.simulation.worlds import WORLDS
from tests.evaluate.logs import SKEWED, plain_campaign, plain_log


@pytest.fixture(scope="module")
def holdout(points):
    return Holdout.open(*points, 0.5)


def run(holdout, period, mask=None):
    return replay(holdout.model, period, simulate_outcomes(holdout.model, period, 0), 0, mask)


def test_no_decision_depends_on_its_own_outcome_or_a_later_one(holdout):
    cut, period = 640, holdout.period
    other = replace(period, quantity=np.where(np.arange(len(period)) < cut, period.quantity, 60_000))
    first, second = run(holdout, period), run(holdout, other)
    assert np.array_equal(first.probabilities[: cut + DELAY], second.probabilities[: cut + DELAY])
    assert not np.array_equal(first.probabilities, second.probabilities)


def test_outcomes_are_real_where_the_offer_matches(holdout):
    played = run(holdout, holdout.period)
    matched = played.run.offer == holdout.period.offer
    assert np.array_equal(played.run.sold[matched], holdout.period.quantity[matched])
    assert not np.array_equal(played.run.sold[~matched], holdout.period.quantity[~matched])


def test_the_second_replay_learns_only_from_real_outcomes(holdout):
    period, nothing = holdout.period, np.zeros(len(holdout.period), bool)
    declines = replace(period, quantity=0 * period.quantity)
    taught, untaught = (
        run(holdout, declines, mask).served["conversion"][-300:].mean() for mask in (~nothing, nothing)
    )
    assert taught < 0.75 * untaught


def test_accepted_outcomes_undo_the_skew_of_the_log():
    propensity = np.repeat([0.2, 0.8], [20_000, 80_000])
    accepted = accepted_outcomes(propensity, 0)
    assert accepted[:20_000].sum() == pytest.approx(accepted[20_000:].sum(), rel=0.03)


def test_the_bandit_keeps_the_floor_that_the_log_broke(bandit):
    assert bandit.logged_ppp < bandit.floor <= bandit.replay.ppp
    assert bandit.replay.violations.campaign == 0
    assert bandit.offer_mix["off50"] < bandit.logged_mix["off50"]
    assert 0 < bandit.replay.simulated_share < 1
    assert bandit.best_fixed.offer != "off50"


def test_a_cold_bandit_learns_which_offer_sells():
    rng = np.random.default_rng(0)
    log = plain_log(rng, np.tile(SKEWED, (4_000, 1)), 2.5 * (rng.random((4_000, 1)) < [0.1, 0.6, 0.1]))
    result = evaluate(plain_campaign(most=3), log, holdout=1)
    assert result.offer_mix["b"] > 0.6
    assert result.verdict == "better"


def test_floors_per_segment_are_replayed():
    result = evaluate(WORLDS["routes"].campaign, sample_log("routes", 1_500))
    assert result.replay.violations.campaign == 0
