"""A project's own downloader middlewares cannot spoil robots.txt."""

import asyncio
import base64
import functools
import subprocess
import textwrap
import time
import urllib.request

import pytest
import requests
from scrapy import Request
from scrapy.core.downloader import middleware as scrapy_chain
from scrapy.downloadermiddlewares.offsite import OffsiteMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse, JsonRequest
from scrapy.http.request import NO_CALLBACK
from twisted.internet import defer, task

from scrapy_robots_rfc._stacks.fetchers import may_fetch_pages
from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.web import HANG, Reply, in_turn, rules

pytestmark = pytest.mark.virtual

SHUT = rules("Disallow: /shut")
TOKEN = "t0ps3cret"
PAGES = ["/p0", "/p1", "/p2"]


class Middleware:
    @classmethod
    def from_crawler(cls, crawler):
        middleware = cls()
        middleware.crawler = crawler
        return middleware


def run(site, middleware, settings=None, meta=None, position=543):
    settings = {"DOWNLOADER_MIDDLEWARES": {middleware: position}, **(settings or {})}
    return crawl([Request(site.url(path), meta=meta) for path in (*PAGES, "/shut")], settings)


def pages_of(site):
    return sorted(path for path in site.fetched if path != "/token")


class NeedsToken(Middleware):
    """Each subclass gets a token from `url` in its own way, before it lets anything else pass."""

    url = None

    def __init__(self):
        self.token, self.aside, self.has_asked = None, [], False

    def passes(self, request):
        if self.token:
            request.headers["Authorization"] = self.token
        return self.token or request.url == self.url

    def got(self, response):
        self.token = response.text
        for request in self.aside:
            self.crawler.engine.crawl(request.replace(dont_filter=True))


class Replaces(NeedsToken):
    def process_request(self, request):
        if self.passes(request):
            return None
        self.aside.append(request)
        if self.has_asked:
            raise IgnoreRequest
        self.has_asked = True
        return Request(self.url, self.got, dont_filter=True)


class ReplacesAndResumes(NeedsToken):
    def process_request(self, request):
        if self.passes(request):
            return None
        return Request(self.url, meta={"then": request}, dont_filter=True)

    def process_response(self, request, response):
        if "then" not in request.meta:
            return response
        self.token = response.text
        return request.meta["then"].replace(dont_filter=True)


class CopiesMeta(ReplacesAndResumes):
    def process_request(self, request):
        if self.passes(request):
            return None
        meta = {**request.meta, "then": request}
        return request.replace(url=self.url, meta=meta, dont_filter=True)


class Schedules(NeedsToken):
    def process_request(self, request):
        if not self.passes(request):
            self.aside.append(request)
            if not self.has_asked:
                self.has_asked = True
                self.crawler.engine.crawl(Request(self.url, self.got))
            raise IgnoreRequest


class Spins(NeedsToken):
    async def process_request(self, request):
        if self.passes(request):
            return None
        if not self.has_asked:
            self.has_asked = True
            self.crawler.engine.crawl(Request(self.url, self.got, priority=1))
        await asyncio.sleep(0.01)
        return request.replace(dont_filter=True)


class Awaits(NeedsToken):
    login = None

    async def log_in(self):
        self.got(await self.crawler.engine.download_async(Request(self.url, NO_CALLBACK)))

    async def process_request(self, request):
        if not self.passes(request):
            self.login = self.login or asyncio.ensure_future(self.log_in())
            await self.login
            self.passes(request)


WAYS = [Replaces, ReplacesAndResumes, CopiesMeta, Schedules, Spins, Awaits]


def with_token(web, way, where):
    def answer(hit):
        if hit.path == "/token":
            return TOKEN
        if hit.headers["Authorization"] != TOKEN:
            return Reply("", 401)
        return SHUT if hit.path == "/robots.txt" else "ok"

    site = web.site(answer, {"*": answer})
    issuer = site if where == "same site" else web.site("", {"/token": TOKEN})
    url = issuer.url("/token")

    class ForOneSite(way):
        def passes(self, request):
            return site.host not in request.url or super().passes(request)

    ForOneSite.url = url
    return site, ForOneSite


@pytest.mark.parametrize("where", ["same site", "elsewhere"])
@pytest.mark.parametrize("way", WAYS)
def test_a_token_is_not_taken_for_the_rules_and_costs_no_page(web, tmp_path, way, where):
    site, middleware = with_token(web, way, where)
    log, state = tmp_path / "log", tmp_path / "state"
    settings = {"ROBOTSTXT_RFC_AUDIT_FILE": log, "ROBOTSTXT_RFC_STATE_FILE": state}
    began = time.monotonic()
    run(site, middleware, settings)
    assert pages_of(site) == PAGES
    assert time.monotonic() - began < 10
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert TOKEN.encode() not in stored
    assert base64.b64encode(TOKEN.encode()) not in stored


@pytest.mark.parametrize(
    "settings", [{"ROBOTSTXT_RFC_MODE": "report"}, STOCK_QUEUE], ids=["report", "stock queue"]
)
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow_after(4)
def test_nothing_hangs_in_report_mode_or_with_another_queue(web, way, settings):
    site, middleware = with_token(web, way, "same site")
    began = time.monotonic()
    run(site, middleware, settings)
    assert set(PAGES) <= set(site.fetched)
    assert time.monotonic() - began < 10


def test_a_middleware_that_holds_all_but_the_spiders_own_login(web):
    site = web.site(SHUT)

    class Holds:
        def __init__(self):
            self.done = asyncio.get_running_loop().create_future()

        async def process_request(self, request):
            if not request.url.endswith("/token"):
                await self.done

        def process_response(self, request, response):
            if request.url.endswith("/token"):
                self.done.set_result(None)
            return response

    urls = [site.url(path) for path in ("/token", *PAGES, "/shut")]
    began = time.monotonic()
    result = crawl(urls, {"DOWNLOADER_MIDDLEWARES": {Holds: 543}})
    assert (pages_of(site), result.reasons) == (PAGES, ["rule"])
    assert 30 <= time.monotonic() - began < 40


def test_a_key_in_meta_is_given_when_it_is_needed(web):
    proxy = web.site(SHUT)

    class NeedsKey:
        def process_request(self, request):
            request.meta["proxy"] = request.meta["exit"]

    site = web.site()
    result = run(site, NeedsKey, meta={"exit": proxy.url()})
    assert (len(result.ok), result.reasons, site.hits) == (3, ["rule"], [])
    assert result.logged("WARNING") == []


@pytest.mark.parametrize("position", [50, 543, 950])
@pytest.mark.parametrize("error", [IgnoreRequest, ValueError])
def test_without_a_middleware_robots_txt_keeps_the_proxy_that_it_sets(web, error, position):
    proxy, wrong, site = web.site(SHUT), web.site(), web.site()

    class Earlier:
        def process_request(self, request):
            request.meta["proxy"] = wrong.url()

    class OnlyPages:
        def process_request(self, request):
            if request.url.endswith(".txt"):
                raise error
            request.meta["proxy"] = proxy.url()

    result = run(site, None, {"DOWNLOADER_MIDDLEWARES": {Earlier: 40, OnlyPages: position}})
    assert (len(result.ok), result.reasons, site.hits, wrong.hits) == (3, ["rule"], [], [])
    assert len(proxy.hits) == 4


@pytest.mark.parametrize("position", [50, 543])
def test_where_the_pages_route_is_unknown_robots_txt_stays_at_home(web, position):
    api, site = web.site(), web.site()

    class RelaysOnlyPages:
        def process_request(self, request):
            if request.url.endswith(".txt"):
                raise IgnoreRequest
            return (
                None if api.host in request.url else request.replace(url=api.url(f"/{request.url}"))
            )

    result = run(site, RelaysOnlyPages, {"ROBOTSTXT_RFC_HOLD": 0}, position=position)
    assert (result.reasons, site.hits, api.hits) == (["unreachable"] * 4, [], [])


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_middleware_that_fails_to_fetch_the_file_is_not_left_out(web, is_wrapped):
    site, fetched = web.site(), []

    class Fetches:
        def process_request(self, request):
            fetched.append(request.url)
            if is_wrapped:
                raise IgnoreRequest from ConnectionError()
            raise ConnectionError

    result = run(site, Fetches, {"ROBOTSTXT_RFC_HOLD": 0})
    assert (result.reasons, site.hits) == (["unreachable"] * 4, [])
    assert set(fetched) == {site.url("/robots.txt")}


@pytest.mark.parametrize("how", ["rejects", "holds", "hides its response"])
def test_a_middleware_that_fetches_pages_itself_is_shown_none(web, how):
    site, fetched = web.site(), []

    class Browser:
        def load(self, url):
            fetched.append(url)
            return HtmlResponse(url)

    class FetchesOnlyPages:
        browser = None

        def __init__(self):
            if how != "hides its response":
                self.browser = Browser()

        async def process_request(self, request):
            if request.url.endswith(".txt"):
                await asyncio.sleep(100 if how == "holds" else 0)
                raise IgnoreRequest
            return (self.browser or Browser()).load(request.url)

    result = run(site, FetchesOnlyPages, {"ROBOTSTXT_RFC_HOLD": 10})
    assert (result.reasons, site.hits) == (["unreachable"] * 4, [])
    assert fetched == []
    assert "Have that middleware pass" in result.logged("ERROR")[0]


def test_a_fetcher_before_the_rejecting_middleware_is_shown_no_page_and_its_proxy_is_kept(web):
    proxy, site, fetched = web.site(rules("Disallow: /p", "Allow: /p1")), web.site(), []

    class FetchesOnlyPages:
        def process_request(self, request):
            request.meta["proxy"] = proxy.url()
            if request.url.endswith(".txt"):
                return None
            fetched.append(request.url)
            return HtmlResponse(request.url)

    run(site, None, {"DOWNLOADER_MIDDLEWARES": {FetchesOnlyPages: 500, RejectsFiles: 543}})
    assert sorted(fetched) == [site.url("/p1"), site.url("/shut")]
    assert (proxy.paths, site.hits) == ([site.url("/robots.txt")], [])


class DropsSeen:
    """It gives a proxy only to what it has not seen."""

    proxy = None

    def __init__(self):
        self.seen = set()

    def process_request(self, request):
        if request.url in self.seen:
            raise IgnoreRequest("seen")
        self.seen.add(request.url)
        request.meta["proxy"] = self.proxy
        request.headers["X-Route"] = "ours"


class DropsSeenAndFiles(DropsSeen):
    def process_request(self, request):
        if request.url.endswith(".txt"):
            raise IgnoreRequest
        return super().process_request(request)


@pytest.mark.parametrize("position", [50, 543])
@pytest.mark.parametrize("way", [DropsSeen, DropsSeenAndFiles])
@pytest.mark.parametrize("is_beside_a_rejecter", [False, True])
def test_a_middleware_that_drops_seen_urls_loses_no_page(web, way, position, is_beside_a_rejecter):
    """robots.txt fails twice, so our request for it comes to be one of those URLs."""
    proxy, site = web.site(in_turn(Reply("", 503), Reply("", 503), SHUT)), web.site()
    middlewares = {type("Step", (way,), {"proxy": proxy.url()}): position}
    middlewares |= {RejectsFiles: 600} if is_beside_a_rejecter else {}
    urls = [Request(site.url(path), dont_filter=True) for path in (*PAGES, "/shut")]
    result = crawl([*urls, urls[0].copy()], {"DOWNLOADER_MIDDLEWARES": middlewares})
    pages = [hit for hit in proxy.hits if not hit.path.endswith(".txt")]
    assert sorted(hit.path for hit in pages) == [site.url(path) for path in PAGES]
    assert {hit.headers["X-Route"] for hit in pages} == {"ours"}
    assert sorted(getattr(error, "reason", str(error)) for error in result.errors) == [
        "rule",
        "seen",
    ]
    assert site.hits == []


@pytest.mark.parametrize("position", [50, 543])
def test_a_middleware_that_drops_seen_urls_loses_no_page_to_a_refresh(web, position):
    site = web.site(SHUT + "Crawl-delay: 10\n")
    middlewares = {DropsSeen: position}
    result = crawl(
        site.urls(12),
        {"DOWNLOADER_MIDDLEWARES": middlewares, "ROBOTSTXT_RFC_CACHE_TTL": 35, **STOCK_QUEUE},
    )
    assert (len(result.ok), result.errors) == (12, [])


class FivePages:
    """It rejects all but pages, and those after the fifth."""

    count = 0

    def process_request(self, request):
        if request.url.endswith(".txt") or self.count == 5:
            raise IgnoreRequest
        self.count += 1


@pytest.mark.parametrize("position", [50, 543])
@pytest.mark.parametrize("failures", [0, 3])
def test_a_quota_does_not_count_the_copy_of_a_page(web, position, failures):
    stock, site = web.site(), web.site(in_turn(*[Reply("", 503)] * failures, SHUT))
    settings = {"DOWNLOADER_MIDDLEWARES": {FivePages: position}}
    crawl(stock.urls(8), {"ADDONS": {}, "ROBOTSTXT_OBEY": True, **settings})
    crawl(site.urls(8), settings)
    assert len(site.fetched) == len(stock.fetched) == 5


def test_a_quota_that_also_takes_responses_counts_one_copy_however_long_the_outage(web):
    class Timed(FivePages):
        def process_request(self, request):
            super().process_request(request)
            begun.add(request)

        def process_response(self, request, response):
            if not request.url.endswith(".txt"):
                begun.remove(request)
            return response

    site, begun = web.site(in_turn(*[Reply("", 503)] * 3, SHUT)), set()
    result = crawl(site.urls(8), {"DOWNLOADER_MIDDLEWARES": {Timed: 543}})
    assert len(result.ok) == 4


@pytest.mark.parametrize("change", ["cookies", "a header", "no header", "a rewrite"])
def test_a_middleware_that_has_changed_the_copy_gets_the_page_too(web, change):
    class Changes:
        def process_request(self, request):
            if request.url.endswith(".txt"):
                raise IgnoreRequest
            if change == "cookies":
                request.cookies = {"key": "1"}
            elif change == "a header":
                request.headers["Cookie"] = "key=1"
                request.meta["dont_merge_cookies"] = True
            elif change == "no header":
                del request.headers["Accept"]
            elif not request.cookies:
                return request.replace(cookies={"key": "1"}, dont_filter=True)
            return None

    site = web.site(SHUT)
    run(site, Changes)
    sent = [hit.headers for hit in site.hits if hit.path in PAGES]
    expected = (None, False) if change == "no header" else ("key=1", True)
    assert [(headers.get("Cookie"), "Accept" in headers) for headers in sent] == [expected] * 3


def test_each_attempt_at_the_file_gets_a_new_proxy_from_a_rejecter(web):
    good = web.site(SHUT)
    proxies = iter([web.site(Reply("", 503)).url()])

    class Rotates:
        def process_request(self, request):
            if request.url.endswith(".txt"):
                raise IgnoreRequest
            request.meta["proxy"] = next(proxies, good.url())

    result = crawl([web.site().url("/")], {"DOWNLOADER_MIDDLEWARES": {Rotates: 543}})
    assert (len(result.ok), len(good.hits)) == (1, 2)


def test_a_rejecter_before_ours_is_not_read_and_is_shown_each_page_once(web):
    proxy, site, shown = web.site(SHUT), web.site(), []

    def route(request):
        shown.append(request.url)
        if request.url.endswith(".txt"):
            raise IgnoreRequest
        request.meta["proxy"] = proxy.url()

    class Unreadable:
        def process_request(self, request):
            return functools.partial(route, request)()

    result = run(site, Unreadable, position=50)
    assert (len(result.ok), result.reasons, site.hits) == (3, ["rule"], [])
    assert sum(not url.endswith(".txt") for url in shown) == 4


def logged(step):
    @functools.wraps(step)
    def wrapper(*arguments, **named):
        return step(*arguments, **named)

    return wrapper


class Base(OffsiteMiddleware):
    client = cached = None
    opener = urllib.request.OpenerDirector()

    def __init__(self):
        self.later = self.same
        self.rules = [self.same, self.anew]
        self.savers = [self.same, self.save]
        self.unfilled = []

    def same(self, value):
        return value

    @staticmethod
    def anew(request):
        return JsonRequest(request.url)

    @property
    def browser(self):
        raise AssertionError("reading the code must start no browser")

    def save(self, url):
        self.opener.open(url)

    @defer.inlineCallbacks
    def inline(self, value):
        yield self.client
        return value

    @defer.inlineCallbacks
    def inline_in_the_old_way(self, value):
        yield self.client
        defer.returnValue(value)

    @defer.inlineCallbacks
    def inline_save(self, url):
        yield self.save(url)


HARMLESS = [
    "self.client.count(request.url)",
    "if 'x' in request.url:\n  raise IgnoreRequest('No HtmlResponse')\nreturn None",
    "request = request.replace(priority=1)\nreturn request if request.meta else None",
    "return self.same(request.copy()) or Request(request.url) or self.anew(request)",
    "return self.later(value=request)",
    "return super().process_request(request)",
    "return super(Step, self).same(request)",
    "self.opener.open(self.token_url)",
    "return task.deferLater(self.clock, 1) or task.deferLater(self.clock, 1, lambda: None)",
    "def inner():\n  return 1\ninner()",
    "request.headers['Referer'] = requests.utils.requote_uri(request.url)",
    "return await asyncio.sleep(1)",
    "for rule in self.rules:\n  if result := rule(request):\n    return result",
    "return self.inline(request) or defer.succeed(None)",
    "wait = defer.Deferred()\nself.clock.callLater(1, wait.callback, None)\nreturn wait",
]
DOUBTFUL = [
    "return self.client.render(request)",
    "return await self.browser.render(request)",
    "return self.cached",
    "return task.deferLater(self.clock, 1, self.client.render, request)",
    "return request.meta['page']",
    "return self.same(self.client.render(request))",
    "return self.same(*request.meta['pages'])",
    "request = self.client.render(request)\nreturn request",
    "for request in self.client.render(request):\n  return request",
    "page, _ = self.client.render(request)\nreturn page",
    "one = request\nfor _ in 'ab':\n  two = one.copy()\n  one = two.meta\nreturn two or one",
    "return await self.process_request(request)",
    "from elsewhere import render\nreturn render(request)",
    "self.save(request.url)\nraise IgnoreRequest",
    "await asyncio.to_thread(urllib.request.urlopen, request.url)",
    "subprocess.run(['wget', request.url])",
    "requests.get(requests.utils.requote_uri(request.url))",
    "return await asyncio.sleep(1, self.client.render(request))",
    "return defer.succeed(self.client.render(request))",
    "return self.inline(self.client.render(request))",
    "return self.inline_in_the_old_way(self.client.render(request))",
    "return self.inline_save(request.url)",
    "wait = defer.Deferred()\nself.clock.callLater(1, wait.callback, self.cached)\nreturn wait",
    "wait = defer.Deferred()\nself.clock.callLater(1, wait.callback, None)\n"
    "wait.addCallback(self.client.render)\nreturn wait",
    "return defer.Deferred()",
    "for rule in self.rules:\n  return rule(self.client.render(request))",
    "for rule in self.unfilled:\n  return rule(request)",
    "for rule in self.savers:\n  rule(request.url)",
]


@pytest.mark.parametrize("decorator", ["", "@logged"])
def test_only_code_that_cannot_fetch_a_page_is_shown_one(tmp_path, decorator):
    def is_doubted(body):
        head = f"class Step(Base):\n {decorator}\n async def process_request(self, request):\n"
        path = tmp_path / f"{abs(hash(body))}.py"
        path.write_text(head + textwrap.indent(body, "  "))
        names = {**globals(), "subprocess": subprocess, "task": task, "requests": requests}
        exec(compile(path.read_text(), path, "exec"), names)
        return may_fetch_pages(names["Step"]().process_request)

    assert list(filter(is_doubted, HARMLESS + DOUBTFUL)) == DOUBTFUL
    assert may_fetch_pages(eval("lambda request: None"))  # it has no source


@pytest.mark.parametrize("status", [200, 403, 404])
@pytest.mark.parametrize("position", [50, 543])
def test_a_stub_that_a_middleware_makes_up_is_not_the_rules(web, tmp_path, status, position):
    proxy, site = web.site(in_turn(Reply("", 503), SHUT)), web.site()

    class Stubs:
        def process_request(self, request):
            if request.url.endswith(".txt"):
                return HtmlResponse(request.url, status=status, body=TOKEN.encode())
            request.meta["proxy"] = proxy.url()
            return None

    log, state = tmp_path / "log", tmp_path / "state"
    settings = {"ROBOTSTXT_RFC_AUDIT_FILE": log, "ROBOTSTXT_RFC_STATE_FILE": state}
    for _ in range(2):
        result = run(site, Stubs, settings, position=position)
        assert (result.reasons, len(result.ok), site.hits) == (["rule"], 3, [])
        assert result.stats["robotstxt/allowed"] == 3
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert TOKEN.encode() not in stored
    assert base64.b64encode(TOKEN.encode()) not in stored


def test_a_missing_file_that_a_middleware_has_fetched_is_asked_for_once(web):
    site, fetched = web.site(), []

    class Fetches:
        def process_request(self, request):
            fetched.append(request.url)
            return HtmlResponse(request.url, body=b"<p>Not found")

    assert (len(run(site, Fetches).ok), len(fetched), site.hits) == (4, 5, [])


def test_a_stub_in_place_of_the_sites_error_does_not_open_the_site(web):
    class Smooths:
        def process_response(self, request, response):
            return response if response.status < 500 else HtmlResponse(request.url, body=b"Sorry")

    assert run(web.site(in_turn(Reply("", 503), SHUT)), Smooths).reasons == ["rule"]


def test_a_made_up_response_for_an_error_is_no_answer(web):
    class Hides:
        def process_exception(self, request, exception):
            return HtmlResponse(request.url, body=b"<p>Failed") if ".txt" in request.url else None

    site = web.site(HANG)
    result = run(site, Hides, {"ROBOTSTXT_RFC_HOLD": 0})
    assert (result.reasons, site.paths) == (["unreachable"] * 4, ["/robots.txt"])


def test_the_sites_rules_count_though_a_middleware_changes_the_body(web):
    class Cleans:
        def process_response(self, request, response):
            return response.replace(body=b"<html>" + b" ".join(response.body.split()))

    assert run(web.site(SHUT), Cleans).reasons == ["rule"]


@pytest.mark.parametrize("how", ["secret form", "own callback"])
@pytest.mark.parametrize(
    ("robots", "reasons"),
    [(SHUT, ["rule"]), (Reply("", 404), []), ("", []), (Reply("", 503), ["unreachable"] * 4)],
    ids=["rules", "missing", "empty", "down"],
)
def test_an_api_whose_request_does_not_look_like_ours_still_answers(web, how, robots, reasons):
    site = web.site()
    api = web.site("", {"*": lambda hit: robots if "txt" in hit.path else "ok"})

    class Relays:
        def process_request(self, request):
            if api.host in request.url:
                return None
            if how == "secret form":
                return request.replace(url=api.url(f"/{request.url[::-1]}"))
            return request.replace(url=api.url(f"/{request.url}"), callback=lambda response: None)

    result = run(site, Relays, {"ROBOTSTXT_RFC_HOLD": 0})
    assert (result.reasons, site.hits) == (reasons, [])
    assert sum("txt" not in path for path in api.fetched) == 4 - len(reasons)


def test_a_request_that_is_held_for_good_does_not_keep_the_crawl_open(web):
    class Keeps:
        async def process_request(self, request):
            if request.url.endswith(".txt"):
                await asyncio.Event().wait()

    site = web.site(SHUT)
    assert (run(site, Keeps).reasons, pages_of(site)) == (["rule"], PAGES)


class RejectsFiles:
    def process_request(self, request):
        if request.url.endswith(".txt"):
            raise ValueError("not a page")


@pytest.mark.real
def test_a_rejection_costs_no_page_under_twisteds_own_reactor(web, launch):
    site = web.site(SHUT)
    settings = {
        "TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor",
        "DOWNLOADER_MIDDLEWARES": {f"{__name__}.RejectsFiles": 543},
        "ROBOTSTXT_RFC_HOLD": 0,
    }
    launch([site.url(path) for path in (*PAGES, "/shut")], settings).finish()
    assert pages_of(site) == PAGES


@pytest.mark.parametrize("kind", ["rate limiter", "single browser"])
def test_a_middleware_that_serves_requests_one_by_one_costs_no_page(web, kind):
    class OneByOne(Middleware):
        lock = asyncio.Lock()

        async def process_request(self, request):
            async with self.lock:
                await asyncio.sleep(5)
            if kind == "rate limiter":
                return None
            hit = await web.exchange(request, self.crawler)
            return HtmlResponse(request.url, body=hit.reply.body.encode())

    sites = web.sites(30, SHUT)
    urls = [site.url(path) for site in sites for path in ("/open", "/shut")]
    began = time.monotonic()
    result = crawl(urls, {"DOWNLOADER_MIDDLEWARES": {OneByOne: 543}})
    assert [site.paths for site in sites] == [["/robots.txt", "/open"]] * 30
    assert result.logged("WARNING") == []
    assert time.monotonic() - began < 1.1 * 60 * 5  # stock Scrapy sends as many


@pytest.mark.parametrize("settings", [{}, STOCK_QUEUE], ids=["ours", "stock queue"])
def test_pages_that_a_middleware_ignores_are_not_held_and_cost_no_other(web, settings):
    class OnlyItems:
        def process_request(self, request):
            if "/item/" not in request.url:
                raise IgnoreRequest("no item")

    site, unwanted = web.site(rules("Disallow: /item/shut")), web.site()
    items = [site.url("/item/1"), site.url("/item/shut")]
    urls = [*site.urls(10, "/x"), *items, *site.urls(30, "/y"), *unwanted.urls(20)]
    began = time.monotonic()
    result = crawl(urls, {"DOWNLOADER_MIDDLEWARES": {OnlyItems: 543}, **settings})
    assert (site.paths, unwanted.paths) == (["/robots.txt", "/item/1"], [])
    assert [str(error) for error in result.errors].count("no item") == 60
    assert (result.logged("WARNING"), result.logged("ERROR")) == ([], [])
    # An older Scrapy sleeps 0.1 s after a middleware's error, and each such page brings several.
    sleeps = 60 * 0.2 if hasattr(scrapy_chain, "_defer_sleep_async") else 0
    assert time.monotonic() - began < 2 + sleeps


def test_a_stub_does_not_open_a_site_whose_pages_go_to_an_api(web):
    api, site = web.site(), web.site(SHUT)

    class RelaysOnlyPages:
        def process_request(self, request):
            if request.url.endswith(".txt"):
                return HtmlResponse(request.url)
            if api.host not in request.url:
                return request.replace(url=api.url(f"/{request.url}"))
            return None

    result = run(site, RelaysOnlyPages, {"ROBOTSTXT_RFC_HOLD": 0})
    assert (result.reasons, site.hits, api.hits) == (["unreachable"] * 4, [], [])
