"""`engine.pause()` stops the requests that wait for us, as it does those in the scheduler."""

import asyncio
import time

import pytest
from scrapy import Request

from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, gaps, in_turn, rules

pytestmark = [
    pytest.mark.virtual,
    pytest.mark.parametrize("queue", [{}, STOCK_QUEUE], ids=["ours", "own_queue"]),
]

DELAY = rules("Crawl-delay: 30")


class Pauses(Recorder):
    """Pauses after 5 s, downloads the URLs `direct`, and goes on `length` seconds after that."""

    direct, length = (), 200

    async def start(self):
        async for request in super().start():
            yield request
        engine = self.crawler.engine
        await asyncio.sleep(5)
        engine.pause()
        self.paused = time.monotonic()
        for url in self.direct:
            await engine.download_async(Request(url))
        await asyncio.sleep(self.length)
        engine.unpause()
        self.unpaused = time.monotonic()


def sent_in_pause(result, sites):
    spider = result.crawler.spider
    hits = [hit for site in sites for hit in site.hits if hit.path != "/robots.txt"]
    return [hit.path for hit in hits if spider.paused < hit.sent < spider.unpaused]


def test_no_kind_of_wait_ends_in_a_pause(web, queue):
    delayed = web.sites(20, DELAY)
    slow_robots = web.site(Reply("", after=10))
    outage = web.site(in_turn(*[Reply("", 503)] * 4, ""))
    refusing = web.site("", {"*": in_turn(*[Reply("", 429, {"Retry-After": 20})] * 3, "ok")})
    sites = [*delayed, slow_robots, outage, refusing]
    urls = [url for site in sites for url in site.urls(3)]
    result = crawl(urls, queue, Pauses)
    assert sent_in_pause(result, sites) == []
    assert sorted(result.ok) == sorted(urls)
    assert min(gap for site in delayed for gap in gaps(site.hits)) >= 30


def test_a_direct_download_goes_on_and_gets_the_turn(web, queue):
    site = web.site(DELAY)
    result = crawl(site.urls(3), queue, Pauses, direct=site.urls(2, "/direct"))
    assert sent_in_pause(result, [site]) == ["/direct0", "/direct1"]
    assert sorted(result.ok) == site.urls(3)


def test_a_copy_that_expires_in_the_pause_is_not_used(web, queue):
    site = web.site(in_turn(DELAY, rules("Disallow: /")))
    settings = {"ROBOTSTXT_RFC_CACHE_TTL": 100, **queue}
    assert crawl(site.urls(2), settings, Pauses).reasons == ["rule"] * 2


def test_a_stop_in_the_pause_keeps_the_requests(web, tmp_path, queue):
    site, job = web.site(DELAY), {"JOBDIR": str(tmp_path), **queue}

    class StaysPaused(Recorder):
        async def start(self):
            asyncio.get_running_loop().call_later(5, self.crawler.engine.pause)
            async for request in super().start():
                yield request

    assert crawl(site.urls(3), job | {"CLOSESPIDER_TIMEOUT": 50}, StaysPaused).ok == []
    assert sorted(crawl([], job).ok) == site.urls(3)


def test_a_middleware_may_pause_until_its_own_request_is_answered(web, queue):
    site = web.site(DELAY)

    class OneAtATime:
        @classmethod
        def from_crawler(cls, crawler):
            cls.crawler = crawler
            return cls()

        def process_request(self, request):
            if request.url.endswith("/login"):
                self.crawler.engine.pause()

        def process_response(self, request, response):
            self.crawler.engine.unpause()
            return response

    result = crawl([site.url("/login")], {"DOWNLOADER_MIDDLEWARES": {OneAtATime: 500}, **queue})
    assert result.ok == [site.url("/login")]
