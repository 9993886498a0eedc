"""Running real crawls, in this process or in their own."""

import json
import logging
import signal
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

from pytest_twisted import blockon
from scrapy.crawler import CrawlerRunner
from twisted.internet.task import deferLater

from scrapy_robots_rfc._crawl.process import forget_hosts
from tests.spiders import LOSS, SETTINGS, Recorder

ROOT = Path(__file__).parents[1]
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
    from twisted.internet import reactor

    return blockon(deferLater(reactor, 0, start))


def crawl(targets=(), settings=None, spider=Recorder, signals=None, errors=False, **arguments):
    """Crawl to the end. Unless `errors` is set, any logged error but `LOSS` fails the test."""
    forget_hosts()  # tests use the same addresses, and a pace outlives its crawler
    runner = CrawlerRunner({**SETTINGS, **(settings or {})})
    crawler = runner.create_crawler(spider)
    for which, handler in (signals or {}).items():
        crawler.signals.connect(handler, which)
    records, handler, root = [], logging.Handler(), logging.getLogger()
    handler.emit = records.append
    root.setLevel(logging.DEBUG)
    root.addHandler(handler)
    try:
        on_reactor(lambda: runner.crawl(crawler, targets=targets, **arguments))
    finally:
        root.removeHandler(handler)
    if not errors:
        logged = [r.getMessage() for r in records if r.levelno >= logging.ERROR]
        assert [message for message in logged if not LOSS.match(message)] == []
    return Result(crawler, records)


class Worker:
    """A crawl in its own process."""

    def __init__(self, folder, targets=(), settings=None):
        self._spec = Path(folder, f"{uuid.uuid4().hex}.json")
        self._spec.write_text(json.dumps({"targets": targets, "settings": settings or {}}))
        command = [sys.executable, "-m", "tests.spiders", self._spec]
        with self._spec.with_suffix(".log").open("wb") as log:
            self.process = subprocess.Popen(command, cwd=ROOT, stderr=log)

    @property
    def log(self):
        return self._spec.with_suffix(".log").read_text()

    def finish(self):
        try:
            assert self.process.wait(90) == 0, self.log
        finally:
            self.process.kill()
        assert "Traceback" not in self.log, self.log
        assert "Warning: " not in "".join(
            line for line in self.log.splitlines() if "scrapy_robots_rfc/" in line
        )
        return json.loads(self._spec.with_suffix(".out").read_text())

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.finish()
