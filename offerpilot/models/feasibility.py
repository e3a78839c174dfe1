"""Whether a campaign's shares leave room for its window risk, judged from the model and the log."""

from typing import TYPE_CHECKING

import numpy as np

from offerpilot.campaign import Constraints
from offerpilot.errors import InputError
from offerpilot.models.model import BANDS, Model
from offerpilot.models.warm_up import SAMPLE, traffic_rate

if TYPE_CHECKING:
    from offerpilot.logs import Log

LEAST_BUYERS = 100  # with fewer, the model is no ground for a refusal
# Shares are filled as sessions come, so from about twice as many of the least likely buyers as they need.
FILLED_FROM = 2.0
OPTIMISM = 2.0  # the policy, which must learn who those are, breaches about twice as often as this best case
MOST_WINDOWS, MOST_PURCHASES = 20_000, 2_000_000  # that are simulated


def least_breach_rate(model: Model, log: Log, window: float) -> float:
    """The share of windows under the floor if all but the shares' sessions get the offer with most slack."""
    campaign, latest, rng = model.campaign, log[-SAMPLE:], np.random.default_rng(0)
    terms = latest.candidates(campaign)
    design, posterior = model.design(model.encoder.from_log(latest), terms), model.posterior.pruned()
    conversion = posterior.conversion(design)
    scale = posterior.size(design)
    gain = terms.price - terms.floor[:, None]
    slack = conversion * np.minimum(scale, terms.cap) * gain
    offers, share = slack.argmax(1), campaign.constraints.min_share
    below = np.flatnonzero(slack.mean(0) < 0)
    cheapest = np.argsort(-slack[:, below].sum(1))[: round(FILLED_FROM * share * len(below) * len(offers))]
    forced = np.repeat(below, round(share * len(offers)))[: len(cheapest)]
    offers[rng.permutation(cheapest)[: len(forced)]] = forced
    chance = conversion[np.arange(len(offers)), offers]
    windows = int(np.clip(MOST_PURCHASES / (window * chance.mean()), 1, MOST_WINDOWS))
    owner = np.repeat(np.arange(windows), rng.poisson(window * chance.mean(), windows))
    buyer = rng.choice(len(offers), len(owner), p=chance / chance.sum())
    sale, ratio = (buyer, offers[buyer]), model.ratios[np.searchsorted(BANDS[1:], rng.random(len(owner)))]
    totals = np.bincount(owner, np.minimum(scale[sale] * ratio, terms.cap[sale]) * gain[sale], windows)
    return float((totals < 0).mean())


def check_window_risk(model: Model, log: Log) -> None:
    """Refuse a campaign whose shares alone would breach more windows than it allows.

    A window shorter than the default shows that within minutes of serving, and is left to risk control.
    """
    rules, (span, timed) = model.campaign.constraints, model.campaign.constraints.floor_span
    window = span * (traffic_rate(log) or 0) if timed else span
    if not rules.min_share or window < Constraints().window or np.count_nonzero(log.quantity) < LEAST_BUYERS:
        return
    if (rate := min(OPTIMISM * least_breach_rate(model, log, window), 1)) > rules.window_risk:
        raise InputError(
            f"window_risk {rules.window_risk:g} cannot be kept: the sales under the floor that min_share "
            f"{rules.min_share:g} forces would alone breach about {rate:.1%} of windows. "
            "Lower min_share or the floor, lengthen floor_window, or raise window_risk"
        )
