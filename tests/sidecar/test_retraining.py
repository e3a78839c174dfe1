import json
from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np
import pytest

import offerpilot
from offerpilot.archive.journal import Journal
from offerpilot.archive.store import EventStore
from offerpilot.logs import read_log
from offerpilot.models.bundle import save_model
from offerpilot.models.fitting import fit
from offerpilot.retraining import cycle, gate
from offerpilot.retraining.challengers import training_logs
from offerpilot.service import admin
from offerpilot.simulation.drift import UNCHANGED
from tests.faults.support import Server, attempt, eventually
from tests.sidecar.conftest import Killed, fuse
from tests.sidecar.events import decision, outcome, stamped

CAMPAIGN = UNCHANGED.campaign
HOUR, SESSIONS, CUT = 3600, 6000, 4200


def world(bend):
    """Buyers are high in z0, and `bend` adds those at either end of z2, which only trees can learn."""

    def conversion(x, clock):
        logit = -2.2 + 1.2 * x["z0"] + bend * (np.abs(x["z2"]) - 0.8)
        return 1 / (1 + np.exp(-logit[:, None] - 0.3 * np.arange(3)))

    return replace(UNCHANGED, conversion=conversion, logging=lambda x: np.full((len(x["z0"]), 3), 1 / 3))


def sessions(bend, seed, number=SESSIONS):
    return read_log(CAMPAIGN, world(bend).past(seed, number))


@cache
def first_model():
    return fit(CAMPAIGN, replace(sessions(0, 0), time=None))


def serve_from(folder, log, model, start=0):
    """Archive these sessions as if that model had served them."""
    events = []
    for i in range(len(log)):
        offer, context = CAMPAIGN.offer_ids[log.offer[i]], log.numeric[i].tolist()
        price, units = CAMPAIGN.prices[log.offer[i]], int(log.quantity[i])
        fields = {
            "price": price,
            "model": model,
            "context": dict(zip(CAMPAIGN.features.names, context, strict=True)),
        }
        at = start + i
        events += [
            decision(f"s{at}", at, offer, **fields),
            outcome(f"s{at}", at, units, offer, revenue=units * price),
        ]
    EventStore(folder, CAMPAIGN).append(list(stamped(events)))


def steps(folder):
    return [entry["step"] for entry in Journal(folder).steps]


def in_service(redis):
    return offerpilot.rollout(redis=redis.url).to_dict()["model"]


@pytest.fixture
def live(redis):
    admin.join(redis.url, first_model(), alone=False)
    return first_model().version


def without(log, column, rows=slice(None)):
    numeric = log.numeric.copy()
    numeric[rows, column] = np.nan
    return replace(log, numeric=numeric)


def shuffled(log):
    return replace(log, quantity=np.random.default_rng(0).permutation(log.quantity))


@pytest.mark.parametrize(
    ("bend", "in_training", "in_archive", "objection"),
    [
        (2, None, None, None),
        (0, None, None, "predict"),
        (2, shuffled, None, "worse"),
        (2, None, shuffled, "better"),
        (4, lambda log: without(log, 0), None, "z0 was mostly missing"),
        (4, lambda log: replace(log, numeric=log.numeric * np.float32([100, 1, 1, 1, 1])), None, "z0 was"),
        (
            4,
            lambda log: replace(log, numeric=np.c_[log.numeric[::-1, 0], log.numeric[:, 1:]]),
            None,
            "use of z0",
        ),
        (2, None, lambda log: without(log, 0, slice(-1000, None)), "z0 has stopped varying"),
    ],
)
def test_the_gate(bend, in_training, in_archive, objection):
    log = (in_archive or replace)(sessions(bend, 1))
    verdict = gate.judge(
        first_model(), [fit(CAMPAIGN, (in_training or replace)(log[:CUT]))], log, len(log), CUT
    )
    assert objection in verdict.objection if objection else verdict.objection is None


def test_a_short_archive_of_one_offer_does_not_cost_the_history():
    short = sessions(0, 1, 1500)
    short = short[short.offer == 0]
    whole = training_logs(first_model(), short, None)[0]
    model, truth = fit(CAMPAIGN, whole), world(0).live(2, 2000)
    rows = model.encoder.from_log(read_log(CAMPAIGN, truth.table(np.zeros(2000, int))))
    conversion = model.predict(model.design(rows))[0]
    assert conversion.mean(0) == pytest.approx(truth.conversion.mean(0), abs=0.03)
    assert len(training_logs(first_model(), short, sessions(0, 0))[0]) == SESSIONS + len(short)
    with pytest.raises(gate.TooLittle, match="one offer"):
        gate.contest(first_model(), replace(sessions(0, 1), offer=np.zeros(SESSIONS, int)), SESSIONS)


@pytest.mark.parametrize(("bend", "ending"), [(2, ["kept", "trained"]), (-2, ["worse", "rolled_back"])])
def test_a_published_model_is_watched(redis, live, tmp_path, bend, ending):
    folder = tmp_path / "archive"
    serve_from(folder, sessions(2, 1, 100), live)
    cycle.retrain(folder, redis.url, HOUR)
    serve_from(folder, sessions(2, 2), live, 100)
    cycle.retrain(folder, redis.url, HOUR)
    assert steps(folder) == ["waiting", "trained", "passed", "published"]
    new = in_service(redis)
    assert new != live
    serve_from(folder, sessions(bend, 3, 2000 if bend > 0 else 600), new, 7000)
    cycle.retrain(folder, redis.url, 0)
    assert steps(folder)[4:6] == ending
    assert (in_service(redis) == live) == (bend < 0)


def test_a_kill_at_each_step_is_finished_by_the_next_run(redis, live, tmp_path, monkeypatch):
    folder, log = tmp_path / "archive", sessions(2, 2)
    verdict = gate.contest(first_model(), log, len(log))
    monkeypatch.setattr(gate, "contest", lambda *_: verdict)
    light = fuse(monkeypatch)

    def until_it_survives():
        for number in count(1):
            light(number)
            try:
                return cycle.retrain(folder, redis.url, HOUR)
            except Killed:
                continue
            finally:
                light(0)

    serve_from(folder, log, live)
    until_it_survives()
    new = in_service(redis)
    assert (steps(folder).count("published"), new != live) == (1, True)
    serve_from(folder, sessions(-2, 3, 1000), new, 7000)
    until_it_survives()
    assert (steps(folder)[-2:], in_service(redis)) == (["worse", "rolled_back"], live)


def test_a_model_published_by_hand_meanwhile_stays(redis, live, tmp_path, monkeypatch):
    by_hand, contest = fit(CAMPAIGN, sessions(0, 5, 1000)), gate.contest
    save_model(by_hand, tmp_path / "by-hand")

    def slow_contest(*arguments):
        offerpilot.publish(tmp_path / "by-hand", redis=redis.url)
        return contest(*arguments)

    monkeypatch.setattr(gate, "contest", slow_contest)
    serve_from(tmp_path / "archive", sessions(2, 2), live)
    cycle.retrain(tmp_path / "archive", redis.url, HOUR)
    assert (steps(tmp_path / "archive")[-1], in_service(redis)) == ("superseded", by_hand.version)


def test_a_lone_server_retrains_and_a_restart_keeps_the_new_model(tmp_path):
    save_model(first_model(), tmp_path / "model")
    serve_from(tmp_path / "model/state/archive", sessions(2, 2), first_model().version)
    with Server(tmp_path / "model", "--retrain", "1d") as server:
        eventually(lambda: server.metric("retraining_steps_total", step="published") == 1, 120)
        new = json.loads((tmp_path / "model/state/archive/_retraining/steps.json").read_text())["steps"][-1][
            "model"
        ]
        assert server.status()["model"] == new != first_model().version
    with Server(tmp_path / "model") as server:
        assert server.status()["model"] == new


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--retrain", "daily"], "not a duration"),
        (["--retrain", "1d", "--history", "gone.csv"], "gone.csv"),
        (["--keep-days", "0"], "at least 1"),
    ],
)
def test_bad_options_are_refused_at_start(model, tmp_path, options, cause):
    sidecar = "sidecar", model, "--redis", f"unix://{tmp_path}/none", "--archive", tmp_path, "--once"
    assert cause in attempt(*sidecar, *options)[1]
    assert list(tmp_path.iterdir()) == []
