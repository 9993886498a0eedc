from tests.cli.conftest import project, scrapy
from tests.processes import launch

__all__ = ["launch", "project", "scrapy"]
