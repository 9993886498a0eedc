import os
import shutil

import pytest

from tests.fleet.server import RedisServer
from tests.fleet.virtual import runner


@pytest.fixture
def start_redis(tmp_path):
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("REQUIRE_REDIS") else pytest.skip)("no redis-server on PATH")
    servers = []

    def start(*options):
        servers.append(RedisServer(tmp_path, *options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def server(start_redis):
    return start_redis()


@pytest.fixture
def run_workers(monkeypatch, tmp_path):
    return runner(monkeypatch, tmp_path)
