"""Runs one crawl in a fresh process against world.py, and reports what it cost."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import scrapy
from scrapy.crawler import AsyncCrawlerProcess
from scrapy.exceptions import CloseSpider
from world import CHAIN_LENGTH

OURS = {"ADDONS": {"scrapy_robots_rfc.Addon": 100}}
BUILT_IN = {"ROBOTSTXT_OBEY": True}
QUIET = {"LOG_ENABLED": False, "TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False}


class World:
    def __init__(self, proxy):
        self.proxy = proxy

    def start(self, settings, **spider):
        """`spider` takes the attributes of `Bench`."""
        spec = json.dumps([settings, {"proxy": self.proxy, **spider}])
        return subprocess.Popen([sys.executable, __file__, spec], stdout=subprocess.PIPE)

    def crawl(self, settings, **spider):
        return json.loads(self.start(settings, **spider).communicate()[0])

    def side_by_side(self, *crawls):
        """Run crawls at once on one core, so that the machine's noise falls on all alike.

        Sharing a core slows a crawl, so one that ends is started again until all have ended once.
        Return the reports of each one's whole runs.
        """
        with tempfile.TemporaryDirectory() as folder:
            start = partial(self.start, core=max(os.sched_getaffinity(0)), folder=folder)
            running = [start(settings, **spider) for settings, spider in crawls]
            reports = [[] for _ in crawls]
            try:
                while not all(reports):
                    time.sleep(0.05)
                    for n, (settings, spider) in enumerate(crawls):
                        if running[n].poll() is not None:
                            reports[n].append(json.loads(running[n].communicate()[0]))
                            running[n] = start(settings, **spider)
            finally:  # one that was left behind would slow the next measurement
                for process in running:
                    process.kill()
                    process.wait()
        return reports

    def hits(self):
        request = urllib.request.Request("http://world.test/hits")
        request.set_proxy(self.proxy.removeprefix("http://"), "http")
        with urllib.request.urlopen(request) as response:
            return json.load(response)


@contextmanager
def world(*real_files):
    command = [sys.executable, Path(__file__).with_name("world.py"), *real_files]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield World(f"http://127.0.0.1:{int(server.stdout.readline())}")
        finally:
            server.kill()


class Bench(scrapy.Spider):
    name = "bench"
    kind, hosts, pages, prefix = "plain", 0, 0, ""  # what to queue at the start
    chain = False  # also crawl a host link by link, and stop at its end
    fed = False  # the requests come from start(), and not all at once from one page
    core = None
    done = dropped = 0

    def request(self, host, page, **kwargs):
        return scrapy.Request(f"http://{host}/{page}", errback=self.failed, **kwargs)

    def workload(self):
        for host in range(self.hosts):
            for page in range(self.pages):
                yield self.request(f"{self.kind}.h{host}.test", f"{self.prefix}{page}")

    async def start(self):
        self.cpu_at_start = time.process_time()
        if not self.fed:
            yield self.request("seed.test", "", callback=self.fan_out, dont_filter=True)
        for request in self.workload() if self.fed else ():
            yield request

    def fan_out(self, response):
        """Queue everything in one step, so that the chain meets the whole backlog."""
        self.cpu_at_start = time.process_time()
        if self.chain:
            self.crawler.engine.crawl(self.request("chain.test", 1, callback=self.link))
        for request in self.workload():
            self.crawler.engine.crawl(request)
        self.began = time.monotonic()

    def failed(self, failure):
        self.dropped += 1

    def parse(self, response):
        self.done += 1

    def link(self, response):
        page = int(response.url.rpartition("/")[2])
        if page == CHAIN_LENGTH:
            self.chain_seconds = time.monotonic() - self.began
            raise CloseSpider
        yield self.request("chain.test", page + 1, callback=self.link)


class ViaProxy:
    """Sends every request through the proxy, the built-in's for robots.txt too."""

    def __init__(self, crawler):
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def process_request(self, request):
        dead = request.url.startswith("http://dead")  # nothing listens on port 1
        request.meta["proxy"] = "http://127.0.0.1:1" if dead else self.crawler.spider.proxy


class NoParser:
    """Reads nothing and allows everything."""

    @classmethod
    def from_crawler(cls, crawler, body):
        return cls()

    def allowed(self, url, agent):
        return True


def stay_on_loopback(event, args):
    if event in ("socket.getaddrinfo", "socket.gethostbyname") and args[0] != "127.0.0.1":
        raise OSError(f"benchmarks resolve no names, such as {args[0]}")


def main():
    settings, attributes = json.loads(sys.argv[1])
    if attributes.get("core") is not None:
        os.sched_setaffinity(0, {attributes["core"]})
    settings["DOWNLOADER_MIDDLEWARES"] = {ViaProxy: 740}
    if attributes.get("state_file"):  # a new one for each run
        settings["ROBOTSTXT_RFC_STATE_FILE"] = f"{attributes['folder']}/{os.getpid()}.sqlite"
    sys.addaudithook(stay_on_loopback)
    process = AsyncCrawlerProcess({**QUIET, **settings})
    crawler = process.create_crawler(Bench)
    process.crawl(crawler, **attributes)
    process.start()
    spider = crawler.spider
    report = {
        "pages": spider.done,
        "dropped": spider.dropped,
        "robots": crawler.stats.get_value("robotstxt/response_status_count/200", 0),
        "cpu": time.process_time() - spider.cpu_at_start,
        "chain_seconds": getattr(spider, "chain_seconds", None),
        "elapsed": crawler.stats.get_value("elapsed_time_seconds"),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
