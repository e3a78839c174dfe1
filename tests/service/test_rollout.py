"""Rollout, publishing and rolling back."""

import json
from collections import Counter
from itertools import pairwise

import pytest

import offerpilot
from offerpilot import InputError
from offerpilot.campaign import parse_campaign
from offerpilot.cli import main
from offerpilot.service.settings import Rollout
from tests.faults.support import eventually
from tests.service.support import CONTEXT, FUNDED, PATIENT, Crowd, Replica


def retrain(replica, history, folder, **changes):
    fields = offerpilot.load_model(replica.folder).campaign.model_dump() | changes
    return offerpilot.train(parse_campaign(fields), history, out=folder).model


def test_a_ramp_keeps_those_already_in_and_never_reaches_the_holdout():
    members = [str(n) for n in range(20_000)]
    small, large, full = (
        {m: Rollout(share=share, holdout=0.05).arm("c", m) for m in members} for share in (0.1, 0.5, 1)
    )
    shares = {arm: count / 20_000 for arm, count in Counter(small.values()).items()}
    assert shares == pytest.approx({"bandit": 0.1, "control": 0.85, "holdout": 0.05}, abs=0.01)
    assert all(large[m] == full[m] == arm for m, arm in small.items() if arm != "control")


def test_shadow_and_control_traffic_sees_its_baseline_and_stays_out_of_the_ledger(start):
    replica = start(serving={"default_offer": "off45"})
    offerpilot.rollout("shadow", **replica.place)
    offer = replica.offer("a", baseline_offer="off50")
    assert (offer["offer_id"], offer["reason"], offer["propensity"]) == ("off50", "shadow", 1)
    replica.outcome("a", 60_000)
    offerpilot.rollout("off", **replica.place)
    assert [replica.offer("b")["offer_id"], replica.offer("c", eligible=["off40"])["offer_id"]] == [
        "off45",
        "off40",
    ]
    shadow, control, _ = replica.events("decision")
    assert (shadow["probabilities"], shadow["shadow_offer_id"] != "off50") == ({"off50": 1}, True)
    assert (control["arm"], control["share"]) == ("control", 0)
    status = replica.status()
    assert (status["sessions"], status["slack"], status["offers"]["off50"]["sessions"]) == (0, 0, 0)
    assert (status["control"]["sessions"], status["control"]["revenue"]) == (3, 900)


def test_the_command_changes_every_replica_at_once(start, capsys):
    first = start()
    second = start(first.folder)
    place = ["--redis", first.redis_url, "--campaign", first.name, "--json"]
    assert main(["rollout", "30%", "--holdout", "0.1", *place]) == 0
    assert json.loads(capsys.readouterr().out)["rollout"] == {"share": 0.3, "holdout": 0.1, "shadow": False}
    for member in range(60):
        first.offer(f"a{member}", member_id=member)
        second.offer(f"b{member}", member_id=member)
    arms = [event["arm"] for event in first.events("decision")]
    assert arms[::2] == arms[1::2] and set(arms) == {"bandit", "control", "holdout"}
    assert offerpilot.rollout("full", **first.place).settings.rollout.bandit_share == 0.9
    assert main(["rollout", "10", *place]) == 2
    assert "10%" in capsys.readouterr().err


def test_adding_and_retiring_offers_keeps_open_ones_payable(start, history, tmp_path):
    replica = start(constraints=FUNDED)
    for n in range(30):
        replica.offer(f"dear{n}", eligible=["off40"])
    replica.offer("open", member_id="m", eligible=["off50"])
    offers = [
        {"id": "off30", "discount": 0.3},
        {"id": "off45", "discount": 0.45},
        {"id": "off40", "price": 0.019},
    ]
    kept = history["offer_id"] != "off50"
    model = retrain(
        replica, {name: column[kept] for name, column in history.items()}, tmp_path, offers=offers
    )
    offerpilot.publish(tmp_path, redis=replica.redis_url)

    assert replica.offer("new", member_id="m", eligible=["off50", "off45"])["offer_id"] == "off45"
    assert replica.outcome("open", 1_000, offer_id="off50").status_code == 200
    assert replica.outcome("dear0", 1_000).status_code == 200
    assert replica.offer("added", eligible=["off30"])["price"] == 0.021
    status = replica.status()
    assert (status["model"], status["revenue"], status["escrow"]) == (model.version, 15 + 18, 0)
    assert status["offers"]["off40"]["window_share"] == 30 / 33
    with pytest.raises(InputError, match=r"price of off40 is 0\.018 here and 0\.019 there"):
        start(replica.folder)


def test_a_rollback_resumes_what_the_earlier_model_had_learned(start, history, tmp_path):
    replica = start()
    replica.offer("s")
    replica.outcome("s", 5_000)
    eventually(lambda: replica.status()["learned_sessions"])
    before = replica.books()
    beliefs = replica.redis("HGET", replica.keys.state, f"beliefs:{before['model']}")
    with pytest.raises(InputError, match="none to go back to"):
        offerpilot.rollback(**replica.place)
    model = retrain(replica, offerpilot.sample_log("points", 500, 1), tmp_path)
    offerpilot.publish(tmp_path, redis=replica.redis_url)
    assert start(replica.folder).books() == before | {"model": model.version}
    offerpilot.rollback(**replica.place)
    assert replica.books() == before
    assert replica.redis("HGET", replica.keys.state, f"beliefs:{before['model']}") == beliefs


def test_a_model_that_would_break_the_books_or_check_in_is_not_published(start, variant, history, tmp_path):
    replica = start()
    with pytest.raises(InputError, match=r"floor is 0\.0161 here and 0\.016 there"):
        offerpilot.publish(variant(replica.name, pricing={"floor": 0.0161}), redis=replica.redis_url)
    retrain(
        replica, history | {"age": history["balance"] % 7}, tmp_path, features={"numeric": ["balance", "age"]}
    )
    with pytest.raises(InputError, match="also needs age"):
        offerpilot.publish(tmp_path, redis=replica.redis_url)
    offerpilot.publish(tmp_path, redis=replica.redis_url, new_features=True)
    assert replica.offer("in flight", CONTEXT | {"age": 3})["reason"] != "fallback"
    assert "age" in replica.ask("after").json()["detail"]


def test_publishing_and_rolling_back_under_load_fails_no_request(variant, redis_url, tmp_path):
    folder = variant(serving=PATIENT)
    with (
        offerpilot.serve(folder, redis=redis_url) as first,
        offerpilot.serve(folder, redis=redis_url) as second,
    ):
        replica = Replica(first, folder, redis_url)
        model = retrain(replica, offerpilot.sample_log("points", 500, 1), tmp_path)
        with Crowd([first, second]) as crowd:
            crowd.wait_for(200)
            offerpilot.publish(tmp_path, redis=redis_url)
            crowd.wait_for(200)
            offerpilot.rollback(**replica.place)
            crowd.wait_for(200)
        crowd.reconcile(replica)
        assert replica.metric("fallbacks_total") == 0
    published = [event["model"] == model.version for event in replica.events("decision")]
    assert sum(a != b for a, b in pairwise(published)) == 2
