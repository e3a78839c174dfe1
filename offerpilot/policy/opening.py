"""The usage window that a campaign starts with."""

from offerpilot.campaign import Campaign
from offerpilot.ledger.layout import NO_LABEL


def opening_window(campaign: Campaign) -> list[int]:
    """An imagined window before the first, which gives each offer its deadlines in the first real one."""
    turns = list(range(len(campaign.offers))) * campaign.min_count
    return [NO_LABEL] * (campaign.constraints.window - len(turns)) + turns
