"""Catch a feature that is really an outcome, under a name that the campaign file does not give away."""

import numpy as np

from offerpilot.campaign import Features
from offerpilot.errors import InputError

SUSPICIOUS_AUC = 0.98
MIN_EACH = 10
SAMPLE = 20_000


def auc(bought: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a buyer's score is above another session's, counting ties as half."""
    others = np.sort(scores[~bought])
    below = sum(np.searchsorted(others, scores[bought], side).mean() for side in ("left", "right"))
    return float(below / 2 / len(others))


def refuse_leaks(features: Features, rows: np.ndarray, bought: np.ndarray) -> None:
    """Refuse any feature that tells buyers from the rest almost perfectly by itself."""
    groups = [np.flatnonzero(bought)[-SAMPLE:], np.flatnonzero(~bought)[-SAMPLE:]]
    if min(map(len, groups)) < MIN_EACH:
        return
    # Rates per bin come from one half and are judged on the other, so many bins cannot fake a leak.
    sample = np.concatenate(groups)
    outcome, learn, judge = bought[sample], slice(0, None, 2), slice(1, None, 2)
    for column, name in enumerate(features.names):
        values = np.nan_to_num(rows[sample, column], nan=-np.inf, neginf=-np.inf)
        edges = np.unique(values)
        if name in features.numeric:
            edges = np.unique(
                np.quantile(values, np.linspace(0, 1, min(33, len(sample) // 10)), method="lower")
            )
        bins = np.searchsorted(edges, values)
        buyers = np.bincount(bins[learn], outcome[learn], len(edges))
        rates = (buyers + outcome.mean()) / (np.bincount(bins[learn], minlength=len(edges)) + 1)
        found = auc(outcome[judge], rates[bins[judge]])
        if found >= SUSPICIOUS_AUC:
            raise InputError(
                f"feature {name!r} alone tells buyers from the rest (AUC {found:.3f}), so it is an outcome "
                "that is not known when the offer is chosen; remove it from [features]"
            )
