"""Running real crawls, in this process."""

import logging
import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_twisted import blockon
from scrapy.crawler import CrawlerRunner
from twisted.internet.defer import Deferred, maybeDeferred

from scrapy_robots_rfc._crawl.parts import forget_hosts
from tests.harness import clock
from tests.harness.spiders import LOSS, SETTINGS, Recorder
from tests.harness.virtual_web import HANDLERS

LONGEST_VIRTUAL_CRAWL = 20_000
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


def on_reactor(start):
    """Call `start` on the reactor, and wait for the Deferred that it returns."""
    from twisted.internet import reactor

    def begin(_):
        running = maybeDeferred(start)
        if clock.current:  # a crawl that hangs would pass years in the test's time-out
            running.addTimeout(LONGEST_VIRTUAL_CRAWL, reactor, _hangs)
        return running

    # The caller may have been resumed within Twisted's loop over its timers, which reads the clock
    # once. If the clock has gone back since, that loop would fire new timers early. So we leave it.
    loop, done = reactor._asyncioEventloop, Deferred().addCallback(begin)
    loop.call_soon(done.callback, None)
    if "PYTEST_CURRENT_TEST" in os.environ:
        return blockon(done)
    return loop.run_until_complete(done.asFuture(loop))  # in a benchmark


def _hangs(result, seconds):
    raise AssertionError(f"still running after {seconds} virtual seconds")


def base_settings():
    return SETTINGS | HANDLERS if clock.current else SETTINGS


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


def crawl(targets=(), settings=None, spider=Recorder, signals=None, errors=False, **arguments):
    """Crawl to the end. Unless `errors` is set, any logged error but `LOSS` fails the test."""
    forget_hosts()  # tests use the same addresses, and a pace outlives its crawler
    runner = CrawlerRunner({**base_settings(), **(settings or {})})
    crawler = runner.create_crawler(spider)
    for which, handler in (signals or {}).items():
        crawler.signals.connect(handler, which)
    with recording_logs() as records:
        on_reactor(lambda: runner.crawl(crawler, targets=targets, **arguments))
    if not errors:
        logged = [r.getMessage() for r in records if r.levelno >= logging.ERROR]
        assert [message for message in logged if not LOSS.match(message)] == []
    return Result(crawler, records)
