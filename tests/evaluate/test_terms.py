"""Prices, costs, caps and eligibility that come with each session."""

import numpy as np
import pytest

from offerpilot import InputError, evaluate
from offerpilot.campaign import parse_campaign
from tests.evaluate.logs import covers, plain_log

SESSIONS = 6_000
SHARES = np.array([1, 0.75, 0.5])


def campaign(pricing=(), caps=(None,) * 3, **columns):
    offers = [
        {"id": name, "discount": 1 - share, "max_quantity": cap}
        for name, share, cap in zip("abc", SHARES, caps, strict=True)
    ]
    return parse_campaign(
        {
            "name": "terms",
            "pricing": {"list_price": 100, "max_quantity": 4, **dict(pricing)},
            "offers": offers,
            "constraints": {"min_share": 0},
            "log": {"offer": "offer", "quantity": "quantity"} | columns,
        }
    )


def log_of(conversion, chances=(1 / 3,) * 3, units=1.0, **columns):
    rng = np.random.default_rng(0)
    quantities = (rng.random((SESSIONS, 1)) < conversion) * units
    return plain_log(rng, np.broadcast_to(chances, (SESSIONS, 3)), quantities, **columns)


@pytest.mark.parametrize("columns", [{"propensity": "p"}, {}], ids=["logged", "estimated"])
def test_routes_at_150_and_900_earn_no_false_lift(columns):
    """Each route mostly saw one offer, and on either route every offer earns a tenth of the list price."""
    dear = np.arange(SESSIONS) % 4 == 0
    listed, chances = np.where(dear, 900, 150), np.where(dear[:, None], [0.8, 0.1, 0.1], [0.1, 0.1, 0.8])
    log = log_of(0.1 / SHARES, chances, fare=listed)
    for policy in ("always:a", "always:c", "bandit"):
        result = evaluate(campaign(list_price="fare", **columns), log, holdout=0.8, policy=policy)
        assert result.verdict == "inconclusive"
        assert covers(result.estimates["doubly_robust"], 0.1 * listed.mean())


def test_with_a_cost_the_value_is_margin():
    log = log_of([0.2, 0.3, 0.6])
    assert evaluate(campaign(propensity="p"), log, holdout=1, policy="always:c").verdict == "better"
    result = evaluate(campaign({"unit_cost": 45}, propensity="p"), log, holdout=1, policy="always:c")
    assert (result.measure, result.verdict, result.best_fixed.offer) == ("margin", "worse", "a")
    assert covers(result.estimates["ips"], 3) and covers(result.baseline, (11 + 9 + 3) / 3)
    assert "less margin a session" in str(result)


def test_an_offer_under_its_cost_is_never_made():
    cost = np.resize([0, 60, 200], SESSIONS)
    log = log_of(0.3, cost=cost)
    result = evaluate(campaign(unit_cost="cost", propensity="p"), log, holdout=1, policy="always:c")
    assert result.probabilities[:3].tolist() == [[0, 0, 1], [1, 0, 0], [0, 0, 0]]
    assert result.no_offer_share == pytest.approx(1 / 3)
    assert all(covers(estimate, 0.3 * (50 + 40) / 3) for estimate in result.estimates.values())
    assert result.baseline.high < 0 and result.verdict == "better"


@pytest.mark.parametrize("columns", [{"propensity": "p"}, {}], ids=["logged", "estimated"])
@pytest.mark.parametrize("policy", ["uniform", "always:c", "bandit"])
def test_a_policy_chooses_among_the_eligible_offers(columns, policy):
    narrow = np.arange(SESSIONS) % 2 == 0
    chances = np.where(narrow[:, None], [0.5, 0.5, 0], 1 / 3)
    log = log_of([0.2, 0.3, 0.6], chances, eligible=np.where(narrow, "a,b", "a,b,c"))
    result = evaluate(campaign(eligible="eligible", **columns), log, holdout=0.5, policy=policy)
    assert not result.probabilities[::2, 2].any()
    assert result.diagnostics.unsupported_share == 0
    assert covers(result.estimates["doubly_robust"], (result.probabilities @ [20, 22.5, 30]).mean())


def test_an_offer_earns_no_more_than_its_cap_allows():
    result = evaluate(campaign(caps=(None, None, 1)), log_of(0.5, units=4.0), holdout=1, policy="always:c")
    assert covers(result.estimates["doubly_robust"], 25) and covers(result.baseline, 150)


def test_no_offer_earns_nothing_and_needs_no_support():
    log = log_of(0.3)
    result = evaluate(campaign(propensity="p"), log, holdout=1, policy={"a": 0.25, "no_offer": 0.75})
    assert all(covers(estimate, 7.5) for estimate in result.estimates.values())
    assert (result.verdict, result.diagnostics.unsupported_share) == ("worse", 0)
    assert evaluate(campaign(), log, holdout=1, policy=[0, 0, 0, 1]).estimates["doubly_robust"].value == 0


@pytest.mark.parametrize("columns", [{"propensity": "p"}, {}], ids=["logged", "estimated"])
def test_sessions_that_were_offered_nothing_count_in_the_baseline(columns):
    log = log_of([0.3, 0.3, 0])
    log["offer"] = np.where(log["offer"] == "c", "nothing", log["offer"])
    result = evaluate(campaign(no_offer="nothing", **columns), log, holdout=1, policy="always:a")
    assert result.logged_no_offer_share == pytest.approx(1 / 3, abs=0.02)
    assert covers(result.difference, 30 - 17.5) and result.verdict == "better"
    assert list(result.unreliable_offers) == ["c"] and "the log cannot tell" in str(result)
    with pytest.raises(InputError, match=r"no.offer"):
        evaluate(campaign(no_offer="nothing"), log | {"quantity": np.ones(SESSIONS)})


def test_a_floor_share_follows_each_list_price():
    log = log_of(0.3, fare=np.resize([150, 900], SESSIONS))
    rules = campaign({"floor_share": 0.6}, list_price="fare", propensity="p")
    deep, mild = (evaluate(rules, log, holdout=1, policy=f"always:{offer}") for offer in "cb")
    assert deep.ppp.value / deep.floor == pytest.approx(0.5 / 0.6)
    assert [any(check.name == "Floor" for check in r.checks) for r in (deep, mild)] == [True, False]
