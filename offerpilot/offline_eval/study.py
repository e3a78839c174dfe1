"""A log split for evaluation, with what every policy judged on it shares."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from offerpilot.campaign import Campaign, CampaignSource, load_campaign
from offerpilot.errors import InputError
from offerpilot.logs import Log, read_log
from offerpilot.models.fitting import fit
from offerpilot.models.model import Model
from offerpilot.offline_eval.estimators import large_purchase
from offerpilot.offline_eval.evidence import Examiner
from offerpilot.progress import progress
from offerpilot.tables import Source

MIN_SESSIONS = 20
MAX_MEMBER_SHARE = 0.02


@dataclass(frozen=True)
class Study:
    campaign: Campaign
    history: Log  # what the bandit is trained on
    period: Log  # what is evaluated

    @classmethod
    def open(
        cls, campaign: CampaignSource, source: Source | Log, holdout: float, rows: bool = False
    ) -> "Study":
        """`rows` keeps each session's row number in the source."""
        if not 0 < holdout <= 1:
            raise InputError(f"holdout is {holdout:g}; it must be above 0 and at most 1")
        campaign = load_campaign(campaign)
        log = read_log(campaign, source, members=True, rows=rows, randomised=True)
        count = round(holdout * len(log))
        if count < MIN_SESSIONS:
            raise InputError(
                f"holdout {holdout:g} of {len(log):,} sessions leaves {count} to evaluate; "
                f"at least {MIN_SESSIONS} are needed"
            )
        return cls(campaign, log[: len(log) - count], _without_shared_ids(log[len(log) - count :]))

    @cached_property
    def examiner(self) -> Examiner:
        with progress("Fitting the evaluator's models"):
            return Examiner.fit(self.campaign, self.period)

    @cached_property
    def model(self) -> Model:
        with progress("Training the policy"):
            return fit(self.campaign, self.history)

    @cached_property
    def spend(self) -> float:
        most = max(self.campaign.prices) * self.campaign.pricing.max_quantity
        return large_purchase(self.period.revenue, most)

    @cached_property
    def logged_mix(self) -> np.ndarray:
        return np.bincount(self.period.offer, minlength=len(self.campaign.offers)) / len(self.period)


def _without_shared_ids(log: Log) -> Log:
    """An id on a large share of the sessions, such as "guest", is not one member, so it counts as missing."""
    if log.member is None:
        return log
    ids, counts = np.unique(log.member[:: 1 + len(log) // 100_000], return_counts=True)
    shared = ids[(counts > MAX_MEMBER_SHARE * counts.sum()) & (ids != 0)]
    return replace(log, member=np.where(np.isin(log.member, shared), 0, log.member)) if len(shared) else log


def check_seed(seed: float) -> None:
    if not (seed >= 0 and seed % 1 == 0):
        raise InputError(f"seed is {seed}; it must be a whole number, 0 or more")
