from tests.cli.conftest import scrapy
from tests.fleet.conftest import server, start_redis
from tests.processes import launch

__all__ = ["launch", "scrapy", "server", "start_redis"]
