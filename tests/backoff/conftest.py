import pytest

from tests.crowd import crowd
from tests.fleet.conftest import server, start_redis
from tests.processes import launch

__all__ = ["crowd", "launch", "server", "start_redis"]


@pytest.fixture(params=["redis", "state_file"])
def store(request, tmp_path):
    """The settings of each store that processes can share."""
    if request.param == "redis":
        return {"ROBOTSTXT_RFC_REDIS_URL": request.getfixturevalue("server").url}
    return {"ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "state.db")}
