"""What a campaign's replicas are serving, read from Redis without changing anything there."""

from typing import TYPE_CHECKING, Any

import orjson

from offerpilot.campaign import Campaign, parse_campaign
from offerpilot.errors import InputError
from offerpilot.ledger.connection import connect
from offerpilot.ledger.events import Keys

if TYPE_CHECKING:
    from offerpilot.models.model import Model


def published_campaign(client: Any, keys: Keys) -> Campaign | None:
    """The campaign as it was last published, or None if Redis does not hold it."""
    stored = client.hget(keys.state, "settings")
    return parse_campaign(orjson.loads(stored)["campaign"]) if stored else None


def published_model(url: str, campaign_name: str) -> Model:
    """The model in service, as it was published: without what it has learned since."""
    from offerpilot.models.bundle import parse_model  # slow to import

    client: Any
    with connect(url, campaign_name) as client:
        state = Keys.of(campaign_name).state
        if not (stored := client.hget(state, "settings")):
            raise InputError("Redis does not hold this campaign; start `offerpilot serve` on it first")
        return parse_model(client.hget(state, f"model:{orjson.loads(stored)['models'][-1]}"))
