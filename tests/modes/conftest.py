from tests.cli.conftest import project, scrapy
from tests.fleet.conftest import start_redis
from tests.processes import launch

__all__ = ["launch", "project", "scrapy", "start_redis"]
