"""`Robots.permits` agrees with the crawl."""

import pytest

from scrapy_robots_rfc import Robots
from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, gaps, rules
from tests.opt_outs.crawling import TDMREP, TRAIN, ours, reserving, site_with

pytestmark = pytest.mark.virtual

FILE = '[{"location": "/data", "tdm-reservation": 1}, {"location": "/open", "tdm-reservation": 0}]'
ROBOTS = rules("Content-Signal: /data ai-train=yes", "Content-Signal: /open/no ai-train=no")
ROBOTS += "Crawl-delay: 5\nUser-agent: CCBot\nContent-Signal: /cc ai-train=no"


class Asker(Recorder):
    """Asks about each target, and then requests them all."""

    purpose = "ai-train"

    async def start(self):
        robots = Robots.from_crawler(self.crawler)
        self.answers = [await robots.permits(self.purpose, url) for url in self.targets]
        async for request in super().start():
            yield request


def test_it_says_no_to_what_the_crawl_drops_and_shares_its_fetch(web):
    site = site_with(web, ROBOTS, {TDMREP: FILE})
    urls = list(map(site.url, ["/data", "/open", "/open/no", "/cc", "/other"]))
    result = crawl(urls, TRAIN | {"ROBOTSTXT_RFC_ALSO_OBEY": "CCBot"}, Asker)
    assert result.crawler.spider.answers == [False, True, False, False, None]
    assert sorted(site.paths) == [TDMREP, "/open", "/other", "/robots.txt"]
    assert (min(gaps(site.hits)) >= 5, ours(result)["allowed"]) == (True, 2)


@pytest.mark.parametrize(
    ("robots", "settings"),
    [
        ("", {}),
        ("", {"ROBOTSTXT_RFC_PURPOSE": "search"}),
        (rules("Disallow: /.well-known"), TRAIN),
        ("", TRAIN | {"ROBOTSTXT_RFC_EXEMPT_HOSTS": ["a.test"]}),
        (Reply(status=503), TRAIN | {"ROBOTSTXT_RFC_HOLD": 0}),
        (rules("Request-rate: 1/1h 0000-0000"), TRAIN | {"ROBOTSTXT_RFC_OBEY_VISIT_TIME": True}),
    ],
)
def test_it_does_not_fetch_tdmrep_json_where_the_crawl_would_not(web, robots, settings):
    site = site_with(web, robots, {TDMREP: reserving("/")}, host="a.test")
    result = crawl([site.url("/a")], settings, Asker)
    assert (result.crawler.spider.answers, TDMREP in site.paths) == ([None], False)


@pytest.mark.parametrize("by_url", [False, True])
def test_a_middleware_that_asks_about_every_request_does_not_hang(web, by_url):
    site, answers = site_with(web, "", {TDMREP: reserving("/data")}), {}

    class Asks:
        @classmethod
        def from_crawler(cls, crawler):
            cls.robots = Robots.from_crawler(crawler)
            return cls()

        async def process_request(self, request):
            asked = request.url if by_url else request
            answers[request.url] = await self.robots.permits("ai-train", asked)

    crawl([site.url("/data")], TRAIN | {"DOWNLOADER_MIDDLEWARES": {Asks: 50}})
    assert (answers[site.url("/data")], site.paths) == (False, ["/robots.txt", TDMREP])
