"""Judge a run from the offers shown and the truth alone, without the policy's own books."""

from dataclasses import dataclass

import numpy as np

from offerpilot.policy.risk import window_sums
from offerpilot.simulation.world import Population


@dataclass(frozen=True)
class Audit:
    revenue: float  # per session, as the truth expects of these offers: realised revenue less its luck
    realised_revenue: float
    ppp: float | None
    lowest_slack: float  # of the campaign or any segment, at any time; P1 holds if it is not negative
    breached: float  # share of windows with realised PPP under the floor; of the worst scope, with segments
    shares: list[float]
    warm_up: int  # the session from which every window gave every offer its share


def breach_rate(slack: np.ndarray, window: int) -> float:
    windows = window_sums(slack, window)
    return float((windows < 0).mean()) if len(windows) else 0.0


def audit(population: Population, offers: np.ndarray) -> Audit:
    campaign, rows, segments = population.campaign, np.arange(len(population)), population.segments
    window, prices = campaign.constraints.window, np.array(campaign.prices)[offers]
    quantity = population.quantities[rows, offers]
    slack = np.round(quantity * (np.array(campaign.exact_prices)[offers] - campaign.exact_floor))
    scopes = [slack] if segments is None else [slack, *(slack[segments == s] for s in np.unique(segments))]
    counts = window_sums(np.eye(len(campaign.offers), dtype=int)[offers], window)
    short = np.flatnonzero((counts < campaign.min_count).any(1))
    return Audit(
        revenue=float(population.units[rows, offers] @ prices / len(rows)),
        realised_revenue=float(quantity @ prices / len(rows)),
        ppp=float(quantity @ prices / quantity.sum()) if quantity.any() else None,
        lowest_slack=min(float(scope.cumsum().min()) for scope in scopes) / campaign.scale,
        breached=max(breach_rate(scope, window) for scope in scopes),
        shares=(np.bincount(offers, minlength=len(campaign.offers)) / len(rows)).tolist(),
        warm_up=int(short[-1]) + window if len(short) else 0,
    )
