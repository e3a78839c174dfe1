"""From state format 1 to 2.

First the old scripts are stopped, by taking away the `terms` that each reads before it writes. The old keys
then stand still while they are copied to new ones, and one last script switches over and deletes them. A
kill at any point leaves the old keys whole, and the next start copies them again.
"""

import logging
import math
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgpack
import numpy as np
import orjson

from offerpilot.ledger import layout
from offerpilot.ledger.erasure import claim_key
from offerpilot.ledger.events import Keys, key_of
from offerpilot.ledger.layout import (
    ACCOUNT,
    BUCKETS,
    LEG_FIELDS,
    NOTE_FIELDS,
    SLOTS,
    Claim,
    Meta,
    Transfer,
    pack,
)
from offerpilot.ledger.scripts import script
from offerpilot.policy.breaches import MAX_BUCKETS, MONITOR
from offerpilot.policy.constraints.floor import CAMPAIGN
from offerpilot.policy.learner import Progress
from offerpilot.service.offers import OVERFLOW, group_account
from offerpilot.service.progress import dump_progress
from offerpilot.service.settings import FORMAT, Settings

PAGE = 250
OLD_KEYS = ("books", "totals", "segments", "sessions", "members", "arrivals", "lessons")
OLD_LESSON = struct.Struct("<dd?H")  # quantity, slack, whether it came late, and the length of its segment
SUMS = ("purchases", "quantity", "revenue")

log = logging.getLogger("offerpilot")


class OldSession(NamedTuple):
    number: int
    at: float
    deadline: float
    open: bool
    arm: bytes
    offer: bytes
    price: int
    cap: int
    escrow: int
    answer: bytes
    member: bytes | None
    position: int | None
    segment: bytes | None
    segment_position: int | None
    quantity: int | None
    revenue: int | None
    row: bytes | None


def migrate(client: Any, keys: Keys, settings: Settings) -> None:
    """Several processes may run this at once: all write the same, and nothing once one has finished."""
    if _run(client, keys, [["HDEL", keys.state, "terms"], ["HSET", keys.state, "revision", "migrating"]]):
        log.info("Moving the books of %s from state format 1 to %d", settings.campaign.name, FORMAT)
        # It may have changed since the caller read it.
        stored = Settings.parse(client.hget(keys.state, "settings"))
        try:
            all(_run(client, keys, commands) for commands in _Migration(client, keys, stored).steps())
        except KeyError, TypeError:  # the old keys went while they were being read
            if not client.hexists(keys.state, "rules"):
                raise


def _run(client: Any, keys: Keys, commands: list[list[Any]]) -> bool:
    return bool(client.eval(script("migrate")[0], len(keys), *keys, pack(commands)))


def _values(packed: bytes) -> list[Any]:
    unpacker = msgpack.Unpacker(raw=True)
    unpacker.feed(packed)
    return list(unpacker)


class _Migration:
    def __init__(self, client: Any, keys: Keys, settings: Settings) -> None:
        self.client, self.keys, self.settings, self.campaign = client, keys, settings, settings.campaign
        self.old = {name: key_of(self.campaign.name, name) for name in OLD_KEYS}
        self.books, self.state = (self._hash(key) for key in (self.old["books"], keys.state))
        self.totals, self.segments = (
            Counter({name: int(value) for name, value in self._hash(self.old[key]).items()})
            for key in ("totals", "segments")
        )
        self.accounts: dict[str, Any] = defaultdict(lambda: np.zeros(1, ACCOUNT)[0])
        self.claims: dict[str, Claim] = {}
        self.journal: list[bytes] = []
        self.window, self.now = self.campaign.constraints.window, client.time()[0]
        self.delay = self.totals["delay_ms"] / 1000

    def _hash(self, key: str) -> dict[str, bytes]:
        return {name.decode(): value for name, value in self.client.hscan_iter(key, count=PAGE)}

    def steps(self) -> Iterator[list[list[Any]]]:
        keys = self.keys
        for scope in (name for name in self.books if f"risks:{name}" in self.books):
            yield [["HSET", keys.monitors, scope, self._scope(scope)]]
        self._lessons()
        for first in range(0, self.client.llen(self.old["arrivals"]), PAGE):
            yield self._sessions(self.client.lrange(self.old["arrivals"], first, first + PAGE - 1))
        yield [["HSET", keys.claims, member, pack(claim)] for member, claim in self.claims.items()]
        self.accounts[OVERFLOW]["count"] = self.totals["segment_overflows"]
        control = self.accounts[group_account("control")]
        control["count"] = self.totals["sessions:control"]
        for name in SUMS:
            control[name] = self.totals[f"{name}:control"]
        for version, (name, account) in enumerate(self.accounts.items(), 1):
            yield [["HSET", keys.accounts, name, account.tobytes()], ["ZADD", keys.changes, version, name]]
        yield self._switch()

    def _scope(self, scope: str) -> bytes:
        """Fill in its account, and return its monitor."""
        account, own = self.accounts[scope], scope == CAMPAIGN
        count, account["held"], account["expected"], _ = _values(self.books[scope])
        totals = self.totals if own else self.segments
        account["posted"], account["count"], account["span"] = totals[f"slack:{scope}"], count, self.window
        account["measure"] = self.totals["expected_quantity"] / 1000 * own
        account["reading"] = max(self.campaign.escrows)
        for name in SUMS:
            account[name] = totals[f"{name}:{'bandit' if own else scope}"]
        expected, realised = (
            np.frombuffer(self.books[f"{ring}:{scope}"], "<f8") for ring in ("expectations", "risks")
        )
        for position in range(max(count - self.window, 0), count):
            bucket = account["buckets"][self._tick(position) % SLOTS]
            amount = expected[position % self.window]
            bucket[[layout.TRANSFERS, layout.GAINS if amount > 0 else layout.LOSSES]] += 1, amount
            bucket[layout.LATEST] = self.now
            bucket[layout.REALISED] += math.floor(realised[position % self.window])
            account["net"], account["tick"] = account["net"] + amount, self._tick(position)

        monitor = np.zeros(1, MONITOR)[0]
        if stored := self.state.get(f"steering:{scope}"):
            found, buckets = orjson.loads(stored), min(self.window, MAX_BUCKETS)
            notes = (
                found["sessions"],
                found["windows"],
                found["breached"],
                found["credit"] / self.window,
                found["variance"],
            )
            for name, value in zip(NOTE_FIELDS, notes, strict=True):
                monitor[name] = account[name] = value
            monitor["span"] = self.window
            monitor["latest"] = found["sessions"] - 1
            recent = found["recent"]["values"]
            for position, slack in enumerate(recent, found["sessions"] - len(recent)):
                monitor["tick"] = position * buckets // self.window
                monitor["ring"][int(monitor["tick"]) % buckets] += slack
            monitor["total"] = sum(recent)
        return monitor.tobytes()

    def _tick(self, position: int) -> int:
        return position * BUCKETS // self.window

    def _lessons(self) -> None:
        """Finished sessions that were not yet learned. A session's serial is its position."""
        serial = int(self.accounts[CAMPAIGN]["judged"])
        for packed in self.client.lrange(self.old["lessons"], 0, -1):
            quantity, slack, late, length = OLD_LESSON.unpack_from(packed)
            segment, row = packed[OLD_LESSON.size :][:length], packed[OLD_LESSON.size + length :]
            offers = [] if late else [[serial, self.now, segment, row]]
            self.journal.append(
                pack([offers, [[-1 if late else serial, segment, self.delay, quantity, slack, row]]])
            )
            serial += not late

    def _sessions(self, ids: list[bytes]) -> list[list[Any]]:
        commands: list[list[Any]] = []
        due, offers, notices = defaultdict(list), [], []
        for session, packed in zip(ids, self.client.hmget(self.old["sessions"], ids), strict=True):
            old = OldSession(*_values(packed))
            transfer = self._transfer(old)
            commands.append(["HSET", self.keys.transfers, session, pack(transfer)])
            due[math.ceil(transfer.deadline)].append(session)
            if old.position is not None and old.number >= self.totals["taught"]:
                offers.append([old.position, transfer.at, transfer.scope, transfer.row])
                if not old.open:
                    slack = transfer.revenue - self.campaign.exact_floor * transfer.quantity
                    notices.append([old.position, transfer.scope, self.delay, transfer.quantity, slack, b""])
        self.journal += [pack([offers, notices])] if offers else []
        for time, sessions in due.items():
            chore = pack("expire") + pack(time * layout.CHORES_A_SECOND) + pack(sessions)
            commands.append(["ZADD", self.keys.deadlines, time, chore])
        return commands

    def _transfer(self, old: OldSession) -> Transfer:
        campaign, answer, label = self.campaign, orjson.loads(old.answer), old.offer.decode()
        places = [(CAMPAIGN, old.position), ((old.segment or b"").decode(), old.segment_position)]
        legs = [self._leg(old, scope, position) for scope, position in places if position is not None]
        legs = legs or [dict.fromkeys(LEG_FIELDS, 0) | {"account": group_account("control")}]
        for leg in legs:
            self.accounts[leg["account"]]["open"] += old.open
        member = claim_key(old.member.decode()) if old.member else ""
        if member:
            others = self.claims[member].open if member in self.claims else 0
            self.claims[member] = Claim(label, old.price, answer[4], False, others + 1)
        state = layout.OPEN if old.open else layout.SOLD if old.quantity else layout.EXPIRED
        return Transfer(
            state=layout.DECLINED if old.quantity == 0 else state,
            at=old.at or old.deadline,
            deadline=old.deadline,
            label=label,
            price=old.price,
            cap=old.cap,
            cost=0,
            list_price=float(campaign.price_list.default.list_price[0]),
            confirm=False,
            tally=f"shown:{old.arm.decode()}:{answer[-1]}:{label}",
            answer=orjson.dumps([*answer, 0.0]),
            member=member,
            journaled=old.position is not None,
            scope=(old.segment or b"").decode(),
            row=old.row or b"",
            legs=[tuple(leg[name] for name in LEG_FIELDS) for leg in legs],
            serial=layout.NO_SERIAL if old.position is None else old.position,
            quantity=old.quantity or 0,
            revenue=old.revenue or 0,
            receipts={"p": [old.quantity, old.revenue, 0]} if old.quantity else (),
        )

    def _leg(self, old: OldSession, scope: str, position: int) -> dict[str, Any]:
        account, pending = self.accounts[scope], 0
        if (
            old.open and account["count"] - position <= self.window
        ):  # its place in the window is still a guess
            pending = math.floor(np.frombuffer(self.books[f"risks:{scope}"], "<f8")[position % self.window])
            account["buckets"][self._tick(position) % SLOTS, [layout.PENDING, layout.REALISED]] += (
                pending,
                -pending,
            )
        return dict.fromkeys(LEG_FIELDS, 0) | {
            "account": scope,
            "hold": old.escrow,
            "per_unit": -self.campaign.exact_floor,
            "per_revenue": 1,
            "limit": self.campaign.exact(self.campaign.constraints.opening_reserve),
            "pending": pending,
            "span": self.window,
            "tick": self._tick(position),
        }

    def _switch(self) -> list[list[Any]]:
        keys, totals, position = self.keys, self.totals, int(self.accounts[CAMPAIGN]["count"])
        labels, ring = [*self.campaign.offer_ids, ""], np.frombuffer(_values(self.books["usage"])[0], "<i2")
        window = [labels[index] for index in np.roll(ring, -position).tolist()]
        tallies = {name: totals[name] for name in ("expired", "late", "usage_overrides")}
        for name, count in totals.items():
            if name.startswith("withdrawn:"):
                tallies["withdrawn:shown:{}::{}".format(*name.split(":", 2)[1:])] = count
            elif name.startswith("shown:"):
                tallies[name] = count
        settings = self.settings.revised(format=FORMAT)
        learned = int(self.accounts[CAMPAIGN]["judged"])
        progress = Progress(
            learned, self.now, [], totals["predicted_purchases"] / 1000, totals["learned_purchases"]
        )
        # Expiry pauses for a grace period, as after any outage.
        meta = Meta(len(self.accounts), position, position, alive=1, places=dict(Counter(window)))
        fields = (
            "revision",
            settings.revision,
            "settings",
            settings.model_dump_json(),
            "rules",
            pack(settings.rules),
        )
        stale = ("steering:", "learned", "replicated_")
        return [
            ["DEL", keys.usage, keys.journal],
            ["RPUSH", keys.usage, *window],
            *(["RPUSH", keys.journal, entry] for entry in self.journal),
            *(["HSET", keys.tallies, name, str(count)] for name, count in tallies.items()),
            *(["HDEL", keys.state, name] for name in self.state if name.startswith(stale)),
            ["HSET", keys.state, *fields, "meta", pack(meta), "progress", dump_progress(progress, 0)],
            ["UNLINK", *self.old.values()],
        ]
