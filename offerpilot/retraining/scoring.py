"""How well a model predicts sessions that it has not seen, and by how much one beats another.

The score is prequential (Dawid, 1984): each batch is predicted and then learned from, as in serving.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from offerpilot.models.history import History
from offerpilot.models.layer import STEP
from offerpilot.models.model import Model

CHUNK = 16 * STEP  # sessions whose design is held at once
BLOCKS = 40  # Errors come from runs of sessions, since neighbours share a flight and a posterior.
LEAST_CHANCE = 1e-9


@dataclass(frozen=True)
class Forecast:
    """A model's predictions for each session, and the model once it has learned from them all."""

    conversion: np.ndarray
    quantity: np.ndarray  # given a purchase
    learned: Model

    def losses(self, accepted: np.ndarray, dispersion: float) -> np.ndarray:
        """Each session's log loss, up to a constant: Bernoulli, and gamma for a buyer's units."""
        chance = np.where(accepted > 0, self.conversion, 1 - self.conversion)
        size = (accepted / self.quantity + np.log(self.quantity)) / dispersion
        return -np.log(np.maximum(chance, LEAST_CHANCE)) + (accepted > 0) * size


class Gain(NamedTuple):
    """The mean fall in loss per session, in nats, and its standard error."""

    value: float
    error: float

    @classmethod
    def of(cls, differences: np.ndarray) -> Gain:
        """Assumes that runs of a fortieth of the sessions are about independent."""
        means = np.array([block.mean() for block in np.array_split(differences, BLOCKS)])
        return cls(float(differences.mean()), float(means.std(ddof=1) / BLOCKS**0.5))

    def above_zero(self, alpha: float) -> bool:
        """A one-sided t test."""
        return bool(self.value > stdtrit(BLOCKS - 1, 1 - alpha) * self.error)

    def below_zero(self, alpha: float) -> bool:
        return Gain(-self.value, self.error).above_zero(alpha)


def forecast(model: Model, sessions: History, *, learn: bool = True) -> Forecast:
    """Predict these sessions in order, for the offer that each was shown."""
    posterior, predicted = model.posterior, np.empty((2, len(sessions)))
    for first in range(0, len(sessions), CHUNK):
        chunk = sessions[first : first + CHUNK]
        design, step = chunk.design(model), STEP if learn else CHUNK
        for start in range(0, len(chunk), step):
            part = slice(start, start + step)
            found = model.predict(design[part], posterior, chunk.candidates.max_quantity[part])
            predicted[:, first + start : first + start + step] = found
            if learn:
                posterior = posterior.learn(design[part], chunk.accepted[part])
    return Forecast(predicted[0], predicted[1], replace(model, posterior=posterior))
