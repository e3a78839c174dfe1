"""A log's terms: prices and costs per session, stock, no offer, and offers that have changed since."""

import numpy as np
import pyarrow as pa
import pytest

from offerpilot.archive.store import EventStore
from offerpilot.campaign import parse_campaign
from offerpilot.errors import InputError
from offerpilot.logs import RETIRED, read_log, read_logs
from tests.sidecar import events

SESSIONS = 2000
DISCOUNTS = {"full": 0, "some": 0.25, "half": 0.5}
START = 1.7e9


def campaign(discounts=DISCOUNTS, **columns):
    return parse_campaign(
        {
            "name": "seats",
            "pricing": {"list_price": 100, "max_quantity": 4},
            "offers": [{"id": name, "discount": discount} for name, discount in discounts.items()],
            "features": {"numeric": ["x"], "categorical": ["tier"]},
            "log": {name: name for name in ("session", "time", "offer", "quantity", "price")} | columns,
        }
    )


def history(seed=0, fares=(100,), first=0):
    draw = np.random.default_rng(seed)
    offer, fare = draw.integers(0, 3, SESSIONS), draw.choice(fares, SESSIONS)
    quantity = (draw.random(SESSIONS) < 0.2) * draw.integers(1, 3, SESSIONS)
    shown = fare * (1 - np.array([*DISCOUNTS.values()]))[offer]
    return {
        "session": first + np.arange(SESSIONS),
        "time": START + first + np.arange(SESSIONS),
        "offer": np.array([*DISCOUNTS])[offer],
        "quantity": quantity,
        "price": np.where(quantity > 0, shown, np.nan),
        "shown": shown,
        "fare": fare,
        "chance": np.full(SESSIONS, 1 / 3),
        "x": draw.random(SESSIONS),
        "tier": np.full(SESSIONS, f"tier{seed}"),
    }


FLIGHT = {
    "session": [1, 2, 3, 4],
    "time": [4, 1, 2, 3],
    "offer": ["-", "half", "full", "some"],
    "quantity": [0, 2, 1, 0],
    "price": [None] * 4,
    "x": [0] * 4,
    "tier": ["a"] * 4,
    "list_price": [300, 900, None, 150],
    "unit_cost": [5, 20, None, 0],
    "max_quantity": [1, 2, None, 4],
    "eligible": ["[]", "half, full", None, '["some"]'],
    "stock": ["BA1", "BA1", None, "BA2"],
    "stock_left": [0, 2, None, 7],
    "stock_to_come": [10, 50, None, 3.5],
}
WITH_TERMS = campaign(no_offer="-", **{name: name for name in list(FLIGHT)[7:]})


def test_each_session_has_its_own_terms():
    log = read_log(WITH_TERMS, FLIGHT)
    assert (list(log.offer), list(log.revenue), log.price) == ([2, 0, 1, 3], [900, 100, 0, 0], None)
    assert (log.stock.levels, list(log.stock.codes)) == (["BA1", "BA2"], [0, -1, 1, 0])
    np.testing.assert_array_equal(log.stock_left, [2, np.nan, 7, 0])
    candidates = log.candidates(WITH_TERMS)
    assert candidates.cap.tolist() == [[2, 0, 2], [4, 4, 4], [0, 4, 0], [0, 0, 0]]
    assert list(candidates.cost / WITH_TERMS.scale) == [20, 0, 0, 5]


@pytest.mark.parametrize(
    "cell", ["half,full", "half; Full", "half|full", "half full", "['half', 'full']", ["half", "full"]]
)
def test_eligible_offers_may_be_listed_in_any_usual_way(cell):
    log = read_log(WITH_TERMS, FLIGHT | {"eligible": pa.array([None, cell, None, None])})
    assert log.eligible[0].tolist() == [True, False, True] and log.eligible[1:].all()


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("list_price", 0, "'list_price'.*above 0"),
        ("unit_cost", -1, "'unit_cost'"),
        ("stock_left", -1, "'stock_left'"),
        ("eligible", "half, ful", "'eligible': 'ful' is not one of"),
        ("eligible", "full", "'offer': 'half' is not in the row's 'eligible'"),
        ("offer", "-", "'offer'.*has a purchase"),
        ("session", 1, "'session': '1' is also the session of row 1"),
    ],
)
def test_a_bad_term_is_refused_by_row_and_column(column, value, cause):
    with pytest.raises(InputError, match=f"row 2, column {cause}"):
        read_log(WITH_TERMS, FLIGHT | {column: [FLIGHT[column][0], value, *FLIGHT[column][2:]]})


def test_missing_session_ids_are_not_repeats():
    assert len(read_log(WITH_TERMS, FLIGHT | {"session": ["NA", "NA", None, "7"]})) == 4


@pytest.mark.parametrize(
    "wrong",
    [
        lambda log: history(fares=(100, 600))["price"],
        lambda log: history(fares=(100,) * 19 + (600,))["price"],
        lambda log: log["price"] * 100,
        lambda log: log["price"] * 1.2,
        lambda log: log["price"] * log["quantity"],
        lambda log: log["fare"],
        lambda log: log["price"] / np.repeat([6, 1], SESSIONS // 2),
    ],
    ids=["two routes", "a rare route", "cents", "with tax", "a total", "the list price", "sorted by route"],
)
def test_prices_that_do_not_fit_are_refused(wrong):
    log = history()
    with pytest.raises(InputError, match=r"column 'price'.*do not fit the campaign"):
        read_log(campaign(), log | {"price": wrong(log)})


def test_prices_fit_with_their_list_price_rounding_and_a_few_missed_discounts():
    log = history(fares=(149, 899))
    log["price"] = np.where(np.arange(SESSIONS) % 50, log["price"].round(), log["fare"])
    assert read_log(campaign(list_price="fare"), log).price is None


@pytest.mark.parametrize("column", ["price", "shown"])
@pytest.mark.parametrize("changed_at", [1200, SESSIONS])
def test_a_repriced_offer_keeps_the_price_that_was_shown(column, changed_at):
    log = history()
    half, later = log["offer"] == "half", np.arange(SESSIONS) >= changed_at
    log[column] = np.where(half & later, log[column] * 1.9, log[column])
    today = campaign(DISCOUNTS | {"half": 0.05}, price=column, propensity="chance")
    read = read_log(today, log)
    wrong = np.count_nonzero((read.price == 50) != (half & ~later))
    assert wrong <= (5 if column == "price" else 0) and "repriced offers (half)" in read.notes[0]
    judged = read_log(today, log, randomised=True)
    assert len(judged) == np.isnan(read.price).sum() and "Left out" in judged.notes[0]
    assert judged.propensity[100] == pytest.approx(0.5, abs=0.03)


def test_a_retired_offer_keeps_its_price_unless_it_is_a_misspelling():
    log = history(fares=(150, 900))
    read = read_log(campaign({"full": 0, "some": 0.25}, list_price="fare"), log)
    half = log["offer"] == "half"
    np.testing.assert_array_equal(read.offer == RETIRED, half)
    np.testing.assert_allclose(read.price[half], log["shown"][half])
    with pytest.raises(InputError, match="'half' is not one of"):
        read_log(campaign({"full": 0, "some": 0.25, "hlaf": 0.5}), history())


def test_logs_are_joined_oldest_first_and_no_session_is_doubled():
    early, late = history(0), history(1, first=SESSIONS)
    both = {name: np.concatenate([early[name][-500:], late[name]]) for name in early}
    log = read_logs(campaign(), [both, early])
    np.testing.assert_array_equal(log.time, START + np.arange(2 * SESSIONS))
    assert list(np.bincount(log.categorical[0].codes)) == [SESSIONS] * 2 and "500 sessions" in log.notes[0]
    assert len(read_logs(campaign(session=None), [both, early])) == 2 * SESSIONS
    assert len(read_logs(campaign(time=None), [early, both])) == 2 * SESSIONS


def test_an_id_that_another_log_reuses_is_another_session():
    early, late = history(0), history(1) | {"time": START + 1e6 + np.arange(SESSIONS)}
    assert len(read_logs(campaign(), [early, late])) == 2 * SESSIONS
    assert len(read_logs(campaign(time=None), [early, late])) == 2 * SESSIONS


def test_an_archive_gives_its_terms_and_the_prices_shown(tmp_path):
    stock = {"stock": "AC1", "stock_left": 3, "stock_to_come": 9.5, "unit_cost": 0.25, "max_quantity": 2}
    happened = [
        events.decision("a", 0, eligible=["high", "gone"], **stock),
        events.outcome("a", 1, 0, unfilled=2),
        events.decision("b", 2, offer=None, price=None),
        events.decision("c", 3, price=1.75),
        events.outcome("c", 4, 0),
        events.decision("d", 5, offer="gone", price=1.25),
        events.outcome("d", 6, 0, offer="gone"),
    ]
    EventStore(tmp_path / "archive", events.CAMPAIGN).append(list(events.stamped(happened)))
    log = read_log(events.CAMPAIGN, tmp_path / "archive")
    assert (list(log.offer), list(log.unfilled)) == ([0, 2, 0, RETIRED], [2, 0, 0, 0])
    np.testing.assert_array_equal(log.price, [np.nan, np.nan, 1.75, 1.25])
    assert log.candidates(events.CAMPAIGN).cap[:2].tolist() == [[2, 0], [10, 10]]
    assert (log.stock.levels, log.stock_to_come[0], log.unit_cost[0]) == (["AC1"], 9.5, 0.25)
    assert list(read_log(events.CAMPAIGN, tmp_path / "archive", randomised=True).offer) == [0, 2]
    past = {"shown": ["high"], "bought": [3], "age": [40], "price": [9], "tier": ["blue"], "route": ["YUL"]}
    joined = read_logs(events.CAMPAIGN, [past, tmp_path / "archive", f"{tmp_path}/./archive"])
    assert (list(joined.offer), list(joined.stock.codes)) == ([1, *log.offer], [-1, 0, -1, -1, -1])
