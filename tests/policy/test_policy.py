from dataclasses import replace
from functools import cache
from inspect import getclosurevars

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offerpilot.campaign import parse_campaign
from offerpilot.models.fitting import fit
from offerpilot.models.training import no_history
from offerpilot.policy import constraints
from offerpilot.policy.audit import audit
from offerpilot.policy.breaches import MONITOR, judge
from offerpilot.policy.decide import REASONS
from offerpilot.policy.learner import SESSION
from offerpilot.policy.nowcast import log_odds_shift
from offerpilot.policy.playback import Stocks, play
from offerpilot.policy.records import NO_OFFER
from offerpilot.policy.runs import Run, window_sums
from offerpilot.policy.traffic import Traffic

FLOOR, CAP, LIST_PRICE = 10, 5, 20
SILENT = 10**6  # a delay after which nothing is heard


@cache
def model(prices=(14, 11, 8), slope=4, **settings):
    """With no features. At the default slope, only the cheapest offer is believed to sell."""
    fields = {
        "name": "test",
        "pricing": {"list_price": LIST_PRICE, "floor": FLOOR, "max_quantity": CAP},
        "offers": [{"id": f"o{i}", "price": price} for i, price in enumerate(prices)],
        "constraints": {"window": 20, "min_share": 0},
    }
    budget = settings.pop("budget", None)
    campaign = parse_campaign(fields).changed(**settings, budget=budget and dict(budget))
    cold = fit(campaign, no_history(campaign))
    cold.posterior.purchase.mean[3] = slope  # with no features, the term for depth of discount
    return cold


def run(trained, quantities, delay=0, traffic=None, terms=(), **options):
    count, offers = len(quantities), len(trained.campaign.offers)
    candidates = trained.campaign.price_list.candidates(count, *terms)
    quantities = np.broadcast_to(np.reshape(quantities, (count, -1)), (count, offers))
    traffic = traffic or Traffic.delayed(count, delay)
    return play(
        trained,
        np.zeros((count, 0), np.float32),
        candidates,
        quantities,
        traffic,
        probabilities=True,
        **options,
    )


def reasons(played):
    return np.array([REASONS[code] for code in played.served["reason"]])


@given(
    prices=st.lists(st.integers(5, 15), max_size=5).map(lambda rest: (16, *rest)),
    share=st.sampled_from([0, 0.05, 0.15]),
    reserve=st.sampled_from([0, 30]),
    confirm=st.booleans(),
    seed=st.integers(0, 1_000),
)
def test_p1_and_p2_hold_in_every_segment_whatever_happens(prices, share, reserve, confirm, seed):
    trained = model(
        prices, min_share=share, opening_reserve=reserve, window_risk=1, per="route", confirm=confirm
    )
    rng, count, time = np.random.default_rng(seed), 300, np.arange(300.0)
    greedy = np.where(np.array(prices) < FLOOR, CAP, rng.integers(3, size=(count, 1)))
    heard = time + rng.exponential(10, count)
    traffic = Traffic(time, heard, heard, np.full(count, np.inf), rng.integers(60, size=count))
    eligible = (rng.random((count, len(prices))) < 0.7) | (np.arange(len(prices)) == 0)
    played = run(
        trained, greedy, 0, traffic, (None, None, None, eligible), segments=rng.integers(2, size=count)
    )
    assert eligible[np.arange(count), played.run.offer].all()
    assert audit(trained.campaign, played.run)["lowest_slack"] >= 0
    chosen = (played.run.over_floor < 0) & ~np.isin(reasons(played), ["usage_floor", "repeat"])
    for rows in played.run.scopes:
        expected = (played.run.expected_units * played.run.over_floor)[rows]
        in_window = window_sums(np.concatenate([np.zeros(19), expected]), 20)
        assert (np.minimum(in_window, expected.cumsum())[chosen[rows]] >= 0).all()


@given(offers=st.integers(2, 8), window=st.integers(8, 60), fill=st.sampled_from([0.3, 0.8, 1]))
def test_p4_holds_in_every_full_window(offers, window, fill):
    count = max(1, int(fill * window / offers))
    prices = tuple(range(7 + 2 * offers, 7, -2))
    trained = model(prices, window=window, min_share=count / window, opening_reserve=1e6)
    served = run(trained, np.zeros(4 * window), SILENT).run.offer
    for start in range(len(served) - window + 1):
        assert np.bincount(served[start : start + window], minlength=offers).min() >= count


def test_a_new_campaign_earns_its_slack_first_and_then_catches_up():
    sales = np.zeros((40, 3))
    sales[29] = 5  # at least the worst case of the two that it lacks, whichever offer this is
    played = run(model((16, 14, 8), min_share=0.1), sales)
    assert not played.probabilities[:30, 2].any()
    assert reasons(played)[30:][played.run.offer[30:] == 2].tolist() == ["usage_floor"] * 2


@pytest.mark.parametrize("prices", [(14, 11, 8), (12, 12, 12)])
@pytest.mark.parametrize("eligible", [[1, 1, 1], [0, 1, 0], [1, 0, 1]])
def test_logged_probabilities_are_the_samplers_frequencies(prices, eligible):
    terms = None, None, None, np.tile(eligible, (20_000, 1)).astype(bool)
    played = run(model(prices, 0.2, floor=5), np.zeros(20_000), SILENT, terms=terms)
    logged, served = played.probabilities, np.bincount(played.run.offer, minlength=3)
    assert logged.sum(1) == pytest.approx(1) and ((logged > 0) == eligible).all()
    assert (np.abs(served - logged.sum(0)) <= 4 * np.sqrt((logged * (1 - logged)).sum(0)) + 1e-6).all()


def test_lambda_rises_with_scarce_slack_with_losses_and_with_less_risk():
    def penalty(sales=0, **settings):
        settings = {"opening_reserve": 1e4, "min_share": 0.1} | settings
        return run(model(**settings), np.tile([1, 1, sales], (400, 1))).served["penalty"][-200:].mean()

    assert penalty(sales=CAP) > penalty() > penalty(window_risk=0.2) > penalty(floor=8) == 0
    first = [run(model(opening_reserve=reserve), [0]).served["penalty"][0] for reserve in (0, 1e4)]
    assert first[0] > first[1]


@pytest.mark.parametrize("confirm", [False, True])
def test_p6_holds_and_a_budget_is_spent_evenly_through_each_period(confirm):
    trained = model((18, 14, 11), 1, budget=(("discount", 3_000), ("every", "1h")), confirm=confirm)
    time = np.arange(0, 7_200, 2.0)
    sales = CAP * (np.random.default_rng(0).random((len(time), 1)) < [0.05, 0.15, 0.3])
    played = run(trained, sales, traffic=Traffic.delayed(len(time), 3, time))
    quarters = (
        (played.run.sold * (LIST_PRICE - played.run.price / trained.campaign.scale)).reshape(8, -1).sum(1)
    )
    assert 0.85 < audit(trained.campaign, played.run)["budget_spent"] <= 1
    assert quarters == pytest.approx(750, rel=0.5)


def test_p5_bars_offers_under_cost_and_for_stock_that_is_gone():
    cost, left = np.array([0, 12, 15, 0.0]), np.array([9, 9, 9, 0.0])
    stocks = Stocks(np.zeros(4, int), np.zeros(4), left)
    played = run(model(floor=5, min_share=0.3), np.zeros(4), terms=(None, cost), stocks=stocks)
    assert played.run.offer[1:].tolist() == [0, NO_OFFER, NO_OFFER]
    assert reasons(played)[2:].tolist() == ["unit_cost", "sold_out"]


@pytest.mark.parametrize(("left", "to_come"), [(1, 10), (1, 60), (4, 30), (4, 150), (20, 300)])
def test_the_bid_price_is_that_of_the_exact_dynamic_programme(left, to_come):
    trained = model((18, 14, 11), 0.8, floor=5, max_quantity=1)
    played = run(trained, [0], stocks=Stocks(np.zeros(1, int), np.array([to_come]), np.array([left])))
    design = trained.design(np.zeros((1, 0), np.float32))[0]
    chances, values = (
        trained.predict(design)[0] * 1.1,
        np.zeros(left + 1),
    )  # the draws raise the mean a little
    for _ in range(to_come):
        values[1:] += (chances * ([18, 14, 11] - np.diff(values)[:, None])).max(1).clip(0)
    assert played.served["bid"][0] / trained.campaign.scale == pytest.approx(
        values[-1] - values[-2], rel=0.08
    )


def test_breaches_are_counted_once_however_the_outcomes_are_batched():
    sessions = np.zeros(100, SESSION)
    sessions["slack"][[30, 40]] = -5, 5  # the ten windows that hold the loss but not yet the gain
    sessions["time"] = np.arange(100) * 10
    for size, span, timed, windows in [(1, 20, False, 81), (7, 20, False, 81), (100, 200, True, 80)]:
        monitors = np.zeros(1, MONITOR)
        for start in range(0, 100, size):
            judge(monitors, sessions[start : start + size], float(span), timed, 0.02)
        assert monitors[["windows", "breached"]].item() == (windows, 10)


@pytest.mark.parametrize(("change", "shift"), [(1, 0), (0.5, -0.72), (2, 0.8)])
def test_the_nowcast_sees_a_change_in_outcomes_that_are_still_coming_in(change, shift):
    rng, sessions = np.random.default_rng(0), np.zeros(8_000, SESSION)
    sessions["time"], sessions["odds"] = np.arange(8_000), 0.1 / 0.9
    bought = rng.random(8_000) < np.where(sessions["time"] < 4_000, 0.1, 0.1 * change)
    sessions["accepted"] = bought & (sessions["time"] + rng.exponential(800, 8_000) < 8_000)
    delays = np.sort(rng.exponential(800, 256))
    assert log_odds_shift(sessions, 0.0, delays, 8_000.0) == pytest.approx(shift, abs=0.15)


def test_the_auditor_on_a_run_worked_by_hand():
    campaign = model((17, 12, 7), window=3, min_share=0.3, opening_reserve=1, per="route").campaign
    offer, sold, zeros = np.array([2, 0, 1, 2, 2, 0]), np.array([1, 1, 0, 1, 1, 0]), np.zeros(6)
    money = np.array([17, 12, 7])[offer], zeros + LIST_PRICE, zeros + FLOOR, zeros
    time = np.arange(6.0)
    whole = Run(
        time, offer, *(each * campaign.scale for each in money), zeros - 1, zeros + 1, sold, sold, time
    )
    wanted = {"lowest_slack": -2, "under_floor": 2, "windows": 4, "breaches": 2, "expected_breaches": 1}
    assert audit(campaign, whole).items() >= (wanted | {"short_windows": 2, "warm_up": 6}).items()
    by_route = audit(campaign, replace(whole, segment=np.array([0, 1, 1, 0, 0, 1])))
    assert by_route.items() >= {"lowest_slack": -8, "under_floor": 3, "windows": 1, "breaches": 1}.items()


def test_no_two_links_of_the_compiled_hooks_share_a_name():
    """Code cached by two processes and loaded by one would then skip a constraint, without a word."""
    names = []
    for link in (constraints.limit, constraints.charge):
        while link := getclosurevars(function := link.py_func).nonlocals.get("earlier"):
            names.append(function.__qualname__)
    assert len(set(names)) == len(names) > len(constraints.CONSTRAINTS)
