"""A Gaussian belief over the weights of a linear model that may drift."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgesv, dpotrf

# A weight whose recent travel is beyond about 2.8 standard deviations is taken to be changing.
TRAVEL_MEMORY = 2_000  # sessions
SURPRISE = 8.0  # squared standard deviations
CATCH_UP = 1e-3  # share of its variance that it gains per session, for each unit past SURPRISE


class Gaussian(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    drift: np.ndarray  # variance that each weight gains per session
    ceiling: np.ndarray  # the prior variance, which drift never exceeds
    odds: np.ndarray  # prior odds that each weight is nil
    travel: np.ndarray  # how far each weight has moved lately
    travel_variance: np.ndarray  # of that travel, were nothing changing

    @classmethod
    def prior(cls, mean: np.ndarray, sd: np.ndarray, drift: np.ndarray, odds: np.ndarray) -> Gaussian:
        return cls(mean, np.diag(sd**2), drift, sd**2, odds, np.zeros(len(mean)), np.zeros(len(mean)))

    def aged(self, sessions: int) -> Gaussian:
        """Let the weights drift, and faster where one has moved further than chance explains."""
        surprise = np.maximum(self.travel**2 / (self.travel_variance + 1e-30) - SURPRISE, 0)
        variance = self.covariance.diagonal()
        gain = sessions * (self.drift + surprise * variance * CATCH_UP)
        covariance = self.covariance + np.diag(np.minimum(gain, np.maximum(self.ceiling - variance, 0)))
        keep = math.exp(-sessions / TRAVEL_MEMORY)
        return self._with(self.mean, covariance, self.travel * keep, self.travel_variance * keep**2)

    def pruned(self) -> Gaussian:
        """Shrink each weight that may be nil by the chance that it is, so noise does not steer offers.

        The odds come from the Savage-Dickey ratio: the posterior's density at zero over the prior's.
        """
        variance = self.covariance.diagonal()
        ratio = np.sqrt(self.ceiling / variance) * np.exp(-(self.mean**2) / (2 * variance))
        precision = self.odds * ratio / variance
        return self.updated(-precision * self.mean, np.diag(precision))

    def updated(self, gradient: np.ndarray, curvature: np.ndarray) -> Gaussian:
        """One Newton step on a log likelihood with gradient g and negated Hessian H.

        S' = (I + S H)^-1 S and m' = m + S' g.
        """
        covariance = dgesv(self.covariance @ curvature + np.eye(len(gradient)), self.covariance)[2]
        covariance = (covariance + covariance.T) / 2
        step = covariance @ gradient
        variance = self.travel_variance + self.covariance.diagonal() - covariance.diagonal()
        return self._with(self.mean + step, covariance, self.travel + step, variance)

    def _with(
        self, mean: np.ndarray, covariance: np.ndarray, travel: np.ndarray, variance: np.ndarray
    ) -> Gaussian:
        return Gaussian(mean, covariance, self.drift, self.ceiling, self.odds, travel, variance)

    def draws(self, rng: np.random.Generator, count: int, width: float) -> np.ndarray:
        """[weights, count] draws, `width` times as spread as the belief, in pairs around its mean."""
        root = dpotrf(self.covariance, lower=True)[0]
        noise = width * root @ rng.standard_normal((len(self.mean), count // 2))
        return self.mean[:, None] + np.hstack([noise, -noise])
