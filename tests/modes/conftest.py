from tests.cli.conftest import project, scrapy
from tests.fleet.conftest import start_redis

__all__ = ["project", "scrapy", "start_redis"]
