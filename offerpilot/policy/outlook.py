"""What the learner hands to the policy: draws to act on, and how long purchases take."""

from typing import NamedTuple

import msgpack
import numpy as np

from offerpilot.models.layer import Posterior
from offerpilot.policy.records import DELAY_QUANTILES, DRAWS

WIDTH = 0.3  # the minimum share and a moving lambda explore too, so draws of full width only cost revenue
UNKNOWN_DELAYS = np.full(DELAY_QUANTILES, np.inf)
LEAST_DEMAND = 1e-9


class Outlook(NamedTuple):
    draws: np.ndarray  # [terms, DRAWS]
    sizes: np.ndarray
    delays: np.ndarray
    demand: float

    @classmethod
    def of(
        cls,
        posterior: Posterior,
        rng: np.random.Generator,
        delays: np.ndarray = UNKNOWN_DELAYS,
        shift: float = 0,
    ) -> Outlook:
        """`shift` moves the log odds of every purchase, for a change that the posterior has yet to learn."""
        pruned = posterior.pruned()
        draws = pruned.purchase.draws(rng, DRAWS, WIDTH)
        draws[0] += shift
        sizes = pruned.quantity.mean.astype(np.float32)
        return cls(draws.astype(np.float32), sizes, delays, max(posterior.demand, LEAST_DEMAND))

    def pack(self) -> bytes:
        return msgpack.packb([self.draws.tobytes(), self.sizes.tobytes(), self.delays.tolist(), self.demand])

    @classmethod
    def unpack(cls, packed: bytes) -> Outlook:
        draws, sizes, delays, demand = msgpack.unpackb(packed)
        weights = np.frombuffer(draws, np.float32).reshape(-1, DRAWS), np.frombuffer(sizes, np.float32)
        return cls(*weights, np.array(delays), demand)
