import os
import shutil

import pytest

from tests.fleet.server import RedisServer


@pytest.fixture
def start_redis(tmp_path_factory):
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("REQUIRE_REDIS") else pytest.skip)("no redis-server on PATH")
    servers = []

    def start(*options):
        servers.append(RedisServer(tmp_path_factory.mktemp("redis"), *options))
        return servers[-1]

    yield start
    for server in servers:
        server.client.close()
        server.stop()


@pytest.fixture
def server(start_redis):
    return start_redis()


@pytest.fixture
def closing():
    """Close each store that is passed to this when the test ends."""
    stores = []
    yield lambda store: stores.append(store) or store
    for store in stores:
        store.close()
