from tests.cli.conftest import scrapy
from tests.fleet.conftest import start_redis

__all__ = ["scrapy", "start_redis"]
