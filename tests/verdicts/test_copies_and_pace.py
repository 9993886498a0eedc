"""Each request goes by its own origin's current copy, and by the delay that holds now."""

import pytest
from scrapy import Request

from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.spiders import Recorder
from tests.harness.web import gaps, in_turn, rules

pytestmark = pytest.mark.virtual


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE], ids=["our_queue", "stock_queue"])
def test_a_sibling_origins_refresh_does_not_renew_an_expired_copy(web, queue):
    # The sibling's robots.txt takes the turn at 1 s, and by the next the first copy has expired.
    changing = web.site(in_turn(rules("Crawl-delay: 1"), rules("Crawl-delay: 1", "Disallow: /")))
    sibling = web.site(rules("Crawl-delay: 1"), host=changing.host)
    urls = [*changing.urls(2), sibling.url("/")]
    result = crawl(urls, {"ROBOTSTXT_RFC_CACHE_TTL": 1.5, **queue})
    first, *later = changing.hits
    late = [hit.path for hit in later if hit.time - first.time > 1.9]
    assert set(late) == {"/robots.txt"}
    assert result.reasons == ["rule"] * (2 - len(changing.fetched))
    assert sibling.fetched == ["/"]


class OneByOne(Recorder):
    async def start(self):
        for request in self.targets:
            self.responses.append(await self.crawler.engine.download_async(request))
        return
        yield


@pytest.mark.parametrize("store", ["memory", pytest.param("redis", marks=pytest.mark.real)])
def test_the_larger_delay_of_two_agents_outlives_eviction(web, request, store):
    robots = "User-agent: Quick\nCrawl-delay: 0.01\nAllow: /\nUser-agent: Slow\nCrawl-delay: 0.6\n"
    sites, settings = [web.site(robots) for _ in range(8)], {"ROBOTSTXT_RFC_CACHE_SIZE": 1}
    if store == "redis":
        settings["ROBOTSTXT_RFC_REDIS_URL"] = request.getfixturevalue("server").url
    else:
        del sites[2:]  # every eviction costs a fetch, and so a turn
    requests = [
        Request(site.url(f"/{agent}{n}"), meta={"robotstxt_user_agent": agent})
        for n, agent in enumerate(["Quick", "Slow", "Quick", "Quick", "Slow"])
        for site in sites
    ]
    assert len(crawl(requests, settings, OneByOne).ok) == len(requests)
    for site in sites:
        assert min(gaps(site.hits[site.paths.index("/Slow1") - 1 :])) >= 0.6


def test_a_delay_that_rises_and_then_goes_leaves_nothing_behind(web):
    site = web.site(in_turn(rules("Crawl-delay: 0.4"), rules("Crawl-delay: 0.6"), ""))
    assert len(crawl(site.urls(20), {"ROBOTSTXT_RFC_CACHE_TTL": 1.5}).ok) == 20
    _, second, third = [n for n, path in enumerate(site.paths) if path == "/robots.txt"][:3]
    assert min(gaps(site.hits[: second + 1])) >= 0.4
    assert min(gaps(site.hits[second : third + 1])) >= 0.6
    assert min(gaps(site.hits[third:])) < 0.3
