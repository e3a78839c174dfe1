"""The most revenue that any policy could expect, knowing the truth and holding the floors only on average."""

import numpy as np
from scipy.optimize import minimize

from offerpilot.simulation.world import Population


def oracle(population: Population) -> float:
    """Revenue per session of that linear programme, found as the minimum of its dual.

    The dual has one price for each offer's share and one for each segment's slack, however many sessions.
    """
    campaign = population.campaign
    prices = np.array(campaign.prices)
    unit = float((population.units * prices).mean()) or 1.0
    revenue = population.units * prices / unit
    slack = population.units * (prices - (campaign.pricing.floor or 0)) / unit
    segments = population.segments
    segments = np.zeros(len(population), int) if segments is None else segments
    offers, rows, share = len(prices), np.arange(len(population)), campaign.constraints.min_share

    def dual(multipliers: np.ndarray) -> tuple[float, np.ndarray]:
        bonus, lam = multipliers[:offers], multipliers[offers:]
        scores = revenue + lam[segments, None] * slack + bonus
        best = scores.argmax(1)
        surplus = np.bincount(best, minlength=offers) - share * len(rows)
        gradient = np.concatenate([surplus, np.bincount(segments, slack[rows, best])]) / len(rows)
        return scores[rows, best].mean() - share * bonus.sum(), gradient

    start = np.concatenate([np.zeros(offers), np.ones(segments.max() + 1)])
    found = minimize(dual, start, jac=True, method="SLSQP", bounds=[(0, None)] * len(start), tol=1e-10)
    return float(found.fun * unit)
