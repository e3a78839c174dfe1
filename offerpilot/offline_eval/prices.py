"""Revenue per unit (PPP): the policy's, the log's, and both over time."""

import numpy as np

from offerpilot.offline_eval.bandit import BanditRun
from offerpilot.offline_eval.holdout import Holdout
from offerpilot.offline_eval.inference import Inference
from offerpilot.offline_eval.intervals import Estimate
from offerpilot.offline_eval.statistics import Sample, Statistics

CURVE_POINTS = 600
SMOOTH_WINDOWS = 10  # in the period, where no floor sets their length


def unit_price(revenue: np.ndarray, quantity: np.ndarray) -> float | None:
    return float(revenue.sum() / quantity.sum()) if quantity.any() else None


def ppp_estimate(found: Statistics, policy: Inference) -> Estimate | None:
    """Weighted revenue over weighted quantity.

    An unseen purchase could pull it toward any price on offer, and so could the unsupported decisions.
    """
    sums, ((lowest, highest), possible) = found.sums["ppp"], found.prices.tolist()
    if not sums.d:
        return None
    ppp = sums.value
    moved = sums.jumps(policy.scale.purchase)[1] / ((lowest + highest) / 2)
    down, up = (
        sums.reach(moved * room) + policy.unsupported * room
        for room in (max(ppp - lowest, 0), max(highest - ppp, 0))
    )
    return Estimate(ppp, ppp - down, ppp + up).within(*possible)


def _floor_window(holdout: Holdout) -> int:
    """The floor's window in sessions, at the log's mean rate where it is a duration."""
    period, (span, timed) = holdout.period, holdout.campaign.constraints.floor_span
    if not timed:
        return int(span)
    if period.time is None or not np.ptp(period.time):
        return holdout.campaign.constraints.window
    return max(round(span * len(period) / np.ptp(period.time)), 1)


def _rolling(values: np.ndarray, window: int) -> np.ndarray:
    totals = np.append(0, values.cumsum())
    return totals[window:] - totals[:-window]


def logged_breaches(holdout: Holdout) -> float | None:
    """The share of the log's own windows that were under the floor."""
    campaign, period, window = holdout.campaign, holdout.period, _floor_window(holdout)
    if not (campaign.pricing.floor or campaign.pricing.floor_share) or len(period) < window:
        return None
    slack = np.empty(len(period), np.int64)
    for part in holdout.runs():
        slack[part.position] = np.rint((part.log.revenue - part.floor * part.log.quantity) * campaign.scale)
    return float((_rolling(slack, window) < 0).mean())


def ppp_curves(
    holdout: Holdout, sample: Sample, run: BanditRun | None
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Rolling PPP by label. Under a floor_share it is a share of the list price."""
    period, shares = holdout.period, holdout.campaign.pricing.floor_share
    listed = np.concatenate([part.list_price for part in holdout.runs()]) if shares else 1

    window = (
        _floor_window(holdout) if shares or holdout.campaign.pricing.floor else len(period) // SMOOTH_WINDOWS
    )

    def curve(revenue: np.ndarray, quantity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A long period is drawn in blocks, and then a window is at least one block.
        starts = np.arange(0, len(revenue), -(-len(revenue) // CURVE_POINTS))
        blocks = int(np.clip(window * len(starts) // len(period), 1, len(starts)))
        money, units = (_rolling(np.add.reduceat(x, starts), blocks) for x in (revenue, quantity))
        ends = np.arange(blocks, len(starts) + 1) * len(period) / len(starts)
        return ends, money / np.where(units > 0, units, np.nan)

    return {
        "log": curve(period.revenue, period.quantity * listed),
        "policy, expected": curve(sample.revenue, sample.units * (sample.list_price if shares else 1)),
        **({"policy, in the replay": curve(run.revenue, run.quantity * listed)} if run else {}),
    }
