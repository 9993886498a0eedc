"""Middlewares that send a request to an API's URL in place of its own."""

import base64
import html
import json
from urllib.parse import parse_qs, quote, urlencode, urlsplit

import pytest
from scrapy import Request
from scrapy.http import HtmlResponse

from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.spiders import Recorder
from tests.harness.web import HANG, Reply, gaps, in_turn, redirect, rules
from tests.stacks.helpers import NO_HOLD, SHUT, only_for, visit

SLOW = SHUT + "Crawl-delay: 0.3\n"


@pytest.fixture
def api(web):
    """An API whose own robots.txt keeps crawlers out, as most do."""

    def relay(hit):
        return visit(parse_qs(urlsplit(hit.path).query)["url"][0])[1]

    return web.site(rules("Disallow: /", "Crawl-delay: 100"), {"*": relay})


def through(api, how="new", position=725, wanted=lambda request: True):
    class Rewrites:
        def process_request(self, request):
            if request.url.startswith(api.url()) or not wanted(request):
                return None
            url = api.url("/v1?" + urlencode({"key": "secret", "url": request.url}))
            if how == "in place":
                request._set_url(url)
                return None
            if how == "from nothing":
                return Request(url, request.callback, errback=request.errback, dont_filter=True)
            meta = {**request.meta, "dont_obey_robotstxt": True} if how == "exempt" else None
            return request.replace(url=url, meta=meta or request.meta)

    return {"DOWNLOADER_MIDDLEWARES": {Rewrites: position}}


WAYS = pytest.mark.parametrize("how", ["new", "exempt", "from nothing", "in place"])


@WAYS
@pytest.mark.parametrize(("position", "queue"), [(725, {}), (60, {}), (725, STOCK_QUEUE)])
def test_the_sites_rules_and_delay_hold(web, api, how, position, queue):
    site = web.site(only_for("Via", "endpoint", SLOW, Reply(status=403)))
    result = crawl([*site.urls(3), site.url("/shut")], {**through(api, how, position), **queue})
    assert (result.reasons, len(result.ok)) == (["rule"], 3)
    assert sorted(site.paths) == ["/p0", "/p1", "/p2", "/robots.txt"]
    assert min(gaps(site.hits)) >= 0.3
    assert "/robots.txt" not in api.paths
    assert (result.stats["robotstxt/allowed"], result.stats.get("robotstxt/exempt")) == (3, None)


@WAYS
def test_a_pause_holds_for_the_site_and_its_retry_but_not_for_others(web, api, how):
    busy = Reply(status=429, headers={"Retry-After": "2"})
    site = web.site("", {"/p0": in_turn(busy, "ok")})
    other = web.site(rules("Crawl-delay: 0.2"))
    result = crawl([site.url("/p0"), *other.urls(3)], through(api, how))
    assert (len(result.ok), site.fetched) == (4, ["/p0", "/p0"])
    assert gaps(site.hits)[-1] >= 2
    assert other.hits[-1].time < site.hits[-1].time


def test_one_sites_delay_does_not_slow_another(web, api):
    slow, quick = web.site(rules("Crawl-delay: 1.5")), web.site()
    crawl([*slow.urls(2), *quick.urls(20)], through(api))
    assert len(quick.fetched) == 20
    assert quick.hits[-1].time < slow.hits[-1].time


@WAYS
def test_a_redirect_that_the_api_passes_on_is_judged(web, api, how):
    other = web.site(SHUT)
    site = web.site(redirect("/moved"), {"/moved": SHUT, "/a": redirect(other.url("/shut"))})
    result = crawl([site.url("/a"), site.url("/shut")], through(api, how))
    assert (result.reasons, other.paths) == (["rule"] * 2, ["/robots.txt"])


@pytest.mark.parametrize("cached", [False, True])
def test_a_redirect_that_names_its_source_is_no_rewrite(web, tmp_path, cached):
    login, site = web.site(SHUT), web.site()
    site.pages["/a"] = redirect(login.url("/shut?next=" + quote(site.url("/a"))))
    settings = {"HTTPCACHE_ENABLED": cached, "HTTPCACHE_DIR": str(tmp_path)}
    for _ in range(2):
        assert crawl([site.url("/a")], settings).reasons == ["rule"]
    assert login.fetched == []


@pytest.mark.parametrize(("status", "is_relayed"), [(200, False), (401, False), (403, True)])
def test_only_a_ban_makes_a_later_request_stand_for_the_first(web, status, is_relayed):
    second, site = web.site(SHUT), web.site(SLOW, {"/a": Reply(status=status)})

    class TriesElsewhere:
        def process_response(self, request, response):
            if request.url != site.url("/a"):
                return response
            return request.replace(url=second.url("/shut?url=" + request.url))

    result = crawl([site.url("/a")], {"DOWNLOADER_MIDDLEWARES": {TriesElsewhere: 725}})
    assert result.reasons == ([] if is_relayed else ["rule"])
    if is_relayed:
        assert second.hits[0].time - site.hits[-1].time >= 0.3


def test_a_drop_cannot_be_undone_through_an_api(web, api):
    class TriesTheApi:
        def process_exception(self, request, exception):
            if not request.url.startswith(api.url()):
                return request.replace(url=api.url("/v1?url=" + quote(request.url)))
            return None

    site = web.site(SHUT)
    result = crawl([site.url("/shut")], {"DOWNLOADER_MIDDLEWARES": {TriesTheApi: 725}})
    assert (result.reasons, api.paths) == (["rule"], [])


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda url: {"path": f"/{url}"},
        lambda url: {"path": "/" + base64.urlsafe_b64encode(url.encode()).decode()},
        lambda url: {"path": "/", "headers": {"X-Url": url}},
        lambda url: {"path": "/", "body": json.dumps({"url": url}).replace("/", "\\/")},
    ],
)
def test_the_url_is_found_wherever_an_api_wants_it(web, rewrite):
    endpoint, site = web.site("", {"*": Reply(headers={"Content-Length": 2})}), web.site(SLOW)

    class Rewrites:
        def process_request(self, request):
            if not request.url.startswith(site.url("/p")):
                return None
            changes = rewrite(request.url)
            url = endpoint.url(changes.pop("path"))
            return request.replace(url=url, dont_filter=True, **changes)

    crawl(site.urls(2, "/p é?q=a%2Fb&n="), {"DOWNLOADER_MIDDLEWARES": {Rewrites: 725}})
    assert len(endpoint.hits) == 2
    assert min(gaps(endpoint.hits)) >= 0.3


def test_meta_that_a_spider_passes_on_marks_nothing(web, api):
    first, second = web.site(), web.site(SHUT)

    class PassesMetaOn(Recorder):
        def parse(self, response):
            yield Request(second.url("/shut"), meta=response.meta, errback=self.failed)

    result = crawl([first.url("/")], through(api, "exempt"), PassesMetaOn)
    assert (result.reasons, second.fetched) == (["rule"], [])


def test_an_opt_out_and_an_agent_survive_the_rewrite(web, api):
    site = web.site("User-agent: *\nDisallow: /\nUser-agent: Own\nAllow: /\n")
    requests = [
        Request(site.url("/a"), meta={"dont_obey_robotstxt": True}),
        Request(site.url("/b"), headers={"User-Agent": "Own/1"}),
    ]
    result = crawl(requests, through(api, "from nothing"))
    assert sorted(site.fetched) == ["/a", "/b"]
    assert (result.stats["robotstxt/exempt"], result.stats["robotstxt/allowed"]) == (1, 1)


def test_report_mode_counts_a_rewritten_request_once(web, api):
    result = crawl([web.site(SHUT).url("/shut")], {**through(api), "ROBOTSTXT_RFC_MODE": "report"})
    assert (result.stats["robotstxt/would_forbid"], len(result.ok)) == (1, 1)


@pytest.mark.parametrize(("keys", "reasons"), [([], []), ("relay, other", ["rule"])])
def test_inherited_meta_takes_robots_txt_through_an_unknown_stack(web, api, keys, reasons):
    site = web.site(only_for("Via", "endpoint", SHUT, Reply(status=403)))
    settings = through(api, wanted=lambda request: request.meta.get("relay"))
    settings["ROBOTSTXT_RFC_INHERIT_META"] = keys
    assert crawl([Request(site.url("/shut"), meta={"relay": True})], settings).reasons == reasons


@pytest.mark.parametrize("keys", [5, [1], {"token": "secret"}])
def test_inherited_meta_must_be_a_list_of_keys(keys):
    with pytest.raises(ValueError, match="INHERIT_META must be a list of keys") as caught:
        crawl([], {"ROBOTSTXT_RFC_INHERIT_META": keys})
    assert "secret" not in str(caught.value)


def test_a_middleware_that_renders_pages_itself_keeps_the_rules(web):
    class Renders:
        def process_request(self, request):
            text = html.escape(visit(request.url)[1].body.decode())
            page = f"<html><head></head><body><pre>{text}</pre></body></html>"
            return HtmlResponse(request.url, body=page, encoding="utf-8")

    site = web.site(SHUT)
    urls = [site.url("/open"), site.url("/find?a=1&b=2")]
    result = crawl(urls, {"DOWNLOADER_MIDDLEWARES": {Renders: 800}})
    assert (result.reasons, site.fetched) == (["rule"], ["/open"])


def test_a_middleware_can_log_in_before_robots_txt(web):
    site = web.site(SHUT + "Crawl-delay: 0.1")

    class LogsIn:
        @classmethod
        def from_crawler(cls, crawler):
            cls.crawler = crawler
            return cls()

        async def process_request(self, request):
            if not (site.hits or request.url.endswith("/login")):
                login = Request(site.url("/login"), meta={"dont_obey_robotstxt": True})
                await self.crawler.engine.download_async(login)

    result = crawl([site.url("/shut")], {"DOWNLOADER_MIDDLEWARES": {LogsIn: 500}})
    assert (result.reasons, site.paths) == (["rule"], ["/login", "/robots.txt"])


def test_the_apis_key_is_in_neither_log_nor_audit(web, api, tmp_path):
    api.pages["*"], audit = HANG, tmp_path / "audit.jsonl"
    settings = {"ROBOTSTXT_RFC_TIMEOUT": 0.3, "ROBOTSTXT_RFC_AUDIT_FILE": audit, **NO_HOLD}
    result = crawl([web.site().url("/")], {**through(api), **settings})
    assert result.reasons == ["unreachable"]
    assert "DownloadTimeoutError" in audit.read_text()
    assert "secret" not in audit.read_text() + "".join(result.logged("WARNING"))


def test_a_rewritten_request_keeps_its_site_in_jobdir(web, api, tmp_path):
    site = web.site(SLOW)
    settings = {**through(api, "exempt"), "JOBDIR": str(tmp_path)}
    crawl(site.urls(5), {**settings, "CLOSESPIDER_PAGECOUNT": 2})
    assert len(site.fetched) < 5
    del site.hits[:]
    crawl([], settings)
    assert site.paths[0] == "/robots.txt"
    assert min(gaps(site.hits)) >= 0.3
