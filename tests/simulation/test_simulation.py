import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog

from offerpilot import InputError, sample_log, simulate, train
from offerpilot.cli import main
from offerpilot.simulation.oracle import oracle
from offerpilot.simulation.trial import Trial
from offerpilot.simulation.worlds import WORLDS

WITHOUT_STOCK = [name for name, world in WORLDS.items() if not world.personal]


@pytest.mark.parametrize("name", ["varied", "routes"])
def test_the_oracle_is_the_linear_programmes_optimum(name):
    population, n = WORLDS[name].live(0, 400), 400
    prices, segments = np.array(population.campaign.prices), population.segments
    slack = population.units * (prices - 0.016)
    floors = (
        [slack.ravel()]
        if segments is None
        else [(slack * (segments == s)[:, None]).ravel() for s in range(3)]
    )
    exact = linprog(
        -(population.units * prices).ravel(),
        A_ub=-np.vstack([*floors, np.tile(np.eye(3), n)]),
        b_ub=[0] * len(floors) + [-0.1 * n] * 3,
        A_eq=np.repeat(np.eye(n), 3, axis=1),
        b_eq=np.ones(n),
    )
    assert oracle(population) == pytest.approx(-exact.fun / n, rel=1e-3)


@pytest.mark.parametrize("name", WORLDS)
def test_a_worlds_stated_truth_is_what_its_customers_do(name):
    population = WORLDS[name].live(0, 200_000)
    assert population.quantities.mean(0) == pytest.approx(population.units.mean(0), rel=0.05)


def test_the_audit_on_a_run_worked_by_hand():
    campaign = WORLDS["seats"].campaign.changed(window=3, min_share=1 / 3)
    trial = Trial.of(replace(WORLDS["seats"], campaign=campaign), 0, 6)
    trial.population.quantities[:] = np.array([1, 1, 0, 1, 1, 0])[:, None]
    found = trial.judge(trial.run_of(np.array([2, 2, 1, 0, 2, 1])))  # slack -30, -30, 0, 70, -30, 0
    assert (found.lowest_slack, found.breached, found.warm_up, found.ppp) == (-60, 0.25, 3, 245)


@pytest.mark.parametrize("name", WITHOUT_STOCK)
def test_the_floor_holds_and_the_usage_floor_follows_in_every_world(name):
    [setting] = simulate(name, sessions=6_000, delay=100).settings
    assert setting.lowest_slack >= 0
    assert setting.warm_up < 5_000
    assert 0.7 < setting.share_of_oracle < 1


def test_the_stated_risk_holds_and_more_of_it_earns_more():
    careful, bold = simulate("varied", delay=50, risks=[0.02, 1], seeds=3).settings
    assert careful.breached <= 0.02
    assert 0.79 < careful.share_of_oracle < 0.9 < bold.share_of_oracle  # always giving 45% off earns 0.76


def test_a_large_usage_floor_is_filled_where_it_risks_least():
    world = replace(WORLDS["varied"], campaign=WORLDS["varied"].campaign.changed(min_share=0.25))
    [setting] = simulate(world, seed=100).settings
    assert setting.breached < 0.03 and min(setting.shares.values()) > 0.25


def test_the_stated_risk_holds_where_the_shares_alone_would_break_it():
    world = replace(WORLDS["varied"], campaign=WORLDS["varied"].campaign.changed(window=20))
    assert simulate(world, seed=100).settings[0].breached <= 0.02


def test_an_opening_reserve_removes_the_warm_up():
    world = replace(WORLDS["varied"], campaign=WORLDS["varied"].campaign.changed(opening_reserve=3_000))
    assert simulate(world, sessions=2_000).settings[0].warm_up == 0


def test_predictions_follow_demand_down():
    ratios = []
    for seed in range(6):
        trial, part = Trial.of(WORLDS["slump"], seed, 2_400, delay=50), np.arange(2_200, 2_400)
        served = trial.play().served[part]
        ratios.append(served["conversion"].sum() / trial.population.conversion[part, served["offer"]].sum())
    assert np.mean(ratios) == pytest.approx(1, abs=0.15)


def test_real_traffic_has_its_stated_shape():
    traffic = Trial.of(WORLDS["varied"], 0, 100_000, rate=5).traffic
    assert traffic.time[-1] == pytest.approx(20_000, rel=0.02)
    assert np.median(traffic.purchase_at - traffic.time) == pytest.approx(60, rel=0.02)
    known = traffic.member[traffic.member >= 0]
    shares = (
        np.isinf(traffic.decline_at).mean(),
        (len(known) - len(set(known))) / 1e5,
        np.isfinite(traffic.refund_at).mean(),
    )
    assert shares == pytest.approx((0.9, 0.08, 0.03), rel=0.05)


def test_confirm_ends_the_warm_up_at_real_traffic():
    [run] = simulate("varied", rate=5, sessions=30_000, confirm=True, floor_window="1h").runs
    assert run.audit.warm_up <= 1_000 and run.audit.lowest_slack >= 0 and run.audit.refused < 0.005
    assert run.audit.revenue > 0.92 * run.oracle


@pytest.mark.parametrize("name", sorted(WORLDS.keys() - set(WITHOUT_STOCK)))
def test_flights_earn_nearly_what_the_programme_that_knows_the_truth_does(name):
    trial = Trial.of(WORLDS[name], 0, 24_000, rate=5)
    played = trial.play()
    assert 0.94 < trial.judge(played).revenue / trial.oracle < 1.02
    assert (np.bincount(trial.population.stocks.code, played.run.sold) <= trial.population.stocks.seats).all()


def test_a_world_from_the_users_model_and_log(tmp_path, capsys):
    log, report = str(tmp_path / "seats.csv"), tmp_path / "report.html"
    assert not main(["simulate", "--world", "seats", "--sessions", "3000", "--write-log", log])
    train(WORLDS["seats"].campaign, log, tmp_path)
    flags = ["--sessions", "2000", "--window-risk", "0.02,1", "--report", str(report), "--json"]
    assert not main(["simulate", "--model", str(tmp_path), "--log", log, *flags])
    settings = json.loads(capsys.readouterr().out)["settings"]
    assert [setting["window_risk"] for setting in settings] == [0.02, 1]
    assert settings[0]["oracle"] == pytest.approx(oracle(WORLDS["seats"].live(0, 2_000)), rel=0.3)
    assert all(setting["ppp"] >= 250 for setting in settings)
    assert "revenue per session" in report.read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"world": "seat"}, "did you mean 'seats'"),
        ({"sessions": 10}, "sessions must be between"),
        ({"delay": -1}, "delay must be 0 or more"),
        ({"risks": [2]}, "window_risk"),
        ({"log": sample_log(sessions=10)}, "both the model and the log"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        simulate(**arguments)


def test_no_revenue_is_given_up_for_slack_that_no_offer_is_spending():
    """At fifty a second, a run of breaches keeps the deep offer away for minutes."""
    trial = Trial.of(WORLDS["varied"], 0, 220_000, rate=50)
    served = trial.play(trial.world.campaign.changed(confirm=True)).served["offer"]
    revenue = trial.population.units * trial.world.campaign.prices
    earned = revenue[np.arange(len(served)), served].reshape(-1, 20_000).sum(1)
    assert (earned > 0.93 * revenue[:, 1].reshape(-1, 20_000).sum(1)).all()
