"""Our downloader beside a user's own, and the middleware called from outside it."""

import pytest
from scrapy import Request
from scrapy.core.downloader import Downloader

from scrapy_robots_rfc import RobotsTxtMiddleware
from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, gaps, in_turn, rules

pytestmark = pytest.mark.virtual

SLOW = rules("Crawl-delay: 0.2", "Disallow: /p0")


class Counts(Downloader):
    fetched = backouts = 0

    def fetch(self, request, spider=None):
        self.fetched += 1
        return super().fetch(request)

    def needs_backout(self):
        self.backouts += 1
        return super().needs_backout()


class Replaces:
    def update_settings(self, settings):
        settings.set("DOWNLOADER", Counts, "addon")


@pytest.mark.real
def test_a_users_downloader_keeps_working_and_keeps_the_delay(web):
    site = web.site(SLOW)
    result = crawl(site.urls(4), {"DOWNLOADER": Counts})
    downloader = result.crawler.engine.downloader
    assert (downloader.fetched, downloader.backouts > 0) == (5, True)
    assert (len(site.fetched), result.reasons) == (3, ["rule"])
    assert min(gaps(site.hits)) >= 0.2


@pytest.mark.parametrize(
    "settings",
    [{"DOWNLOADER": Replaces}, {"ADDONS": {"scrapy_robots_rfc.Addon": 100, Replaces: 200}}],
    ids=["no_subclass", "replaced_later"],
)
def test_a_downloader_that_cannot_keep_the_delay_stops_the_crawl(web, settings):
    site = web.site()
    with pytest.raises(ValueError, match="DOWNLOADER"):
        crawl([site.url("/")], settings)
    assert site.hits == []


class JudgesLowerCase(RobotsTxtMiddleware):
    async def process_request(self, request):
        return await super().process_request(request.replace(url=request.url.lower()))


def test_a_subclass_may_judge_a_changed_copy_of_the_request(web):
    site = web.site(SLOW)
    result = crawl(site.urls(3, "/P"), {"DOWNLOADER_MIDDLEWARES": {JudgesLowerCase: 100}})
    assert (sorted(site.fetched), result.reasons) == (["/P1", "/P2"], ["rule"])
    assert min(gaps(site.hits)) >= 0.2


def test_a_host_with_a_final_dot_has_the_same_pace(web):
    proxy = web.site(rules("Crawl-delay: 0.2"))
    urls = [f"http://{host}/{n}" for host in ("a.test", "a.test.") for n in range(3)]
    crawl([Request(url, meta={"proxy": proxy.url()}) for url in urls])
    assert len(proxy.hits) == 8
    assert min(gaps(proxy.hits)) >= 0.2


def test_a_host_with_a_final_dot_has_its_own_rules_and_the_same_options_and_counts(web):
    plain = web.site(rules("Crawl-delay: 900", "Disallow: /p0"), host="a.test")
    dotted = web.site(rules("Crawl-delay: 900", "Disallow: /p1"), host="a.test.")
    settings = {
        "ROBOTSTXT_RFC_HOSTS": {"a.test": {"max_crawl_delay": 3, "clamp_crawl_delay": True}}
    }
    result = crawl([*plain.urls(3), *dotted.urls(3)], settings)
    assert (sorted(plain.fetched), sorted(dotted.fetched)) == (["/p1", "/p2"], ["/p0", "/p2"])
    pages = [hit for hit in web.downloads if hit.path != "/robots.txt"]
    assert min(gaps(pages)) >= 3
    by_host = {name: count for name, count in result.stats.items() if "/host/" in name}
    assert by_host == {"robotstxt/forbidden/host/a.test": 2}


def test_a_free_retry_leaves_no_trace_in_meta(web):
    class Spider(Recorder):
        def parse(self, response):
            self.responses.append(response)

    site = web.site("", {"/": in_turn(*[Reply(status=503)] * 6, "ok")})
    [response] = crawl([site.url("/")], spider=Spider).responses
    assert len(site.fetched) == 7
    assert response.meta["retry_times"] == 1
