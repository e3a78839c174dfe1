import numpy as np
import pandas as pd
import pytest
from pytest import approx

from offerpilot import InputError
from offerpilot.impact import sample, uplift

WOMENS = {"group": "segment", "control": "No E-Mail", "treated": "Womens E-Mail", "outcome": "visit"}
BONUS = {
    "group": "arm",
    "control": "holdout",
    "outcome": "booked",
    "covariates": ["tier", "traveller", "past_spend"],
}


def test_hillstrom_qini(studies):
    result = uplift(studies / "hillstrom.csv", **WOMENS, score="womens")
    points = [(point["members"], point["gain"]) for point in result["qini"]]
    assert np.array(points) == approx(np.array([(0, 0), (23433, 860.1927), (42693, 967.4005)]), abs=1e-4)
    assert result["qini_auc"] == approx(0.064016, abs=1e-6)
    assert uplift(studies / "hillstrom.csv", **WOMENS, score="history")["qini_auc"] == approx(
        0.002622, abs=1e-6
    )


def test_the_scores_find_the_persuadable_members(tmp_path):
    members = pd.DataFrame(sample("bonus", 40_000))
    members.loc[38_000:, ["arm", "booked"]] = None  # Not in the test, but to be targeted.
    result = uplift(members, **BONUS, out=tmp_path / "scores.csv", id="member")
    written = pd.read_csv(tmp_path / "scores.csv").merge(members)
    for group in (written[:38_000], written[38_000:]):
        scores = group.groupby("traveller").uplift.mean()
        assert (scores.business, scores.leisure) == approx((0, 0.08), abs=0.02)
    assert "targeting helps" in result.reading
    assert sum(row["members"] for row in result["deciles"]) == 38_000


def test_noise_is_not_taken_for_uplift():
    """Scores judged on the rows they were fitted to would pass here."""
    random = np.random.default_rng(0)
    noise = {name: random.normal(size=3000) for name in "yabcdef"}
    result = uplift(
        {**noise, "arm": np.arange(3000) % 2}, group="arm", control=0, outcome="y", covariates=list("abcdef")
    )
    assert "do not target" in result.reading


def test_members_who_look_alike_score_alike_in_any_row_order(tmp_path):
    members = pd.DataFrame(sample("bonus", 3000))
    written = []
    for frame in (members, members[::-1]):
        uplift(
            frame,
            **{**BONUS, "covariates": ["tier", "traveller"]},
            out=tmp_path / "scores.parquet",
            id="member",
        )
        written.append(pd.read_parquet(tmp_path / "scores.parquet").set_index("member").sort_index())
    assert written[0].equals(written[1])
    assert written[0].uplift.nunique() == 6


def test_a_chosen_audience_fails_the_check():
    members = pd.DataFrame(sample("bonus", 3000))
    members.loc[members.tier == "gold", "arm"] = "bonus"
    assert "differ on 'tier'" in uplift(members, **BONUS).warnings[0]


def test_refusals_name_the_cause():
    with pytest.raises(InputError, match="needs 100"):
        uplift(sample("bonus", 100), **BONUS)
    with pytest.raises(InputError, match="--treated"):
        uplift(sample("bonus", 1000), group="tier", control="blue", outcome="booked", covariates="past_spend")
