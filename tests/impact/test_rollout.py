import numpy as np
import pandas as pd
import pytest
from pytest import approx

from offerpilot import InputError
from offerpilot.archive.store import EventStore
from offerpilot.impact import rollout, sample
from tests.sidecar.events import CAMPAIGN, decision, outcome, stamped


def scaled(factor, size=40_000):
    """Sessions in which the bandit earns `factor` times the control's revenue."""
    data = sample("ramp", size)
    scale = np.where(data["group"] == "bandit", factor / 1.25, 1)
    return pd.DataFrame({**data, "revenue": data["revenue"] * scale, "quantity": data["quantity"] * scale})


def test_a_ramp_during_a_slump_does_not_hide_the_lift():
    frame = scaled(1.25)
    pooled = frame.groupby("group").revenue.mean()
    assert pooled.bandit < pooled.control
    result = rollout(frame)
    revenue = result["comparisons"][0]
    assert revenue["lift_low"] < 0.25 < revenue["lift_high"]
    assert result["ppp"] == approx({"control": 0.018, "bandit": 0.0165})


@pytest.mark.parametrize(
    ("factor", "size", "options", "advice"),
    [
        (1.25, 40_000, {}, "ramp"),
        (1.0, 40_000, {}, "wait"),
        (0.7, 40_000, {}, "stop"),
        (1.0, 40_000, {"tolerance": 0.2}, "ramp"),
        (1.25, 40_000, {"floor": 0.017}, "wait"),
        (9.0, 300, {}, "wait"),
    ],
)
def test_recommendations(factor, size, options, advice):
    assert rollout(scaled(factor, size), **options)["recommendation"] == advice


def test_splitting_a_members_revenue_over_more_sessions_changes_nothing():
    frame = scaled(1.25)
    halves = frame.assign(revenue=frame.revenue / 2, quantity=frame.quantity / 2)
    whole, split = rollout(frame), rollout(pd.concat([halves, halves]))
    assert (split.effect, split.low) == approx((whole.effect, whole.low))


def test_lost_control_sessions_stop_the_rollout():
    frame = scaled(1.25)
    result = rollout(frame[(frame.group == "bandit") | (frame.member_id % 8 > 0)])
    assert (result["recommendation"], result.verdict) == ("stop", "unreliable")


def test_shadow_and_unsettled_sessions_are_left_out_and_counted():
    frame = scaled(1.25).assign(settled=1)
    others = [frame[:50].assign(group="shadow", share=0.0), frame[:7].assign(settled=0, revenue=1e6)]
    result = rollout(pd.concat([frame, *others]))
    assert (result.effect, result["dropped_rows"]) == (approx(rollout(frame).effect), 57)
    with pytest.raises(InputError, match="no session was served under a split"):
        rollout(others[0])


def test_an_archive_gives_its_sessions_and_its_floor(tmp_path):
    """The bandit sells three times as often at half the price, which is under the floor of 1.5."""
    events = []
    for i in range(2400):
        arm, offer, every = ("bandit", "low", 1) if i % 2 else ("control" if i % 4 else "holdout", "high", 3)
        events += [
            decision(f"s{i}", i, offer, arm=arm, share=0.5),
            outcome(f"s{i}", i, int(i % every == 0), offer),
        ]
    EventStore(tmp_path, CAMPAIGN).append(list(stamped(events)))
    result = rollout(tmp_path)
    assert result.effect == approx(1 - 2 / 3)
    assert result["ppp"] == approx({"control": 2, "bandit": 1})
    assert (result["recommendation"], rollout(tmp_path, floor=1)["recommendation"]) == ("wait", "ramp")
