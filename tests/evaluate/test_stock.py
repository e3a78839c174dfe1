"""Logs in which a sale takes a seat from someone later."""

import numpy as np
import pytest

from offerpilot import evaluate
from offerpilot.logs import read_log
from offerpilot.offline_eval.nuisance import Predictions
from offerpilot.offline_eval.sessions import Sessions
from offerpilot.offline_eval.stock import Stocks
from tests.evaluate.flights import OFFERS, Flights, campaign, fixed, paced
from tests.evaluate.logs import covers

UNIFORM = fixed(np.full(5, 0.2))


def flights(count=150, **terms):
    return Flights(np.random.default_rng(0), count, **terms)


def test_the_last_seat_is_worth_its_price_times_the_chance_of_a_later_buyer():
    columns = {"z0": 0, "z1": 0, "route": 0, "list_price": 100, "unit_cost": 20, "max_quantity": 1, "p": 1}
    columns |= {"stock": "f", "stock_left": 1, "offer": "off0", "quantity": 0}
    table = {name: [value] * 3 for name, value in columns.items()} | {
        "time": [0, 1, 2],
        "stock_to_come": [4, 3, 2],
    }
    sessions, chance = Sessions(campaign(), read_log(campaign(), table), np.arange(3)), np.full((3, 5), 0.05)
    bids = Stocks(sessions, Predictions(chance, chance, None, None)).bids(np.eye(5)[[0, 0, 0]])
    assert bids.price == pytest.approx(80 * (1 - 0.95 ** np.array([4, 3, 2])), rel=0.02)


@pytest.mark.parametrize(
    ("terms", "old", "stated"),
    [({}, UNIFORM, True), ({"party": 4, "cost": 40.0}, paced(1, explore=0.5), False)],
    ids=["seats", "parties"],
)
def test_values_are_those_of_flights_that_sell_out(terms, old, stated):
    world = flights(**terms)
    log, rules = world.log(old), campaign(terms.get("party", 1), stated)
    own = paced(1)(log["z1"], log["stock_left"], log["stock_to_come"])
    result = evaluate(rules, log, holdout=1, policy=own)
    assert covers(result.difference, world.value(paced(1)) - world.value(old))
    assert covers(result.estimates["doubly_robust"], world.value(paced(1)))
    for offer, chances in zip(OFFERS, np.eye(5), strict=True):
        assert covers(result.fixed_offers[offer], world.value(fixed(chances))), offer
    assert result.stocks == 150 and result.diagnostics.unsupported_share < 0.05


def test_selling_out_early_at_a_low_price_is_no_lift():
    log = flights(400).log(paced(1, explore=0.5))
    blind = campaign().model_copy(update={"log": campaign().log.model_copy(update={"stock_left": None})})
    open_ones = {name: values[log["stock_left"] > 0] for name, values in log.items()}
    assert evaluate(blind, open_ones, holdout=1, policy="always:off60").verdict == "better"
    # A log may also stop where its flights sell out.
    for table in (log, open_ones):
        assert evaluate(campaign(), table, holdout=1, policy="always:off60").verdict == "worse"


def test_a_sample_of_each_flights_sessions_is_noticed():
    world = flights(300)
    log = {name: values[::3] for name, values in world.log(UNIFORM).items()}
    result = evaluate(campaign(), log, holdout=1, policy="always:off60")
    assert any("read as a sample" in note for note in result.warnings)
    assert covers(result.estimates["doubly_robust"], world.value(fixed(np.eye(5)[4])))


def test_the_logged_policy_has_no_lift():
    result = evaluate(campaign(), flights(30).log(UNIFORM), policy="logged")
    assert result.difference.low == result.difference.high == 0


@pytest.mark.parametrize("policy", ["bandit", "uniform"])
def test_a_period_with_nothing_left_to_sell_has_no_lift(policy):
    log = flights(2).log(UNIFORM)
    gone = np.arange(len(log["p"])) >= 50
    for name, value in {"stock_left": 0, "quantity": 0, "offer": "none", "p": 1}.items():
        log[name] = np.where(gone, value, log[name])
    result = evaluate(campaign(), log, policy=policy)
    assert (result.verdict, result.no_offer_share, result.difference.value) == ("inconclusive", 1, 0)
    assert "<svg" in result._repr_html_()


def test_a_stock_that_cannot_run_out_changes_nothing():
    log = flights(30).log(UNIFORM)
    log = {name: values[log["stock_left"] > 0] for name, values in log.items()}
    blind = campaign().model_copy(update={"log": campaign().log.model_copy(update={"stock_left": None})})
    plenty, none = (
        evaluate(rules, log | {"stock_left": np.full(len(log["p"]), 10**9)}, holdout=1, policy="always:off60")
        for rules in (campaign(), blind)
    )
    assert plenty.difference.value == pytest.approx(none.difference.value, rel=1e-4)


def test_a_long_log_keeps_each_stock_in_one_part(monkeypatch):
    log = flights(60).log(UNIFORM)
    whole = evaluate(campaign(), log, holdout=1, policy="always:off45")
    monkeypatch.setattr("offerpilot.offline_eval.sessions.PART_ROWS", 2_500)
    split = evaluate(campaign(), log, holdout=1, policy="always:off45")
    assert vars(split.baseline) == pytest.approx(vars(whole.baseline))
    assert split.difference.value == pytest.approx(whole.difference.value, abs=0.5)
