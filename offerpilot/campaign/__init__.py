"""The campaign file: what is sold, at which prices, under which constraints."""

from offerpilot.campaign.file import (
    MAX_OFFERS,
    Campaign,
    CampaignSource,
    Constraints,
    Features,
    LogColumns,
    load_campaign,
    parse_campaign,
)

__all__ = [
    "MAX_OFFERS",
    "Campaign",
    "CampaignSource",
    "Constraints",
    "Features",
    "LogColumns",
    "load_campaign",
    "parse_campaign",
]
