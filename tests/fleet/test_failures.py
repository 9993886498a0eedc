"""Pages and sites that fail, where several workers or jobs each see a part of that."""

import asyncio
import time

import pytest
from scrapy import Request, signals

from scrapy_robots_rfc import request_forbidden
from tests.harness import clock
from tests.harness.crawling import crawl
from tests.harness.jobs import left_over
from tests.harness.web import Reply, in_turn, rules

pytestmark = pytest.mark.virtual

OK = Reply(after=0.1)
THROUGH_AN_API = [
    {"zyte_api": {"httpRequestMethod": "POST"}},
    {"zyte_api_automap": {"httpRequestMethod": "put"}},
    {"splash": {"args": {"http_method": "POST"}}},
    {"impersonate_args": {"method": "POST"}},
    {"impersonate_curl_options": {"postfields": b"n=1"}},
]


class LeavesRetriesToOthers:
    """An extension that keeps a worker from taking the retry that it has just stored."""

    def __init__(self, crawler):
        self._crawler = crawler
        crawler.signals.connect(self._scheduled, signals.request_scheduled)

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def _scheduled(self, request):
        if request.meta.get("retry_times"):
            self._crawler.engine.pause()
            asyncio.get_running_loop().call_later(3, self._crawler.engine.unpause)


BY_TURNS = {"EXTENSIONS": {LeavesRetriesToOthers: 0}}


def test_workers_that_start_together_with_the_same_urls_all_stay(web, server, run_workers):
    began, closed = time.monotonic(), []

    class NotesItsClose:
        @classmethod
        def from_crawler(cls, crawler):
            crawler.signals.connect((extension := cls()).note, signals.spider_closed)
            return extension

        def note(self):
            closed.append(time.monotonic() - began)

    urls = web.site(rules("Crawl-delay: 1")).urls(3)
    run_workers(3, urls, server, EXTENSIONS={NotesItsClose: 0})
    assert [seconds > 2 for seconds in closed] == [True] * 3


def test_a_broken_page_gets_scrapy_s_tries_however_many_workers_there_are(web, server, run_workers):
    site = web.site(rules("Crawl-delay: 1"), {"/p7": Reply(status=500, after=0.1), "*": OK})
    results = run_workers(4, site.urls(8), server, **BY_TURNS)
    assert sum(len(result.ok) for result in results) == 7
    assert len({hit.crawler for hit in site.hits if hit.path == "/p7"}) > 1
    assert site.fetched.count("/p7") == 3


def test_workers_learn_from_each_other_s_retries_that_a_site_is_flaky(web, server, run_workers):
    bad = Reply(status=500, after=0.1)
    pages = {f"/p{n}": in_turn(bad, OK) for n in range(0, 16, 2)}
    site = web.site(rules("Crawl-delay: 1"), {"*": OK, "/last": in_turn(*[bad] * 4, OK), **pages})
    targets = [*site.urls(16), Request(site.url("/last"), priority=-99)]
    assert sum(len(result.ok) for result in run_workers(2, targets, server, **BY_TURNS)) == 17


def test_jobs_do_not_try_a_hanging_site_one_after_another(web, run_workers):
    def seconds_for(jobs):
        site, began = web.site(Reply(after=9999)), time.monotonic()
        results = run_workers(jobs, [site.url("/")])
        assert [result.reasons for result in results] == [["unreachable"]] * jobs
        return time.monotonic() - began

    assert seconds_for(3) <= seconds_for(1) + 35  # one time-out of 30 s


def test_a_worker_finds_the_one_good_page_behind_many_broken_ones(web, server, run_workers):
    site = web.site("", {"*": Reply("", 503), "/p199": OK})
    settings = {"ROBOTSTXT_RFC_HOLD": 2, "RETRY_ENABLED": False}
    [result] = run_workers(1, site.urls(200), server, **settings)
    assert result.ok == [site.url("/p199")]
    assert left_over(server) == []


def test_a_dead_host_gets_only_samples_of_a_job_s_backlog(web, server, run_workers):
    site = web.site("", {"*": Reply("", 503)})
    [result] = run_workers(1, site.urls(250), server, ROBOTSTXT_RFC_HOLD=2)
    assert len(site.fetched) <= 150
    assert len(result.errors) == 250
    assert left_over(server) == []


class DropsSlowly:
    """On a real clock, dropping a large backlog takes time, in which other workers ask for it."""

    @classmethod
    def from_crawler(cls, crawler):
        crawler.signals.connect(cls._take_time, request_forbidden)
        return cls()

    @staticmethod
    def _take_time():
        clock.current.now += 0.02


def test_workers_do_not_each_wait_out_a_dead_host_s_hold(web, server, run_workers):
    url, began = web.dead_url(), time.monotonic()
    settings = {"EXTENSIONS": {DropsSlowly: 0}, "ROBOTSTXT_RFC_HOLD": 40, "CONCURRENT_REQUESTS": 4}
    results = run_workers(4, [f"{url}{n}" for n in range(200)], server, apart=0.3, **settings)
    assert [reason for result in results for reason in result.reasons] == ["unreachable"] * 200
    assert 40 < time.monotonic() - began < 2 * 40 + 10
    assert left_over(server) == []


@pytest.mark.parametrize("has_proxy", [False, True])
@pytest.mark.parametrize(("path", "status"), [("/robots.txt", 502), ("*", 504)])
def test_a_gateway_error_through_a_proxy_holds_no_other_job(
    web, run_workers, path, status, has_proxy
):
    site = web.site("", {path: Reply(status=status)})
    meta = {"proxy": site.url()} if has_proxy else {}
    sick = [Request(url, meta=meta) for url in site.urls(20)]
    run_workers(1, sick, CLOSESPIDER_TIMEOUT=40)
    site.pages[path], began = "", time.monotonic()
    assert len(run_workers(1, [site.url("/")])[0].ok) == 1
    assert (time.monotonic() - began < 1.5) is has_proxy


@pytest.mark.parametrize("meta", THROUGH_AN_API, ids=lambda meta: next(iter(meta)))
def test_a_post_that_only_the_meta_shows_gets_no_extra_try_and_is_no_canary(web, meta):
    site = web.site("", {"/done": OK, "*": Reply(status=503)})
    posts = [Request(site.url(path), meta=meta) for path in ("/done", "/order")]
    crawl([*posts, site.url("/broken")], {"CONCURRENT_REQUESTS": 1}, errors=True)
    assert (site.fetched.count("/done"), site.fetched.count("/order")) == (1, 3)


@pytest.mark.parametrize(
    ("setting", "meta", "is_a_post"),
    [
        ("DEFAULT", {"zyte_api": {}}, True),
        ("AUTOMAP", {"zyte_api_automap": True}, True),
        ("AUTOMAP", {}, True),  # in transparent mode
        ("PROVIDER", {}, True),
        ("DEFAULT", {}, False),
        ("DEFAULT", {"zyte_api": {}, "zyte_api_default_params": False}, False),
        ("AUTOMAP", {"zyte_api_automap": {"httpRequestMethod": None}}, False),
        ("AUTOMAP", {"zyte_api_automap": False}, False),
    ],
)
def test_a_post_that_only_the_settings_show_is_not_repeated_either(web, setting, meta, is_a_post):
    site = web.site("", {"/done": OK, "*": Reply(status=503)})
    settings = {
        f"ZYTE_API_{setting}_PARAMS": {"httpRequestMethod": "POST"},
        "ZYTE_API_TRANSPARENT_MODE": True,
    }
    posts = [Request(site.url(path), meta=meta) for path in ("/done", "/order", "/other")]
    crawl(posts, {"CONCURRENT_REQUESTS": 1, **settings}, errors=True)
    assert ((site.fetched.count("/done"), site.fetched.count("/order")) == (1, 3)) == is_a_post
