"""A Gaussian belief over the weights of a linear model that may drift."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dposv, dpotrf


@dataclass(frozen=True)
class Posterior:
    mean: np.ndarray
    covariance: np.ndarray
    drift: np.ndarray  # variance that each weight gains per session
    ceiling: np.ndarray  # the prior variance, which drift never exceeds

    @classmethod
    def prior(cls, mean: np.ndarray, sd: np.ndarray, drift: np.ndarray) -> "Posterior":
        return cls(mean, np.diag(sd**2), drift, sd**2)

    def aged(self, sessions: int) -> "Posterior":
        room = np.maximum(self.ceiling - self.covariance.diagonal(), 0)
        return replace(self, covariance=self.covariance + np.diag(np.minimum(sessions * self.drift, room)))

    def updated(self, design: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> "Posterior":
        """One Newton step, given each row's first and negated second derivative of the log likelihood.

        With X scaled by the root of the curvature: S' = S - S X' (I + X S X')^-1 X S, and m' = m + S' X' g.
        """
        scaled = design * np.sqrt(curvature)[:, None]
        spread = scaled @ self.covariance
        solved = dposv(spread @ scaled.T + np.eye(len(design)), spread)[1]
        covariance = self.covariance - spread.T @ solved
        covariance = (covariance + covariance.T) / 2
        return replace(self, mean=self.mean + covariance @ (gradient @ design), covariance=covariance)

    def draws(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """[weights, count] draws, in mirrored pairs so that they average to the mean."""
        root = dpotrf(self.covariance, lower=True)[0]
        noise = root @ rng.standard_normal((len(self.mean), count // 2))
        return self.mean[:, None] + np.hstack([noise, -noise])
