"""Inputs that once gave a confident wrong number, with their right answers."""

import pytest

import offerpilot
from offerpilot import impact


def test_quarters_with_the_year_last(shared):
    panel = shared / "cases/quarter-labels-misordered/panel.csv"
    found = impact.did(panel, unit="route", time="quarter", outcome="sales", treated="pilot", start="Q12022")
    assert found.to_dict()["effect"] == pytest.approx(1.832887)


@pytest.mark.parametrize("none", ["None", "NA", "null"])
def test_a_named_arm_among_numbers(shared, tmp_path, none):
    log = tmp_path / "log.csv"
    log.write_text((shared / "cases/none-among-numeric-arms/log.csv").read_text().replace("None", none))
    arms = impact.ab(log, group="offer", control=none, outcome="quantity").to_dict()["comparisons"]
    assert [arm["effect"] for arm in arms] == pytest.approx([0.080917, 0.195643], abs=1e-6)
    offerpilot.init(log, tmp_path / "c.toml")
    assert offerpilot.load_campaign(tmp_path / "c.toml").offer_ids == ("10", "20", none)
    assert none in str(offerpilot.evaluate(tmp_path / "c.toml", log, policy=f"always:{none}", holdout=1))
