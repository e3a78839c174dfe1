"""How a run of decisions kept the campaign's constraints."""

from dataclasses import dataclass

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.logs import Log
from offerpilot.offline_eval.replay import Replay
from offerpilot.policy.risk import window_sums


@dataclass(frozen=True)
class Violations:
    """Counts over the whole campaign's rolling windows."""

    windows: int
    expected: int  # windows whose PPP the policy's own model put under the floor
    realised: int  # windows under the floor with the replay's outcomes, real and simulated
    campaign: int  # sessions after which the campaign's realised PPP was under the floor
    share: int  # windows in which some offer was short of min_share

    @classmethod
    def of(cls, campaign: Campaign, replay: Replay) -> "Violations":
        rules = campaign.constraints
        margin = np.array(campaign.exact_prices)[replay.offer] - campaign.exact_floor
        realised = np.round(replay.quantity * margin)
        windows = window_sums(realised, rules.window)
        short = np.zeros(len(windows), bool)
        for offer in range(len(campaign.offers) if campaign.min_count else 0):
            short |= window_sums((replay.offer == offer).astype(int), rules.window) < campaign.min_count
        return cls(
            len(windows),
            int((window_sums(np.floor(replay.expected * margin), rules.window) < 0).sum()),
            int((windows < 0).sum()),
            int((realised.cumsum() + campaign.exact(rules.opening_reserve) < 0).sum()),
            int(short.sum()),
        )


def logged_breaches(campaign: Campaign, log: Log) -> float | None:
    """The share of the log's own windows that were under the floor."""
    floor, window = campaign.pricing.floor, campaign.constraints.window
    if floor is None or len(log) < window:
        return None
    slack = np.round((log.revenue - floor * log.quantity) * campaign.scale)
    return float((window_sums(slack, window) < 0).mean())


def unit_price(revenue: np.ndarray, quantity: np.ndarray) -> float | None:
    return float(revenue.sum() / quantity.sum()) if quantity.any() else None
