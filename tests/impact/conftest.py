import pytest

from offerpilot.parallel import cluster


@pytest.fixture(scope="package")
def scheduler():
    pytest.importorskip("distributed")
    with cluster("local:2") as address:
        yield address


@pytest.fixture(scope="session")
def studies(shared):
    """Published studies. Expected figures and the tools behind them are in the folder's README."""
    return shared / "impact"
