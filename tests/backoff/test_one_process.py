"""Crawlers in one process share each host's turn and pause, with no setting."""

from functools import partial
from itertools import pairwise

import pytest

from tests.backoff.sites import ONE_AT_A_TIME, first_pause, refusal, refusing
from tests.harness.crawling import forget_hosts, new_crawler, run
from tests.harness.web import Reply, gaps, rules

pytestmark = pytest.mark.virtual


@pytest.fixture(autouse=True)
def new_process():
    """Tests use the same addresses, and a pace outlives its crawler."""
    forget_hosts()


def together(*crawls):
    """Run each (targets, settings) at once, and return the URLs that each one fetched."""
    crawlers = {new_crawler(settings): targets for targets, settings in crawls}
    run(*(partial(crawler.crawl, targets=targets) for crawler, targets in crawlers.items()))
    return [[response.url for response in crawler.spider.responses] for crawler in crawlers]


def from_first_page(site):
    """Both may ask for robots.txt before either knows the delay."""
    return site.hits[site.paths.index(site.fetched[0]) - 1 :]


@pytest.mark.real
def test_two_spiders_take_turns(web):
    site = web.site(rules("Crawl-delay: 0.3"))
    done = together((site.urls(6, "/a"), {}), (site.urls(6, "/b"), {}))
    assert list(map(len, done)) == [6, 6]
    assert min(gaps(from_first_page(site))) >= 0.3
    assert sum(a[1] != b[1] for a, b in pairwise(site.fetched)) >= 4


def test_one_spiders_refusal_pauses_the_other(web):
    site = refusing(web, refusal(3))
    later = web.site("", {"/": Reply(f'<a href="{site.url("/b")}">.</a>', after=1)})
    done = together(([site.url("/a")], {}), ([later.url("/")], {}))
    assert list(map(len, done)) == [1, 2]
    assert first_pause(site) >= 3


def test_the_delay_outlives_its_crawler(web):
    site = web.site(rules("Crawl-delay: 1.5"))
    for path in ("/a", "/b"):
        assert together(([site.url(path)], {})) == [[site.url(path)]]
    assert min(gaps(site.hits)) >= 1.5


def test_the_pause_outlives_its_crawler(web):
    site = refusing(web, refusal(3))
    together(([site.url("/a")], {"RETRY_ENABLED": False}))
    assert together(([site.url("/b")], {})) == [[site.url("/b")]]
    assert first_pause(site) >= 3


def test_one_that_closes_in_the_line_takes_nothing_from_the_other(web):
    site = web.site(rules("Crawl-delay: 0.3"))
    early = {"CLOSESPIDER_TIMEOUT": 1.5}
    done = together(
        (site.urls(50, "/a"), early), (site.urls(10, "/b"), {"CLOSESPIDER_TIMEOUT": 15})
    )
    assert (len(done[0]) < 50, len(done[1])) == (True, 10)
    assert min(gaps(from_first_page(site))) >= 0.3


def test_one_that_closes_in_a_pause_takes_nothing_from_the_other(web):
    site = refusing(web, refusal(3))
    later = web.site("", {"/": Reply(f'<a href="{site.url("/b")}">.</a>', after=1)})
    early = {"CLOSESPIDER_TIMEOUT": 2, **ONE_AT_A_TIME}
    done = together((site.urls(3), early), ([later.url("/")], {"CLOSESPIDER_TIMEOUT": 15}))
    assert done == [[], [later.url("/"), site.url("/b")]]
    assert first_pause(site) >= 3
