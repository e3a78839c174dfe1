"""From the ways to name a policy to its probabilities for each evaluated session."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from offerpilot.campaign import Campaign
from offerpilot.errors import InputError, suggestion
from offerpilot.offline_eval.holdout import Holdout

type PolicySource = str | Mapping[str, ArrayLike] | ArrayLike
NAMED = ("bandit", "logged", "uniform")
ALWAYS, MODEL, NO_OFFER = "always:", "model:", "no_offer"
TOLERANCE = 1e-4  # on a row's total, enough for probabilities that were written with six decimals


def check_name(campaign: Campaign, policy: str) -> None:
    if policy.startswith(ALWAYS):
        campaign.offer_index(policy.removeprefix(ALWAYS))
    elif policy not in NAMED:
        raise InputError(
            f"unknown policy {policy!r}{suggestion(policy, NAMED)}; "
            f"use {', '.join(NAMED)}, {ALWAYS}OFFER_ID or {MODEL}MODEL_DIR"
        )


def wishes(holdout: Holdout, policy: PolicySource) -> np.ndarray:
    """[sessions, offers], for a policy that is not replayed. What a row lacks of 1 is no offer."""
    campaign, shape = holdout.campaign, (len(holdout.period), len(holdout.campaign.offers))
    if isinstance(policy, str):
        if policy == "uniform":
            return np.broadcast_to(1 / shape[1], shape)
        return np.broadcast_to(np.eye(shape[1])[campaign.offer_index(policy.removeprefix(ALWAYS))], shape)
    given, rows = _checked(campaign, policy), len(holdout.history) + len(holdout.period)
    if len(given) == 1:
        return np.broadcast_to(given, shape)
    if len(given) != rows:
        raise InputError(
            f"the policy has {len(given):,} rows; give one, or one for each of the log's {rows:,}"
        )
    return given[len(holdout.history) :] if holdout.period.row is None else given[holdout.period.row]


def restricted(campaign: Campaign, wished: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    """The policy among the offers that each session allows.

    An offer that is ruled out gives its chance to the policy's other offers or, if it has none, to the
    dearest one that is allowed. Where none is allowed there is no offer.
    """
    if allowed is None or allowed.all():
        return wished
    kept = wished * allowed
    stranded = np.flatnonzero(~kept.any(1) & allowed.any(1))
    kept[stranded, (allowed[stranded] * campaign.price_list.default.price).argmax(1)] = 1
    total = kept.sum(1)
    return kept * (wished.sum(1) / np.where(total > 0, total, 1))[:, None]


def _checked(campaign: Campaign, policy: Any) -> np.ndarray:
    offers = len(campaign.offers)
    if hasattr(policy, "columns"):  # Columns, and a series' labels, are matched by name and not by position.
        policy = {name: policy[name] for name in policy.columns}
    if hasattr(policy, "items"):
        policy = {str(name): chances for name, chances in policy.items()}
        for name in policy.keys() - {NO_OFFER}:
            campaign.offer_index(name)
    try:
        if isinstance(policy, Mapping):
            names = dict.fromkeys([*campaign.offer_ids, NO_OFFER])
            columns = (np.asarray(policy.get(name, 0.0), float) for name in names)
            policy = np.stack(np.broadcast_arrays(*columns), axis=-1)
        given = np.atleast_2d(np.asarray(policy, float))
    except (TypeError, ValueError) as error:
        raise InputError(f"the policy is neither a name nor a table of probabilities: {error}") from None
    if given.shape[1:] not in ((offers,), (offers + 1,)):
        raise InputError(
            f"the policy has shape {given.shape}; it needs a column for each of {offers} offers, "
            "and may have a last one for no offer"
        )
    totals = given.sum(1)
    good = (given >= 0).all(1) & (np.abs(totals - 1) <= TOLERANCE)
    if not good.all():
        row = int(np.argmin(good))
        raise InputError(
            f"row {row + 1} of the policy is {given[row].tolist()}, not probabilities that add up to 1"
        )
    return given[:, :offers] / totals[:, None]
