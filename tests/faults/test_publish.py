"""`publish` says what changes, and stops at what is probably a mistake."""

import json

import pytest

import offerpilot
from tests.faults.support import attempt, command, train
from tests.fixtures import format1


@pytest.fixture
def publish(server):
    return lambda model, *options: attempt("publish", model, "--redis", server.redis.url, *options)


def test_it_prints_what_changes_and_a_dry_run_changes_nothing(server, publish, tmp_path):
    model = train(tmp_path / "dearer", pricing={"list_price": 0.06}, constraints={"min_share": 0.05})
    before = server.status()["model"]
    for options, price in ((["--dry-run"], 0.018), ([], 0.036)):
        code, printed = publish(model, *options)
        assert code == 0 and f"model: {before} -> " in printed
        assert "the price of off40: 0.018 -> 0.036" in printed and "min_share: 0.1 -> 0.05" in printed
        assert server.offer(str(options), "off40")["price"] == price
    assert "Nothing changes" in publish(model)[1]


def test_a_price_that_more_than_doubles_or_halves_needs_a_yes(server, publish, model, tmp_path):
    mistyped = train(tmp_path / "mistyped", pricing={"list_price": 0.3})
    code, printed = publish(mistyped)
    assert code == 2 and "more than doubles, from 0.018 to 0.18" in printed and "--yes" in printed
    code, printed = publish(mistyped, "--dry-run", "--json")
    assert code == 0 and len(json.loads(printed)["warnings"]) == 4
    assert server.offer("refused", "off40")["price"] == 0.018

    assert publish(mistyped, "--yes")[0] == 0
    assert server.offer("meant", "off40")["price"] == 0.18
    with pytest.raises(offerpilot.InputError, match="more than halves"):
        offerpilot.publish(model, redis=server.redis.url)
    assert "0.18 -> 0.018" in command("rollback", "--redis", server.redis.url)


def test_renaming_the_offers_hides_no_jump(publish, tmp_path):
    campaign = train(tmp_path / "renamed").with_suffix(".toml")
    campaign.write_text(campaign.read_text().replace('"off40", discount = 0.40', '"full", price = 0.18'))
    command("train", campaign, "--out", tmp_path / "renamed")
    code, printed = publish(tmp_path / "renamed")
    assert code == 2 and "from 0.018 to 0.18" in printed


def test_an_untrained_model_replaces_a_trained_one_only_with_a_yes(redis, tmp_path):
    format1.load_state(redis.client)
    untrained = tmp_path / "untrained"
    offerpilot.train(offerpilot.load_model(format1.FOLDER / "model-2").campaign, out=untrained)
    stored = redis.client.hgetall("offerpilot:{points}:state")

    with pytest.raises(offerpilot.InputError, match="untrained"):
        offerpilot.publish(untrained, redis=redis.url)
    assert "untrained" in str(offerpilot.publish(untrained, redis=redis.url, dry_run=True))
    command("rollout", "--redis", redis.url)
    assert redis.client.hgetall("offerpilot:{points}:state") == stored  # not even its format has changed

    published = offerpilot.publish(untrained, redis=redis.url, yes=True).to_dict()
    assert published["model"] == offerpilot.load_model(untrained).version
