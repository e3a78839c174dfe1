import pytest

from offerpilot import InputError, evaluate, train
from offerpilot.campaign import Features


def rows(log, count):
    return {name: values[:count] for name, values in log.items()}


def unseen(result):
    return next(check.passed for check in result.checks if check.name == "Unseen sessions")


def test_a_model_of_the_history_is_the_bandit(points, bandit, tmp_path):
    campaign, log = points
    train(campaign, rows(log, 2_100), tmp_path)
    result = evaluate(*points, policy=f"model:{tmp_path}")
    assert result.estimates == bandit.estimates and unseen(result)


def test_a_model_that_saw_the_evaluated_sessions_gets_no_verdict(points, tmp_path):
    campaign, log = points
    train(campaign, rows(log, 2_400), tmp_path)
    result = evaluate(*points, policy=f"model:{tmp_path}")
    assert unseen(result) is False and "may have been fitted" in result.explanation
    assert "A holdout of 0.2 " in result.warnings[0]
    assert unseen(evaluate(*points, holdout=0.2, policy=f"model:{tmp_path}"))


@pytest.mark.parametrize(("count", "passed"), [(3_000, False), (2_000, None)])
def test_without_times_only_the_count_can_tell(points, tmp_path, count, passed):
    campaign = points[0].model_copy(update={"log": points[0].log.model_copy(update={"time": None})})
    train(campaign, rows(points[1], count), tmp_path)
    result = evaluate(campaign, points[1], policy=f"model:{tmp_path}")
    assert unseen(result) is passed and "fitted on the" in result.warnings[0]


def test_a_model_may_read_other_features_but_not_sell_at_other_prices(points, bandit, tmp_path):
    campaign, log = points
    train(campaign.model_copy(update={"features": Features(numeric=["balance"])}), rows(log, 2_100), tmp_path)
    assert evaluate(*points, policy=f"model:{tmp_path}").fixed_offers == bandit.fixed_offers
    with pytest.raises(InputError, match="other offers, prices or costs"):
        evaluate(campaign.changed(list_price=0.031), log, policy=f"model:{tmp_path}")
    with pytest.raises(InputError, match=r"holds no model\.json"):
        evaluate(*points, policy=f"model:{tmp_path / 'absent'}")
