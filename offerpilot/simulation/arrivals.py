"""An airline's traffic on a real clock: Poisson arrivals, late purchases, silent declines and refunds."""

import numpy as np

from offerpilot.ledger.transfers import NO_MEMBER
from offerpilot.policy.traffic import Traffic
from offerpilot.simulation.world import MOMENT, Population, World

USUAL_RATE = 5.0  # sessions a second
# Each delay is log-normal: its median in seconds, and the standard deviation of its logarithm.
ANSWER_DELAY = 60.0, 0.8
RETURN_DELAY = 300.0, 1.5
REFUND_DELAY = 1_800.0, 0.5
SILENT, RETURNING, REFUNDED = 0.9, 0.08, 0.03  # shares of declines, of sessions and of purchases


def check_ins(world: World, seed: int, sessions: int, rate: float) -> tuple[Population, Traffic]:
    """Customers and their timing. A flight's passengers come when the world says, and each only once."""
    rng = np.random.default_rng([seed, 2])

    def delays(median: float, spread: float) -> np.ndarray:
        return median * np.exp(spread * rng.standard_normal(sessions))

    time, member, who = rng.exponential(1 / rate, sessions).cumsum(), np.full(sessions, NO_MEMBER), None
    if not world.personal:
        index = np.arange(sessions)
        earlier = np.minimum(np.searchsorted(time, time - delays(*RETURN_DELAY)), index - 1)
        who = np.where((rng.random(sessions) < RETURNING) & (earlier >= 0), earlier, index)
        while (who != who[who]).any():
            who = who[who]
        member = np.where(np.bincount(who)[who] > 1, who, NO_MEMBER)
    population = world.live(seed, sessions, who)
    if world.personal:
        time = population.contexts[MOMENT] / rate
    answered = time + delays(*ANSWER_DELAY)
    declined = np.where(rng.random(sessions) < SILENT, np.inf, answered)
    refunds = rng.random(sessions) < (0 if world.personal else REFUNDED)
    return population, Traffic(
        time, answered, declined, np.where(refunds, answered + delays(*REFUND_DELAY), np.inf), member
    )
