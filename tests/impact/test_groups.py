"""`--by`, on every method that has it."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from offerpilot import InputError
from offerpilot.impact import ab, match, rollout, sample

BOOKED = {"group": "arm", "control": "holdout", "outcome": "booked"}
JOINING = {"treatment": "joined", "outcome": "spend", "covariates": "age,flights,past_spend,hub"}


def by_name(result, key="groups"):
    return {row["group"]: row for row in result["by"][key]}


def test_each_group_is_its_own_test_corrected_for_their_number():
    members = pd.DataFrame(sample("bonus"))
    result = ab(members, **BOOKED, by="traveller")
    leisure, alone = by_name(result)["leisure"], ab(members[members.traveller == "leisure"], **BOOKED)
    assert (leisure["effect"], leisure["p_value"] / alone.p_value) == approx((alone.effect, 2))
    assert leisure["low"] < alone.low < 0.08 < alone.high < leisure["high"]
    assert (result["by"]["p_value"] < 1e-4, by_name(result)["business"]["verdict"]) == (True, "inconclusive")
    assert ab(members, **BOOKED, by="tier")["by"]["p_value"] > 0.05


def test_numbers_become_bands_and_gaps_a_group_and_a_lone_row_a_note():
    members = pd.DataFrame(sample("bonus", 4000))
    members.loc[:399, "past_spend"] = None
    sizes = [
        row["control_rows"] + row["treated_rows"]
        for row in ab(members, **BOOKED, by="past_spend")["by"]["groups"]
    ]
    assert sizes == approx([900, 900, 900, 900, 400], abs=1)
    members.loc[0, "tier"] = "platinum"
    assert "No estimate for tier 'platinum'" in ab(members, **BOOKED, by="tier").warnings[0]
    with pytest.raises(InputError, match="fixed before"):
        ab(members, **BOOKED, by="booked")


def test_matching_within_groups_here_and_on_dask(scheduler, tmp_path):
    members = pd.DataFrame(sample("loyalty", 6000))
    members["spend"] += 200 * members.joined * (members.hub == "west")
    result = match(members, **JOINING, by="hub")
    west = by_name(result)["west"]
    assert west["effect"] == approx(match(members[members.hub == "west"], **JOINING).effect)
    assert (west["low"] < 325 < west["high"], result["by"]["p_value"] < 0.001) == (True, True)
    ages = match(members, **JOINING, by="age")["by"]["groups"]
    assert [ages[0]["group"][:5], ages[-1]["group"][-5:], len(ages)] == ["18 to", "to 79", 4]
    members.to_parquet(tmp_path, partition_cols=["hub"], index=False)
    assert by_name(match(tmp_path, **JOINING, by="hub", scheduler=scheduler))["west"] == approx(west)


def test_a_rollout_shows_who_is_offered_the_dearest_price():
    sessions = pd.DataFrame(sample("flights", 600))
    sessions["coin"] = np.random.default_rng(0).random(len(sessions)) < 0.5
    sessions.loc[:99, ["member_id", "buyer"]] = None
    result = rollout(sessions, by="buyer")
    prices = by_name(result, "prices")
    dearest = [prices[name]["dearest_offer_share"] for name in ("first-time", "returning")]
    assert (dearest, prices["first-time"]["discount_share"]) == (
        approx([0.8, 0.1], abs=0.03),
        approx(0.21, abs=0.01),
    )
    assert by_name(result)["returning"]["low"] < 7.2 < by_name(result)["returning"]["high"] < 15
    assert result["by"]["price_p_value"] < 1e-4
    assert "prices differ by buyer" in result.reading
    assert rollout(sessions, by="coin")["by"]["price_p_value"] > 0.05
    assert rollout(sessions, by="list_price")["by"]["price_p_value"] > 0.05
