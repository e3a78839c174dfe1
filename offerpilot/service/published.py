"""What a campaign's replicas are serving, read from Redis without changing anything there."""

from typing import Any

import orjson

from offerpilot.campaign import Campaign, parse_campaign
from offerpilot.ledger.events import Keys


def published_campaign(client: Any, keys: Keys) -> Campaign | None:
    """The campaign as it was last published, or None if Redis does not hold it."""
    stored = client.hget(keys.state, "settings")
    return parse_campaign(orjson.loads(stored)["campaign"]) if stored else None
