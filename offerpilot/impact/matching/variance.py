"""Standard errors of a matched effect."""

import math

import numpy as np

from offerpilot.impact.matching.pairing import Pairing, Points

MAX_BINS = 200
OWN_BIN = 5
MAX_LEVERAGE = 0.9
FLAT = 1e-12


def abadie_imbens(treated: Points, controls: Points, pairing: Pairing, effect: float) -> float:
    """Abadie and Imbens (2006), for matching with replacement: a known score, and equal noise for all."""
    assert pairing.expected is not None and pairing.overlap is not None and pairing.shared is not None
    kept = treated.per_member(pairing.treated)
    count = kept.sum()
    between = kept @ (treated.y - treated.per_member(pairing.expected) - effect) ** 2
    # The spread among a member's tied matches counts towards the noise of a pair.
    within = (
        controls.per_member(pairing.controls) @ controls.y**2
        - (pairing.treated * treated.sizes) @ pairing.expected**2
    )
    noise = (between + max(within, 0)) / (2 * count)
    return math.sqrt(between + noise * controls.sizes @ (pairing.controls**2 - pairing.overlap)) / count


def untreated_residuals(
    treated: Points, controls: Points, pairing: Pairing, near: np.ndarray, exact: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    """Outcomes less what a control with that score has, from a line through each bin of controls.

    Also returns the bias that those lines put down to matches whose scores differ.
    With `exact`, a score that many controls share is its own bin, as matching compares within it.
    """
    count, members = len(controls.y), controls.sizes.astype(float)
    bins = min(max(round(count ** (1 / 3) / 2), 1), MAX_BINS)
    band = ((np.cumsum(members) - members) * (bins / count)).astype(int)
    own = np.flatnonzero(exact & (controls.sizes >= OWN_BIN))
    band[own] = bins + np.arange(len(own))
    runs = np.flatnonzero(np.append(True, band[1:] != band[:-1]))

    def by_bin(values: np.ndarray) -> np.ndarray:
        return np.bincount(band[runs], np.add.reduceat(values, runs))

    sizes = np.maximum(by_bin(members), 1)
    centres, means = by_bin(members * controls.logit) / sizes, by_bin(controls.totals) / sizes
    offset = controls.logit - centres[band]
    squares = offset**2
    spread = by_bin(members * squares)
    precision = np.divide(1, spread, out=np.zeros_like(spread), where=(spread > FLAT) & (sizes >= OWN_BIN))
    slopes = by_bin(offset * controls.totals) * precision

    # Past the last control, the line is held level.
    reached, beside = np.clip(treated.logit, controls.logit[0], controls.logit[-1]), band[near]
    expected = means[beside] + slopes[beside] * (reached - centres[beside])
    leverage = np.minimum((1 / sizes)[band] + squares * precision[band], MAX_LEVERAGE)
    fitted = means[band] + slopes[band] * offset
    matched = pairing.treated * treated.sizes
    bias = (matched @ expected - (pairing.controls * members) @ fitted) / matched.sum()
    residuals = (controls.y - controls.per_member(fitted)) / controls.per_member(np.sqrt(1 - leverage))
    return treated.y - treated.per_member(expected), residuals, bias


def degrees_of_freedom(scores: np.ndarray, members: float) -> float:
    """Satterthwaite's count of the terms that a sum of squares really rests on."""
    squares = scores**2
    heavy = 3 * squares.sum() ** 2 / (squares @ squares) if squares.any() else members
    return max(min(heavy, 2 * members - 2), 1)
