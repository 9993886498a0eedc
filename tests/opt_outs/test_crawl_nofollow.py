"""ROBOTSTXT_RFC_OBEY_NOFOLLOW and `page_directives` in real crawls."""

import pytest
from scrapy import Request
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from scrapy_robots_rfc import page_directives, request_forbidden
from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply
from tests.opt_outs.crawling import NOFOLLOW, ours, page


class Follower(CrawlSpider):
    name = "follower"
    rules = (Rule(LinkExtractor(canonicalize=True)),)

    async def start(self):
        for url in self.targets:
            yield Request(url)


class AsyncRecorder(Recorder):
    async def parse(self, response):
        for output in super().parse(response):
            yield output


@pytest.mark.parametrize("spider", [Recorder, AsyncRecorder, Follower])
@pytest.mark.virtual
def test_the_links_of_a_nofollow_page_are_dropped_and_still_crawled_from_elsewhere(web, spider):
    links = ["/only?b=1&a=é#top", " shared "]
    pages = {"/": page("/closed"), "/closed": page(*links, robots="none")}
    pages["/open"] = Reply(page("/shared").body, after=0.3)
    site, heard = web.site("", pages), []

    def forbidden(error):
        heard.append((error.reason, error.rule))

    urls = [site.url("/"), site.url("/open")]
    result = crawl(urls, NOFOLLOW, spider, {request_forbidden: forbidden})
    assert sorted(site.fetched) == ["/", "/closed", "/open", "/shared"]
    rule, stats = '<meta name="robots" content="none">', ours(result)
    assert heard == [("nofollow", rule)] * 2
    assert (stats["forbidden/reason/nofollow"], stats["noindex"], stats["allowed"]) == (2, 1, 4)
    assert f"2 {site.host}: {rule}, such as" in "".join(result.logged("INFO"))


def test_the_other_output_of_the_callback_passes(web):
    class Caller(Recorder):
        def parse(self, response):
            if response.url.endswith("/") and not response.meta.get("again"):
                yield {"an": "item"}
                yield response.follow("/link")
                yield response.follow("/api")
                yield response.follow("/form", method="POST")
                yield response.follow("/leave", meta={"dont_obey_robotstxt": True})
                yield response.follow("/", meta={"again": True}, dont_filter=True)

    site = web.site("", {"/": page("/link", "/form", "/leave", "#", X_Robots_Tag="nofollow")})
    result = crawl([site.url("/")], NOFOLLOW | {"RETRY_ENABLED": False}, Caller)
    assert sorted(site.fetched) == ["/", "/", "/api", "/form", "/leave"]
    assert result.stats["downloader/request_method_count/POST"] == 1
    assert (result.stats["item_scraped_count"], ours(result)["forbidden"]) == (1, 1)


def test_links_are_read_with_the_pages_base_and_encoding(web):
    html = '<meta name=robots content=nofollow><base href="/dir/"><a href="x?q=é"><a href="//[">'
    reply = Reply(html.encode("cp1252"), headers={"Content-Type": "text/html; charset=cp1252"})

    class Both(Recorder):
        def parse(self, response):
            yield response.follow("x?q=é")
            yield Request(response.urljoin("x?q=é"))

    site = web.site("", {"/": reply})
    assert ours(crawl([site.url("/")], NOFOLLOW, Both))["forbidden"] == 2
    assert site.fetched == ["/"]


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        ({}, "forbidden"),
        ({"obey_nofollow": False}, None),
        ({"mode": "report"}, "would_forbid"),
    ],
)
def test_the_settings_of_the_pages_host_decide(web, change, outcome):
    target = web.site()
    site = web.site("", {"/": page(target.url("/x"), robots="nofollow")})
    result = crawl([site.url("/")], NOFOLLOW | {"ROBOTSTXT_RFC_HOSTS": {site.host: change}})
    assert target.fetched == ([] if outcome == "forbidden" else ["/x"])
    counted = [key for key in ours(result) if "/host/" in key]
    assert counted == ([f"{outcome}/host/{site.host}"] if outcome else [])


def test_it_can_be_on_for_one_host_and_is_off_for_exempt_pages(web):
    sites = on, off, own, opted = [
        web.site("", {"/": page("/x", robots="nofollow")}) for _ in range(4)
    ]
    settings = {
        "ROBOTSTXT_RFC_HOSTS": {s.host: {"obey_nofollow": True} for s in (on, own, opted)},
        "ROBOTSTXT_RFC_EXEMPT_HOSTS": [own.host],
    }
    opted_out = Request(opted.url("/"), meta={"dont_obey_robotstxt": True})
    crawl([on.url("/"), off.url("/"), own.url("/"), opted_out], settings)
    assert ["/x" in site.fetched for site in sites] == [False, True, True, True]


class Rotator:
    def process_request(self, request):
        request.headers["User-Agent"] = "OtherBot/2"


@pytest.mark.parametrize(
    ("settings", "meta", "noindex"),
    [
        ({}, {}, False),
        ({"ROBOTSTXT_USER_AGENT": "NewsBot"}, {}, True),
        ({}, {"robotstxt_user_agent": "NewsBot"}, True),
        ({"USER_AGENT": "NewsBot/1", "DOWNLOADER_MIDDLEWARES": {Rotator: 450}}, {}, True),
    ],
)
def test_page_directives_answers_for_the_agent_that_was_judged(web, settings, meta, noindex):
    site = web.site("", {"/": page(X_Robots_Tag="newsbot: noindex")})
    [response] = crawl([Request(site.url("/"), meta=meta)], settings).responses
    assert page_directives(response).noindex is noindex


def test_dropped_links_do_not_make_a_crawl_blocked(web):
    site = web.site("", {"/": page("/a", "/b", "/c", robots="nofollow")})
    settings = {**NOFOLLOW, "ROBOTSTXT_RFC_BLOCKED_THRESHOLD": 0.5}
    result = crawl([site.url(path) for path in ("/", "/a", "/b")], settings)
    assert (ours(result)["forbidden"], result.stats["finish_reason"]) == (3, "finished")


@pytest.mark.parametrize("body", ['{"a": 1}', "null", "[" * 10_000], ids=len)
def test_json_that_is_served_as_html(web, body):
    """parsel 1.8 to 1.10 read it as JSON, whatever the response's type."""

    class Caller(Recorder):
        def parse(self, response):
            yield Request(response.urljoin("/next"))

    site = web.site("", {"/": Reply(body, headers={"X-Robots-Tag": "nofollow"})})
    crawl([site.url("/")], NOFOLLOW, Caller)
    assert site.fetched == ["/", "/next"]
