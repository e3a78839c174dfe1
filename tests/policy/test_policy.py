from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offerpilot.campaign import parse_campaign
from offerpilot.models.fitting import fit
from offerpilot.models.training import no_history
from offerpilot.policy.books import Books
from offerpilot.policy.decide import Policy, Session
from offerpilot.policy.risk import Steering, penalty
from offerpilot.policy.usage import Usage

FLOOR, CAP = 10, 5


@cache
def model(prices=(14, 11, 8), **constraints):
    fields = {
        "name": "test",
        "pricing": {"floor": FLOOR, "max_quantity": CAP},
        "offers": [{"id": f"o{i}", "price": price} for i, price in enumerate(prices)],
        "constraints": {"window": 20} | constraints,
    }
    campaign = parse_campaign(fields)
    return fit(campaign, no_history(campaign))


def design(model, count=1):
    return model.design(np.zeros((count, 0), np.float32))


def keen(model):
    """Beliefs under which only the cheapest offer sells."""
    purchase = model.beliefs.purchase
    mean = purchase.mean.copy()
    mean[3] = 4  # with no features, the term for depth of discount
    return replace(model.beliefs, purchase=replace(purchase, mean=mean))


@given(
    prices=st.lists(st.integers(5, 15), max_size=5).map(lambda rest: (16, *rest)),
    share=st.sampled_from([0, 0.05, 0.15]),
    reserve=st.sampled_from([0, 30]),
    lag=st.integers(0, 8),
    seed=st.integers(0, 1_000),
)
def test_p1_and_p2_hold_in_every_segment_whatever_happens(prices, share, reserve, lag, seed):
    trained, rng = (
        model(prices, min_share=share, opening_reserve=reserve, window_risk=1),
        np.random.default_rng(seed),
    )
    campaign, policy = trained.campaign, Policy(trained, keen(trained), seed)
    books, usage = {name: Books.opening(campaign) for name in ("all", "a", "b")}, Usage(campaign)
    waiting, slack, expected = [], Counter(), {name: [] for name in books}
    for _ in range(150):
        segment = "ab"[rng.integers(2)]
        eligible = None if rng.random() < 0.7 else [int(rng.integers(len(prices)))]
        session = Session(eligible, int(rng.integers(len(prices) * 4)), books[segment])
        [decision] = policy.decide(design(trained), books["all"], usage, [session], lag)
        if decision is None:
            assert prices[eligible[0]] < FLOOR
        else:
            assert eligible is None or decision.offer in eligible
            waiting.append((decision.offer, {name: books[name].position - 1 for name in ("all", segment)}))
            for name in ("all", segment):
                expected[name].append(decision.quantity * (prices[decision.offer] - FLOOR))
                if prices[decision.offer] < FLOOR and decision.reason != "usage_floor":
                    assert min(sum(expected[name][-20:]), sum(expected[name])) >= -1e-9
        while waiting and rng.random() < 0.48:
            offer, positions = waiting.pop(rng.integers(len(waiting)))
            gain = (CAP if prices[offer] < FLOOR else int(rng.integers(3))) * (prices[offer] - FLOOR)
            for name, position in positions.items():
                books[name].close(position, campaign.escrows[offer], campaign.exact(gain))
                slack[name] += gain
                assert slack[name] >= -reserve


@given(
    offers=st.integers(2, 8),
    window=st.integers(8, 60),
    fill=st.sampled_from([0.3, 0.8, 1]),
    batch=st.integers(1, 32),
    lag=st.integers(0, 30),
)
def test_p4_holds_in_every_full_window(offers, window, fill, batch, lag):
    count = max(1, int(fill * window / offers))
    trained = model(
        tuple(range(7 + 2 * offers, 7, -2)), window=window, min_share=count / window, opening_reserve=1e6
    )
    policy, books, usage = (
        Policy(trained, keen(trained), 0),
        Books.opening(trained.campaign),
        Usage(trained.campaign),
    )
    served = []
    while len(served) < 4 * window:
        served += [d.offer for d in policy.decide(design(trained, batch), books, usage, lag=lag)]
    for start in range(len(served) - window + 1):
        assert np.bincount(served[start : start + window], minlength=offers).min() >= count


def test_a_new_campaign_earns_its_slack_first_and_then_catches_up():
    trained = model()
    policy, books, usage = (
        Policy(trained, keen(trained), 0),
        Books.opening(trained.campaign),
        Usage(trained.campaign),
    )
    assert {d.probabilities[2] for d in policy.decide(design(trained, 30), books, usage)} == {0}
    books.close(0, 0, trained.campaign.exact(2 * 2 * CAP))  # the worst case of the two that it lacks
    after = policy.decide(design(trained, 10), books, usage)
    assert [d.reason for d in after if d.offer == 2] == ["usage_floor"] * 2


@pytest.mark.parametrize(
    ("prices", "session", "strain"),
    [
        ((14, 11, 8), Session(), 0),
        ((12, 12, 12), Session(), 0),
        ((14, 11, 8), Session([1]), 0),
        ((14, 11, 8), Session([0, 2]), 1e18),
    ],
    ids=["plain", "tied", "one left", "huge lambda"],
)
def test_logged_probabilities_are_the_samplers_frequencies(prices, session, strain):
    trained = model(prices, min_share=0, opening_reserve=1e9)
    books = Books.opening(trained.campaign)
    books.risks[:], books.steering = -strain, replace(books.steering, credit=-strain)
    books.expected = books.window_expected = 10**15
    policy = Policy(trained, seed=1)
    decisions = policy.decide(design(trained, 20_000), books, Usage(trained.campaign), [session] * 20_000)
    logged = np.array([decision.probabilities for decision in decisions])
    served = np.bincount([decision.offer for decision in decisions], minlength=3)
    assert logged.sum(1) == pytest.approx(1) and (logged >= 0).all()
    assert (np.abs(served - logged.sum(0)) <= 4 * np.sqrt((logged * (1 - logged)).sum(0))).all()
    assert (logged[:, session.eligible or [0, 1, 2]] > 0).all()


def test_a_window_restored_from_its_ring_has_the_same_deadlines():
    campaign, rng = model().campaign, np.random.default_rng(0)
    usage, ring = Usage(campaign), np.zeros(20, int)
    for position in range(47):
        ring[position % 20] = offer = position % 3 if position % 2 else int(rng.integers(3))
        usage.record(offer)
    assert Usage(campaign, 47, ring).waits() == usage.waits()


def test_breaches_are_counted_once_however_the_outcomes_are_batched():
    campaign, slack = model().campaign, np.zeros(100)
    slack[[30, 40]] = -5, 5  # the ten windows that hold the loss but not yet the gain
    for size in (1, 7, 100):
        steering = Steering.opening()
        for start in range(0, 100, size):
            steering = steering.observe(campaign, slack[start : start + size])
        assert (steering.windows, steering.breached) == (81, 10)


def test_lambda_rises_with_each_kind_of_strain():
    campaign = model(opening_reserve=1_000).campaign
    calm, loss = Books.opening(campaign), np.full(20, -campaign.exact(0.5))
    strained = [
        replace(calm, escrow=calm.slack),
        replace(calm, expectations=loss),
        replace(calm, risks=loss),
        replace(calm, steering=replace(calm.steering, credit=-10)),
    ]
    assert all(penalty(campaign, books).lam > penalty(campaign, calm).lam for books in strained)
    assert penalty(campaign.changed(window_risk=0.2), calm).lam < penalty(campaign, calm).lam
    assert penalty(campaign.changed(floor=8), calm).lam == 0
