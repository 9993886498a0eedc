"""Our DNS is slow, or goes away while Scrapy's cache keeps the hosts that have worked alive."""

import socket
import time

import pytest
from scrapy.resolver import dnscache

from tests.harness import network
from tests.harness.network import Network
from tests.harness.pairs import pair, play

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
@pytest.mark.parametrize(("seconds", "concurrency", "slower"), [(5, 100, 1.2), (15, 16, 1.5)])
def test_a_broad_crawl_loses_no_page_if_every_look_up_is_slow(
    monkeypatch, seconds, concurrency, slower
):
    names = [f"h{n}.com" for n in range(200)]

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
    assert ours.seconds <= slower * stock.seconds
