"""A Gaussian belief over the weights of a linear model that may drift."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dposv, dpotrf


# A weight whose recent travel is beyond about 2.8 standard deviations is taken to be changing.
TRAVEL_MEMORY = 2_000  # sessions
SURPRISE = 8.0  # squared standard deviations
CATCH_UP = 1e-3  # share of its variance that it gains per session, for each unit past SURPRISE


@dataclass(frozen=True)
class Posterior:
    mean: np.ndarray
    covariance: np.ndarray
    drift: np.ndarray  # variance that each weight gains per session
    ceiling: np.ndarray  # the prior variance, which drift never exceeds
    odds: np.ndarray  # prior odds that each weight is nil
    travel: np.ndarray  # how far each weight has moved lately
    chance: np.ndarray  # the variance of that travel, were nothing changing

    @classmethod
    def prior(cls, mean: np.ndarray, sd: np.ndarray, drift: np.ndarray, odds: np.ndarray) -> "Posterior":
        return cls(mean, np.diag(sd**2), drift, sd**2, odds, np.zeros(len(mean)), np.zeros(len(mean)))

    def aged(self, sessions: int) -> "Posterior":
        """Let the weights drift, and faster where one has moved further than chance explains."""
        surprise = np.maximum(self.travel**2 / (self.chance + 1e-30) - SURPRISE, 0)
        variance = self.covariance.diagonal()
        gain = sessions * (self.drift + surprise * variance * CATCH_UP)
        covariance = self.covariance + np.diag(np.minimum(gain, np.maximum(self.ceiling - variance, 0)))
        keep = math.exp(-sessions / TRAVEL_MEMORY)
        return replace(self, covariance=covariance, travel=self.travel * keep, chance=self.chance * keep**2)

    def pruned(self) -> "Posterior":
        """Shrink each weight that may be nil by the chance that it is, so noise does not steer offers.

        The odds come from the Savage-Dickey ratio: the posterior's density at zero over the prior's.
        """
        doubtful = np.flatnonzero(self.odds)
        mean, variance = self.mean[doubtful], self.covariance.diagonal()[doubtful]
        ratio = np.sqrt(self.ceiling[doubtful] / variance) * np.exp(-(mean**2) / (2 * variance))
        precision = self.odds[doubtful] * ratio / variance
        return self.updated(np.eye(len(self.mean))[doubtful], -precision * mean, precision)

    def updated(self, design: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> "Posterior":
        """One Newton step, given each row's first and negated second derivative of the log likelihood.

        With X scaled by the root of the curvature: S' = S - S X' (I + X S X')^-1 X S, and m' = m + S' X' g.
        """
        scaled = design * np.sqrt(curvature)[:, None]
        spread = scaled @ self.covariance
        solved = dposv(spread @ scaled.T + np.eye(len(design)), spread)[1]
        covariance = self.covariance - spread.T @ solved
        covariance = (covariance + covariance.T) / 2
        step = covariance @ (gradient @ design)
        chance = self.chance + self.covariance.diagonal() - covariance.diagonal()
        return replace(
            self, mean=self.mean + step, covariance=covariance, travel=self.travel + step, chance=chance
        )

    def draws(self, rng: np.random.Generator, count: int, width: float) -> np.ndarray:
        """[weights, count] draws, `width` times as spread as the belief, in pairs around its mean."""
        root = dpotrf(self.covariance, lower=True)[0]
        noise = width * root @ rng.standard_normal((len(self.mean), count // 2))
        return self.mean[:, None] + np.hstack([noise, -noise])
