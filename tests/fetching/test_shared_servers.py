"""Many names on one server: fetches of robots.txt must not pile up there."""

import asyncio

import pytest
import scrapy

from tests.harness.crawling import STOCK_QUEUE
from tests.harness.pairs import (
    CONCURRENT_REQUESTS,
    SlowServer,
    fetches_in,
    most_at_once,
    pair,
    play,
    subdomains,
)
from tests.harness.web import HANG, Reply

pytestmark = pytest.mark.virtual


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE], ids=["our queue", "stock queue"])
def test_subdomains_on_a_slow_server_are_all_crawled(queue):
    """Sent at once, these fetches would stand in the server's queue past their time-out."""
    stock, ours = pair(subdomains(100, per_second=2, settings=queue))
    assert len(ours.got) == len(stock.got) == 100
    assert len(fetches_in(ours.hits)) == 100
    assert most_at_once(fetches_in(ours.hits)) <= CONCURRENT_REQUESTS
    assert ours.server.most_queued <= 2 * CONCURRENT_REQUESTS  # as many pages again
    assert ours.seconds <= 1.5 * stock.seconds


def test_the_time_out_starts_after_the_wait_for_the_others():
    settings = {"CONCURRENT_REQUESTS": 2, "ROBOTSTXT_RFC_TIMEOUT": 5, "ROBOTSTXT_RFC_HOLD": 0}

    def scene(side):
        sites = [side.site(robots=Reply("", after=4), host=f"{n}.example.com") for n in range(12)]
        side.crawl([site.url("/") for site in sites], settings=settings | STOCK_QUEUE)

    ours = play(scene)
    assert most_at_once(fetches_in(ours.hits)) == 2
    assert len(ours.got) == len(fetches_in(ours.hits)) == 12


@pytest.mark.parametrize(
    "name",
    ["{}.example.com", "www.{}.example.co.uk", "{}.EXAMPLE.com."],
)
def test_hosts_of_one_registered_domain_are_a_group(name):
    def scene(side):
        sites = SlowServer(4).sites(side, [name.format(f"h{n}").lower() for n in range(40)])
        side.crawl([f"http://{name.format(f'h{n}')}/" for n, _ in enumerate(sites)])

    ours = play(scene)
    assert len(ours.got) == 40
    assert most_at_once(fetches_in(ours.hits)) <= CONCURRENT_REQUESTS


@pytest.mark.parametrize(
    "name",
    ["h{}.intranet.test", "127.9.{}.1", "example{}.com", "example{}.co.uk"],
    ids=["unknown suffix", "address", "domains", "domains under co.uk"],
)
def test_unrelated_hosts_that_hang_hold_up_nobody(name):
    def scene(side):
        hung = [side.site(robots=HANG, host=name.format(n)) for n in range(60)]
        side.healthy = side.site(host=name.format(99))
        urls = [site.url("/") for site in [*hung[:30], side.healthy, *hung[30:]]]
        side.crawl(urls, settings={"ROBOTSTXT_RFC_HOLD": 0})

    ours = play(scene)
    assert ours.got == [ours.healthy.url("/")]
    assert max(hit.sent for hit in ours.hits) - ours.began < 5


def test_a_plain_proxy_is_no_group():
    async def forward(hit):
        await asyncio.sleep(20)
        return ""

    def scene(side):
        proxy = side.web.site(forward, host="proxy.example.com", port=3128)
        urls = [f"http://example{n}.com/" for n in range(60)]
        side.crawl([scrapy.Request(url, meta={"proxy": proxy.url()}) for url in urls])

    ours = play(scene)
    assert len(ours.got) == 60
    assert ours.seconds < 25


def test_a_group_that_hangs_holds_up_no_other_domain():
    def scene(side):
        hung = [side.site(robots=HANG, host=f"h{n}.example.com") for n in range(60)]
        side.healthy = side.site(host="example.org")
        urls = [site.url("/") for site in hung] + side.healthy.urls(20)
        side.crawl(urls, settings={"ROBOTSTXT_RFC_HOLD": 0})

    ours = play(scene)
    assert len(ours.got) == 20
    assert ours.healthy.hits[-1].time - ours.began < 5
