import numpy as np
import pytest

from offerpilot.campaign import load_campaign, parse_campaign
from offerpilot.errors import InputError
from offerpilot.logs import read_log, reading

CAMPAIGN = parse_campaign(
    {
        "name": "shop",
        "pricing": {"list_price": 10, "max_quantity": 9},
        "offers": [{"id": "half", "discount": 0.5, "logged_as": 0.5}, {"id": "full", "price": 10}],
        "features": {"numeric": ["age"], "categorical": ["tier"], "missing": {"age": -1, "tier": "none"}},
        "log": {
            name: name for name in ("session", "member", "time", "offer", "quantity", "price", "propensity")
        },
    }
)
ROWS = {
    "session": ["s9", "s10", "s11", "s1"],
    "member": [2**62, 2**62 + 1, None, 2**62],
    "time": [1, 1, 1, 2],
    "offer": ["0.50", "full", "50%", "half"],
    "quantity": [2, 0, 1.5, 1],
    "price": [4, -1, None, 5],
    "propensity": [0.5, 0.5, 1, 0.25],
    "age": [30, -1, None, 40],
    "tier": ["gold", "none", "silver", "gold"],
}


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1, 0], [3, 0, 1, 2], [1, 3, 2, 0]])
def test_rows_in_any_order_give_one_log(monkeypatch, order):
    monkeypatch.setattr(reading, "BATCH_ROWS", 3)
    monkeypatch.setattr(reading, "TIE_ROWS", 2)
    table = {name: [values[row] for row in order] for name, values in ROWS.items()}
    log = read_log(CAMPAIGN, table, members=True, rows=True)
    assert [order[row] for row in log.row] == [0, 1, 2, 3]
    assert list(log.offer) == [0, 1, 0, 0]
    assert list(log.revenue) == [8, 0, 7.5, 5]
    np.testing.assert_array_equal(log.numeric[:, 0], [30, np.nan, np.nan, 40])
    assert (log.categorical[0].levels, list(log.categorical[0].codes)) == (["gold", "silver"], [0, -1, 1, 0])
    assert log.member[0] == log.member[3] != log.member[1] and log.member[2] == 0
    assert list(log[log.quantity > 0][1:].propensity) == [1, 0.25]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("offer", "0.3"),
        ("offer", None),
        ("quantity", -1),
        ("quantity", None),
        ("price", -2),
        ("time", None),
        ("propensity", 0),
        ("propensity", 1.01),
        ("propensity", None),
        ("age", "old"),
        ("age", 1e300),
    ],
)
def test_a_bad_cell_is_refused_by_row_and_column(column, value):
    with pytest.raises(InputError, match=f"row 4, column '{column}'"):
        read_log(CAMPAIGN, ROWS | {column: [*ROWS[column][:3], value]})


def test_a_log_with_no_zeros_may_leave_declines_empty():
    log = read_log(CAMPAIGN, ROWS | {"quantity": [2, None, 1, None]})
    assert list(log.quantity) == [2, 0, 1, 0]
    assert "2 empty cells" in log.notes[0]


def test_the_real_log_earns_its_published_baseline(shared):
    log = read_log(load_campaign(shared / "storefront/campaign.toml"), shared / "storefront")
    assert log[-3000:].revenue.mean() == pytest.approx(11.375)
    assert list(np.bincount(log.offer)) == [475, 1820, 7705]
