"""One contract for the ledger in memory and the ledger in Redis, on a clock that the tests set."""

import asyncio
from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offerpilot.ledger import layout, scripts, store
from offerpilot.ledger.connection import connect
from offerpilot.ledger.layout import ACCEPT, OUTCOME, REFUND, Meta, Offer, Posting, Rules, Transfer, pack
from offerpilot.ledger.memory import MemoryLedger
from offerpilot.ledger.redis import RedisLedger
from offerpilot.service.runtime.embedded_redis import redis_at

PRICES = {"dear": 14, "fair": 11, "cheap": 8}
FLOOR, LIST_PRICE, CAP, LIFETIME = 10, 20, 5, 100
WINDOW = ["", "dear", "fair", "cheap"]
RULES = Rules(scale=1, window=4, least=1, grace=0, retention=1e6, refund_seconds=1e6, event_seconds=-1)
names = count()


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    def on_our_clock(name):
        source, digest = scripts.script(name)
        return source.replace("call('TIME')", "{call('HGET', KEYS[1], 'clock'), 0}"), digest[::-1]

    with redis_at(None, tmp_path_factory.mktemp("redis")) as url, pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "script", on_our_clock)
        yield url


class InMemory:
    def __init__(self, _=None):
        self.ledger, self.now = MemoryLedger(RULES, WINDOW), 1_000
        self.commit = self.ledger.commit

    def wait(self, seconds):
        self.now += seconds
        self.ledger.expire(self.now)

    def books(self):
        ledger, usage = self.ledger, self.ledger.books.usage[0]
        accounts = {name: ledger.books.accounts[row] for name, row in ledger.accounts.items()}
        labels = [list(ledger.labels)[index + 1] for index in usage["labels"][: len(WINDOW)]]
        return {name: account for name, account in accounts.items() if account["count"]}, labels

    def close(self):
        pass


class InRedis:
    def __init__(self, url):
        name, self.loop, self.now = f"contract-{next(names)}", asyncio.new_event_loop(), 1_000
        self.store, self.client = store.Store(url, name), connect(url, name)
        self.ledger = RedisLedger(self.store)
        self.ledger.use_labels(list(PRICES), len(WINDOW))
        opening = pack([[], Meta(places=dict.fromkeys(WINDOW, 1)), WINDOW])
        self.run("install", "", "first", "{}", pack(RULES), opening, "", "")
        self.wait(0)

    def run(self, *script):
        return self.loop.run_until_complete(self.store.run(*script, deadline=self.loop.time() + 30))

    def commit(self, offers=(), postings=()):
        call = self.ledger.commit(offers, postings, revision="first", deadline=self.loop.time() + 30)
        return self.loop.run_until_complete(call)

    def wait(self, seconds):
        """With the books taking writes throughout."""
        self.now += seconds
        meta = Meta(*layout.unpack(self.client.hget(self.store.keys.state, "meta")))._replace(alive=self.now)
        self.client.hset(self.store.keys.state, mapping={"clock": self.now, "meta": pack(meta)})
        self.run("upkeep", "learner", -1)

    def books(self):
        self.commit()
        replica = self.ledger.replica
        labels = [[*PRICES, ""][index] for index in replica.usage[0]["labels"][: len(WINDOW)]]
        return {name: replica.accounts[row] for name, row in replica.rows.items()}, labels

    def close(self):
        self.loop.run_until_complete(self.store.close())
        self.loop.close()
        self.client.close()


@pytest.fixture(params=[InMemory, InRedis])
def ledger(request, redis_url):
    made = request.param(redis_url)
    yield made
    made.close()


def leg(account, price, base=FLOOR, confirm=False, **fields):
    hold = 0 if confirm else max(base - price, 0) * CAP
    given = {"account": account, "hold": hold, "per_unit": -base, "per_revenue": 1, "span": 50} | fields
    return tuple(given.get(name, 0) for name in layout.LEG_FIELDS)


def offer(now, session, label, legs=None, *, member="", confirm=False, **more):
    price = PRICES.get(label, 0)
    legs = [leg("floor", price, confirm=confirm)] * bool(label) if legs is None else legs
    terms = price, CAP * bool(label), 2, LIST_PRICE, confirm, "shown", f"{session} {label}".encode()
    transfer = Transfer(layout.OPEN, now, now + LIFETIME, label, *terms, member, True, "", b"", legs)
    return Offer(str(session), more.pop("kind", layout.DECIDED), transfer, lapses=now + LIFETIME, **more)


def show(ledger, *arguments, **options):
    return ledger.commit([offer(ledger.now, *arguments, **options)])[0]


def post(ledger, session, quantity, kind=OUTCOME, id="", **more):
    [verdict] = ledger.commit(postings=[Posting(str(session), kind, id, ledger.now, quantity, **more)])
    return verdict[0].decode()


def figures(ledger, account, *fields):
    return [ledger.books()[0][account][field] for field in fields]


def earn(ledger, units=CAP):
    show(ledger, "earner", "dear")
    assert post(ledger, "earner", units) == "booked"


def test_a_hold_needs_the_money_and_gives_it_back_once(ledger):
    assert show(ledger, 1, "cheap") == [b"refused"]
    earn(ledger)  # 20 of slack, and each cheap offer holds 10
    assert [show(ledger, n, "cheap")[0] for n in (1, 2, 3)] == [b"booked", b"booked", b"refused"]
    assert [post(ledger, 1, 0), post(ledger, 1, 0), post(ledger, 2, 3)] == ["booked", "repeated", "booked"]
    assert figures(ledger, "floor", "posted", "held", "open", "revenue", "cost") == [14, 0, 0, 94, 16]


def test_several_accounts_are_held_at_once_or_not_at_all(ledger):
    earn(ledger)
    assert show(ledger, 1, "cheap", [leg("floor", 8), leg("budget", 8, LIST_PRICE, limit=59)]) == [b"refused"]
    assert figures(ledger, "floor", "held", "count") == [0, 1]
    assert show(ledger, 1, "cheap", [leg("floor", 8), leg("budget", 8, LIST_PRICE, limit=60)]) == [b"booked"]
    assert figures(ledger, "budget", "held") == [60]


def test_a_batch_sent_twice_counts_once(ledger):
    batch = [offer(ledger.now, 1, "dear")], [Posting("1", OUTCOME, "", ledger.now, 2)]
    assert ledger.commit(*batch) == [[b"booked"], [b"booked"]]
    assert ledger.commit(*batch) == [[b"stored", b"1 dear"], [b"repeated"]]
    assert figures(ledger, "floor", "count", "purchases", "revenue") == [1, 1, 28]


def test_each_offer_expires_at_its_own_deadline_and_stays_payable(ledger):
    earn(ledger)
    far = offer(ledger.now, "far", "cheap")
    ledger.commit([far._replace(transfer=far.transfer._replace(deadline=1e9))])
    show(ledger, "near", "cheap")
    ledger.wait(LIFETIME + 1)
    assert figures(ledger, "floor", "held") == [10]
    assert [post(ledger, "near", 1, ACCEPT), post(ledger, "near", 1)] == ["expired", "late"]


def test_a_guarded_leg_counts_the_losses_in_its_window_and_no_gain_that_has_left(ledger):
    def expecting(amount, guarded=0):
        legs = [leg("floor", 14, expected=amount, guarded=guarded, span=3)]
        return show(ledger, next(names), "dear", legs)[0].decode()

    assert [expecting(10), expecting(-6, 1), expecting(-6, 1)] == ["booked", "booked", "refused"]
    assert [expecting(0), expecting(0), expecting(0), expecting(-1, 1)] == ["booked"] * 3 + ["refused"]


def test_the_label_leaving_the_window_keeps_its_last_place(ledger):
    assert show(ledger, 1, "fair", protects=True) == [b"booked"]  # an empty place leaves
    assert show(ledger, 2, "fair", protects=True) == [b"refused"]
    assert show(ledger, 2, "fair", protects=True, out_of_reach=["dear"]) == [b"booked"]
    assert show(ledger, 3, "") == [b"booked"]
    assert ledger.books()[1] == ["fair", "fair", "fair", "cheap"]


def test_a_member_has_a_claim_while_an_offer_is_open_or_sticky(ledger):
    show(ledger, 1, "fair", member="ann")
    assert show(ledger, 2, "dear", member="ann") == [b"held", b"fair", 11, True]
    post(ledger, 1, 0)
    assert show(ledger, 2, "dear", member="ann", sticky=True) == [b"booked"]
    post(ledger, 2, 0)
    assert show(ledger, 3, "fair", member="ann") == [b"held", b"dear", 14, False]
    ledger.wait(LIFETIME + 1)
    assert show(ledger, 3, "fair", member="ann") == [b"booked"]


def test_an_acceptance_is_refused_unless_the_accounts_cover_it(ledger):
    show(ledger, 1, "cheap", confirm=True)
    assert post(ledger, 1, 3, ACCEPT) == "uncovered"
    earn(ledger, 1)
    assert [post(ledger, 1, 3, ACCEPT), post(ledger, 1, 2, ACCEPT)] == ["uncovered", "booked"]
    assert figures(ledger, "floor", "posted") == [0]


def test_refunds_count_once_and_never_pass_what_was_bought(ledger):
    show(ledger, 1, "dear")
    assert [post(ledger, 1, 1, REFUND, "a"), post(ledger, 2, 1, REFUND, "a")] == ["unsold", "unknown"]
    assert [post(ledger, 1, 3, revenue=40), post(ledger, 1, 3, id="second")] == ["booked", "booked"]
    asked = [(1, "a", {}), (1, "a", {}), (2, "a", {}), (6, "b", {}), (0, "b", {"revenue": 69}), (5, "b", {})]
    verdicts = [post(ledger, 1, quantity, REFUND, name, **more) for quantity, name, more in asked]
    assert verdicts == ["booked", "repeated", "conflict", "too_many", "too_dear", "booked"]
    assert figures(ledger, "floor", "posted", "quantity", "revenue", "refunded") == [0, 0, 0, 82]


SESSIONS = st.integers(0, 9)
STEPS = st.one_of(
    st.tuples(
        st.just("offer"),
        SESSIONS,
        st.sampled_from([*PRICES, ""]),
        st.sampled_from(["", "ann", "bob"]),
        st.integers(-9, 9),
        st.lists(st.booleans(), min_size=5, max_size=5),
    ),
    st.tuples(
        st.just("post"),
        SESSIONS,
        st.sampled_from([OUTCOME, OUTCOME, ACCEPT, REFUND]),
        st.sampled_from(["", "second"]),
        st.integers(0, CAP + 1),
        st.sampled_from([-1, -1, 7, 500]),
    ),
    st.tuples(st.just("wait"), st.sampled_from([1, 30, 101])),
)


def take(ledger, step, *details):
    if step == "wait":
        return ledger.wait(*details)
    if step == "post":
        session, kind, name, quantity, revenue = details
        quantity = max(quantity, int(kind != OUTCOME))
        return ledger.commit(postings=[Posting(str(session), kind, name, ledger.now, quantity, revenue)])
    session, label, member, expected, (confirm, guarded, protects, sticky, repeat) = details
    fields, price = {"expected": expected, "pending": expected, "confirm": confirm}, PRICES.get(label, 0)
    legs = [
        leg("floor", price, guarded=float(guarded), span=6, **fields),
        leg("budget", price, LIST_PRICE, limit=250, span=60, timed=1, **fields),
    ]
    made = offer(ledger.now, session, label, legs * bool(label), member=member, confirm=confirm)
    made = made._replace(sticky=sticky, protects=protects and bool(label))
    [verdict] = ledger.commit([made])
    if verdict[0] == b"held" and repeat:
        return ledger.commit([made._replace(held=verdict[1].decode(), held_price=verdict[2])])
    return verdict


def test_both_ledgers_keep_the_same_books(redis_url):
    @given(st.lists(STEPS, min_size=15, max_size=60))
    def check(steps):
        ledgers = InMemory(), InRedis(redis_url)
        for each in ledgers:
            earn(each)
        for step in steps:
            assert take(ledgers[0], *step) == take(ledgers[1], *step)
        (accounts, labels), (stored, stored_labels) = (each.books() for each in ledgers)
        assert (set(accounts), labels) == (set(stored), stored_labels)
        for name, account in accounts.items():
            np.testing.assert_array_equal(
                np.frombuffer(account.tobytes()), np.frombuffer(stored[name].tobytes())
            )
        ledgers[1].close()

    check()


def test_the_stored_layout_is_that_of_state_format_2():
    assert {name: len(fields) for name, fields in scripts.RECORDS.items()} == {
        **{"account": 24, "bucket": 6, "leg": 14, "transfer": 20, "claim": 5, "rules": 7, "meta": 7},
        **{"offer": 11, "posting": 9, "batch": 9},
    }
    assert (layout.ACCOUNT.itemsize, layout.ACCOUNT.fields["revenue"][1]) == (1_440, 72)
