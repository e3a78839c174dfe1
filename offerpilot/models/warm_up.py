"""How long a new campaign takes to earn the escrow for its shares."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from offerpilot.models.model import Model
from offerpilot.text import number

if TYPE_CHECKING:
    from offerpilot.logs import Log

SAMPLE = 5_000
DATED_FROM = 1e9  # seconds since 1970; smaller times are plain numbers, which give no rate
TIME_UNITS = (("days", 86_400), ("hours", 3_600), ("minutes", 60))


@dataclass(frozen=True)
class WarmUp:
    rate: float  # sessions a second
    escrow: float  # that the shares need at once, if declines are silent
    sessions: float | None  # until it is earned; None if it never is

    def __str__(self) -> str:
        length = "may never end"
        if self.sessions is not None:
            seconds = self.sessions / self.rate
            unit, size = next((pair for pair in TIME_UNITS if seconds >= 2 * pair[1]), TIME_UNITS[-1])
            length = f"takes about {_rough(seconds / size)} {unit} ({_rough(self.sessions)} sessions)"
        return (
            f"At the log's rate of {_rough(self.rate)} sessions a second, with declines unreported, the "
            f"offers under the floor need {_rough(self.escrow)} of escrow to get their shares. Earning it "
            f"{length}. To end that warm-up, set confirm = true under [serving] and call /accept, or set "
            f"opening_reserve = {_rough(self.escrow).replace(',', '')} under [constraints]. "
            "Reporting declines shortens it."
        )


def _rough(value: float) -> str:
    return number(float(f"{value:.2g}"))


def traffic_rate(log: Log) -> float | None:
    """Sessions a second, where the log has dates."""
    if log.time is None or not len(log) or not DATED_FROM < log.time[0] < log.time[-1]:
        return None
    return (len(log) - 1) / float(log.time[-1] - log.time[0])


def warm_up(model: Model, log: Log) -> WarmUp | None:
    """None where there is none, or the log has no dates.

    Meanwhile each session is taken to get the offer at or above the floor that earns most revenue and slack.
    """
    campaign, rules, serving = model.campaign, model.campaign.constraints, model.campaign.serving
    if serving.confirm or not (rate := traffic_rate(log)):
        return None
    latest = log[-SAMPLE:]
    terms = latest.candidates(campaign)
    over_floor = (terms.price - terms.floor[:, None]) / campaign.scale
    open_offers = max(
        rate * (serving.offer_seconds + serving.grace_seconds) * rules.min_share, rules.min_share > 0
    )
    escrow = open_offers * float((np.maximum(-over_floor, 0) * terms.cap).mean(0).sum())
    if escrow <= rules.opening_reserve:
        return None
    units = np.prod(model.predict(model.design(model.encoder.from_log(latest), terms), cap=terms.cap), axis=0)
    score = np.where(over_floor < 0, -1, units * (terms.price / campaign.scale + over_floor))
    earned = float(np.take_along_axis(units * np.maximum(over_floor, 0), score.argmax(1)[:, None], 1).mean())
    return WarmUp(rate, escrow, (escrow - rules.opening_reserve) / earned if earned else None)
