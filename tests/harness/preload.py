"""What the fork server of `tests.harness.forking` imports, so that no child has to."""

import gc
import sys
from importlib import import_module
from pkgutil import walk_packages

from scrapy.settings import Settings
from scrapy.utils.misc import load_object

from scrapy_robots_rfc._fetch.domains import public_suffixes
from tests.harness import loopback

loopback.confine()

_COMPONENTS = ["DOWNLOADER_MIDDLEWARES_BASE", "SPIDER_MIDDLEWARES_BASE", "EXTENSIONS_BASE"]
for path in (path for name in _COMPONENTS for path in Settings()[name]):
    load_object(path)
for name in ("Addon", "RobotsTxtMiddleware"):
    load_object(f"scrapy_robots_rfc.{name}")
_OURS = [f"scrapy_robots_rfc.{name}" for name in ("_cli", "_crawl", "_fleet", "_stores", "_usage")]
for package in ("scrapy.commands", *_OURS):
    for module in walk_packages(import_module(package).__path__, f"{package}."):
        import_module(module.name)
for name in (
    "scrapy.cmdline",
    "scrapy.core.downloader.handlers.http11",
    "scrapy.squeues",
    "scrapy_redis.scheduler",
    "tests.harness.faulty_spiders",
    "tests.harness.processes",
):
    import_module(name)

public_suffixes()

assert "twisted.internet.reactor" not in sys.modules  # each child chooses its own
gc.freeze()  # a collection in a child would copy every page of memory that it shares
