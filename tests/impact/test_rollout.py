import numpy as np
import pandas as pd
import pytest
from pytest import approx

from benchmarks.impact_study import brought_forward
from offerpilot import InputError
from offerpilot.archive.store import EventStore
from offerpilot.impact import rollout, sample
from tests.sidecar.events import CAMPAIGN, decision, outcome, refund, stamped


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


@pytest.fixture
def flights():
    return pd.DataFrame(sample("flights", 400))


def test_the_flight_is_the_unit_and_totals_are_net_of_cost(flights):
    result = rollout(flights)
    totals = (
        flights.eval("margin = revenue - unit_cost * quantity")
        .groupby(["group", "stock"])[["revenue", "margin"]]
        .sum()
    )
    bandit, control = totals.loc["bandit"], totals.loc["control"]
    gain = bandit.mean() - control.mean()
    assert (result.effect, result.se) == approx(
        (gain.margin, np.hypot(bandit.margin.sem(), control.margin.sem())), rel=2e-3
    )
    assert [result[f"extra_{name}"]["effect"] for name in totals] == approx(list(gain * len(bandit)))
    assert (result["unit"], result["baseline_offer"]) == ("flight", "off30")
    assert "against the baseline offer off30, the extra revenue is" in result.reading


def test_totals_add_up_each_stages_own_gain():
    frame = scaled(1.25)
    members = frame.groupby(["share", "group", "member_id"]).revenue.sum().groupby(["share", "group"])
    means, counts = members.mean().unstack(), members.size().unstack()
    result = rollout(frame)
    assert result["extra_revenue"]["effect"] == approx((means.bandit - means.control) @ counts.bandit)
    assert result["extra_margin"] == result["extra_revenue"]


def test_columns_that_older_archives_leave_null_change_nothing():
    frame = scaled(1.25)
    nulls = dict.fromkeys(("stock", "stock_to_come", "unit_cost", "list_price"))
    assert rollout(frame.assign(**nulls)) == rollout(frame)


def test_flights_still_on_sale_are_left_out(flights):
    seat = flights.groupby("stock").cumcount()
    flights = flights.assign(stock_to_come=39 - seat, time=pd.to_datetime(flights.stock * 4 + seat, unit="h"))
    result = rollout(flights[flights.time < pd.to_datetime(1200, unit="h")])
    assert result.effect == approx(rollout(flights[flights.stock <= 291]).effect, rel=0.1)
    assert "flights too recent to have closed" in result.warnings[0]
    assert rollout(flights)["dropped_rows"] == 0


def test_arms_that_share_flights_stop_the_rollout(flights):
    result = rollout(flights.assign(group=np.where(flights.member_id % 2, "bandit", "control")))
    assert (result["recommendation"], result.verdict) == ("stop", "unreliable")


@pytest.mark.parametrize("size", [300, 1000, 6000])
def test_every_interval_agrees_with_the_verdict(size):
    for factor in np.geomspace(0.1, 12, 15):
        result = rollout(scaled(factor, size))
        row, sure = result["comparisons"][0], result.verdict != "inconclusive"
        pairs = [
            (result.low, result.high),
            (row["lift_low"], row["lift_high"]),
            [*result["extra_revenue"].values()][1:],
        ]
        assert {not low <= 0 <= high for low, high in pairs if low is not None} == {sure}
        assert ("cannot tell" in result.reading) != sure


def test_purchases_brought_forward_show_in_a_week_and_not_in_ninety_days():
    week, quarter = brought_forward(0)
    assert (week["verdict"], quarter["verdict"]) == ("positive", "inconclusive")
    assert rollout(sample("offers"))["recommendation"] == "ramp"
    result = rollout(sample("offers"), horizon="90d", spending=sample("purchases"))
    assert (result["recommendation"], "bring forward" in result.reading) == ("wait", True)


def test_the_horizon_counts_each_members_own_days():
    sessions, spending = pd.DataFrame(sample("offers", 2000)), pd.DataFrame(sample("purchases", 2000))
    began = sessions.set_index("member_id").time
    for daily in (False, True):
        dated = spending.assign(time=spending.time.dt.floor("D")) if daily else spending
        days = (dated.time - dated.member_id.map(began.dt.floor("D") if daily else began)) / pd.Timedelta(
            "1D"
        )
        other = dated[(days >= 0) & (days < 30)].groupby("member_id").revenue.sum()
        means = (sessions.revenue + sessions.member_id.map(other).fillna(0)).groupby(sessions.group).mean()
        result = rollout(sessions, horizon="30d", spending=dated)
        assert result.effect == approx(means.bandit - means.control)
        assert any("dates without times" in note for note in result.warnings) == daily
    monthly = spending.assign(time=spending.time.dt.strftime("%Y-%m"))
    for options, message in (
        ({}, "too early for a horizon of 90 days"),
        ({"spending": monthly}, "by the month"),
        ({"spending": spending.assign(member_id="x")}, "spell their ids alike"),
        ({"horizon": "soon"}, "such as 90d"),
    ):
        with pytest.raises(InputError, match=message):
            rollout(sessions, **{"horizon": "90d", **options})


def test_controls_who_were_ramped_in_give_way_to_the_holdout():
    first = pd.DataFrame(sample("offers", 4000))
    moved = first[(first.group == "control") & (first.member_id % 2 == 0)]
    later = moved.assign(group="bandit", share=1.0, time=moved.time + pd.Timedelta("2D"), revenue=1000)
    assert rollout(pd.concat([first, later]), horizon="7d").verdict == "unreliable"
    first.loc[(first.group == "control") & (first.member_id % 2 == 1), "group"] = "holdout"
    result = rollout(pd.concat([first, later]), horizon="7d")
    assert (result.verdict, result["comparisons"][0]["control_mean"] < 10) == ("positive", True)


def test_an_archive_of_flights_is_net_of_refunds_and_knows_no_offer(tmp_path):
    """Each flight sells two seats at 2 that cost 0.5. The bandit refunds one, and offers no third."""
    events = []
    for i in range(240):
        flight, seat = divmod(i, 3)
        terms = {
            "arm": "bandit" if flight % 2 else "control",
            "share": 0.5,
            "stock": f"F{flight}",
            "unit_cost": 0.5,
        }
        if seat == 2 and flight % 2:
            events.append(decision(f"s{i}", i, **terms, offer_id=None, price=None))
            continue
        events += [decision(f"s{i}", i, **terms), outcome(f"s{i}", i, int(seat < 2))]
        events += [refund(f"s{i}", i, i, 1, 2.0)] * (seat == 0 and flight % 2)
    EventStore(tmp_path, CAMPAIGN).append(list(stamped(events)))
    result = rollout(tmp_path, by="tier")
    assert [result[key]["effect"] for key in ("extra_revenue", "extra_margin")] == approx([-80, -60])
    assert (result["baseline_offer"], result["recommendation"], result["dropped_rows"]) == ("high", "stop", 0)
    assert result["by"]["prices"][0]["no_offer_share"] == approx(1 / 3)
