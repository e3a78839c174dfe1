"""Members in the books: known only by a hash, and erased on request."""

from collections.abc import Iterable
from hashlib import blake2b
from itertools import batched
from typing import Any

from offerpilot.ledger.events import Keys
from offerpilot.ledger.scripts import script

PAGE = 256


def claim_key(member_id: str, stock_id: str | None = None) -> str:
    """A member has one open offer per stock."""
    member = blake2b(member_id.encode(), digest_size=12).hexdigest()
    return member if stock_id is None else member + blake2b(stock_id.encode(), digest_size=6).hexdigest()


def erase(client: Any, keys: Keys, member_id: str, session_ids: Iterable[str]) -> None:
    """Remove the member's open offers, and the encoded features of these sessions. No amount changes.

    The learner's journal drops its copy of a session's encoded features once it has learned from them.
    """
    for page in batched(session_ids, PAGE, strict=False):
        client.eval(script("erase")[0], len(keys), *keys, *page)
    for key, _ in client.hscan_iter(keys.claims, claim_key(member_id) + "*", 10 * PAGE):
        client.hdel(keys.claims, key)
