"""Which refused requests are tried again, which are dropped, and which reach the spider."""

import pytest
from scrapy import Request

from scrapy_robots_rfc import RobotsForbidden, request_forbidden
from tests.backoff.sites import ONE_AT_A_TIME, Outage, first_pause, page_hits, refusal, refusing
from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, gaps, in_turn

pytestmark = pytest.mark.virtual

BUSY = refusal(status=503)


def test_an_outage_of_all_pages_loses_no_url_and_draws_few_requests(web):
    outage = Outage(5, refusal(status=503, after=0.3))
    site = web.site("", {"*": outage})
    result = crawl(site.urls(30), {"CONCURRENT_REQUESTS": 8})
    assert (sorted(result.ok), result.errors) == (sorted(site.urls(30)), [])
    assert len(outage.refused) <= 8 + 6  # those in flight, and one after each pause from 0.25 s up


def test_a_paginated_crawl_outlasts_more_refusals_than_it_has_retries(web):
    def page(hit):
        return f'<a href="/{min(int(hit.path[1:]) + 1, 9)}">.</a>'

    outage = Outage(2, BUSY, page)

    def down_from_page_4(hit):
        return outage(hit) if hit.path == "/4" or outage.refused else page(hit)

    site = web.site("", {"*": down_from_page_4})
    result = crawl([site.url("/0")], {"RETRY_TIMES": 1})
    assert result.ok == [site.url(f"/{n}") for n in range(10)]
    assert result.stats["robotstxt/backoff/free_retries"] >= 1


@pytest.mark.parametrize("pages", [300, 1000])
@pytest.mark.slow_after(1)
def test_a_host_that_stays_down_is_given_up_and_spared_its_backlog(web, pages):
    site, signalled = web.site("", {"*": BUSY}), []

    def forbidden(request, error):
        signalled.append(request.url)

    settings = {"ROBOTSTXT_RFC_HOLD": 2, "CLOSESPIDER_TIMEOUT": 40}
    # Scrapy 2.15 takes 100 ms over each drop, and the backlog must be gone within the first rest.
    settings |= {"CONCURRENT_REQUESTS": 32, "CONCURRENT_REQUESTS_PER_DOMAIN": 8}
    result = crawl(site.urls(pages), settings, signals={request_forbidden: forbidden}, errors=True)
    assert len(site.fetched) <= 100 + 16
    assert len(result.errors) == pages
    dropped = [error.reason for error in result.errors if isinstance(error, RobotsForbidden)]
    assert set(dropped) == {"backoff"}
    assert len(dropped) >= pages - len(site.fetched)
    assert len(dropped) == len(signalled) == result.stats["robotstxt/forbidden/reason/backoff"]
    assert result.stats["robotstxt/backoff/hosts_given_up"] == 1
    assert any(site.host in line for line in result.logged("WARNING"))


def test_a_host_that_was_given_up_drops_new_requests_too(web):
    site = web.site("", {"*": BUSY})

    class Spider(Recorder):
        def failed(self, failure):
            super().failed(failure)
            if len(self.failures) == 200:
                yield Request(site.url("/new"), errback=super().failed)

    result = crawl(site.urls(200), {"ROBOTSTXT_RFC_HOLD": 2}, Spider, errors=True)
    assert "/new" not in site.fetched
    assert (len(result.errors), result.errors[-1].reason) == (201, "backoff")


@pytest.mark.parametrize("place", [0, 20])
def test_a_lone_url_that_always_fails_uses_its_ordinary_retries(web, place):
    site = web.site("", {"/broken": BUSY, "*": Reply(after=0.02)})
    urls = site.urls(60)
    urls.insert(place, site.url("/broken"))
    result = crawl(urls, {"CLOSESPIDER_TIMEOUT": 20}, errors=True)
    assert len(result.ok) == 60
    assert [error.response.status for error in result.errors] == [503]
    assert 3 <= site.fetched.count("/broken") <= 4  # the first could be the start of an outage
    assert "robotstxt/backoff/max_pause" not in result.stats
    assert "robotstxt/backoff/hosts_given_up" not in result.stats


@pytest.mark.parametrize("retry_after", [301, 10**30], ids=["just", "far"])
def test_a_retry_after_above_the_maximum_drops_the_hosts_requests(web, retry_after):
    site = refusing(web, refusal(retry_after, after=0.2))
    result = crawl(site.urls(5), {"CLOSESPIDER_TIMEOUT": 15, **ONE_AT_A_TIME})
    assert len(site.fetched) == 1
    assert result.reasons == ["backoff"] * 5


def test_dropping_ends_once_that_retry_after_has_passed(web):
    site, timer = refusing(web, refusal(2)), web.site("", {"/": Reply(after=3)})
    timer.pages["/"].body = f'<a href="{site.url("/later")}">.</a>'
    result = crawl([site.url("/"), timer.url("/")], {"ROBOTSTXT_RFC_MAX_CRAWL_DELAY": 1})
    assert (site.fetched, result.reasons) == (["/", "/later"], ["backoff"])


def test_clamped_it_waits_the_maximum(web):
    site = refusing(web, refusal(1000))
    settings = {"ROBOTSTXT_RFC_MAX_CRAWL_DELAY": 2, "ROBOTSTXT_RFC_CLAMP_CRAWL_DELAY": True}
    assert (
        len(crawl(site.urls(3), {"CLOSESPIDER_TIMEOUT": 15, **settings, **ONE_AT_A_TIME}).ok) == 3
    )
    assert first_pause(site) >= 2


@pytest.mark.parametrize(
    ("settings", "meta"),
    [({}, {"dont_retry": True}), ({"RETRY_ENABLED": False}, {}), ({"RETRY_HTTP_CODES": [500]}, {})],
    ids=["dont_retry", "disabled", "other_codes"],
)
def test_what_scrapy_would_not_retry_is_only_paced(web, settings, meta):
    site = refusing(web, refusal(2, after=0.2))
    result = crawl([Request(url, meta=meta) for url in site.urls(3)], settings | ONE_AT_A_TIME)
    assert [error.response.status for error in result.errors] == [429]
    assert sorted(site.fetched) == ["/p0", "/p1", "/p2"]
    assert first_pause(site) >= 2


@pytest.fixture(
    params=[
        {"meta": {"handle_httpstatus_list": [429]}},
        {"meta": {"handle_httpstatus_all": True}},
        {"arguments": {"handle_httpstatus_list": [429]}},
        {"settings": {"HTTPERROR_ALLOWED_CODES": [429]}},
        {"settings": {"HTTPERROR_ALLOW_ALL": True}},
    ],
    ids=["meta_list", "meta_all", "attribute", "allowed_codes", "allow_all"],
)
def crawl_taking_429(request):
    """Crawl with a spider that handles 429 itself, in each way that Scrapy offers."""
    way = {"meta": {}, "arguments": {}, "settings": {}} | request.param

    def run(urls, settings):
        requests = [Request(url, meta=way["meta"]) for url in urls]
        settings = {"CLOSESPIDER_TIMEOUT": 15, **ONE_AT_A_TIME, **way["settings"], **settings}
        return crawl(requests, settings, errors=True, **way["arguments"])

    return run


def test_a_spider_that_takes_the_status_gets_it_with_no_step(web, crawl_taking_429):
    site = web.site("", {"*": refusal()})
    result = crawl_taking_429(site.urls(10), {"ROBOTSTXT_RFC_HOLD": 0})
    assert [response.status for response in result.responses] == [429] * 10
    assert len(site.fetched) == 30  # Scrapy's own retries, and no more


def test_for_such_a_spider_one_request_goes_first_after_the_pause(web):
    site = refusing(web, refusal(1), Reply(after=0.5))

    class Spider(Recorder):
        def parse(self, response):
            return [Request(url) for url in site.urls(3)] if response.status == 429 else []

    crawl([site.url("/")], {"HTTPERROR_ALLOW_ALL": True, "RETRY_ENABLED": False}, Spider)
    pause, probe, *_ = gaps(page_hits(site))
    assert pause >= 1
    assert probe >= 0.5


def test_for_such_a_spider_retry_after_holds_up_to_the_maximum(web, crawl_taking_429):
    site = web.site("", {"*": refusal(1000, after=0.1)})
    settings = {"ROBOTSTXT_RFC_MAX_CRAWL_DELAY": 1, "ROBOTSTXT_RFC_HOLD": 0, "RETRY_ENABLED": False}
    result = crawl_taking_429(site.urls(3), settings)
    assert [response.status for response in result.responses] == [429] * 3
    assert min(gaps(page_hits(site))) >= 1


def test_an_urgent_url_that_always_fails_lets_another_show_that_the_host_works(web):
    site = web.site("", {"/broken": BUSY})
    targets = [Request(site.url("/broken"), priority=10), *site.urls(30)]
    result = crawl(targets, {"ROBOTSTXT_RFC_HOLD": 10, **ONE_AT_A_TIME}, errors=True)
    assert len(result.ok) == 30
    assert [error.response.status for error in result.errors] == [503]


def test_requests_to_one_url_are_told_apart_by_their_bodies(web):
    """The first body's refusal is no evidence against the others, which meet an outage."""
    pages = in_turn(BUSY, "ok", "ok", *[BUSY] * 3, "ok")
    site = web.site("", {"*": pages})
    targets = [Request(site.url("/api"), body=f"{n}") for n in range(8)]
    assert len(crawl(targets, {"RETRY_TIMES": 1, **ONE_AT_A_TIME}).ok) == 8


def test_a_users_retry_middleware_sees_no_negative_count(web):
    seen = []

    class Counting:
        def process_response(self, request, response):
            if response.status == 503:
                seen.append(request.meta.get("retry_times", 0))
            return response

    site = refusing(web, BUSY, BUSY)
    result = crawl([site.url("/")], {"DOWNLOADER_MIDDLEWARES": {Counting: 560}, "RETRY_TIMES": 1})
    assert (seen, result.ok) == ([0, 0], [site.url("/")])


def test_httpcache_does_not_answer_a_free_retry_with_the_refusal(web, tmp_path):
    site = refusing(web, refusal(1))
    settings = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
    for _ in range(2):
        assert crawl([site.url("/")], settings).ok == [site.url("/")]
    assert site.fetched == ["/", "/"]  # the good answer was stored


@pytest.mark.parametrize(("status", "hits"), [(429, 3), (503, 2)])
def test_httpcache_still_revalidates_a_page_that_was_refused(web, tmp_path, status, hits):
    """After a 503, the policy answers with its stale page at once, as in stock Scrapy."""
    stale = Reply("kept", headers={"ETag": '"1"', "Cache-Control": "max-age=0"})
    site = web.site("", {"/": in_turn(stale, refusal(1, status), Reply("", 304))})
    settings = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
    settings["HTTPCACHE_POLICY"] = "scrapy.extensions.httpcache.RFC2616Policy"
    for _ in range(2):
        assert [one.text for one in crawl([site.url("/")], settings).responses] == ["kept"]
    assert site.fetched == ["/"] * hits
