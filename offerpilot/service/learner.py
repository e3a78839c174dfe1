"""The campaign's housekeeper. Every worker runs one, and the holder of the lease does the work."""

import asyncio
import logging
import secrets
import struct
from collections import defaultdict
from dataclasses import replace
from time import time
from typing import NamedTuple

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.ledger.store import StorageError, Store, within
from offerpilot.models import bundle
from offerpilot.models.layer import STEP, Beliefs
from offerpilot.models.model import Model
from offerpilot.policy.risk import Steering
from offerpilot.service.ledger import Ledger, read_steering
from offerpilot.service.status import record_history

# A round holds up Redis, so under traffic they are frequent and small, and lessons gather over several.
IDLE_SECONDS, BUSY_SECONDS, LESSON_SECONDS = 0.1, 0.005, 0.2
HISTORY_SECONDS = 1.0
MAX_LESSONS = 2_048
PAUSES = 16  # learning stops this many times at most, to let waiting requests through
TIMEOUT_SECONDS = 2.0
HEADER = struct.Struct("<dd?H")  # as packed by lesson_of in sessions.lua

log = logging.getLogger("offerpilot")


class Lesson(NamedTuple):
    quantity: float
    slack: float
    late: bool  # a purchase by a session that was already learned as a decline
    segment: str
    row: bytes  # the model's version and the design row; empty if the policy did not choose the offer

    @classmethod
    def unpack(cls, packed: bytes) -> "Lesson":
        quantity, slack, late, length = HEADER.unpack_from(packed)
        end = HEADER.size + length
        return cls(quantity, slack, late, packed[HEADER.size : end].decode(), packed[end:])


class Learner:
    def __init__(self, store: Store, ledger: Ledger) -> None:
        self.store, self.ledger, self.name = store, ledger, secrets.token_hex(8)
        self._lessons_due = self._history_due = 0.0

    async def run(self) -> None:
        while True:
            pause = IDLE_SECONDS
            try:
                if await self.round(time()):
                    pause = BUSY_SECONDS
            except StorageError:
                pass  # the desk reports outages
            except Exception:
                log.exception("The learner failed, and will try again")
                pause = TIMEOUT_SECONDS
            await asyncio.sleep(pause)

    async def round(self, now: float) -> bool:
        """Expire, learn and forget what is due at `now`. Returns True if there was anything."""
        reply = await self.store.run("upkeep", self.name, now, deadline=within(TIMEOUT_SECONDS))
        if not reply:
            return False
        moved, version, learned, waiting = reply
        model = self.ledger.policy.model
        due = within(0) >= self._lessons_due or not moved or waiting >= MAX_LESSONS
        if waiting and due and version.decode() == model.version:
            self._lessons_due = within(LESSON_SECONDS)
            await self._learn(model, learned)
        if within(0) >= self._history_due:
            self._history_due = within(HISTORY_SECONDS)
            await record_history(self.store)
        return moved > 0 or waiting > MAX_LESSONS

    async def _learn(self, model: Model, learned: bytes) -> None:
        """Whatever is read here is published only if `learned` is still the latest version."""
        keys, deadline = self.store.keys, within(TIMEOUT_SECONDS)
        packed = await self.store.call("LRANGE", keys.lessons, 0, MAX_LESSONS - 1, deadline=deadline)
        lessons = [Lesson.unpack(lesson) for lesson in packed]
        scopes = defaultdict(list, campaign=lessons)
        for lesson in lessons:
            if lesson.segment:
                scopes[lesson.segment].append(lesson)
        fields = [f"beliefs:{model.version}", *(f"steering:{scope}" for scope in scopes)]
        stored = await self.store.call("HMGET", keys.state, *fields, deadline=deadline)
        if not stored[0]:
            return
        beliefs, predicted, purchases = await _study(bundle.loads(Beliefs, stored[0]), model, lessons)
        states = [beliefs] + [
            _steer(read_steering(steering), model.campaign, own)
            for steering, own in zip(stored[1:], scopes.values(), strict=True)
        ]
        updates = [part for pair in zip(fields, map(bundle.dumps, states), strict=True) for part in pair]
        counts = len(lessons), round(predicted * 1000), purchases
        await self.store.run(
            "learned", learned, secrets.token_hex(8), *counts, *updates, deadline=within(TIMEOUT_SECONDS)
        )


def _steer(steering: Steering, campaign: Campaign, lessons: list[Lesson]) -> Steering:
    # A late purchase is not one more session, so its slack joins that of the latest one.
    recent = steering.recent.copy()
    recent[-1:] += sum(lesson.slack for lesson in lessons if lesson.late)
    steering = replace(steering, recent=recent)
    slack = np.array([lesson.slack for lesson in lessons if not lesson.late])
    return steering.observe(campaign, slack) if len(slack) else steering


async def _study(beliefs: Beliefs, model: Model, lessons: list[Lesson]) -> tuple[Beliefs, float, int]:
    """New beliefs, and the purchases among these sessions as predicted beforehand and as they happened."""
    version, predicted, purchases = model.version.encode(), 0.0, 0
    for late in (False, True):
        usable = [lesson for lesson in lessons if lesson.late == late and lesson.row.startswith(version)]
        size = STEP * (len(usable) // (STEP * PAUSES) + 1)
        for start in range(0, len(usable), size):
            await asyncio.sleep(0.001)
            part = usable[start : start + size]
            packed = b"".join(lesson.row[len(version) :] for lesson in part)
            rows = np.frombuffer(packed, np.float32).reshape(len(part), -1)
            quantities = np.array([lesson.quantity for lesson in part])
            predicted += 0 if late else beliefs.conversion(rows).sum()
            purchases += int(np.count_nonzero(quantities))
            beliefs = beliefs.learn(rows, quantities, late=late)
    await asyncio.sleep(0.001)
    return beliefs, float(predicted), purchases
