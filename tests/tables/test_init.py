"""`init` drafts a campaign that fits its log."""

import tomllib

import numpy as np
import pandas as pd
import pytest

import offerpilot
from offerpilot.campaign import load_campaign, parse_campaign
from offerpilot.errors import InputError
from offerpilot.logs import read_log


def drafted(log, **options):
    draft = offerpilot.init(log, **options)
    return parse_campaign(tomllib.loads(draft.text)), " ".join(draft.checks)


def flights(sessions=3000):
    draw = np.random.default_rng(0)
    flight, offer = draw.integers(0, 20, sessions), draw.integers(0, 4, sessions)
    fare, seats = np.where(flight % 2, 150, 900), (draw.random(sessions) < 0.2) * (offer < 3)
    return pd.DataFrame(
        {
            "flight": [f"XY{number}" for number in flight],
            "offer": np.array(["small", "medium", "large", "none"])[offer],
            "qty": seats,
            "price": np.where(seats, fare * np.array([0.9, 0.7, 0.5, 0])[offer], np.nan),
            "upgrade fare": fare,
            "cost": fare / 10,
            "party size": draw.integers(1, 5, sessions),
            "eligible": "small|medium|large",
            "seats left": draw.integers(1, 9, sessions),
            "passengers to come": draw.integers(0, 99, sessions),
            "miles": draw.integers(1000, 9000, sessions),
        }
    )


def test_init_finds_each_sessions_terms():
    campaign, checks = drafted(flights(), floor_share=0.6)
    assert {offer.id: offer.discount for offer in campaign.offers} == {
        "large": 0.5,
        "medium": 0.3,
        "small": 0.1,
    }
    assert campaign.log.model_dump(exclude_none=True) == {
        **{"offer": "offer", "quantity": "qty", "price": "price", "no_offer": "none", "eligible": "eligible"},
        **{"list_price": "upgrade fare", "unit_cost": "cost", "max_quantity": "party size"},
        **{"stock": "flight", "stock_left": "seats left", "stock_to_come": "passengers to come"},
    }
    assert (campaign.pricing.list_price, campaign.pricing.max_quantity) == (None, 4)
    assert campaign.features.names == ("party size", "miles") and "refuse" not in checks


def test_init_says_when_one_list_price_cannot_fit():
    _, checks = drafted(flights().drop(columns="upgrade fare"))
    assert checks.startswith("Training will refuse this log") and "column 'price'" in checks


def test_a_term_with_one_value_goes_under_pricing():
    log = flights().query("`upgrade fare` == 900")
    campaign, _ = drafted(log, list_price="upgrade fare")
    assert (campaign.pricing.list_price, campaign.pricing.unit_cost, campaign.log.list_price) == (
        900,
        90,
        None,
    )


@pytest.mark.parametrize("none", ["None", "NA", "-", None])
def test_an_arm_with_no_discount_survives_among_numbers(none):
    log = {"discount": ["10", "20", none] * 40, "qty": [0, 1, 1, 0] * 30}
    campaign, _ = drafted(log, list_price=100)
    assert sorted(campaign.prices) == [80, 90, 100]
    assert list(np.bincount(read_log(campaign, log).offer)) == [40, 40, 40]


@pytest.mark.parametrize(
    ("apart", "span"), [("200ms", "1h"), ("2s", "6h"), ("10s", "1d"), ("1min", "7d"), ("1D", "90d")]
)
def test_the_floors_window_fits_the_traffic(apart, span):
    log = flights().assign(time=pd.date_range("2026-03-01", periods=3000, freq=apart))
    assert drafted(log)[0].constraints.floor_window == span


def test_logs_of_one_name_give_campaigns_of_two(tmp_path):
    paths = [tmp_path / team / "log.csv" for team in ("seats", "points")]
    for path in paths:
        path.parent.mkdir()
        flights(100).to_csv(path, index=False)
    first, again, other = (drafted(path)[0].name for path in (paths[0], *paths))
    flights(101).to_csv(paths[0], index=False)
    assert first == again and first.startswith("log-") and len({first, other, drafted(paths[0])[0].name}) == 3


def test_init_recovers_the_real_campaign(shared):
    campaign, _ = drafted(shared / "storefront", floor=0.016)
    assert campaign.constraints.floor_window == "1d"
    written = load_campaign(shared / "storefront/campaign.toml")
    for part in ("pricing", "offer_ids", "prices", "features", "log"):
        assert getattr(campaign, part) == getattr(written, part)


def test_init_takes_the_dates_that_order_the_log_whatever_their_name():
    days = [f"2026-03-{day:02}" for day in range(28, 0, -1)]
    log = {"born": days[1::2] + days[::2], "Tag": days, "offer": ["a", "b"] * 14, "qty": [0, 0, 1, 2] * 7}
    assert offerpilot.init(log).to_dict()["campaign"]["log"]["time"] == "Tag"
    del log["Tag"]
    log["offer"] = ["deal 1"] * 14 + ["deal 2"] * 14
    assert any("oldest first" in check for check in offerpilot.init(log).checks)


def test_init_finds_prices_and_leaves_outcomes_out(tmp_path):
    draw = np.random.default_rng(0)
    offer, seats = draw.integers(0, 2, 600), draw.integers(0, 3, 600)
    odd = 'fare "class"\n[x]'
    frame = pd.DataFrame(
        {
            "Promo": np.array(["Lite", "Plus"])[offer],
            "qty": seats,
            "total paid": seats * np.array([80, 120])[offer],
            "paid by": np.where(seats > 0, "card", ""),
            "banner": offer + 7,
            "email": [f"{i}@example.com" for i in range(600)],
            odd: draw.choice(["Y", "J"], 600),
        }
    )
    offerpilot.init(frame, tmp_path / "c.toml", floor=90)
    campaign = load_campaign(tmp_path / "c.toml")
    assert (campaign.prices, campaign.pricing.max_quantity, campaign.features.names) == ((80, 120), 2, (odd,))
    assert read_log(campaign, frame).revenue.sum() == frame["total paid"].sum()
    with pytest.raises(InputError, match="exists"):
        offerpilot.init(frame, tmp_path / "c.toml")
    with pytest.raises(InputError, match="--offer"):
        offerpilot.init(frame.drop(columns="Promo"))
