import numpy as np
import pytest

from offerpilot.archive import open_archive, sessions, store
from offerpilot.archive.store import EventStore
from offerpilot.campaign import parse_campaign
from offerpilot.errors import InputError
from offerpilot.logs import read_log
from offerpilot.tables import open_table
from tests.sidecar.events import CAMPAIGN, DAY, FIELDS, START, decision, expiry, outcome, stamped


def archive(folder, events, at_a_time=1000):
    events, writer = list(stamped(events)), EventStore(folder, CAMPAIGN)
    for start in range(0, len(events), at_a_time):
        writer.append(events[start : start + at_a_time])
    return folder


def rows(source, *names):
    read = open_table(source).read(labels=names).labels
    return list(zip(*([[*read[n].levels, None][code] for code in read[n].codes] for n in names), strict=True))


def declined(count, start=0, **changes):
    for i in range(start, start + count):
        yield decision(f"s{i}", i, **changes)
        yield outcome(f"s{i}", i, 0, changes.get("offer", "high"))


@pytest.mark.parametrize("at_a_time", [1, 1000])
def test_every_life_of_a_session_is_one_row(tmp_path, monkeypatch, at_a_time):
    monkeypatch.setattr(store, "FILE_BYTES", 700)
    monkeypatch.setattr(sessions, "BLOCK_FILES", 1)
    events = [
        *(decision("bought", 0), outcome("bought", 1, 3)),
        *(decision("declined", 2), outcome("declined", 3, 0)),
        *(decision("late", 4), decision("expired", 5), decision("replaced", 6)),
        *(decision("replaced", 6, "low", reason="fallback"), outcome("replaced", 7, 1, "low")),
        *(outcome("backwards", 9, 2), decision("backwards", 8, reason="fallback")),
        *(decision("swapped", 10), outcome("swapped", 11, 4, "low"), outcome("orphan", 12, 5)),
        *(decision("over a shutdown", 13), expiry("late", 904), expiry("expired", 905)),
        *(outcome("late", DAY, 6, late=True), expiry("over a shutdown", 9 * DAY)),
        *(decision("bought", 9 * DAY + 1), outcome("bought", 9 * DAY + 2, 7), decision("open", 9 * DAY + 3)),
    ]
    found = rows(
        archive(tmp_path, events, at_a_time), "session_id", "status", "offer_id", "revenue", "propensity"
    )
    assert found == [
        ("bought", "purchased", "high", "6", "0.5"),
        ("declined", "declined", "high", "0", "0.5"),
        ("late", "purchased", "high", "12", "0.5"),
        ("expired", "expired", "high", "0", "0.5"),
        ("replaced", "purchased", "low", "1", "0.5"),
        ("backwards", "purchased", "high", "4", "0.5"),
        ("swapped", "purchased", "low", "4", None),
        ("orphan", "purchased", "high", "10", None),
        ("over a shutdown", "expired", "high", "0", "0.5"),
        ("bought", "purchased", "high", "14", "0.5"),
        ("open", "open", "high", None, "0.5"),
    ]
    assert rows(open_archive(tmp_path, days=1), "session_id") == [("bought",), ("open",)]


def test_features_keep_their_values_whatever_their_names_and_types(tmp_path):
    contexts = [
        {"age": None, "price": 7.25, "tier": 1, "route": "a'b"},
        {"age": -1, "price": 1, "tier": "1.0", "route": None},
        {"age": 41, "price": True, "tier": 2**63 + 1, "route": "YYZ"},
    ]
    events = [e for i, c in enumerate(contexts) for e in declined(1, i, context=c)]
    log = read_log(CAMPAIGN, archive(tmp_path, events, at_a_time=2))
    np.testing.assert_array_equal(log.numeric, [[np.nan, 7.25], [np.nan, 1], [41, 1]])
    assert (log.categorical[0].levels, list(log.categorical[0].codes)) == (["1", str(2**63 + 1)], [0, 0, 1])
    assert list(log.time - START) == [0, 1, 2]
    assert list(log.offer) == [0, 0, 0], "an archive holds ids, so logged_as does not apply"
    assert rows(tmp_path, "segment", "price") == [("a'b", "2"), (None, "2"), ("YYZ", "2")]


def test_recent_purchases_wait_for_the_declines_around_them(tmp_path):
    recent = [decision(f"r{i}", 5000 + i) for i in range(20)] + [outcome(f"r{i}", 5030, 1) for i in (3, 9)]
    log = read_log(CAMPAIGN, archive(tmp_path, [*declined(30), *recent]))
    assert (len(log), log.quantity.sum()) == (30, 0)
    assert log.notes == ("Left out 20 archived sessions whose outcomes are not all in yet.",)


def test_one_straggler_holds_nothing_back(tmp_path):
    assert len(read_log(CAMPAIGN, archive(tmp_path, [decision("slow", -1), *declined(30)]))) == 30


def test_training_takes_every_group_and_evaluation_only_the_draws(tmp_path):
    events = [
        *declined(200),
        *declined(50, 200, arm="control", reason="control", propensity=1.0),
        *declined(5, 250, reason="repeat", propensity=1.0),
        *declined(7, 255, offer="retired"),
    ]
    everything, draws = (read_log(CAMPAIGN, archive(tmp_path / str(r), events), randomised=r) for r in (0, 1))
    assert (len(everything), everything.propensity) == (255, None)
    assert everything.notes == ("Left out 7 archived sessions of retired offers.",)
    assert (len(draws), set(draws.propensity)) == (200, {0.5})


def test_a_shadow_archive_is_evaluated_on_what_was_shown(tmp_path):
    log = read_log(CAMPAIGN, archive(tmp_path, declined(40, arm="shadow", propensity=1.0)), randomised=True)
    assert (len(log), log.propensity) == (40, None)


def test_an_empty_archive_says_so(tmp_path):
    assert open_table(archive(tmp_path, [])).read(numbers=["revenue"]).rows == 0
    with pytest.raises(InputError, match="no sessions"):
        read_log(CAMPAIGN, tmp_path)


def test_a_folder_belongs_to_one_campaign_and_one_format(tmp_path):
    archive(tmp_path / "a", [])
    with pytest.raises(InputError, match="archive of campaign 'shop'"):
        EventStore(tmp_path / "a", parse_campaign(FIELDS | {"name": "other"}))
    with pytest.raises(InputError, match="holds other files"):
        EventStore(tmp_path, CAMPAIGN)
    (tmp_path / "a/_archive.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="format 2"):
        open_table(tmp_path / "a")
