"""Small campaigns and logs whose right answers are known."""

import numpy as np

from offerpilot.campaign import parse_campaign

SKEWED = [0.0475, 0.182, 0.7705]


def plain_campaign(offers="abc", numeric=(), categorical=(), most=1_000, **columns):
    """Every offer costs 1 and there is no floor, so a session's quantity is its revenue."""
    return parse_campaign(
        {
            "name": "plain",
            "pricing": {"max_quantity": most},
            "offers": [{"id": str(offer), "price": 1} for offer in offers],
            "constraints": {"min_share": 0},
            "features": {"numeric": numeric, "categorical": categorical},
            "log": {"offer": "offer", "quantity": "quantity"} | columns,
        }
    )


def plain_log(rng, chances, quantities, **columns):
    """Draw an offer for each row of `chances`, and show that offer's column of `quantities`."""
    rows = np.arange(len(chances))
    offer = (chances.cumsum(1)[:, :-1] < rng.random((len(rows), 1))).sum(1)
    shown = np.broadcast_to(quantities, chances.shape)[rows, offer]
    return {"offer": np.array(list("abc"))[offer], "quantity": shown, "p": chances[rows, offer]} | columns


def skewed_log(sessions=6_000, seed=0):
    """Offers worth exactly 0, 10 and 20."""
    return plain_log(np.random.default_rng(seed), np.tile(SKEWED, (sessions, 1)), [0.0, 10.0, 20.0])


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high
