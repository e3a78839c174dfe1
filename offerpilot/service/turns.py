"""When to take a turn at the books: at once if none is under way, and beside others for a crowd."""

import asyncio
from collections.abc import Awaitable, Callable

LANES = 3  # one batch is decided while Redis books a second and the callers of a third are answered
MOST_OVERLAPS = 11  # in a row, since the replica takes in news only when no turn is under way


class Turns:
    """`waiting` says whether there is work, and `crowded` whether it should not wait for the turn before."""

    def __init__(
        self, turn: Callable[[], Awaitable[None]], waiting: Callable[[], object], crowded: Callable[[], bool]
    ) -> None:
        self._turn, self._waiting, self._crowded = turn, waiting, crowded
        self._loop, self._resting = asyncio.get_running_loop(), list[asyncio.Future[None]]()
        self._under_way = self._overlaps = 0
        self._asked, self._closing = True, False

    async def run(self) -> None:
        """Until `close` is called and nothing is waiting."""
        await asyncio.gather(*(self._lane() for _ in range(LANES)))

    def rouse(self) -> None:
        """There is new work."""
        if self._resting and self._due():
            self._resting.pop().set_result(None)

    def ask(self) -> None:
        """Take a turn even if nothing is waiting."""
        self._asked = True
        self.rouse()

    def drain(self) -> None:
        """The next turn needs all the news."""
        self._overlaps = MOST_OVERLAPS

    def close(self) -> None:
        self._closing = True
        self.ask()

    def _due(self) -> object:
        if self._under_way:
            return self._overlaps < MOST_OVERLAPS and self._crowded()
        return self._asked or self._waiting()

    async def _lane(self) -> None:
        while True:
            if self._due():
                self._overlaps = self._overlaps + 1 if self._under_way else 0
                self._under_way, self._asked = self._under_way + 1, False
                await self._turn()
                self._under_way -= 1
                if self._waiting():
                    self.rouse()
                    await asyncio.sleep(0)  # for the requests that have arrived meanwhile
            elif self._closing and not self._under_way:
                while self._resting:
                    self._resting.pop().set_result(None)
                return
            else:
                self._resting.append(self._loop.create_future())
                await self._resting[-1]
