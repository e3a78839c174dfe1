"""A log split for evaluation, with what every policy judged on it shares."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike, fspath
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from offerpilot.campaign import Campaign
from offerpilot.errors import InputError
from offerpilot.logs import Log, read_log
from offerpilot.models.fitting import fit
from offerpilot.models.model import Model
from offerpilot.offline_eval.intervals import large_purchase
from offerpilot.offline_eval.nuisance import NuisanceModels
from offerpilot.offline_eval.sessions import Sessions, parts
from offerpilot.offline_eval.threads import fit_side_by_side
from offerpilot.progress import progress
from offerpilot.tables import Source

MIN_SESSIONS = 20
MAX_MEMBER_SHARE, MEMBER_SAMPLE = 0.02, 100_000


class Scale(NamedTuple):
    """What intervals need to know of the money at stake."""

    purchase: float  # the revenue of a large purchase
    least: float  # this and the next bound any policy's mean reward
    most: float

    @property
    def differences(self) -> tuple[float, float]:
        """The bounds of a difference between two policies."""
        return self.least - self.most, self.most - self.least


@dataclass(frozen=True)
class Holdout:
    campaign: Campaign
    history: Log  # what the bandit is trained on
    period: Log  # what is evaluated
    source: str = ""  # the log's name, for the report

    @classmethod
    def open(cls, campaign: Campaign, source: Source | Log, share: float, rows: bool = False) -> Holdout:
        """Evaluate the latest `share` of the log. `rows` keeps each session's row number in the source."""
        log = read_log(campaign, source, members=True, rows=rows, randomised=True)
        count = round(share * len(log))
        if count < MIN_SESSIONS:
            raise InputError(
                f"holdout {share:g} of {len(log):,} sessions leaves {count} to evaluate; "
                f"at least {MIN_SESSIONS} are needed"
            )
        if sold := np.count_nonzero(log.quantity[log.offer == len(campaign.offers)]):
            raise InputError(
                f"{sold:,} sessions bought something with no offer. If customers can buy without one, list "
                "that as an offer with discount = 0 and logged_as, instead of no_offer under [log]"
            )
        # A URL's query may hold a key.
        name = PurePath(fspath(source).split("?")[0]).name if isinstance(source, str | PathLike) else ""
        return cls(campaign, log[: len(log) - count], _without_shared_ids(log[len(log) - count :]), name)

    def parts(self) -> Iterator[Sessions]:
        return parts(self.campaign, self.period)

    @cached_property
    def nuisance(self) -> NuisanceModels:
        return NuisanceModels.fit(self.campaign, self.period)

    @cached_property
    def model(self) -> Model:
        return fit(self.campaign, self.history)

    def fit_beside[Answer](self, job: Callable[[], Answer]) -> Answer:
        """Fit the evaluator's models while `job` runs, which may fit the bandit's."""
        jobs: list[Callable[[], Any]] = [job, lambda: self.nuisance]
        with progress("Fitting models"):
            return fit_side_by_side(jobs)[0]

    @property
    def measure(self) -> str:
        costs = self.period.unit_cost
        costed = self.campaign.pricing.unit_cost or (costs is not None and (costs > 0).any())
        return "margin" if costed else "revenue"

    @cached_property
    def allowed(self) -> np.ndarray | None:
        """[sessions, offers]: those that the service could have made, or None if that is always all."""
        allowed = np.empty((len(self.period), len(self.campaign.offers)), bool)
        for part in self.runs():
            allowed[part.position] = part.allowed
        return None if allowed.all() else allowed

    @cached_property
    def scale(self) -> Scale:
        """A log that sold above the campaign's limits raises the bound in proportion."""
        most, excess, least, largest = 0.0, 1.0, 0.0, 0.0
        for part in self.runs():
            best = (part.margin.clip(0) * part.cap).max(1)
            most += np.where(best > 0, best, part.earned.clip(0)).sum()
            excess = (part.earned / np.where(best > 0, best, np.inf)).max(initial=excess)
            least, largest = part.earned.min(initial=least), (part.price * part.cap).max(initial=largest)
        purchase = large_purchase(self.period.revenue, float(largest))
        return Scale(purchase, float(least), float(excess * most / len(self.period)))

    def runs(self) -> Iterator[Sessions]:
        """Consecutive parts, which are quicker to cut, for work that ignores members and stocks."""
        return parts(self.campaign, self.period, consecutive=True)


def _without_shared_ids(log: Log) -> Log:
    """An id on a large share of the sessions, such as "guest", is not one member, so it counts as missing."""
    if log.member is None:
        return log
    ids, counts = np.unique(log.member[:: 1 + len(log) // MEMBER_SAMPLE], return_counts=True)
    shared = ids[(counts > MAX_MEMBER_SHARE * counts.sum()) & (ids != 0)]
    return replace(log, member=np.where(np.isin(log.member, shared), 0, log.member)) if len(shared) else log
