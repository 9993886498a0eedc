"""The most that a failing site can make a crawl, or the workers beside it, wait and repeat."""

import time

import pytest

from scrapy_robots_rfc._backoff.blame import Backoff, Blame, Failure, FailureCount, Luck
from scrapy_robots_rfc._backoff.canaries import Folder
from tests.harness.crawling import crawl
from tests.harness.web import Reply, in_turn

pytestmark = pytest.mark.virtual

DAY = 86400


@pytest.mark.parametrize(
    ("settings", "longest"), [({}, 300), ({"ROBOTSTXT_RFC_MAX_CRAWL_DELAY": 40}, 40)]
)
def test_a_redirect_waits_no_longer_than_the_maximum_delay(web, settings, longest):
    site = web.site("", {"/a": Reply("", 302, {"Location": "/b", "Retry-After": "900"})})
    assert crawl([site.url("/a")], settings).ok == [site.url("/b")]
    asked, followed = site.hits[-2:]
    assert longest <= followed.time - asked.time < longest + 2


def test_a_pause_that_one_worker_waits_out_makes_no_other_drop_the_host(web, run_workers):
    """The steps of our own back-off grow past the longest pause that these workers would keep."""
    began = time.monotonic()
    site = web.site("", {"*": lambda hit: Reply("", 503 if hit.time < began + 70 else 200)})
    results = run_workers(2, site.urls(3), apart=20, ROBOTSTXT_RFC_MAX_CRAWL_DELAY=2)
    assert [sorted(result.ok) for result in results] == [site.urls(3)] * 2


def test_an_ordered_pause_closes_a_host_to_later_jobs_for_a_day_at_most(
    web, virtual_clock, tmp_path
):
    site = web.site("", {"*": in_turn(Reply("", 429, {"Retry-After": 5 * DAY}), "ok")})
    settings = {"ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "state")}
    crawl([site.url("/first")], settings)
    virtual_clock.now += DAY - 3600
    assert crawl([site.url("/early")], settings).reasons == ["backoff"]
    virtual_clock.now += 3660
    assert crawl([site.url("/late")], settings).ok == [site.url("/late")]


@pytest.mark.parametrize(("size", "canary"), [(999_999, "/shop/large"), (1_000_000, "/small")])
def test_a_body_of_a_megabyte_is_no_canary(web, size, canary):
    large = Reply(b"x" * size, headers={"Content-Type": "application/octet-stream"})
    site = web.site("", {"/shop/large": large, "/shop/broken": Reply("", 503)})
    site.pages["/small"] = '<a href="/shop/large">.</a><a href="/shop/late">.</a>'
    site.pages["/shop/late"] = Reply("", 302, {"Location": "/shop/broken"}, after=2)
    crawl([site.url("/small")], errors=True)
    assert {path for path in site.fetched if site.fetched.count(path) > 1} == {
        canary,
        "/shop/broken",
    }


def test_a_broken_page_on_a_flaky_host_gets_more_tries_within_the_limits(web):
    """Each other page fails eight times before it works, so bad luck would explain far more."""
    site = web.site("", {"/broken": Reply("", 503)})
    for number in range(40):
        site.pages[f"/p{number}"] = in_turn(*[Reply("", 503)] * 8, "ok")
    site.pages["/"] = "".join(f'<a href="{path}">.</a>' for path in list(site.pages)[:0:-1])
    result = crawl([site.url("/")], {"RETRY_TIMES": 8}, errors=True)
    assert len(result.ok) == 41
    assert 16 <= site.fetched.count("/broken") <= 32


@pytest.mark.parametrize(
    ("tally", "blame"),
    [
        (FailureCount(15, forgiven=0), Blame.HOST),
        (FailureCount(16, forgiven=0), Blame.PAGE),
        (FailureCount(31, forgiven=30), Blame.HOST),
        (FailureCount(32, forgiven=30), Blame.PAGE),
    ],
)
def test_a_page_gets_16_tries_at_most_or_32_with_those_that_are_forgiven(tally, blame):
    backoff = Backoff(10, (0.0, 0.0), Luck(10, failures=1000, hosts=1))
    backoff.catch_up(1.0, 7, tally)
    failure = Failure(7, Folder("http://a.test", None, "/"), 1.0, 503)
    assert backoff.blame(failure, tries=3, left=0, canary_sent=2.0) is blame
