import pytest

import offerpilot
from offerpilot.simulation.worlds import WORLDS


@pytest.fixture(scope="session")
def points():
    """A campaign with a floor, and a log for it."""
    return WORLDS["points"].campaign, offerpilot.sample_log("points", 3_000)


@pytest.fixture(scope="session")
def bandit(points):
    return offerpilot.evaluate(*points)
