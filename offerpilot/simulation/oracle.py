"""The most that any policy could expect, knowing the truth and holding every constraint only on average."""

import numpy as np
from scipy.optimize import minimize

from offerpilot.jit import compiled
from offerpilot.policy.constraints import budget
from offerpilot.simulation.world import Population


def oracle(population: Population, seconds: float = 0.0, kept: float = 1.0) -> float:
    """Margin per session of that linear programme, found as the minimum of its dual.

    The dual has one price for each offer's share, one for each segment's slack and one for the budget,
    however many sessions. A budget that renews is taken in proportion to the run's `seconds`. Only the share
    of sales that is `kept`, and not refunded, draws on it.
    """
    campaign, terms = population.campaign, population.candidates
    unit = float((population.units * terms.price).mean()) or 1.0
    margin, slack, discount = (
        population.units * (terms.price - base[:, None]) / unit
        for base in (terms.cost, terms.floor, terms.list_price)
    )
    segments = np.zeros(len(population), int) if population.segments is None else population.segments
    limits = budget.settings(campaign)
    allowance = limits.get("budget", 0) * (seconds / limits["period"] if limits.get("period") else 1) / unit
    allowance /= kept
    may_pass, offers = bool(limits or terms.cost.any()), len(campaign.offers)

    def dual(multipliers: np.ndarray) -> tuple[float, np.ndarray]:
        gradient, share = np.zeros(len(multipliers)), campaign.constraints.min_share
        total = _lagrangian(margin, slack, discount, segments, share, may_pass, multipliers, gradient)
        gradient[-1] += allowance
        return (total + multipliers[-1] * allowance) / len(population), gradient / len(population)

    start = np.concatenate([np.zeros(offers), np.ones(segments.max() + 1), [0.0]])
    bounds = [*[(0, None)] * (len(start) - 1), (0, None if limits else 0)]
    return float(
        minimize(dual, start, jac=True, method="SLSQP", bounds=bounds, tol=1e-10).fun * unit / campaign.scale
    )


@compiled
def _lagrangian(
    margin: np.ndarray,
    slack: np.ndarray,
    discount: np.ndarray,
    segments: np.ndarray,
    share: float,
    may_pass: bool,
    multipliers: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """The sum of each session's best priced score, and its gradient."""
    offers, total, owed, made = margin.shape[1], 0.0, 0.0, 0
    for offer in range(offers):
        owed += share * multipliers[offer]
    for i in range(len(margin)):
        best, most, lam = -1, 0.0 if may_pass else -np.inf, multipliers[offers + segments[i]]
        for offer in range(offers):
            score = margin[i, offer] + lam * slack[i, offer] + multipliers[-1] * discount[i, offer]
            if score + multipliers[offer] - owed > most:
                best, most = offer, score + multipliers[offer] - owed
        if best >= 0:
            total, made = total + most, made + 1
            gradient[best] += 1
            gradient[offers + segments[i]] += slack[i, best]
            gradient[-1] += discount[i, best]
    for offer in range(offers):
        gradient[offer] -= share * made
    return total
