"""No request leaves without a verdict, and the user learns of each drop."""

import pickle

import pytest
import scrapy
from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from scrapy_robots_rfc import RobotsForbidden, request_forbidden
from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, in_turn, redirect, rules

BY_AGENT = "".join(
    f"User-agent: {name}\nDisallow: /\n"
    for name in ["meta", "attribute", "setting", "header", "default", "AcmeBot", "*"]
)


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE])
@pytest.mark.virtual
def test_forty_first_requests_cause_one_fetch_and_forty_errbacks(web, queue):
    site = web.site(Reply(rules("Disallow: /"), after=0.5))
    result = crawl(site.urls(40), {"CONCURRENT_REQUESTS": 64, **queue})
    assert site.paths == ["/robots.txt"]
    assert result.reasons == ["rule"] * 40
    assert result.stats["robotstxt/forbidden"] == 40
    [error] = result.logged("ERROR")
    assert "Every request was forbidden" in error
    assert "Disallow: / (line 2)" in error


def test_error_signal_stats_and_summary(web):
    site = web.site(rules("Allow: /a/open", "disallow: /a # why"))
    signalled = []
    result = crawl(
        [site.url("/a/shut"), site.url("/a/open"), "data:,x"],
        signals={request_forbidden: lambda request, error: signalled.append((request.url, error))},
    )
    [error] = result.errors
    assert isinstance(error, RobotsForbidden)
    assert isinstance(error, IgnoreRequest)
    assert str(error) == "Forbidden by robots.txt"
    assert vars(error) == {
        "reason": "rule",
        "agent": "AcmeBot",
        "rule": "disallow: /a",
        "line": 3,
        "rule_of": None,
    }
    assert vars(pickle.loads(pickle.dumps(error))) == vars(error)
    assert signalled == [(site.url("/a/shut"), error)]
    assert sorted(result.ok) == ["data:,x", site.url("/a/open")]
    assert {k: v for k, v in result.stats.items() if k.startswith("robotstxt/")} == {
        "robotstxt/allowed": 1,
        "robotstxt/forbidden": 1,
        "robotstxt/forbidden/reason/rule": 1,
        f"robotstxt/forbidden/host/{site.host}": 1,
        "robotstxt/request_count": 1,
        "robotstxt/response_count": 1,
        "robotstxt/response_status_count/200": 1,
    }
    start, summary = result.logged("INFO")
    assert start.endswith("as AcmeBot")
    assert f"1 {site.host}: disallow: /a (line 3), such as {site.url('/a/shut')}" in summary
    assert result.logged("WARNING") == []


@pytest.mark.virtual
def test_host_stats_are_bounded(web):
    proxy = web.site(rules("Disallow: /"))
    meta = {"proxy": proxy.url()}
    stats = crawl([Request(f"http://h{n}.test/", meta=meta) for n in range(105)]).stats
    assert len([key for key in stats if key.startswith("robotstxt/forbidden/host/")]) == 101
    assert stats["robotstxt/forbidden/host/other"] == 5


def test_logs_hold_no_credentials_or_control_characters(web):
    site = web.site(rules("Disallow: /\x1b[2J"))
    result = crawl([site.url("/%1B[2J").replace("//", "//me:hunter2@")])
    text = "".join(result.logged("DEBUG") + result.logged("INFO") + result.logged("WARNING"))
    assert "Disallow: /\\x1b[2J" in text
    assert "\x1b" not in text
    assert "hunter2" not in text


@pytest.mark.parametrize("first", range(7))
def test_agent_is_the_first_that_is_set(web, first):
    names = ["meta", "attribute", "setting", "header", "default", "AcmeBot", "*"]
    meta, attribute, setting, header, default, user_agent, _ = [None] * first + names[first:]
    site = web.site(BY_AGENT)
    request = Request(
        site.url("/x"),
        meta={"robotstxt_user_agent": meta},
        headers={"User-Agent": f"{header}/2 (+http://a.test)"} if header else {},
    )

    class Spider(Recorder):
        custom_settings = {"ROBOTSTXT_USER_AGENT": setting}  # noqa: RUF012

    settings = {"USER_AGENT": user_agent, "DEFAULT_REQUEST_HEADERS": {"user-agent": default}}
    [error] = crawl([request], settings, Spider, robotstxt_user_agent=attribute).errors
    assert (error.agent, error.line) == (names[first], 2 * first + 2)


def test_agents_share_one_fetch_and_may_be_lists(web):
    site = web.site("User-agent: b\nDisallow: /\n")
    agents = {"/1": "a", "/2": "a, b", "/3": ["a", "B"], "/4": 5}
    requests = [Request(site.url(p), meta={"robotstxt_user_agent": a}) for p, a in agents.items()]
    result = crawl(requests)
    assert site.paths == ["/robots.txt", "/1"]
    assert sorted(e.agent for e in result.errors if isinstance(e, RobotsForbidden)) == ["B", "b"]
    assert any("meta['robotstxt_user_agent']" in str(error) for error in result.errors)


def test_exempt_requests_fetch_no_robots_txt(web):
    owned, other, proxy = (web.site(rules("Disallow: /")) for _ in range(3))
    hosts = ["a.b.mine.test", "mine.test", "notmine.test"]
    result = crawl(
        [
            owned.url("/a"),
            Request(other.url("/b"), meta={"dont_obey_robotstxt": True}),
            *(Request(f"http://{host}/", meta={"proxy": proxy.url()}) for host in hosts),
        ],
        {"ROBOTSTXT_RFC_EXEMPT_HOSTS": f"{owned.host}, *.Mine.test"},
    )
    assert (owned.paths, other.paths) == (["/a"], ["/b"])
    assert sorted(proxy.paths) == [
        "http://a.b.mine.test/",
        "http://mine.test/robots.txt",
        "http://notmine.test/robots.txt",
    ]
    assert result.stats["robotstxt/exempt"] == 3


def test_redirect_targets_are_judged(web):
    other = web.site(rules("Disallow: /"))
    pages = {"/here": redirect("/shut"), "/away": redirect(other.url("/x"))}
    site = web.site(rules("Disallow: /shut"), pages)
    assert crawl([site.url("/here"), site.url("/away")]).reasons == ["rule", "rule"]
    assert sorted(site.fetched) == ["/away", "/here"]
    assert other.fetched == []


@pytest.mark.virtual
def test_a_retry_is_judged_by_the_rules_of_its_own_time(web):
    site = web.site(in_turn("", rules("Disallow: /")), {"/x": Reply(status=503, after=0.4)})
    assert crawl([site.url("/x")], {"ROBOTSTXT_RFC_CACHE_TTL": 0.3}).reasons == ["rule"]
    assert site.paths == ["/robots.txt", "/x", "/robots.txt"]


def test_media_requests_are_judged(web, tmp_path):
    files = web.site(rules("Disallow: /p"))
    images = "".join(f'<img src="{url}">' for url in [*files.urls(30), files.url("/ok")])
    settings = {
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": str(tmp_path),
    }
    result = crawl([web.site("", {"/": images}).url("/")], settings, errors=True)
    assert files.paths == ["/robots.txt", "/ok"]
    assert result.stats["robotstxt/forbidden"] == 30


def test_crawl_spider(web):
    class Spider(CrawlSpider):
        name = "links"
        rules = (Rule(LinkExtractor()),)

    site = web.site(rules("Disallow: /b"), {"/": '<a href="/a">a</a><a href="/b">b</a>'})
    crawl(spider=Spider, start_urls=[site.url("/")])
    assert site.paths == ["/robots.txt", "/", "/a"]


def test_sitemap_spider(web):
    class Spider(SitemapSpider):
        name = "sitemap"

        def parse(self, response):
            pass

    site = web.site()
    locations = "".join(f"<url><loc>{site.url(path)}</loc></url>" for path in ("/a", "/b"))
    site.pages["/map.xml"] = f"<urlset>{locations}</urlset>"
    site.pages["/robots.txt"] = rules(
        "Disallow: /b", "Disallow: /r", f"Sitemap: {site.url('/map.xml')}"
    )
    crawl(spider=Spider, sitemap_urls=[site.url("/robots.txt")])
    assert site.fetched == ["/map.xml", "/a"]


@pytest.mark.skipif(not hasattr(scrapy.signals, "robots_parsed"), reason="needs Scrapy 2.18")
def test_robots_parsed_signal(web):
    site, seen = web.site(rules("Disallow: /a", "Crawl-delay: 0.1")), []

    def parsed(robotparser, request):
        seen.append((robotparser.allowed("/a", "x"), robotparser.crawl_delay(b"x"), request.url))

    crawl([site.url("/b")], signals={scrapy.signals.robots_parsed: parsed})
    assert seen == [(False, 0.1, site.url("/b"))]


def test_rules_past_the_wildcard_limit_block_the_origin(web):
    site = web.site(rules("Disallow: /" + "*a" * 5001))
    result = crawl([*site.urls(3), web.site().url("/")])
    assert result.reasons == ["too_complex"] * 3
    assert site.fetched == []
    [warning] = result.logged("WARNING")
    assert "5000 wildcards" in warning


def test_a_url_with_no_usable_address_reaches_its_errback(web):
    site = web.site()
    nowhere = Request("http://a.test/")
    nowhere._url = "http:///x"  # which w3lib repairs in some releases

    class Spider(Recorder):
        async def start(self):
            nowhere.errback = self.failed
            yield nowhere
            yield Request(site.url("/"))

    result = crawl(spider=Spider)
    assert [str(error) for error in result.errors] == ["the URL has no host"]
    assert result.ok == [site.url("/")]


class Disguises:
    def process_request(self, request):
        request.headers.setdefault("User-Agent", "Mozilla/5.0")


@pytest.mark.parametrize(
    ("headers", "agent"), [({}, "AcmeBot"), ({"User-Agent": "header"}, "header")]
)
def test_a_redirect_speaks_for_the_same_agent_as_its_source(web, headers, agent):
    text = "User-agent: AcmeBot\nUser-agent: header\nDisallow: /shut"
    site = web.site(text, {"/": redirect("/again"), "/again": redirect("/shut")})
    request = Request(site.url("/"), headers=headers)
    [error] = crawl([request], {"DOWNLOADER_MIDDLEWARES": {Disguises: 400}}).errors
    assert (error.agent, site.fetched) == (agent, ["/", "/again"])
