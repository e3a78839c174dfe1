"""A campaign's Redis, wherever its primary is now, and what it takes for a write there to be safe."""

import asyncio
import logging
import os
import re
from contextlib import suppress
from typing import Any

from redis import RedisError, ResponseError

from offerpilot.ledger.connection import Endpoint, FailingOver, endpoint_of, primary_url
from offerpilot.ledger.events import Keys
from offerpilot.ledger.replicas import (
    GLANCE_MILLISECONDS,
    INFO,
    WAIT_MILLISECONDS,
    Replicas,
    counted,
    history_of,
)
from offerpilot.ledger.scripts import script
from offerpilot.ledger.wire import Wire, pack_command

CONNECT_SECONDS = 3.0
WATCH_SECONDS = 0.25
AMPLE_DISK_BYTES = 256 * 2**20  # far more than Redis writes in one step
NOT_READY = re.compile("^(LOADING|BUSY|NOAUTH|MASTERDOWN)|replica instances")  # and so not a ban on WAIT
PING = pack_command(("PING",))

log = logging.getLogger("offerpilot")


class StorageError(Exception):
    """Redis is down, slow or full. The command may or may not have run."""


class CampaignLost(StorageError):
    """Redis answers, but no longer holds the campaign: a script gave an error that starts NOCAMPAIGN."""


class Store:
    """Tasks may share one. Commands run in the order they were sent, and `close` must end its use."""

    _endpoint: Endpoint
    _replicas: Replicas

    def __init__(self, url: str, campaign_name: str) -> None:
        self.url, self.campaign_name, self.keys = url, campaign_name, Keys.of(campaign_name)
        self._key_arguments = (b"%d" % len(self.keys), *(key.encode() for key in self.keys))
        self._wire: Wire | None = None
        self.connections = 0  # made so far; each may have led to another server
        self._connecting: asyncio.Task[Wire] | None = None
        self._watcher: asyncio.Task[None] | None = None

    async def call(self, *command: Any, deadline: float) -> Any:
        """Send a command, and give up at `deadline` on the event loop's clock."""
        try:
            return await self._send(command, deadline, False)
        except (RedisError, OSError) as error:
            raise _storage_error(error) from error

    async def run(self, name: str, *arguments: Any, deadline: float, durable: bool = False) -> Any:
        """Run a script. All are safe to send twice, so a connection found dead gets one more try.

        With `durable`, return only once a failover or a full disk could not undo what the script wrote
        or saw. That takes no further round trip while the replicas and the disk are well.
        """
        source, digest = script(name)
        try:
            try:
                return await self._send(
                    ("EVALSHA", digest, *self._key_arguments, *arguments), deadline, durable
                )
            except ResponseError as error:
                if not str(error).startswith(("NOSCRIPT", "READONLY", "MOVED", "UNBLOCKED")):
                    raise
            except ConnectionError:
                pass
            return await self._send(("EVAL", source, *self._key_arguments, *arguments), deadline, durable)
        except (RedisError, OSError) as error:
            raise _storage_error(error) from error

    async def close(self) -> None:
        tasks = [task for task in (self._connecting, self._watcher) if task]
        self._connecting = self._watcher = None
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if self._wire:
            self._wire.retire()

    async def _send(self, command: tuple[Any, ...], deadline: float, durable: bool) -> Any:
        wire = self._wire if self._wire and self._wire.usable else await self._connected(deadline)
        replicas, packed = self._replicas, pack_command(command)
        try:
            if durable and replicas.needed:
                question = replicas.question(replicas.needed, GLANCE_MILLISECONDS)
                reply, _, count = await wire.send(packed + question, 3, deadline)
                _checked(reply)
                while not await self._confirmed(replicas, counted(count), deadline):
                    async with asyncio.timeout_at(deadline):
                        await asyncio.sleep(0 if replicas.can_wait else WATCH_SECONDS)
                    question = replicas.question(replicas.needed or 1, WAIT_MILLISECONDS, mark=False)
                    _, count = await wire.send(question, 2, deadline)
            else:
                reply = _checked((await wire.send(packed, 1, deadline))[0])
            # Redis answers even if it failed to append to its log, and owns up at the next command.
            if durable and self._endpoint.disk and _free_bytes(self._endpoint.disk) < AMPLE_DISK_BYTES:
                _checked((await wire.send(PING, 1, deadline))[0])
        except (RedisError, OSError) as error:
            if not str(error).startswith("NOSCRIPT"):
                wire.retire()  # the primary may have moved
            raise
        return reply

    async def _confirmed(self, replicas: Replicas, count: int, deadline: float) -> bool:
        """Whether `count` replicas will do. One that is missing may have been promoted."""
        if count < replicas.needed and self._endpoint.url != self.url:
            try:
                async with asyncio.timeout_at(deadline):
                    primary = await asyncio.to_thread(primary_url, self.url, self.campaign_name)
            except FailingOver:
                return False
            except RedisError:
                pass  # with no word of a failover, the rule for a missing replica holds
            else:
                if primary != replicas.primary:
                    raise ConnectionError("another server is now the primary")
        return replicas.enough(count, within(0))

    async def _connected(self, deadline: float) -> Wire:
        """A search past a silent sentinel can outlast one caller's deadline, so the next caller joins it."""
        if self._connecting is None or self._connecting.done():
            self._connecting = asyncio.create_task(self._connect())
            self._connecting.add_done_callback(lambda task: task.cancelled() or task.exception())
        async with asyncio.timeout_at(deadline):
            return await asyncio.shield(self._connecting)

    async def _connect(self) -> Wire:
        endpoint = await asyncio.to_thread(endpoint_of, self.url, self.campaign_name)
        deadline = within(CONNECT_SECONDS)
        wire = await Wire.open(endpoint, deadline)
        try:
            self._replicas = await self._survey(wire, endpoint, deadline)
        except BaseException:
            wire.retire()
            raise
        self._wire, self._endpoint, self.connections = wire, endpoint, self.connections + 1
        if self._watcher:
            self._watcher.cancel()
        if not endpoint.disk:  # a lone server's own Redis has no replica
            self._watcher = asyncio.create_task(self._watch(wire, endpoint, self._replicas))
        return wire

    async def _survey(self, wire: Wire, endpoint: Endpoint, deadline: float) -> Replicas:
        """Find what this server allows, and its replicas. What was known of the same primary still holds."""
        wait, info = await wire.send(pack_command(("WAIT", 0, 0)) + INFO, 2, deadline)
        if isinstance(wait, ResponseError) and NOT_READY.search(str(wait)):
            raise wait
        can_wait, can_ask = isinstance(wait, int), isinstance(info, bytes)
        # One plain URL can lead to another server after a failover.
        primary = (endpoint.url == self.url and history_of(info)) or endpoint.url
        if self._wire and (self._replicas.primary, self._replicas.can_wait) == (primary, can_wait):
            return self._replicas
        replicas = Replicas(primary, f"{self.keys[0]}:mark", can_wait, need_all="+sentinel://" in self.url)
        if can_ask:
            replicas.enough(counted(info), within(0))
        elif can_wait:
            replicas.enough(await _in_step(wire, replicas, GLANCE_MILLISECONDS, deadline), within(0))
        if not can_wait:
            log.warning("Redis refuses WAIT, so a failover can lose the latest writes: %s", wait)
        return replicas

    async def _watch(self, served: Wire, endpoint: Endpoint, replicas: Replicas) -> None:
        """Notice replicas that come or go while nothing is written. It waits on a connection of its own."""
        wire = None
        try:
            while True:
                await asyncio.sleep(WATCH_SECONDS)
                with suppress(RedisError, OSError):
                    deadline = within(CONNECT_SECONDS)
                    wire = wire if wire and wire.usable else await Wire.open(endpoint, deadline)
                    count = await _in_step(wire, replicas, WAIT_MILLISECONDS, deadline)
                    try:
                        await self._confirmed(replicas, count, deadline)
                    except ConnectionError:
                        return served.retire()
        finally:
            if wire:
                wire.retire()


async def _in_step(wire: Wire, replicas: Replicas, milliseconds: int, deadline: float) -> int:
    """How many replicas confirm a write now. Nothing is written where none is attached."""
    count = replicas.needed
    for mark in (False, True)[bool(count) :]:
        asked = replicas.question(count + 1 if replicas.need_all else 1, milliseconds, mark=mark)
        if not (count := counted((await wire.send(asked, 2, deadline))[1])):
            break
    return count


def _checked(reply: Any) -> Any:
    if type(reply) is ResponseError:
        raise reply
    return reply


def _free_bytes(folder: str) -> int:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def _storage_error(error: Exception) -> StorageError:
    if isinstance(error, TimeoutError):
        return StorageError("Redis, or its replica, did not answer in time")
    return (CampaignLost if str(error).startswith("NOCAMPAIGN") else StorageError)(str(error))


def within(seconds: float) -> float:
    """A deadline this far from now."""
    return asyncio.get_running_loop().time() + seconds
