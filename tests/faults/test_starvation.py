"""Hosts that wait for robots.txt, however many, do not hold up one that is ready."""

from tests.crowd import urls_of
from tests.web import HANG, gaps, redirect, rules, wait_until

LINKS = 250  # long enough to outlast the arrival of all the others


def assert_runs_to_its_end(run, crowd, fast):
    wait_until(lambda: fast.hits)
    # A hanging fetch gives up after 30 s.
    wait_until(lambda: f"/{LINKS}" in fast.fetched or crowd.quiet_for(8))
    assert len(fast.fetched) == LINKS + 1
    assert max(gaps(fast.hits)) < 8
    assert run.interrupt()["failed"] == {}


def test_hosts_whose_robots_txt_hangs(crowd, launch):
    fast, hung = crowd.chain(LINKS), crowd.sites(600, HANG)
    assert_runs_to_its_end(launch([fast.url("/0"), *urls_of(hung)]), crowd, fast)


def test_hosts_that_redirect_robots_txt_to_one_delayed_host(crowd, launch):
    fast, delayed = crowd.chain(LINKS), crowd.site(rules("Crawl-delay: 100"))
    aliases = crowd.sites(600, redirect(delayed.url("/robots.txt")))
    run = launch([delayed.url("/"), fast.url("/0"), *urls_of(aliases)])
    assert_runs_to_its_end(run, crowd, fast)
    assert delayed.fetched == []
