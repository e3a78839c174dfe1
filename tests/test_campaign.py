from pathlib import Path

import pytest

from offerpilot import InputError, load_campaign
from offerpilot.simulation.worlds import WORLDS

EXAMPLES = Path(__file__).parents[1] / "examples"


def edited(tmp_path, old, new):
    text = (EXAMPLES / "points.toml").read_text()
    assert old in text
    path = tmp_path / "campaign.toml"
    path.write_text(text.replace(old, new))
    return path


@pytest.mark.parametrize("name", ["points", "seats"])
def test_each_example_is_the_campaign_of_its_simulated_world(name):
    assert load_campaign(EXAMPLES / f"{name}.toml").model_dump() == WORLDS[name].campaign.model_dump()


def test_money_is_exact():
    campaign = load_campaign(EXAMPLES / "points.toml")
    assert campaign.prices == (0.018, 0.0165, 0.015)
    assert [escrow / campaign.scale for escrow in campaign.escrows] == [0, 0, 60]
    assert campaign.changed(floor=0.0165).escrows[1] == 0
    assert campaign.changed(min_share=0.07, window=100).min_count == 7
    assert load_campaign(EXAMPLES / "seats.toml").discounts == (0.2, 0.325, 0.45)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("min_share", "min_shares", "did you mean 'min_share'"),
        ("[constraints]", "[constraint]", "did you mean 'constraints'"),
        ("min_share = 0.10", "min_share = 0.34", "min_share 0.34 is impossible"),
        ("floor = 0.016", "floor = 0.019", "dearest offer costs 0.018"),
        ("floor = 0.016", "floor = 0.018", "no offer is priced above the floor"),
        ("floor = 0.016", "floor = nan", "pricing.floor"),
        ("window_risk = 0.02", "window_risk = 0", "window_risk 0 is impossible"),
        ("discount = 0.40", "discount = 40", "offers.0.discount"),
        ("discount = 0.40", "discount = 0.40\nprice = 0.018", "either discount or price"),
        ("list_price = 0.03", "", "needs list_price"),
        ("max_quantity = 60000", "", "max_quantity"),
        ('"off45"', '"off40"', "'off40' appears 2 times"),
        ('"balance"', '"Quantity"', "an outcome"),
        ("days_since_purchase = 9999", "days_since_buying = 9999", "not a feature"),
        ('name = "points"', "name = points", "cannot read the campaign file"),
    ],
)
def test_a_bad_campaign_is_refused_with_the_reason(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        load_campaign(edited(tmp_path, old, new))
