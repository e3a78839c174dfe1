"""Switchback designs, in which a whole market changes arm from one period to the next."""

from dataclasses import dataclass

import numpy as np

from offerpilot.errors import InputError
from offerpilot.impact.common.columns import require
from offerpilot.impact.common.inference import p_text
from offerpilot.impact.experiments.contrast import Measures, contrast
from offerpilot.reports import Check

CARRY_OVER_LEVEL = 0.01


@dataclass(frozen=True)
class Blocks:
    """For each row: its cluster, whether it is past the washout, and the arm before that (-1 if none)."""

    clusters: np.ndarray
    settled: np.ndarray
    earlier: np.ndarray


def blocks(arms: np.ndarray, periods: np.ndarray, markets: np.ndarray, washout: int) -> Blocks:
    """Assumes that each market's arm was drawn afresh in every period."""
    require(washout >= 0, "washout cannot be negative")
    span = int(periods.max()) + 1
    keys, first, block = np.unique(
        markets.astype(np.int64) * span + periods, return_index=True, return_inverse=True
    )
    arm, market = arms[first], keys // span
    require(
        (arm[block] == arms).all(),
        "a switchback period holds more than one arm; if markets switch separately, name them with --cluster",
    )
    index = np.arange(len(keys))
    starts = np.append(True, (arm[1:] != arm[:-1]) | (market[1:] != market[:-1]))
    age = index - np.maximum.accumulate(np.where(starts, index, 0))
    before = np.maximum(index - washout - 1, 0)
    earlier = np.where((index > washout) & (market[before] == market), arm[before], -1)
    # A washout keeps only unbroken runs, whose periods then share one draw of the arm.
    clusters = np.cumsum(starts) if washout else index
    return Blocks(clusters[block], (age >= washout)[block], earlier[block])


def carry_over(measures: Measures, after_control: np.ndarray, after_treated: np.ndarray) -> Check:
    """Whether the earlier period's arm still moves the outcome, with the present arm as the covariate."""
    try:
        lag = contrast(measures, after_control, after_treated)
    except InputError:
        return Check("Carry-over", None, "The order of the arms leaves no way to test it.")
    p_value = lag.difference.estimate().p_value
    if p_value < CARRY_OVER_LEVEL:
        return Check(
            "Carry-over",
            False,
            f"An earlier period's arm moves the outcome ({p_text(p_value)}); raise --washout.",
        )
    return Check(
        "Carry-over", True, f"An earlier period's arm does not predict the outcome ({p_text(p_value)})."
    )
