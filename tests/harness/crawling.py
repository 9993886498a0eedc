"""Running real crawls in this process, on loopback or on the virtual clock."""

import logging
import pickle
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from scrapy.crawler import Crawler
from scrapy.settings import Settings
from twisted.internet.defer import gatherResults, maybeDeferred

from scrapy_robots_rfc._crawl.process import forget_hosts
from tests.harness import clock
from tests.harness.reactor import on_reactor
from tests.harness.spiders import LOSS, Recorder, with_defaults
from tests.harness.virtual_web import HANDLERS

ROOT = Path(__file__).parents[2]
STOCK_QUEUE = {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"}


@dataclass
class Result:
    crawler: object
    records: list

    @property
    def stats(self):
        return self.crawler.stats.get_stats()

    @property
    def responses(self):
        return self.crawler.spider.responses

    @property
    def ok(self):
        return [response.url for response in self.responses]

    @property
    def errors(self):
        return [failure.value for failure in self.crawler.spider.failures]

    @property
    def reasons(self):
        return [error.reason for error in self.errors]

    def logged(self, level):
        ours = [record for record in self.records if record.name == "scrapy_robots_rfc"]
        return [record.getMessage() for record in ours if record.levelname == level]


@contextmanager
def recording_logs(level=logging.DEBUG):
    records, handler, root = [], logging.Handler(level), logging.getLogger()
    handler.emit = records.append
    root.setLevel(level)
    root.addHandler(handler)
    try:
        yield records
    finally:
        root.removeHandler(handler)


class _QuickToCopy(Settings):
    """A crawler begins with a deep copy of all settings, which is much of a small crawl's CPU."""

    _DEFAULTS = pickle.dumps(Settings())

    def __init__(self, values):
        self._values = values

    def copy(self):
        settings = pickle.loads(self._DEFAULTS)
        settings.update(deepcopy(self._values), "project")
        return settings


def new_crawler(settings=None, spider=Recorder):
    settings = (HANDLERS if clock.current else {}) | (settings or {})
    return Crawler(spider, _QuickToCopy(with_defaults(settings)))


def run(*starts, level=logging.DEBUG):
    """Call each of `starts` on the reactor, wait for all that they return, and return the log."""

    def start_all():
        running = gatherResults(map(maybeDeferred, starts), consumeErrors=True)
        return running.addErrback(lambda first: first.value.subFailure)

    with recording_logs(level) as records:
        on_reactor(start_all)
    return records


def crawl(targets=(), settings=None, spider=Recorder, signals=None, errors=False, **arguments):
    """Crawl to the end. Unless `errors` is set, any logged error but `LOSS` fails the test."""
    forget_hosts()  # tests use the same addresses, and a pace outlives its crawler
    crawler = new_crawler(settings, spider)
    for which, handler in (signals or {}).items():
        crawler.signals.connect(handler, which)
    records = run(lambda: crawler.crawl(targets=targets, **arguments))
    if not errors:
        logged = [r.getMessage() for r in records if r.levelno >= logging.ERROR]
        assert [message for message in logged if not LOSS.match(message)] == []
    return Result(crawler, records)
