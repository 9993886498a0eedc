"""Open files and sockets do not grow with the number of hosts."""

import pytest

from tests.harness.crowd import fetched_from, urls_of
from tests.harness.faulty_spiders import ALL_QUEUED, Announcer
from tests.harness.web import HANG, rules, wait_until

OPEN_FILES = 96


@pytest.mark.parametrize("pages", [3, 1], ids=["stored_while_waiting", "stored_at_the_stop"])
def test_more_waiting_hosts_than_descriptors_lose_no_url(crowd, launch, tmp_path, pages):
    sites = crowd.sites(110, rules("Crawl-delay: 100"))
    urls, settings = urls_of(sites, pages), {"JOBDIR": tmp_path / "job"}
    first = launch(urls, settings, Announcer, OPEN_FILES)
    wait_until(lambda: first.logged("ERROR") or (ALL_QUEUED in first.log and crowd.quiet_for(1)))
    assert first.interrupt()["failed"] == {}
    assert fetched_from(sites) == []

    for site in sites:
        site.pages["/robots.txt"] = ""
    assert launch([], settings, Announcer, OPEN_FILES).finish()["failed"] == {}
    assert fetched_from(sites) == sorted(urls)


def test_hanging_fetches_leave_descriptors_for_healthy_pages(crowd, launch):
    healthy, hung = crowd.chain(80), crowd.sites(150, HANG)
    settings = {"RETRY_ENABLED": False}
    run = launch([healthy.url("/0"), *urls_of(hung)], settings, open_files=OPEN_FILES)
    wait_until(lambda: "/80" in healthy.fetched or crowd.quiet_for(8))
    result = run.interrupt()
    assert result["failed"] == {}
    assert len(healthy.fetched) == 81
    assert [name for name in result["stats"] if "robotstxt/exception_count" in name] == []
    assert sum(bool(site.hits) for site in hung) > 16  # they did run beside the crawl


def test_crawlers_in_one_process_share_the_room_for_idle_connections(web, launch):
    sites = [web.site() for _ in range(60)]
    settings = {"CONCURRENT_REQUESTS": 2, "RETRY_ENABLED": False, "ROBOTSTXT_RFC_TIMEOUT": 10}
    run = launch(urls_of(sites), settings | {"ROBOTSTXT_RFC_HOLD": 0}, open_files=128, twins=4)
    run.finish()
    assert [site.fetched for site in sites] == [["/p0"] * 5] * 60
