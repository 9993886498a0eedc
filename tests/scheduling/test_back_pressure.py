"""A start() that yields only when the engine asks for more is not asked without end."""

import pytest
from scrapy import Request, signals

from scrapy_robots_rfc._admission import lanes
from scrapy_robots_rfc._crawl import queue
from tests.harness.crawling import crawl
from tests.harness.faulty_spiders import Lazy
from tests.harness.marks import slow
from tests.harness.spiders import SCRAPYS_SLEEP
from tests.harness.web import HANG, Reply, rules

pytestmark = [
    pytest.mark.virtual,
    pytest.mark.parametrize("waits_on", ["needs_backout", "scheduler_empty"]),
]

BOUND = 1000  # twice the backlog at which start() is held
WAITS = {
    "delay": rules("Crawl-delay: 0.2"),
    "outage": Reply(status=503),
    "hang": HANG,
}


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.slow_after(2)
def test_an_endless_start_is_held_and_other_hosts_go_on(crowd, waits_on, wait):
    slow, fast = crowd.site(WAITS[wait]), crowd.chain(100)
    plan = {"prefix": slow.url("/"), "waits_on": waits_on, "last": fast.url("/100")}
    stats = crawl([fast.url("/0")], {"CLOSESPIDER_TIMEOUT": 30}, Lazy, **plan).stats
    assert stats["finish_reason"] == "reached_last"
    assert 1 < stats["yielded"] - len(slow.fetched) < BOUND


@pytest.mark.parametrize("backlog", [200, slow(lanes.ENOUGH_BACKLOG)])
@pytest.mark.slow_after(1)
def test_start_goes_on_as_the_backlog_drains(web, waits_on, monkeypatch, backlog):
    monkeypatch.setattr(lanes, "ENOUGH_BACKLOG", backlog)
    site, ahead = web.site(rules("Crawl-delay: 0.001")), []

    class Spider(Lazy):
        def parse(self, response):
            ahead.append(self.crawler.stats.get_value("yielded") - len(ahead))

    plan = {"prefix": site.url("/"), "limit": 3 * backlog, "waits_on": waits_on}
    crawl([], {"CLOSESPIDER_TIMEOUT": 60}, Spider, **plan)
    assert len(set(site.fetched)) == len(site.fetched) == 3 * backlog
    assert max(ahead) < 2 * backlog


def lazy_start(urls, waits_on):
    """Return a spider whose start() yields `urls` as the engine asks for them."""

    class Spider(Lazy):
        async def start(self):
            for n, url in enumerate(urls):
                if self.must_take_turn(n):
                    await self.crawler.signals.wait_for(signals.scheduler_empty)
                self.crawler.stats.inc_value("yielded")
                yield Request(url)

    Spider.waits_on = waits_on
    return Spider


def links_to(urls):
    return "".join(f'<a href="{url}">.</a>' for url in urls)


def test_a_backlog_of_links_does_not_hold_start(web, waits_on):
    slow, fast = web.site(rules("Crawl-delay: 10")), web.site(latency=0.05)
    spider = lazy_start(
        [web.site("", {"/": links_to(slow.urls(700))}).url("/"), *fast.urls(150)], waits_on
    )
    crawl([], {"CLOSESPIDER_TIMEOUT": 60}, spider)
    assert len(fast.fetched) == 150


def test_a_delayed_host_among_those_of_start_does_not_hold_it(web, waits_on, monkeypatch):
    monkeypatch.setattr(lanes, "ENOUGH_BACKLOG", 30)
    monkeypatch.setattr(queue, "SMALL_QUEUE", 0)
    slow, fast = web.site(rules("Crawl-delay: 10")), web.sites(100)
    urls = [url for n, site in enumerate(fast) for url in (slow.url(f"/{n}"), site.url("/"))]
    crawl([], {"CLOSESPIDER_TIMEOUT": 60}, lazy_start(urls, waits_on))
    assert all(site.fetched for site in fast)


def test_an_endless_start_whose_pages_link_to_a_delayed_host_is_held(web, waits_on, monkeypatch):
    monkeypatch.setattr(lanes, "ENOUGH_BACKLOG", 5)
    monkeypatch.setattr(lanes, "MOST_BACKLOG", 300)
    slow = web.site(rules("Crawl-delay: 100"))
    pages = {"*": lambda hit: links_to(slow.urls(3, f"{hit.path}-"))}
    fast = web.site("", pages, latency=0.001 + SCRAPYS_SLEEP)
    spider = lazy_start(fast.urls(600), waits_on)
    stats = crawl([], {"CLOSESPIDER_TIMEOUT": 60}, spider).stats
    assert 75 <= stats["yielded"] < 400
