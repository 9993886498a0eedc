"""A middleware that fetches pages itself keeps the delay, once it has been seen to do that."""

import time

import pytest
from scrapy import Request
from scrapy.http import HtmlResponse

from tests.harness import virtual_web as virtual
from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.web import Reply, gaps, rules
from tests.opt_outs.crawling import TRAIN, site_with

pytestmark = pytest.mark.virtual
DELAY = rules("Crawl-delay: 5")


class Middleware:
    @classmethod
    def from_crawler(cls, crawler):
        middleware = cls()
        middleware.crawler = crawler
        return middleware


class Browser(Middleware):
    """Fetches some pages as the middlewares for Selenium do, and passes on no headers."""

    async def process_request(self, request):
        if "/rendered" not in request.url:
            return None
        await virtual.current.exchange(request, self.crawler)
        return HtmlResponse(request.url, body=b"Hi")


BROWSER = {"DOWNLOADER_MIDDLEWARES": {Browser: 800}}


def pages(site):
    return [hit for hit in site.hits if hit.path != "/robots.txt"]


def test_its_pages_keep_the_delay_from_the_first_on(web):
    site = web.site(DELAY)
    result = crawl(site.urls(10, "/rendered"), BROWSER)
    assert (len(result.ok), result.logged("WARNING")) == (10, [])
    assert 5 <= min(gaps(pages(site))) <= max(gaps(pages(site))) < 5.5


@pytest.mark.parametrize("store", [False, True], ids=["alone", "state_file"])
@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE], ids=["ours", "own_queue"])
def test_they_share_one_delay_with_plain_pages_and_robots_txt(web, tmp_path, queue, store):
    site, free = web.site(Reply(DELAY, after=1), {"*": Reply(after=2)}), web.site()
    urls = [f"{site.url(kind)}{n}" for n in range(5) for kind in ("/rendered", "/plain")]
    state = {"ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "state")} if store else {}
    result = crawl([*urls, *free.urls(10, "/rendered")], BROWSER | queue | state)
    assert len(result.ok) == 20
    assert 5 <= min(gaps(site.hits)) <= max(gaps(site.hits)) < 8
    assert free.hits[-1].time - free.hits[0].time < 1


def test_a_page_that_fails_in_the_browser_counts_too(web):
    site = web.site(DELAY, {"/rendered1": Reply(status=None)})
    assert len(crawl(site.urls(3, "/rendered"), BROWSER, errors=True).ok) == 2
    assert len(pages(site)) == 5
    assert min(gaps(pages(site))) >= 5


def test_httpcache_is_not_taken_for_one_and_its_answers_use_no_turn(web, tmp_path):
    site, free = web.site(Reply(DELAY, after=1)), web.site()
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
    crawl(site.urls(10), cache)
    began = time.monotonic()
    assert len(crawl([*site.urls(10), free.url("/rendered")], BROWSER | cache).ok) == 11
    assert time.monotonic() - began < 7


@pytest.mark.parametrize(("path", "longest"), [("", 5.5), ("/token", 15.5)])
def test_a_middleware_that_downloads_through_scrapy_gets_a_turn(web, path, longest):
    site = web.site(DELAY)

    class Downloads(Middleware):
        async def process_request(self, request):
            if "/p" in request.url and "inner" not in request.meta:
                inner = Request(request.url + path, meta={"inner": True})
                return (await self.crawler.engine.download_async(inner)).replace(url=request.url)
            return None

    assert len(crawl(site.urls(4), {"DOWNLOADER_MIDDLEWARES": {Downloads: 800}}).ok) == 4
    assert min(gaps(site.hits)) >= 5
    assert max(gaps(site.hits)) < longest * (3 if path else 1)


def test_a_stop_hands_its_waiting_pages_back(web, tmp_path):
    site, job = web.site(DELAY), BROWSER | {"JOBDIR": str(tmp_path)}
    first = crawl(site.urls(6, "/rendered"), job | {"CLOSESPIDER_TIMEOUT": 7})
    assert len(first.ok) == 2
    assert sorted(first.ok + crawl([], job).ok) == site.urls(6, "/rendered")


def test_one_that_comes_before_ours_is_named_once(web):
    site = web.site(DELAY, {"/": '<a href="/rendered0">.</a><a href="/rendered1">.</a>'})
    result = crawl([site.url("/")], {"DOWNLOADER_MIDDLEWARES": {Browser: 60}})
    [warning] = result.logged("WARNING")
    assert "Give it a higher number" in warning
    assert result.stats["robotstxt/crawl_delay/hosts_not_paced"] == 1


def test_with_a_purpose_its_missing_headers_are_named_once(web):
    [warning] = crawl(site_with(web).urls(3, "/rendered"), BROWSER | TRAIN).logged("WARNING")
    assert "came without the site's headers" in warning
