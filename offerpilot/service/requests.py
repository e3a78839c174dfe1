"""A validated request on its way to the books, and what its caller gets back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from offerpilot.campaign import Campaign
from offerpilot.ledger.layout import Offer, Posting


class Refusal(Exception):
    """A request that gets this HTTP status and `{"detail": ...}`."""

    def __init__(self, code: int, detail: str) -> None:
        self.code, self.detail = code, detail


Reply = Callable[[dict[str, Any] | Refusal], None]


@dataclass(slots=True)
class OfferRequest:
    session: str
    body: dict[str, Any]
    checked_for: Campaign
    at: float  # on the store's clock
    deadline: float  # on the event loop's
    reply: Reply | None = None  # until it is answered
    held: str = ""  # the member's open offer and its price, once the ledger has named them
    held_price: float = 0
    held_open: bool = False
    denied: bool = False  # the books, as last seen, allowed none of its eligible offers

    def context(self, campaign: Campaign) -> dict[str, Any]:
        """If a model was published since the request was checked, what that one adds is missing."""
        sent = self.body["context"]
        if campaign is self.checked_for:
            return sent
        before, after = self.checked_for.features, campaign.features
        kept = {*before.numeric} & {*after.numeric} | {*before.categorical} & {*after.categorical}
        features = {name: sent[name] if name in kept else None for name in after.names}
        return features | {name: value for name, value in sent.items() if name not in features}


@dataclass(slots=True)
class PostingRequest:
    """An outcome, an acceptance or a refund."""

    posting: Posting
    list_price: float | None  # for a session whose decision was lost
    deadline: float
    reply: Reply | None
    shown: Offer | None = None  # to book first, where the ledger has another offer or none


def answer(request: OfferRequest | PostingRequest, result: dict[str, Any] | Refusal) -> None:
    """Reply, unless the caller has been answered."""
    if reply := request.reply:
        request.reply = None
        reply(result)
