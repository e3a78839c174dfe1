"""How well a score ranks members by the effect on them."""

from dataclasses import dataclass

import numpy as np

from offerpilot.impact.common.inference import Estimate
from offerpilot.impact.common.result import Rows
from offerpilot.impact.experiments.comparisons import interval
from offerpilot.impact.experiments.contrast import Measures, contrast

TENTHS = 10


@dataclass(frozen=True)
class Qini:
    """The extra outcome among the treated (`gains`) when the top `members` are targeted."""

    members: np.ndarray
    gains: np.ndarray

    @property
    def area(self) -> float:
        """The area above the straight line of a random ranking."""
        return float(np.trapezoid(self.gains, self.members) - self.gains[-1] * self.members[-1] / 2)


def qini(score: np.ndarray, treated: np.ndarray, y: np.ndarray) -> Qini:
    """Radcliffe's curve, evaluated only where the score changes so that ties have no order."""
    order = np.argsort(-score)
    ends = np.flatnonzero(np.diff(score[order], append=-np.inf))
    treated, y = treated[order], y[order]
    n1, y1, y0 = (np.cumsum(values)[ends] for values in (treated, y * treated, y * ~treated))
    gains = y1 - y0 * n1 / np.maximum(ends + 1 - n1, 1)
    return Qini(np.append(0, ends + 1), np.append(0, gains))


def normalised_area(curve: Qini, treated: np.ndarray, y: np.ndarray) -> float:
    """The area as a share of that of a ranking which knew every outcome."""
    best = qini(np.where(treated, y, -y), treated, y).area
    return curve.area / best if best else 0.0


def deciles(score: np.ndarray) -> np.ndarray:
    """Each member's tenth, from 0 for the highest scores. Tied members stay together."""
    _, group, sizes = np.unique(-score, return_inverse=True, return_counts=True)
    return ((np.cumsum(sizes) - sizes / 2) * TENTHS // len(score)).astype(np.int8)[group]


def difference(treated: np.ndarray, y: np.ndarray) -> Estimate | None:
    """None where an arm has under two members."""
    if not 2 <= np.count_nonzero(treated) <= len(y) - 2:
        return None
    measures = Measures(y)
    return interval(contrast(measures, np.flatnonzero(~treated), np.flatnonzero(treated)), None, measures)


def decile_rows(tenth: np.ndarray, score: np.ndarray, treated: np.ndarray, y: np.ndarray) -> Rows:
    rows = []
    for decile in range(TENTHS):
        inside = np.flatnonzero(tenth == decile)
        if found := difference(treated[inside], y[inside]):
            rows.append(
                {"decile": decile + 1, "members": len(inside), "score": score[inside].mean(), **vars(found)}
            )
    return rows
