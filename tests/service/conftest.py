from contextlib import ExitStack
from dataclasses import replace
from itertools import count

import pytest
from starlette.testclient import TestClient

import offerpilot
from offerpilot.campaign import parse_campaign
from offerpilot.models.bundle import fingerprint, save_model
from offerpilot.service.admin import join
from offerpilot.service.api.app import create_app
from offerpilot.service.runtime.embedded_redis import redis_at
from offerpilot.simulation.flights import CABINS
from tests.service.support import PATIENT, POINTS, Replica

numbers = count()


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with redis_at(None, tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture(scope="session")
def history():
    return offerpilot.sample_log("points", 2_000)


@pytest.fixture(scope="session")
def variant(history, tmp_path_factory):
    """Makes the points model, or another, under a campaign name of its own, with these sections changed."""
    points = offerpilot.train(POINTS, history).model

    def make(name=None, trained=points, **sections):
        fields = trained.campaign.model_dump() | {"name": name or f"points-{next(numbers)}"}
        for section, changes in sections.items():
            fields[section] = fields[section] | changes if isinstance(fields[section], dict) else changes
        model = replace(trained, campaign=parse_campaign(fields))
        folder = tmp_path_factory.mktemp("model")
        save_model(replace(model, version=fingerprint(model)), folder)
        return folder

    return make


@pytest.fixture(scope="session")
def cabins():
    return offerpilot.train(CABINS.campaign, offerpilot.sample_log("cabins", 4_000)).model


@pytest.fixture
def airline(start, cabins):
    """Like `start`, for seats with a list price of their own on each route."""
    return lambda serving=None, **sections: start(
        trained=cabins, serving=PATIENT | (serving or {}), **sections
    )


@pytest.fixture
def start(variant, redis_url):
    """Starts a replica in this process, on the shared Redis."""
    with ExitStack() as stack:

        def replica(folder=None, api_key=None, redis=redis_url, **sections):
            folder = folder or variant(**sections)
            model = offerpilot.load_model(folder)
            join(redis, model, alone=False)
            client = stack.enter_context(TestClient(create_app(redis, model.campaign.name, api_key)))
            return Replica(client, folder, redis)

        yield replica
