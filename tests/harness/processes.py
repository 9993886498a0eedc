"""Crawls in their own process, with any spider, a limit on open files, or another release."""

import json
import re
import resource
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from scrapy.crawler import AsyncCrawlerProcess, CrawlerProcess
from scrapy.utils.misc import load_object

from tests.harness.forking import Child
from tests.harness.spiders import LOSS, Recorder, with_defaults


class Process:
    """One running crawl. `source` is a folder to import the plugin from.

    `twins` more crawlers do the same work in that process, and are left out of the result.
    """

    def __init__(
        self,
        folder,
        targets=(),
        settings=None,
        spider=Recorder,
        open_files=None,
        source=None,
        twins=0,
        **arguments,
    ):
        spec = {
            "spider": f"{spider.__module__}.{spider.__name__}",
            "arguments": {"targets": targets, **arguments},
            "settings": settings or {},
            "open_files": open_files,
            "source": source,
            "twins": twins,
        }
        self._spec = Path(folder, f"{uuid.uuid4().hex}.json")
        self._spec.write_text(json.dumps(spec, default=str))
        self.process = Child(_crawl, self._spec, stderr=self._spec.with_suffix(".log"))

    @property
    def log(self):
        return self._spec.with_suffix(".log").read_text()

    def logged(self, level):
        return [line for line in self.log.splitlines() if f"] {level}: " in line]

    def finish(self, seconds=120, errors=False):
        """Wait for the end. Unless `errors` is set, any logged error but `LOSS` fails the test."""
        try:
            self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"still running after {seconds} s:\n{self.log[-3000:]}") from None
        assert self.process.returncode == 0, self.log[-3000:]
        logged = [line for line in self.logged("ERROR") if not LOSS.search(line)]
        assert errors or not logged, logged[:3]
        assert errors or "Traceback" not in self.log, self.log[-3000:]
        assert not re.findall(r"scrapy_robots_rfc/.*Warning: .*", self.log)
        result = json.loads(self._spec.with_suffix(".out").read_text())
        # Under Twisted's own reactors, a crawl that cannot start may log nothing.
        assert errors or "start_time" in result["stats"], f"it never started:\n{self.log[-3000:]}"
        return result

    def interrupt(self, seconds=25, errors=False):
        self.process.send_signal(signal.SIGINT)
        return self.finish(seconds, errors)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def launch(tmp_path, virtual_clock):
    """Start a `Process` that cannot outlive the test."""
    assert not virtual_clock, "another process cannot share the virtual clock"
    started = []

    def start(*args, **options):
        started.append(Process(tmp_path, *args, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def _crawl(spec_path):
    spec = json.loads(spec_path.read_text())
    if spec["source"]:
        sys.path.insert(0, spec["source"])
        for name in [name for name in sys.modules if name.startswith("scrapy_robots_rfc")]:
            del sys.modules[name]
    if spec["open_files"]:
        resource.setrlimit(resource.RLIMIT_NOFILE, (spec["open_files"], spec["open_files"]))
    with spec_path.with_suffix(".out").open("w") as out:  # the crawl may use up all descriptors
        settings = with_defaults({"LOG_LEVEL": "INFO", **spec["settings"]})
        kind = CrawlerProcess if "TWISTED_REACTOR" in settings else AsyncCrawlerProcess
        process = kind(settings)
        crawler = process.create_crawler(load_object(spec["spider"]))
        process.crawl(crawler, **spec["arguments"])
        for _ in range(spec["twins"]):
            process.crawl(crawler.spidercls, **spec["arguments"])
        process.start()
        spider = crawler.spider
        result = {
            "ok": [response.url for response in spider.responses],
            "failed": {
                f.request.url: getattr(f.value, "reason", repr(f.value)) for f in spider.failures
            },
            "stats": crawler.stats.get_stats(),
        }
        json.dump(result, out, default=str)
