"""What Scrapy or the user changes under us is either harmless or said aloud."""

import pytest
import scrapy
from scrapy import Request
from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler
from scrapy.core.scheduler import Scheduler
from scrapy.exceptions import CloseSpider
from twisted.internet.defer import succeed
from twisted.web.client import HTTPConnectionPool

from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.faulty_spiders import OtherScrapy
from tests.harness.spiders import Recorder
from tests.harness.web import gaps, rules


@pytest.mark.parametrize(
    "name",
    [
        "engine.ExecutionEngine._slot",
        "engine._Slot.closing",
        "engine._Slot.nextcall",
        "downloader.Downloader.total_concurrency",
        "downloader.Downloader.active",
    ],
)
def test_a_missing_attribute_is_named_unless_it_is_not_needed(web, launch, name):
    site = web.site(rules("Crawl-delay: 0.1"))
    owner, _, attribute = f"scrapy.core.{name}".rpartition(".")
    settings = {"ROBOTSTXT_RFC_HOLD": 0}
    run = launch(site.urls(3), settings, OtherScrapy, owner=owner, attribute=attribute)
    run.process.wait(60)
    if len(site.fetched) == 3:
        assert len(run.finish()["ok"]) == 3
        assert min(gaps(site.hits)) >= 0.1
    else:
        assert "Spider closed (finished)" not in run.log
        lines = run.log.splitlines()
        assert any(scrapy.__version__ in line and attribute in line for line in lines)
        assert site.hits == []


@pytest.mark.parametrize(
    ("name", "warnings"),
    [
        ("downloader.Downloader.slots", 1),
        ("downloader.Slot.delay", 1),
        ("downloader.handlers.DownloadHandlers._get_handler", 1),
        ("engine._Slot.remove_request", 0),  # only RedisHostQueue needs these two
        ("engine._Slot.scheduler", 0),
    ],
)
def test_rules_and_delay_hold_without_a_name_that_they_do_not_need(web, launch, name, warnings):
    site = web.site(rules("Crawl-delay: 0.1", "Disallow: /p2"))
    owner, _, attribute = f"scrapy.core.{name}".rpartition(".")
    run = launch(site.urls(3), {}, OtherScrapy, owner=owner, attribute=attribute)
    assert run.finish()["failed"] == {site.url("/p2"): "rule"}
    assert (len(site.fetched), min(gaps(site.hits)) >= 0.1) == (2, True)
    said = [line for line in run.logged("WARNING") if "Upgrade scrapy_robots_rfc" in line]
    assert [attribute in line for line in said] == [True] * warnings


def test_a_name_that_only_serves_a_bound_is_warned_of_once(web, monkeypatch):
    site, build = web.site(rules("Crawl-delay: 0.05")), HTTPConnectionPool.__init__

    def without_timers(pool, *args, **named):
        build(pool, *args, **named)
        pool.persistent = False  # so that Twisted itself does not miss them
        pool.closeCachedConnections = lambda: succeed(None)
        del pool._timeouts

    def warnings():
        result = crawl(
            site.urls(3), {"DOWNLOAD_HANDLERS": {"http": HTTP11DownloadHandler, "https": None}}
        )
        assert len(result.ok) == 3
        return result.logged("WARNING")

    assert warnings() == []
    monkeypatch.setattr(HTTPConnectionPool, "__init__", without_timers)
    [warning] = warnings()
    assert "has no HTTP11DownloadHandler._pool._timeouts" in warning


class OwnScheduler(Scheduler):
    pass


@pytest.mark.parametrize(
    ("settings", "lines"),
    [({}, 0), ({"SCHEDULER": OwnScheduler}, 1), (STOCK_QUEUE, 1)],
    ids=["ours", "own_scheduler", "own_queue"],
)
@pytest.mark.virtual
def test_the_weaker_mode_is_announced_once(web, settings, lines):
    urls = [url for _ in range(2) for url in web.site(rules("Crawl-delay: 0.05")).urls(3)]
    result = crawl(urls, settings)
    assert len(result.ok) == 6
    assert (
        sum(
            "Your own scheduler" in line
            for line in result.logged("INFO") + result.logged("WARNING")
        )
        == lines
    )


@pytest.fixture(params=["memory", "disk"])
def inspect_queue(request, tmp_path):
    """Visit `sites`, queue `requests` in a paused engine, and return `look(queue)`."""
    on_disk = request.param == "disk"

    def run(sites, requests, look):
        seen = []

        class Spider(Recorder):
            def parse(self, response):
                self.responses.append(response)
                if len(self.responses) == len(sites):
                    engine = self.crawler.engine
                    engine.pause()
                    for one in requests:
                        engine.crawl(one)
                    scheduler = engine._slot.scheduler
                    seen.append(look(scheduler.dqs if on_disk else scheduler.mqs))
                    raise CloseSpider

        settings = {"JOBDIR": str(tmp_path)} if on_disk else {}
        crawl([site.url("/") for site in sites], settings, Spider)
        return seen[0]

    return run


@pytest.mark.parametrize("robots", ["", rules("Crawl-delay: 0.3")], ids=["free", "one_delayed"])
@pytest.mark.virtual
def test_peek_agrees_with_pop(web, inspect_queue, robots):
    sites = [web.site(), web.site(robots), web.site()]
    requests = [
        Request(url, priority=n % 2, meta={"is_start_request": n < 2})
        for site in reversed(sites)
        for n, url in enumerate(site.urls(4))
    ]

    def look(queue):
        steps = [(queue.peek(), queue.peek(), queue.pop()) for _ in range(len(requests) + 1)]
        return [[request and request.url for request in step] for step in steps]

    steps = inspect_queue(sites, requests, look)
    assert [step for step in steps if len(set(step)) > 1] == []
    assert sum(step[2] is not None for step in steps) >= 8


def test_a_slot_is_in_the_queue_while_it_has_requests(web, inspect_queue):
    plain, moved, idle = sites = [web.site() for _ in range(3)]
    requests = [Request(plain.url("/a")), Request(moved.url("/a"), meta={"download_slot": "own"})]

    def look(queue):
        slots = [plain.host, "own", moved.host, idle.host]
        before = [slot for slot in slots if slot in queue]
        queue.pop(), queue.pop()
        return before, [slot for slot in slots if slot in queue]

    assert inspect_queue(sites, requests, look) == ([plain.host, "own"], [])
