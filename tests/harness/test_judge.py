"""The judge can fail. Stock Scrapy makes none of the four promises, so it is the culprit here."""

from math import inf

import pytest
import scrapy

from tests.harness.pairs import STOCK, play
from tests.harness.records import judge_of
from tests.harness.web import Reply, in_turn, rules

pytestmark = pytest.mark.virtual


def judged(robots="", page="ok", targets=lambda site: site.urls(3), **settings):
    def scene(side):
        site = side.site(robots=robots)
        site.pages["*"] = page
        side.crawl(targets(site), settings=STOCK | {"CONCURRENT_REQUESTS": 1} | settings)

    return judge_of(play(scene))


def twice(site):
    return [scrapy.Request(site.url("/"), dont_filter=True)] * 2


def post(site):
    return [scrapy.Request(site.url("/"), method="POST")]


@pytest.mark.parametrize(
    ("check", "crawl"),
    [
        ("nothing_leaves_without_a_current_verdict", {"robots": Reply("", 503)}),
        ("no_gap_is_short", {"robots": rules("Crawl-delay: 5")}),
        ("no_retry_after_is_broken", {"page": Reply("", 429, {"Retry-After": 5})}),
        ("nothing_is_sent_more_often_than_needed", {"targets": twice}),
        (
            "nothing_is_sent_more_often_than_needed",
            {"targets": post, "page": Reply("", 503), "RETRY_TIMES": 3},
        ),
        ("nothing_is_lost_to_a_short_outage", {"page": Reply("", 503)}),
        ("nothing_is_lost_to_a_short_outage", {"page": in_turn("ok", Reply("", 500))}),
    ],
)
def test_each_check_finds_its_fault(check, crawl):
    judge = judged(**crawl)
    with pytest.raises(AssertionError):
        getattr(judge, check)()


def test_a_page_that_is_missing_or_late_is_found():
    judge = judged()
    judge.keeps_the_first_three_promises()
    urls = {end.url for end in judge.ends}
    judge.we_fetch_in_time(urls, inf)
    with pytest.raises(AssertionError):
        judge.we_fetch_in_time(urls | {"http://a.test/missing"}, inf)
    with pytest.raises(AssertionError):
        judge.we_fetch_in_time(urls, judge.pages[0].sent)
