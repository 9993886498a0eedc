"""A public site cannot send us to a private address by a name. Every resolver here is our own."""

import socket
import time
from ipaddress import ip_address

import pytest
from scrapy import Request
from scrapy.http import TextResponse
from scrapy.resolver import CachingThreadedResolver, dnscache
from twisted.internet.defer import fail, succeed
from twisted.internet.error import DNSLookupError

from tests.harness.crawling import crawl
from tests.harness.virtual_web import Handler
from tests.harness.web import redirect, rules
from tests.opt_outs.crawling import TRAIN, site_with
from tests.opt_outs.helpers import content, document, permits
from tests.opt_outs.test_crawl_licenses import BOTH_WAYS, audited, pointing

pytestmark = pytest.mark.virtual

OPEN = {"/l.xml": document(content(permits("all")))}
PUBLIC = "1.2.3.4"  # only ever an answer of a resolver below. Nothing connects to it.


class Names(dict):
    """The system's resolver, for the virtual web."""

    def __init__(self):
        self.asked = []
        self.peer = ip_address("127.0.0.1")  # as the handler names it in each response

    def __call__(self, name, port, **options):
        self.asked.append(name)
        if name not in self:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [(0, 0, 0, "", (address, port)) for address in self[name]]


@pytest.fixture
def names(monkeypatch):
    async def download(self, request, real=Handler.download_request):
        return (await real(self, request)).replace(ip_address=resolver.peer)

    monkeypatch.setattr(Handler, "download_request", download)
    monkeypatch.setattr(socket, "getaddrinfo", resolver := Names())
    resolver.update({"site.test": [PUBLIC], "inner.test": ["127.0.0.9"], "own.test": ["127.0.0.8"]})
    return resolver


@BOTH_WAYS
@pytest.mark.parametrize("redirects", [False, True])
@pytest.mark.parametrize("addresses", [["127.0.0.9"], [PUBLIC, "::1"], None])
def test_a_private_name_gets_no_request_not_even_for_robots_txt(
    web, names, how, redirects, addresses
):
    names["inner.test"] = addresses
    if addresses is None:  # its name server might give the handler another answer
        del names["inner.test"]
    inner = site_with(web, "", OPEN, host="inner.test")
    site = pointing(web, how, "/l" if redirects else inner.url("/l.xml"), host="site.test")
    site.pages["/l"] = redirect(inner.url("/l.xml"))
    assert (crawl(site.urls(3), TRAIN).reasons, inner.paths) == (["purpose"] * 3, [])


@pytest.mark.parametrize("target", ["inner.test", "127.0.0.9"])
@pytest.mark.parametrize(
    ("own", "is_followed"),
    [([PUBLIC], False), ([PUBLIC, "127.0.0.8"], False), (["127.0.0.8"], True)],
)
def test_only_a_private_site_may_redirect_robots_txt_there(web, names, target, own, is_followed):
    names["site.test"] = own
    inner = web.site(rules("Disallow: /"), host=target)
    site = web.site(redirect(inner.url("/robots.txt")), host="site.test")
    assert (len(crawl(site.urls(1)).errors), len(inner.hits)) == (is_followed, is_followed)


def test_a_private_site_does_not_vouch_for_a_public_one_that_it_links_to(web, names):
    inner = site_with(web, "", OPEN, host="inner.test")
    public = site_with(web, "", {"/l": redirect(inner.url("/l.xml"))}, host="site.test")
    own = pointing(web, "robots.txt", public.url("/l"), host="own.test")
    assert (crawl(own.urls(1), TRAIN).reasons, inner.paths) == (["purpose"], [])


@pytest.mark.parametrize("delay", [0.001, 0.002, 1])
def test_a_public_sites_link_costs_the_private_sites_nothing(web, names, delay, tmp_path, scrapy):
    inner = site_with(web, "", OPEN, host="inner.test", latency=delay)
    site = pointing(web, "robots.txt", inner.url("/l.xml"), host="site.test")
    own = pointing(web, "robots.txt", inner.url("/l.xml"), host="own.test", latency=delay)
    result = crawl([site.url("/p0"), own.url("/p0"), inner.url("/p0")], TRAIN | audited(tmp_path))
    # The public site's page passes only if the licence is already there, fetched for another site.
    assert sorted(set(result.ok) - {site.url("/p0")}) == [inner.url("/p0"), own.url("/p0")]
    assert scrapy("robots", "audit", tmp_path / "log")[0] == 0


def test_a_site_is_checked_once_and_its_own_host_never(web, names):
    site = pointing(web, "header", "http://inner.test/l.xml", host="site.test")
    own = site_with(web, "License: /l.xml", OPEN, host="own.test")
    result = crawl(site.urls(30) + own.urls(1), TRAIN | {"DOWNLOAD_DELAY": 1})
    assert (result.ok, names.asked) == (own.urls(1), ["inner.test", "site.test"])


@pytest.mark.parametrize("by", ["meta", "environment"])
def test_no_name_is_looked_up_behind_a_proxy(web, names, monkeypatch, by):
    proxy = site_with(web, "License: http://inner.test/l.xml", OPEN)
    if by == "environment":
        monkeypatch.setenv("http_proxy", proxy.url())
    page = Request("http://site.test/p", meta={"proxy": proxy.url()} if by == "meta" else {})
    assert (len(crawl([page], TRAIN).ok), names.asked) == (1, [])
    assert "http://inner.test/l.xml" in proxy.paths
    proxy.pages["/robots.txt"] = "License: http://127.0.0.9/l.xml"
    assert (crawl([page], TRAIN).reasons, names.asked) == (["purpose"], [])
    assert not any("127.0.0.9" in path for path in proxy.paths)


def test_no_name_is_looked_up_for_a_handler_that_may_be_a_tunnel(web, names):
    names.peer = None
    cdn = site_with(web, "", OPEN, host="cdn.test")
    site = pointing(web, "robots.txt", cdn.url("/l.xml"), host="site.test")
    assert (len(crawl(site.urls(1), TRAIN).ok), names.asked) == (1, [])


def test_a_slow_name_holds_up_no_other_site_and_loses_no_page(web, names, virtual_clock):
    names["cdn.test"] = [PUBLIC]
    waits = iter([1000])
    virtual_clock.thread_latency = lambda: next(waits, 0.01) if names.asked else 0.01
    cdn = site_with(web, "", OPEN, host="cdn.test")
    site = pointing(web, "robots.txt", cdn.url("/l.xml"), host="site.test")
    other = site_with(web)
    began = time.monotonic()
    assert len(crawl(site.urls(20) + other.urls(20), TRAIN).ok) == 40
    assert other.hits[-1].time - began < 5 < cdn.hits[0].time - began < 100


@pytest.mark.real
@pytest.mark.parametrize("is_public", [True, False])
def test_scrapys_own_resolver_is_asked_and_keeps_the_answer(web, monkeypatch, is_public):
    from twisted.internet import base, reactor

    inner = site_with(web, "", OPEN)
    site = pointing(web, "robots.txt", f"http://inner.test:{inner.port}/l.xml")
    addresses, asked = {"site.test": site.host, "inner.test": inner.host}, []

    def look_up(self, name, timeout):
        asked.append(name)
        return succeed(addresses[name]) if name in addresses else fail(DNSLookupError(name))

    if is_public:  # every server of a test is on loopback, so one such address must pass for public
        from scrapy_robots_rfc._fetch import private

        real = private._is_private
        monkeypatch.setattr(private, "_is_private", lambda host: host != site.host and real(host))
    monkeypatch.setattr(base.ThreadedResolver, "getHostByName", look_up)
    before = reactor.nameResolver
    CachingThreadedResolver(reactor, 10_000, 60).install_on_reactor()
    try:
        result = crawl([f"http://site.test:{site.port}/p"], TRAIN)
    finally:
        reactor.installNameResolver(before)
        dnscache.clear()
    assert (len(result.ok), inner.paths) == (
        (0, []) if is_public else (1, ["/robots.txt", "/l.xml"])
    )
    assert asked == ["site.test", "inner.test"]


def test_a_middleware_that_fetches_by_itself_is_given_no_private_address(web, names):
    class Browser:
        def process_request(self, request):
            asked.append(request.url)
            return TextResponse(request.url, body=b"License: http://127.0.0.9/l.xml")

    asked = []
    result = crawl(["http://site.test/p"], TRAIN | {"DOWNLOADER_MIDDLEWARES": {Browser: 800}})
    assert (result.reasons, [url for url in asked if "127" in url]) == (["purpose"], [])
