"""From the ways to name a policy to its probabilities for each evaluated session."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from offerpilot.campaign import Campaign
from offerpilot.errors import InputError, suggestion
from offerpilot.offline_eval.study import Study

PolicySource: TypeAlias = str | Mapping[str, ArrayLike] | ArrayLike
NAMED = ("bandit", "logged", "uniform")
TOLERANCE = 1e-4  # on a row's total, enough for probabilities that were written with six decimals


def check_name(campaign: Campaign, policy: str) -> None:
    if policy.startswith("always:"):
        campaign.offer_index(policy.removeprefix("always:"))
    elif policy not in NAMED:
        raise InputError(
            f"unknown policy {policy!r}{suggestion(policy, NAMED)}; use {', '.join(NAMED)} or always:OFFER_ID"
        )


def probabilities(study: Study, policy: PolicySource) -> np.ndarray:
    """[sessions, offers], for any policy but the bandit and the logged one."""
    campaign, shape = study.campaign, (len(study.period), len(study.campaign.offers))
    if isinstance(policy, str):
        if policy == "uniform":
            return np.broadcast_to(1 / shape[1], shape)
        return np.broadcast_to(np.eye(shape[1])[campaign.offer_index(policy.removeprefix("always:"))], shape)
    given, rows = _checked(campaign, policy), len(study.history) + len(study.period)
    if len(given) == 1:
        return np.broadcast_to(given, shape)
    if len(given) != rows:
        raise InputError(
            f"the policy has {len(given):,} rows; give one, or one for each of the log's {rows:,}"
        )
    return given[len(study.history) :] if study.period.row is None else given[study.period.row]


def _checked(campaign: Campaign, policy: PolicySource) -> np.ndarray:
    if hasattr(policy, "columns"):  # A frame's columns are matched by name, never by position.
        policy = {str(name): policy[name] for name in policy.columns}  # type: ignore[index, call-overload]
    if isinstance(policy, Mapping):
        for name in policy:
            campaign.offer_index(name)
    try:
        if isinstance(policy, Mapping):
            columns = (np.asarray(policy.get(name, 0.0), float) for name in campaign.offer_ids)
            policy = np.stack(np.broadcast_arrays(*columns), axis=-1)
        given = np.atleast_2d(np.asarray(policy, float))
    except (TypeError, ValueError) as error:
        raise InputError(f"the policy is neither a name nor a table of probabilities: {error}") from None
    if given.shape[1:] != (len(campaign.offers),):
        raise InputError(
            f"the policy has shape {given.shape}; it needs a column for each of {len(campaign.offers)} offers"
        )
    totals = given.sum(1)
    good = (given >= 0).all(1) & (np.abs(totals - 1) <= TOLERANCE)
    if not good.all():
        row = int(np.argmin(good))
        raise InputError(
            f"row {row + 1} of the policy is {given[row].tolist()}, not probabilities that add up to 1"
        )
    return given / totals[:, None]
