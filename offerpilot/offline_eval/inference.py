"""From a policy's sums to its estimates, and to what they allow one to conclude."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from offerpilot.offline_eval.holdout import Scale
from offerpilot.offline_eval.intervals import ALPHA, ROUNDING, Estimate, Sums, Z
from offerpilot.reports import Check

SHORTFALL_ERRORS = 3.0  # standard errors by which the mean weight may miss 1 through luck
WEIGHT_TOLERANCE = 0.03
SELECTION_LEFT = 0.1  # of the bias that estimated propensities removed, the share taken to remain
BID_ERROR = 0.05  # the share by which bid prices may be off beyond chance, as measured on known flights
MAX_UNSUPPORTED = 0.1
MIN_EFFECTIVE = 30  # sessions; with fewer, even their spread is unknown
POWER_Z = 0.841621  # 80% power
PLANNED_CHANGE = 0.1


@dataclass(frozen=True)
class Inference:
    """One policy's estimates, from its sums over the whole period."""

    sums: dict[str, Sums]
    scale: Scale
    contradicted: bool = False  # whether the log's offers refute its stated propensities
    policy_checks: Sequence[Check] = ()  # of the policy itself

    @cached_property
    def _weights_add_up(self) -> bool:
        """Where propensities are right and the log covers the policy's choices, weights average 1."""
        weight = self.sums["weight"]
        return abs(weight.value - 1) <= max(SHORTFALL_ERRORS * weight.se, WEIGHT_TOLERANCE)

    @cached_property
    def unsupported(self) -> float:
        """The share of the policy's decisions that only the model can speak for."""
        shortfall = 0.0 if self._weights_add_up else 1 - self.sums["weight"].value
        return min(max(self.sums["unsupported"].value, shortfall), 1.0)

    @property
    def _unsupported_value(self) -> float:
        """Unsupported decisions might earn nothing, or twice the usual."""
        return self.unsupported * max(
            self.sums["model_conditional"].value, self.sums["doubly_robust"].value, 0
        )

    @property
    def _selection(self) -> float:
        """Estimated propensities remove most of the old policy's choice of customers, and never all."""
        unadjusted = self.sums.get("unadjusted")
        if not unadjusted or not unadjusted.d:
            return 0.0
        return SELECTION_LEFT * (unadjusted.value - self.sums["doubly_robust"].value)

    @property
    def _bid_error(self) -> float:
        return BID_ERROR * self.sums["exposure"].y

    @property
    def bias_bound(self) -> float:
        """What intervals widen by, beyond chance."""
        return self._unsupported_value + abs(self._selection) + self._bid_error

    def difference(self) -> Estimate:
        """From the baseline, paired by session."""
        estimate = self.sums["difference"].estimate(self.scale.purchase)
        return estimate.widened(self.bias_bound).within(*self.scale.differences)

    def paired(self, name: str, other: Inference, alpha: float = ALPHA) -> Estimate:
        """The difference between two policies that `name` holds. Errors that both share cancel."""
        bias = self._unsupported_value + other._unsupported_value + abs(self._selection - other._selection)
        bias += abs(self._bid_error - other._bid_error)
        return (
            self.sums[name].estimate(self.scale.purchase, alpha).widened(bias).within(*self.scale.differences)
        )

    def value(self, name: str) -> Estimate:
        """One estimator's value, within what a policy can earn."""
        own, robust = (
            self.sums[key].estimate(self.scale.purchase).widened(self.bias_bound)
            for key in (name, "doubly_robust")
        )
        # An estimate's own spread misses the error of a model that it trusts, of rewards, propensities or
        # bid prices, and says nothing where no session has weight.
        trusting = name == "model_conditional" or "unadjusted" in self.sums or self._bid_error
        if trusting or not self.sums[name].squares:
            own = Estimate(own.value, min(own.low, robust.low), max(own.high, robust.high))
        return own.within(self.scale.least, self.scale.most)

    @cached_property
    def checks(self) -> list[Check]:
        """A failure of any of these means that the log can settle nothing, whatever the interval says."""
        weight, matches = self.sums["weight"].value, self.sums["matches"]
        # A policy that makes no offer at all needs no matches.
        enough = matches.y**2 >= MIN_EFFECTIVE * matches.yy > 0 or (not matches.y and weight > 1 - ROUNDING)
        if self.contradicted:
            fit = (
                False,
                (
                    "The propensities do not fit the offers shown: the features "
                    "predict those offers better, so "
                    "estimated ones were used. Correct the column, or take it out of [log], to get a verdict."
                ),
            )
        elif not self._weights_add_up and weight > 1:
            fit = (
                False,
                (
                    f"The propensities do not fit the offers shown: weights average {weight:.2f} and should "
                    "average 1."
                ),
            )
        else:
            fit = True, f"Weights average {weight:.2f}, and should not average clearly more than 1."
        supported = self.unsupported <= MAX_UNSUPPORTED
        support = (
            f"The log supports {1 - self.unsupported:.0%} of the policy's decisions."
            if supported
            else f"The log cannot support {self.unsupported:.0%} of the policy's decisions: it hardly ever "
            "shows those offers to such customers."
        )
        count = "Enough" if enough else "Too few"
        return [
            *self.policy_checks,
            Check("Propensities", *fit),
            Check("Support", supported, support),
            Check("Sample size", enough, f"{count} logged sessions match the policy's decisions."),
        ]

    @property
    def obstacle(self) -> str | None:
        """The first failed check, as a clause."""
        for check in self.checks:
            if check.passed is False:
                return check.text[0].lower() + check.text[1:].split(":")[0].removesuffix(".")
        return None

    def verdict(self, difference: Estimate | None = None) -> str:
        """`better`, `worse` or `inconclusive`, by default against the baseline."""
        difference = difference or self.difference()
        noise = ROUNDING * abs(self.sums["doubly_robust"].value)
        if self.obstacle or (difference.low <= noise and difference.high >= -noise):
            return "inconclusive"
        return "better" if difference.low > 0 else "worse"


def ab_test_sessions(baseline: Sums) -> int | None:
    """Sessions in each arm that detect a change of 10% with 80% power at the 5% level.

    Both arms are taken to vary as the log does, and to be split by stock or member where the log has them.
    The estimated difference is too noisy to plan on.
    """
    if not baseline.value or not baseline.se:
        return None
    return math.ceil(2 * baseline.d * ((Z + POWER_Z) * baseline.se / (PLANNED_CHANGE * baseline.value)) ** 2)
