"""One connection to a campaign's Redis, and the scripts that run there."""

import asyncio
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import Any

from hiredis import pack_command
from redis import exceptions
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection

from offerpilot.ledger.connection import primary_url
from offerpilot.ledger.events import Keys

# Each script's flags and the files it is made of. Without flags, a full server refuses a script up
# front; upkeep and publishing must still run then, since they free memory or switch the bandit off.
SCRIPTS = {
    "commit": ("", "books", "sessions", "decisions", "outcomes", "commit"),
    "upkeep": ("allow-oom", "books", "sessions", "upkeep"),
    "learned": ("allow-oom", "books", "learned"),
    "status": ("no-writes", "books", "status"),
    "install": ("allow-oom", "install"),
}


class StorageError(Exception):
    """Redis is down, slow or full. The command may or may not have run."""


class CampaignLost(StorageError):
    """Redis answers, but no longer holds the campaign."""


@cache
def script(name: str) -> tuple[str, str]:
    """A script's source and its digest."""
    flags, *parts = SCRIPTS[name]
    texts = [files(__package__).joinpath(f"lua/{part}.lua").read_text("utf-8") for part in parts]
    source = "\n".join([f"#!lua flags={flags}" if flags else "#!lua", *texts])
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()


class Store:
    """Commands take turns on the one connection, so WAIT always follows the write that it is for."""

    def __init__(self, url: str, campaign_name: str) -> None:
        self.url, self.campaign_name, self.keys = url, campaign_name, Keys.of(campaign_name)
        self._key_arguments = (len(self.keys), *(key.encode() for key in self.keys))
        self._connection: AbstractConnection | None = None
        self._lookup: asyncio.Future[str] | None = None
        self._turn = asyncio.Lock()

    async def run(self, name: str, *arguments: Any, deadline: float) -> Any:
        """Run a script. All are safe to send twice, so a connection found dead gets one more try."""
        source, digest = script(name)
        try:
            return await self.call("EVALSHA", digest, *self._key_arguments, *arguments, deadline=deadline)
        except StorageError as error:
            if not isinstance(error.__cause__, exceptions.NoScriptError | exceptions.ConnectionError):
                raise
        return await self.call("EVAL", source, *self._key_arguments, *arguments, deadline=deadline)

    async def call(self, *command: Any, deadline: float) -> Any:
        """Send a command, and give up at `deadline` on the event loop's clock."""
        try:
            async with asyncio.timeout_at(deadline), self._turn:
                return await self._send(command)
        except TimeoutError as error:
            raise StorageError("Redis did not answer in time") from error
        except (exceptions.RedisError, OSError) as error:
            kind = CampaignLost if str(error).startswith("NOCAMPAIGN") else StorageError
            raise kind(str(error)) from error

    async def _send(self, command: tuple[Any, ...]) -> Any:
        try:
            if self._connection is None:
                url = await self._find_primary()
                pool = ConnectionPool.from_url(url, protocol=2, socket_timeout=None)
                self._connection = pool.make_connection()
            assert self._connection is not None
            await self._connection.send_packed_command(pack_command(command), check_health=False)
            return await self._connection.read_response()
        except exceptions.NoScriptError:
            raise
        except BaseException:
            # A reply may still be on its way, or the primary may have moved.
            await self.close()
            raise

    async def _find_primary(self) -> str:
        """A search past a silent sentinel can outlast one caller's deadline, so the next caller joins it."""
        if self._lookup is None:
            self._lookup = asyncio.ensure_future(asyncio.to_thread(primary_url, self.url, self.campaign_name))
        await asyncio.wait([self._lookup])
        lookup, self._lookup = self._lookup, None
        return lookup.result()

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)


def within(seconds: float) -> float:
    """A deadline this far from now."""
    return asyncio.get_running_loop().time() + seconds
