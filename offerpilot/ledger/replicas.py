"""How many of a primary's replicas must have a write before it is acknowledged."""

import logging
import re
from dataclasses import dataclass
from typing import Any

from offerpilot.ledger.wire import pack_command

# A primary that has just lost its replicas may be on the wrong side of a failover, so for this long
# it still insists on one. With the time that it takes to notice, that is under ten seconds.
INSIST_SECONDS = 9.0
GLANCE_MILLISECONDS, WAIT_MILLISECONDS = 100, 500  # a first wait for replicas, and any further one
MARK_SECONDS = 60
INFO = pack_command(("INFO", "replication"))

log = logging.getLogger("offerpilot")


@dataclass(slots=True)
class Replicas:
    """What is known of one primary's replicas."""

    primary: bytes | str
    mark_key: str
    can_wait: bool
    # Sentinel promotes any replica without warning the primary, so each one must confirm.
    need_all: bool
    needed: int = 0
    missing_since: float | None = None

    def question(self, count: int, milliseconds: int, *, mark: bool = True) -> bytes:
        """Two commands, of which the second tells how many replicas have what this connection wrote.

        WAIT covers only a connection's own writes, and a repeated request makes none. The mark is one.
        Where WAIT is refused, the most that can be known is that the replicas are still attached.
        """
        first = ("SET", self.mark_key, "", "EX", MARK_SECONDS) if mark and self.can_wait else ("PING",)
        return pack_command(first) + (pack_command(("WAIT", count, milliseconds)) if self.can_wait else INFO)

    def enough(self, confirmed: int, now: float) -> bool:
        """Whether so many confirmations will do for a write, given that no failover is under way."""
        if self.needed and not confirmed:
            self.missing_since = self.missing_since or now
            if now - self.missing_since < INSIST_SECONDS:
                return False
            log.warning("No replica of Redis confirms writes; carrying on with the primary alone")
        self.needed, self.missing_since = confirmed if self.need_all else min(confirmed, 1), None
        return True


def counted(reply: Any) -> int:
    """The number of replicas in a reply to WAIT or INFO."""
    if isinstance(reply, Exception):
        raise reply
    return reply if isinstance(reply, int) else reply.count(b"state=online")


def history_of(info: Any) -> bytes | None:
    """The id that changes when another server becomes the primary, if INFO gave it."""
    found = isinstance(info, bytes) and re.search(rb"master_replid:(\w+)", info)
    return found[1] if found else None
