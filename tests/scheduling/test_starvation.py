"""Hosts that wait for robots.txt, however many, do not hold up one that is ready."""

import pytest

from tests.harness.crawling import crawl
from tests.harness.crowd import urls_of
from tests.harness.faulty_spiders import Until
from tests.harness.marks import slow
from tests.harness.web import HANG, gaps, redirect, rules

pytestmark = [pytest.mark.virtual, pytest.mark.parametrize("hosts", [60, slow(600)])]

LINKS = 250  # long enough to outlast the arrival of all the others


def assert_runs_to_its_end(fast, urls):
    result = crawl(urls, {"CLOSESPIDER_TIMEOUT": 60}, Until, last=fast.url(f"/{LINKS}"))
    assert len(fast.fetched) == LINKS + 1
    assert max(gaps(fast.hits)) < 8  # a hanging fetch gives up after 30 s
    assert result.errors == []


def test_hosts_whose_robots_txt_hangs(crowd, hosts):
    fast, hung = crowd.chain(LINKS), crowd.sites(hosts, HANG)
    assert_runs_to_its_end(fast, [fast.url("/0"), *urls_of(hung)])


def test_hosts_that_redirect_robots_txt_to_one_delayed_host(crowd, hosts):
    fast, delayed = crowd.chain(LINKS), crowd.site(rules("Crawl-delay: 100"))
    aliases = crowd.sites(hosts, redirect(delayed.url("/robots.txt")))
    assert_runs_to_its_end(fast, [delayed.url("/"), fast.url("/0"), *urls_of(aliases)])
    assert delayed.fetched == []
