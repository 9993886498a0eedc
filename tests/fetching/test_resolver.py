"""Our DNS is slow, or goes away while Scrapy's cache keeps the hosts that have worked alive."""

import asyncio
import socket
import time

import pytest
from scrapy.resolver import CachingThreadedResolver, dnscache

from tests.harness import network
from tests.harness.crawling import crawl
from tests.harness.network import Network
from tests.harness.pairs import fetches_in, most_at_once, pair, play

pytestmark = pytest.mark.virtual


@pytest.mark.parametrize(("is_away", "pages"), [(True, 25), (False, 5)], ids=["away", "dead names"])
def test_a_name_that_has_worked_tells_dead_names_from_a_dead_resolver(is_away, pages, monkeypatch):
    def scene(side):
        def look_up(name, port):
            if is_away and 5 < side.now < 65:
                raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
            return []

        side.web.network = Network(dns_away=(5, 65 if is_away else 9999), fails_at_once=True)
        urls = [side.web.site("", host=f"h{n}.com").url("/") for n in range(25)]
        for n in range(5):
            monkeypatch.setitem(dnscache, f"h{n}.com", "127.0.0.1")
        monkeypatch.setattr(socket, "getaddrinfo", look_up)
        side.crawl([*urls[:5], 6, *urls[5:]])

    monkeypatch.setattr(dnscache, "limit", 100)
    ours = play(scene)
    assert len(ours.got) == pages
    assert ours.seconds < (100 if is_away else 25)
    assert sum("our DNS" in line for line in ours.logged("WARNING")) == is_away


class CachingNetwork(Network):
    """Keeps each address that comes within DNS_TIMEOUT, as Scrapy does, even if nobody waits."""

    async def _look_up(self, name, exists):
        began = time.monotonic()
        is_found = await super()._look_up(name, exists)
        if is_found and time.monotonic() - began <= network.DNS_TIMEOUT:
            self._resolved.add(name)
            dnscache[name] = "127.0.0.1"
        return is_found


# Each dead name server in the system's list adds 5 s to a look-up.
@pytest.mark.parametrize(
    ("seconds", "concurrency", "hosts"), [(5, 100, 100), (15, 16, 50), (25, 16, 50), (50, 16, 40)]
)
def test_a_broad_crawl_loses_no_page_if_every_look_up_is_slow(
    monkeypatch, seconds, concurrency, hosts
):
    names = [f"h{n}.com" for n in range(hosts)]

    def scene(side):
        side.web.network = CachingNetwork(slow_names=names)
        urls = [side.site(host=name).url("/") for name in names]
        try:
            side.crawl(urls, settings={"CONCURRENT_REQUESTS": concurrency})
        finally:
            dnscache.clear()

    monkeypatch.setattr(network, "SLOW_LOOKUP", seconds)
    monkeypatch.setattr(dnscache, "limit", 1000)
    stock, ours = pair(scene)
    assert len(stock.got) == len(ours.got) == len(names)
    assert ours.seconds <= 1.1 * stock.seconds


@pytest.mark.parametrize(("uploads", "hosts"), [(20, 20), (100, 60)])
def test_a_pipeline_that_keeps_the_threads_busy_does_not_keep_new_names_out(uploads, hosts):
    def scene(side):
        side.web.network = Network()
        threads = side.web.network.threads

        async def upload_for_ever():
            while True:
                async with threads.one():
                    await asyncio.sleep(1)

        for _ in range(uploads):
            threads.start(upload_for_ever())
        urls = [side.site(host=f"h{n}.com").url("/") for n in range(hosts)]
        side.crawl(urls, settings={"CONCURRENT_REQUESTS": uploads})

    stock, ours = pair(scene)
    assert len(stock.got) == len(ours.got) == hosts
    assert ours.seconds <= 2 * stock.seconds


def test_only_a_window_of_requests_waits_for_threads_that_we_cannot_see(monkeypatch):
    def scene(side):
        side.web.network = Network(slow_names=names, is_hidden=True)
        side.crawl([side.site(host=name).url("/") for name in names])

    names = [f"h{n}.com" for n in range(100)]
    monkeypatch.setattr(network, "SLOW_LOOKUP", 1)
    ours = play(scene)
    assert len(ours.got) == len(names)
    assert most_at_once(fetches_in(ours.web.downloads)) <= 45


@pytest.mark.real
def test_with_twisteds_own_resolver_a_request_leaves_only_for_a_free_thread(web, monkeypatch):
    from twisted.internet import reactor

    def look_up(name):
        time.sleep(0.2)
        queued.append(reactor.getThreadPool().q.qsize())
        return site.host

    site, queued = web.site(), []
    monkeypatch.setattr(socket, "gethostbyname", look_up)
    before = reactor.nameResolver
    CachingThreadedResolver(reactor, 1000, 60).install_on_reactor()
    try:
        result = crawl([f"http://h{n}.com:{site.port}/" for n in range(40)])
    finally:
        reactor.installNameResolver(before)
        dnscache.clear()
    assert len(result.ok) == len(queued) == 40
    assert max(queued) < network.THREADS // 2
