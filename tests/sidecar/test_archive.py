import numpy as np
import pandas as pd
import pytest

from offerpilot.archive import open_archive, sessions, store
from offerpilot.archive.export import export_sessions
from offerpilot.archive.store import EventStore
from offerpilot.campaign import parse_campaign
from offerpilot.errors import InputError
from offerpilot.logs import read_log
from offerpilot.tables import open_table
from tests.fixtures import format1
from tests.sidecar.events import CAMPAIGN, DAY, FIELDS, START, decision, expiry, outcome, refund, stamped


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
    assert (len(everything), everything.propensity) == (262, None)
    assert "7 sessions of retired or repriced offers" in everything.notes[0]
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
    (tmp_path / "a/_archive.json").write_text('{"format": 3}')
    with pytest.raises(InputError, match="format 3"):
        open_table(tmp_path / "a")


def test_outcomes_add_up_net_of_refunds_however_late(tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "BLOCK_FILES", 1)
    terms = {"stock": "AC1", "stock_left": 3, "stock_to_come": 9.5, "list_price": 4, "bid_price": 2.5}
    twice = outcome("twice", 3, 2, revenue=0.2, purchase_id="b")
    events = [
        *(decision("twice", 0), outcome("twice", 1, 0), outcome("twice", 2, 1, revenue=0.1), twice, twice),
        decision("none", 4, None, price=None, **terms),
        *(decision("short", 5), outcome("short", 6, 0, unfilled=2)),
        *(decision("reused", 7), outcome("reused", 8, 5, revenue=123456.78), outcome("orphan", 500, 1)),
        *(
            event
            for day in range(1, 9)
            for event in (decision(f"d{day}", day * DAY), expiry(f"d{day}", day * DAY))
        ),
        *(decision("reused", 9 * DAY), outcome("reused", 9 * DAY, 1)),
        *[refund("reused", 90 * DAY, 7, 2, 0.07)] * 2,
        *(refund("reused", 90 * DAY, 7, 0, 0.01, "s"), refund("orphan", 90 * DAY, 9, 1, 2)),
    ]
    names = "session_id", "status", "quantity", "revenue", "unfilled", "refunded_quantity", "refunded_revenue"
    writer = EventStore(tmp_path, CAMPAIGN)
    for event in stamped(events):
        writer.append([event])
        if event[1] == "refund":
            export_sessions(tmp_path)
    for source in (tmp_path, pd.read_parquet(tmp_path)):
        assert [row for row in rows(source, *names) if row[1] != "expired"] == [
            ("twice", "purchased", "3", "0.3", "0", "0", "0"),
            ("none", "no_offer", "0", "0", "0", "0", "0"),
            ("short", "unfilled", "0", "0", "2", "0", "0"),
            ("reused", "purchased", "3", "123456.7", "0", "2", "0.08"),
            ("orphan", "purchased", "0", "0", "0", "1", "2"),
            ("reused", "purchased", "1", "2", "0", "0", "0"),
        ]
        none = rows(source, "offer_id", "price", "settled", *terms)[1]
        assert none == (None, None, "true", "AC1", "3", "9.5", "4", "2.5")


def test_only_the_days_that_changed_are_exported_again(tmp_path):
    events = [event for day in range(5) for event in declined(1, day * DAY)]
    export_sessions(archive(tmp_path, events))
    before = {path: path.stat().st_mtime_ns for path in sorted(tmp_path.glob("date=*/*"))}
    export_sessions(archive(tmp_path, [*events, outcome(f"s{3 * DAY}", 4 * DAY + 9, 2)]))
    assert [path.stat().st_mtime_ns != stamp for path, stamp in before.items()] == [0, 0, 0, 1, 1]
    assert pd.read_parquet(tmp_path).quantity.sum() == 2


def test_a_feature_named_like_a_column_is_still_trained_on(tmp_path):
    campaign = parse_campaign(FIELDS | {"features": {"numeric": ["List Price"], "categorical": ["stock"]}})
    context = {"List Price": 7, "stock": "low", "route": "YYZ"}
    log = read_log(campaign, archive(tmp_path, declined(1, context=context, stock="AC1", list_price=3)))
    assert (log.numeric.tolist(), log.categorical[0].levels) == ([[7]], ["low"])


def test_a_format_1_archive_takes_new_events_and_keeps_its_own(tmp_path):
    folder = format1.copy_archive(tmp_path)
    before = pd.read_parquet(folder)
    sale = before[before.quantity > 0].iloc[0]
    began = sale.time.timestamp() - START
    EventStore(folder).append(list(stamped([refund(sale.session_id, began + 60 * DAY, began, 1, 0.01)])))
    export_sessions(folder)
    after = pd.read_parquet(folder)
    assert after.refunded_revenue.sum() == pytest.approx(before.revenue.sum() - after.revenue.sum()) == 0.01
    kept = before.columns.drop(["quantity", "revenue", "date", "settled"])
    pd.testing.assert_frame_equal(after[kept], before[kept])
