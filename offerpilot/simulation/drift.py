"""A world that changes in a way that the online layer cannot follow, and retrained trees can."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from offerpilot.simulation.world import HISTORY, Contexts
from offerpilot.simulation.worlds import DEPTH, VARIED

MEDIAN_DISTANCE = 0.674  # of a standard normal from 0


def _conversion(x: Contexts, clock: np.ndarray) -> np.ndarray:
    """In the history, price matters to those high in z2. Afterwards it matters at both ends, and not between.

    The new rule is uncorrelated with z2, so no weight on it, or on the old trees' scores, can express it.
    """
    sensitive = np.where(clock < 0, x["z2"] > 0, np.abs(x["z2"]) > MEDIAN_DISTANCE)
    base = -2.6 + 1.2 * x["z0"] + 0.3 * x["z1"] - 0.15 * x["tier"]
    return expit(base[:, None] + np.where(sensitive, 0.9, 0.0)[:, None] * DEPTH)


RESHAPED = replace(
    VARIED, about="who responds to price changes shape after the history", conversion=_conversion
)
UNCHANGED = replace(
    RESHAPED,
    about="the same world, where nothing changes",
    conversion=lambda x, clock: _conversion(x, np.full(len(clock), HISTORY)),
)
