from tests.fleet.conftest import server, start_redis

__all__ = ["server", "start_redis"]
