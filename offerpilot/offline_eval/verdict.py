"""The verdict, and how to say it."""

import math

from offerpilot.offline_eval.estimators import Reading
from offerpilot.offline_eval.intervals import Estimate, Z
from offerpilot.text import number

MAX_UNSUPPORTED = 0.1
MIN_EFFECTIVE = 30  # sessions; with fewer, even their spread is unknown
POWER_Z = 0.841621  # 80% power


def obstacle(reading: Reading) -> str | None:
    """Why this log can settle nothing about the policy, whatever the interval says."""
    if reading.unsupported > MAX_UNSUPPORTED:
        return f"the log cannot support {reading.unsupported:.0%} of the policy's decisions"
    if reading.overweight:
        return "the propensities do not fit the offers shown"
    if reading.sums["weight"].effective < MIN_EFFECTIVE:
        return "too few logged sessions match the policy's decisions"
    return None


def verdict(reading: Reading) -> str:
    difference = reading.difference()
    # Rounding leaves a policy that is the baseline a hair away from it.
    noise = 1e-9 * abs(reading.sums["doubly_robust"].value)
    if obstacle(reading) or (difference.low <= noise and difference.high >= -noise):
        return "inconclusive"
    return "better" if difference.low > 0 else "worse"


def ab_test_sessions(difference: float, sd: float) -> int | None:
    """Sessions in each arm that give 80% power, at the 5% level, to detect `difference`."""
    if abs(difference) <= 1e-6 * sd or not sd:
        return None
    return math.ceil(2 * ((Z + POWER_Z) * sd / difference) ** 2)


def spell(estimate: Estimate) -> str:
    return f"{number(estimate.value)} (95% interval {number(estimate.low)} to {number(estimate.high)})"


def sessions_to_detect(reading: Reading, difference: float) -> int | None:
    baseline = reading.sums["baseline"]
    return ab_test_sessions(difference, baseline.se * math.sqrt(baseline.d))


def explanation(reading: Reading) -> str:
    difference = reading.difference()
    if difference.low == difference.high == 0:
        return "This policy earns what the logged one did, so there is no difference to find."
    opening = {
        "better": "This policy earns more than the logged one.",
        "worse": "This policy earns less than the logged one.",
        "inconclusive": "This log cannot tell whether the policy earns more or less than the logged one"
        + (f": {cause}." if (cause := obstacle(reading)) else "."),
    }[verdict(reading)]
    text = f"{opening} The difference in revenue per session is {spell(difference)}."
    # The difference itself is noisy, so a test planned on it alone is often too small.
    sizes = [sessions_to_detect(reading, d) for d in (difference.value, reading.sums["baseline"].value / 10)]
    if all(sizes):
        text += (
            f" An A/B test needs {sizes[0]:,} sessions in each arm to detect one of that size, "
            f"and {sizes[1]:,} to detect a change of 10%."
        )
    return text
