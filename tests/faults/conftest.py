import pytest

from tests.faults.support import RedisServer, Server, command, eventually, train

BRIEF = {"offer_seconds": 1, "grace_seconds": 1.5}


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The campaign with default settings. Serve it on a Redis or a data folder of your own."""
    return train(tmp_path_factory.mktemp("default") / "model")


@pytest.fixture(scope="session")
def brief_model(tmp_path_factory):
    return train(tmp_path_factory.mktemp("brief") / "model", serving=BRIEF)


@pytest.fixture(scope="session")
def shared_server(model, tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("shared") / "redis") as redis:
        server = Server(model, "--redis", redis.url)
        server.redis = redis
        with server:
            yield server


@pytest.fixture
def server(shared_server, model):
    """A replica of the default campaign with empty books, and its `redis`. Starting one takes seconds."""
    server = shared_server
    server.recovered()
    server.redis.client.flushall()
    eventually(lambda: server.status().get("sessions") == 0)
    server.publish(model)
    command("rollout", "full", "--redis", server.redis.url)
    server.recovered()
    return server
