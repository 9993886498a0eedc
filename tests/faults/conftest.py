from tests.crowd import crowd
from tests.fleet.conftest import server, start_redis
from tests.processes import launch

__all__ = ["crowd", "launch", "server", "start_redis"]
