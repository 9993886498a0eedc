"""ROBOTSTXT_RFC_PURPOSE in real crawls."""

import gzip
import threading

import pytest
from scrapy import Request
from scrapy.http import HtmlResponse

from scrapy_robots_rfc import request_forbidden
from scrapy_robots_rfc._optouts import rsl
from scrapy_robots_rfc._optouts.hours import VisitingHours
from scrapy_robots_rfc._rfc.purposes import Usage
from scrapy_robots_rfc._usage import responses
from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.pairs import STOCK
from tests.harness.web import Reply, in_turn, redirect, rules
from tests.opt_outs.crawling import (
    NOFOLLOW,
    TDMREP,
    TRAIN,
    ours,
    page,
    pages_of,
    reserving,
    site_with,
)
from tests.opt_outs.helpers import content, document, permits, prohibits

NO_NEWS = rules("Content-Usage: /news/ train-ai=n")
NOAI = page(robots="noai")
REPORT = {"ROBOTSTXT_RFC_MODE": "report"}


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE])
def test_a_no_in_robots_txt_drops_the_request_like_any_other(web, queue):
    site, heard = site_with(web, NO_NEWS), []

    def forbidden(request, error):
        heard.append((request.url, error.reason))

    urls = [site.url("/news/1"), site.url("/about")]
    result = crawl(urls, TRAIN | queue, signals={request_forbidden: forbidden})
    assert site.fetched == [TDMREP, "/about"]
    [error] = result.errors
    rule = "Content-Usage: /news/ train-ai=n"
    assert (error.reason, error.rule, error.line, error.agent) == ("purpose", rule, 2, "AcmeBot")
    assert heard == [(urls[0], "purpose")]
    stats = ours(result)
    assert (stats["allowed"], stats["forbidden"], stats["forbidden/reason/purpose"]) == (1, 1, 1)
    assert f"1 {site.host}: {rule} (line 2), such as {urls[0]}" in "".join(result.logged("INFO"))


@pytest.mark.parametrize(
    ("purpose", "fetched"),
    [("search", ["/news/1"]), (["search", "ai-train"], []), (" Search, AI-Train", [])],
)
def test_any_purpose_that_is_refused_drops_the_request(web, purpose, fetched):
    site = site_with(web, NO_NEWS)
    crawl([site.url("/news/1")], {"ROBOTSTXT_RFC_PURPOSE": purpose}, errors=not fetched)
    assert site.fetched == fetched


@pytest.mark.parametrize(
    ("reply", "rule"),
    [
        (NOAI, '<meta name="robots" content="noai">'),
        (page(Content_Signal="ai-train=no"), "Content-Signal: ai-train=no"),
        (page(TDM_Reservation="1"), "Tdm-Reservation: 1"),
        (page(X_Robots_Tag="acmebot: noai"), "X-Robots-Tag: acmebot: noai"),
        (
            Reply(gzip.compress(NOAI.body.encode()), headers={"Content-Encoding": "gzip"}),
            '<meta name="robots" content="noai">',
        ),
    ],
)
def test_a_response_that_says_no_goes_to_the_errback(web, reply, rule):
    site = site_with(web, "", {"/no": reply, "/other": page(X_Robots_Tag="otherbot: noai")})
    result = crawl([site.url("/no"), site.url("/other")], TRAIN)
    assert result.ok == [site.url("/other")]
    assert [(error.reason, error.rule, error.line) for error in result.errors] == [
        ("purpose", rule, None)
    ]
    assert (ours(result)["allowed"], ours(result)["forbidden/reason/purpose"]) == (1, 1)
    assert f"{rule}, such as" in "".join(result.logged("INFO"))


def test_the_target_of_a_redirect_is_checked_before_and_after_it_is_sent(web):
    other = site_with(web, NO_NEWS, {"/noai": NOAI, TDMREP: reserving("/data")})
    paths = ["/news/1", "/data", "/noai", "/open"]
    site = site_with(web, "", {path: redirect(other.url(path)) for path in paths})
    result = crawl(list(map(site.url, paths)), TRAIN)
    assert pages_of(other) == ["/noai", "/open"]
    assert (result.ok, result.reasons) == ([other.url("/open")], ["purpose"] * 3)


def test_a_refused_file_reaches_no_media_store(web, tmp_path):
    def image(body, **headers):
        return Reply(body, headers={"Content-Type": "image/png", **headers})

    pages = {
        "/": '<img src="/open.png"><img src="/tagged.png"><img src="/news/1.png">',
        "/open.png": image("open"),
        "/tagged.png": image("tagged", **{"X-Robots-Tag": "noimageai"}),
    }
    site = site_with(web, NO_NEWS, pages)
    media = {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}}
    # Older versions of Scrapy log each file that is not stored as an error.
    result = crawl([site.url("/")], TRAIN | media | {"FILES_STORE": str(tmp_path)}, errors=True)
    assert result.logged("ERROR") == []
    assert [file.read_text() for file in tmp_path.rglob("*.png")] == ["open"]
    assert pages_of(site) == ["/", "/open.png", "/tagged.png"]
    assert ours(result)["forbidden/reason/purpose"] == 2


@pytest.mark.parametrize("offline", [False, True])
def test_cached_responses_are_checked_too(web, tmp_path, offline):
    site = site_with(web, NO_NEWS, {"/noai": NOAI, TDMREP: reserving("/data")})
    urls = list(map(site.url, ["/news/1", "/data", "/noai", "/open"]))
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
    assert len(crawl(urls, cache).ok) == 4
    crawl(urls[-1:], cache | TRAIN)  # which puts tdmrep.json in the cache
    site.hits.clear()
    result = crawl(urls, cache | TRAIN | {"HTTPCACHE_IGNORE_MISSING": offline})
    assert (result.ok, result.reasons) == (urls[-1:], ["purpose"] * 3)
    assert site.paths == ([] if offline else ["/robots.txt", TDMREP])


def test_a_replay_without_tdmrep_json_stays_offline_until_a_request_must_leave(web, tmp_path):
    site = site_with(web, "", {TDMREP: reserving("/live")})
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
    crawl([site.url("/a")], cache)
    site.hits.clear()
    replay = cache | TRAIN | {"HTTPCACHE_IGNORE_MISSING": True}
    assert (crawl([site.url("/a")], replay).ok, site.paths) == ([site.url("/a")], [])
    live = Request(site.url("/live"), meta={"dont_cache": True})
    assert crawl([live], replay, errors=True).reasons == ["purpose"]
    assert site.paths == ["/robots.txt", TDMREP]


def test_report_mode_counts_each_refused_request_once_and_drops_none(web):
    site = site_with(web, NO_NEWS, {"/noai": NOAI, "/news/1": NOAI, TDMREP: reserving("/data")})
    result = crawl(list(map(site.url, ["/news/1", "/data", "/noai", "/open"])), TRAIN | REPORT)
    stats = ours(result)
    assert (len(result.ok), result.errors) == (4, [])
    assert (stats["allowed"], stats["would_forbid/reason/purpose"]) == (1, 3)


def test_exempt_requests_are_not_checked(web):
    own, site = (site_with(web, NO_NEWS, {"*": NOAI}) for _ in range(2))
    opted_out = Request(site.url("/news/1"), meta={"dont_obey_robotstxt": True})
    settings = TRAIN | {"ROBOTSTXT_RFC_EXEMPT_HOSTS": [own.host]}
    assert len(crawl([own.url("/news/1"), opted_out], settings).ok) == 2
    assert own.paths == site.paths == ["/news/1"]


@pytest.mark.parametrize("for_project", [True, False])
def test_a_host_can_have_its_own_purpose(web, for_project):
    checked, free = (site_with(web, NO_NEWS, {"/noai": NOAI}) for _ in range(2))
    hosts = {free.host: {"purpose": []}} if for_project else {checked.host: {"purpose": "ai-train"}}
    settings = {"ROBOTSTXT_RFC_HOSTS": hosts, **(TRAIN if for_project else {})}
    result = crawl(
        [s.url(path) for s in (checked, free) for path in ("/news/1", "/noai")], settings
    )
    assert sorted(result.ok) == [free.url("/news/1"), free.url("/noai")]
    assert TDMREP not in free.paths


def test_leave_to_skip_the_rules_is_no_leave_to_skip_the_purpose(web):
    site = site_with(web, NO_NEWS + "Disallow: /\n")
    settings = TRAIN | {"ROBOTSTXT_RFC_OBEY_RULES": False}
    result = crawl([site.url("/news/1"), site.url("/a")], settings)
    assert (pages_of(site), result.reasons) == (["/a"], ["purpose"])


def test_a_spider_may_still_ask_for_robots_txt(web):
    robots = Reply(rules("Content-Signal: ai-train=no"), headers={"Content-Signal": "ai-train=no"})
    site = site_with(web, robots)
    assert crawl([site.url("/robots.txt")], TRAIN).ok == [site.url("/robots.txt")]


@pytest.mark.virtual
def test_a_request_that_outwaits_its_copy_is_checked_by_the_new_one(web):
    before = rules("Crawl-delay: 0.4")
    site = site_with(web, in_turn(before, before + "Content-Signal: search=no\n"))
    settings = {"ROBOTSTXT_RFC_PURPOSE": "search", "ROBOTSTXT_RFC_CACHE_TTL": 0.6}
    result = crawl(site.urls(3), settings)
    assert len(site.fetched) == 1
    assert result.reasons == ["purpose"] * 2
    assert ours(result)["allowed"] == 1


def test_a_large_page_is_read_off_the_reactor(web, monkeypatch):
    threads = []

    def noting(read):
        def noted(*arguments):
            threads.append(threading.current_thread())
            return read(*arguments)

        return noted

    for name in ("_tags_in", "_select"):
        monkeypatch.setattr(responses, name, noting(getattr(responses, name)))
    filler = "<p>" + "x" * 300_000
    pages = {
        f"/{word}": f'<a href="/from-{word}">.</a>{filler}<meta name=robots content={word}>'
        for word in ("noai", "nofollow", "all")
    }
    site = site_with(web, "", pages | {"*": Reply("", headers={"Content-Type": "text/plain"})})
    urls = [site.url(path) for path in pages]
    stock = crawl(urls, STOCK)
    ours = crawl(urls, TRAIN | NOFOLLOW)
    assert len(stock.ok) == 6
    assert sorted(ours.ok) == [site.url(path) for path in ("/all", "/from-all", "/nofollow")]
    assert threads
    assert threading.main_thread() not in threads


def test_a_large_licence_that_a_middleware_fetches_is_read_off_the_reactor(web, monkeypatch):
    def noting(body):
        if threading.current_thread() is threading.main_thread():
            on_the_reactor.append(len(body))
        return root_in(body)

    class Fetches:
        def process_request(self, request):
            asked.append(request.url)
            return HtmlResponse(request.url, body=large) if ".xml" in request.url else None

    others = (content(permits("all"), url=f"/other{n}") for n in range(2000))
    large = document(*others, content(prohibits("ai-train"), url="/p1")).encode()
    asked, on_the_reactor, root_in = [], [], rsl.root_in
    monkeypatch.setattr(rsl, "root_in", noting)
    site = site_with(web, "License: /l.xml")
    result = crawl(site.urls(3), TRAIN | {"DOWNLOADER_MIDDLEWARES": {Fetches: 500}})
    assert (sorted(result.ok), asked.count(site.url("/l.xml"))) == (site.urls(3)[::2], 1)
    assert max(on_the_reactor) <= 64 * 1024 < len(large)


def test_a_large_file_is_read_once_and_off_the_reactor(web, monkeypatch):
    threads = []

    def noting(read):
        def noted(self, *lines):
            threads.append(threading.current_thread())
            read(self, *lines)

        return noted

    for reader in (Usage, VisitingHours):
        monkeypatch.setattr(reader, "__init__", noting(reader.__init__))
    site = site_with(web, rules(*(f"Content-Signal: /p{n}$ ai-train=no" for n in range(3, 3000))))
    settings = TRAIN | STOCK_QUEUE | {"ROBOTSTXT_RFC_OBEY_VISIT_TIME": True}
    assert crawl(site.urls(8), settings).reasons == ["purpose"] * 5
    assert len(threads) == 2
    assert threading.main_thread() not in threads
