"""scrapy-poet's Zyte provider downloads a request's page in a second request. That is one page."""

import time

import pytest
from scrapy import Request
from scrapy.http import HtmlResponse, Response
from scrapy.http.request import NO_CALLBACK

from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.web import Reply, gaps, in_turn, rules
from tests.opt_outs.crawling import TRAIN, page, site_with

pytestmark = pytest.mark.virtual
DELAY = rules("Crawl-delay: 5", "Disallow: /shut")


class Provider:
    """Makes the requests that scrapy-poet's middleware and scrapy-zyte-api's provider make."""

    @classmethod
    def from_crawler(cls, crawler):
        provider = cls()
        provider.crawler = crawler
        return provider

    def process_request(self, request):
        return None if request.callback is NO_CALLBACK else Response(request.url)

    async def process_response(self, request, response):
        if request.callback is not NO_CALLBACK:
            nested = Request(request.url, NO_CALLBACK, meta={"zyte_api": {}})
            body = (await self.crawler.engine.download_async(nested)).body
            return HtmlResponse(request.url, body=body)  # which stands for the page object
        return response


POET = {"DOWNLOADER_MIDDLEWARES": {Provider: 543}}


def test_it_is_counted_once_and_is_paced(web):
    site = site_with(web, DELAY, {"/noai": page(X_Robots_Tag="noai")})
    result = crawl([*site.urls(3), site.url("/shut"), site.url("/noai")], POET | TRAIN)
    counts = [result.stats[f"robotstxt/{key}"] for key in ("allowed", "crawl_delay/hosts")]
    assert (counts, sorted(result.reasons)) == ([3, 1], ["purpose", "rule"])
    assert (len(result.ok), result.logged("WARNING")) == (3, [])
    assert min(gaps(site.hits)) >= 5


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE], ids=["ours", "stock"])
@pytest.mark.parametrize("first", [Reply(), Reply(status=429, headers={"Retry-After": "60"})])
def test_a_stop_under_jobdir_loses_no_url(web, tmp_path, queue, first):
    site = web.site(DELAY, {"*": in_turn(first, Reply())})
    settings = POET | queue | {"JOBDIR": str(tmp_path)}
    stopped = crawl(site.urls(6), settings | {"CLOSESPIDER_TIMEOUT": 12})
    resumed = crawl([], settings)
    assert len(stopped.ok) < 3
    assert sorted(stopped.ok + resumed.ok) == site.urls(6)
    assert (stopped.errors, stopped.logged("WARNING")) == ([], [])


def test_slow_hosts_do_not_hold_up_a_fast_one(web):
    def seconds(settings):
        slow, fast, began = web.sites(20, DELAY), web.chain(50), time.monotonic()
        result = crawl([*(url for site in slow for url in site.urls(6)), fast.url("/0")], settings)
        assert len(result.ok) == 171
        return fast.hits[-1].time - began

    assert seconds(POET) < seconds({}) + 1
