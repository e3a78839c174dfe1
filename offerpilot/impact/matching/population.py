"""The effect on everyone (ATE), which asks more of the data than the effect on the treated does."""

import math

import numpy as np

from offerpilot.impact.common.few_events import Noise, effective_units, scarce
from offerpilot.impact.common.inference import Difference, within_range
from offerpilot.impact.common.logistic import MAX_LOGIT
from offerpilot.impact.matching.diagnostics import UNBALANCED, without_neighbour
from offerpilot.impact.matching.pairing import Points, neighbours

KEYS = ("ate", "ate_low", "ate_high", "ate_unnormalised")
MAX_STRANDED = 0.1  # Of everyone.
MAX_MISCOUNT = 0.25  # How far an arm's weights may sum from the number of members.


def population_effect(treated: Points, controls: Points, centre: float) -> tuple[dict[str, float], list[str]]:
    """By inverse probability weights, scaled to sum to one and as they are. Outcomes lack `centre`.

    Each arm must be able to stand for everyone. Where it cannot, there is a note and no figure.
    The interval takes the scores as known, which makes it a little wide.
    """
    arms, everyone = (controls, treated), len(treated.y) + len(controls.y)
    logits = [arm.per_member(arm.logit) for arm in arms]
    weights = [
        1 + np.exp(np.minimum(sign * logit, MAX_LOGIT)) for sign, logit in zip((1, -1), logits, strict=True)
    ]
    alone = sum(
        without_neighbour(own, other, neighbours(own, other).near) for own, other in (arms, arms[::-1])
    )
    gap = np.average(logits[1], weights=weights[1]) - np.average(logits[0], weights=weights[0])
    if alone > MAX_STRANDED * everyone:
        cause = f"{alone:,} of {everyone:,} members have nobody with a similar score in the other arm"
    elif abs(gap) > UNBALANCED * np.concatenate(logits).std() or any(
        abs(w.sum() / everyone - 1) > MAX_MISCOUNT for w in weights
    ):
        cause = "the weights do not make both arms look like everyone"
    else:
        shares = [w / w.sum() for w in weights]
        means = [share @ arm.y for share, arm in zip(shares, arms, strict=True)]
        zero, one = (
            Noise.of(share * (arm.y - mean), effective_units(share))
            for share, arm, mean in zip(shares, arms, means, strict=True)
        )
        y = np.concatenate([controls.y, treated.y]) + centre
        found = Difference(
            means[1] - means[0], math.sqrt(zero.variance + one.variance), math.inf, (zero, one), scarce(y)
        ).estimate()
        found = within_range(found, y.round(12))
        raw = (weights[1] @ (treated.y + centre) - weights[0] @ (controls.y + centre)) / everyone
        return dict(zip(KEYS, (found.effect, found.low, found.high, raw), strict=True)), []
    return dict.fromkeys(KEYS, math.nan), [f"No effect on everyone (ate) is given: {cause}."]
