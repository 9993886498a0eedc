"""Our limits on each download handler that Scrapy ships, with a reactor and without."""

import importlib.util
import socket
from urllib.parse import urlsplit

import pytest
import scrapy
from scrapy import Request

from scrapy_robots_rfc._core.bodies import WIRE_LIMIT
from tests.harness.crawling import crawl
from tests.harness.web import HANG, Reply, gaps, rules, wait_until
from tests.stacks.helpers import NO_HOLD, SHUT, Body, endless, needs
from tests.stacks.servers import FtpServer, Http2Server

PACKAGE = "scrapy.core.downloader.handlers"
HTTP2 = {"DOWNLOAD_HANDLERS": {"https": f"{PACKAGE}.http2.H2DownloadHandler"}}
# The fetch has to get under way in this time, and the file of a `Watch` has to arrive in it.
QUICK = {**NO_HOLD, "ROBOTSTXT_RFC_TIMEOUT": 2}
HAS_HTTPX = any(map(importlib.util.find_spec, ["httpx", "httpx2"]))


def handler(name, reactor):
    path = f"{PACKAGE}._{name}.{name.capitalize()}DownloadHandler"
    settings = {"DOWNLOAD_HANDLERS": {"http": path, "https": path}}
    if name == "httpx":
        mark = needs("httpx", HAS_HTTPX)
    else:
        is_shipped = importlib.util.find_spec(f"{PACKAGE}._aiohttp")
        mark = pytest.mark.skipif(not is_shipped, reason="needs Scrapy's aiohttp handler")
    settings["TWISTED_REACTOR_ENABLED"] = reactor
    return pytest.param(settings, marks=mark, id=name if reactor else f"{name}, no reactor")


WITH_REACTOR = [pytest.param({}, id="twisted"), handler("httpx", True), handler("aiohttp", True)]
WITHOUT = [handler("httpx", False), handler("aiohttp", False)]


def both(site):
    return [site.url("/open"), site.url("/shut")]


class Watch:
    """Holds the crawl open with a page, to see that it is not its end that closes a socket."""

    def __init__(self, web, is_closed):
        self.saw_it = False

        def page(hit):
            wait_until(is_closed, 20)
            self.saw_it = True
            return "ok"

        self.url = web.site("", {"/": page}).url("/")


@pytest.mark.parametrize("settings", WITH_REACTOR)
def test_a_dripping_file_times_out_and_its_socket_is_closed(web, settings):
    site = web.site(Reply(drip := Body()))
    watch = Watch(web, lambda: drip.ended)
    result = crawl([*both(site), watch.url], {**settings, **QUICK})
    assert (result.reasons, site.fetched, watch.saw_it) == (["unreachable"] * 2, [], True)


@pytest.mark.parametrize("settings", WITH_REACTOR)
def test_an_endless_file_is_cut(web, settings):
    site = web.site(Reply(body := endless()))
    assert crawl(both(site), {**settings, **NO_HOLD}).reasons == ["rule"]
    assert body.sent < 50_000_000


@pytest.mark.parametrize("settings", WITHOUT)
def test_time_out_size_limit_and_delay_without_a_reactor(web, launch, settings):
    dripping, huge = web.site(Reply(drip := Body())), web.site(Reply(body := endless()))
    slow, watch = web.site(rules("Crawl-delay: 0.3")), Watch(web, lambda: drip.ended)
    urls = [*both(dripping), *both(huge), *slow.urls(3), watch.url]
    result = launch(urls, {**settings, **NO_HOLD, "ROBOTSTXT_RFC_TIMEOUT": 3}).finish()
    unreachable = dict.fromkeys(both(dripping), "unreachable")
    assert result["failed"] == {**unreachable, huge.url("/shut"): "rule"}
    assert watch.saw_it
    assert body.sent < 50_000_000
    assert min(gaps(slow.hits)) >= 0.3


@pytest.mark.parametrize("settings", [*WITH_REACTOR[1:], *WITHOUT])
def test_hanging_hosts_do_not_fill_the_pool(web, launch, settings):
    hanging = [web.site(HANG) for _ in range(6)]
    healthy = web.site()
    urls = [*(site.url("/") for site in hanging), *healthy.urls(5)]
    process = launch(urls, {**settings, "CONCURRENT_REQUESTS": 2, "ROBOTSTXT_RFC_TIMEOUT": 100})
    wait_until(lambda: len(healthy.fetched) == 5 and all(site.hits for site in hanging), 40)
    for site in hanging:
        site.stop()
    assert len(process.interrupt()["ok"]) == 5


@pytest.mark.skipif(scrapy.version_info < (2, 16), reason="needs Scrapy 2.16")
@pytest.mark.parametrize("settings", [handler("httpx", True)])
def test_hanging_hosts_do_not_fill_the_pool_of_a_proxy(web, settings):
    proxy = web.site(lambda hit: "" if "healthy" in hit.path else HANG)
    urls = [f"http://{name}.test/" for name in ("a", "b", "c", "healthy")]
    requests = [Request(url, meta={"proxy": proxy.url()}) for url in urls]
    limits = {"CONCURRENT_REQUESTS": 1, "CLOSESPIDER_PAGECOUNT": 2, "CLOSESPIDER_TIMEOUT": 20}
    result = crawl(requests, {**settings, **limits, "ROBOTSTXT_RFC_TIMEOUT": 100})
    assert result.ok == urls[-1:]


@pytest.mark.parametrize("settings", WITHOUT)
@pytest.mark.parametrize("concurrency", [8, 500])
@pytest.mark.slow_after(2)
def test_idle_connections_stay_within_the_open_file_limit(web, launch, settings, concurrency):
    sites = [web.site(rules("Disallow: /")) for _ in range(100)]
    settings = {**settings, **NO_HOLD, "CONCURRENT_REQUESTS": concurrency}
    run = launch([site.url("/") for site in sites], settings, open_files=64)
    assert list(run.finish()["failed"].values()) == ["rule"] * 100
    assert "cannot open a connection" not in run.log


def test_ftp_times_out_and_closes_both_connections(web):
    with FtpServer(drip := Body()) as server:
        watch = Watch(web, lambda: drip.ended and not server.open)
        result = crawl([*both(server), watch.url], QUICK)
    assert (result.reasons, watch.saw_it) == (["unreachable"] * 2, True)


@pytest.mark.parametrize("answer", ["", "150 sending\r\n226 done\r\n"], ids=["silent", "done"])
def test_ftp_gives_up_a_data_connection_that_is_never_accepted(answer):
    from twisted.internet import reactor

    class Server(FtpServer):
        def talk(self, control):
            high, low = divmod(full.getsockname()[1], 256)
            replies = {"PASV": f"227 Passive (127,0,0,1,{high},{low})\r\n", "RETR": answer}
            control.sendall(b"220 ready\r\n")
            for line in control.makefile():
                control.sendall(replies.get(line.split()[0], "200 ok\r\n").encode())

    full, before = socket.create_server(("127.0.0.1", 0), backlog=0), set(reactor.getWriters())
    with full, socket.create_connection(full.getsockname()), Server([]) as server:
        assert crawl([server.url("/a")], QUICK).reasons == ["unreachable"]
        assert set(reactor.getWriters()) <= before


def test_ftp_is_cut_at_the_size_limit():
    with FtpServer(body := endless()) as server:
        assert crawl(both(server), NO_HOLD).reasons == ["rule"]
    assert body.sent < 50_000_000


def test_ftp_logs_in_as_the_settings_or_the_page_say():
    settings = {"FTP_USER": "project", "FTP_PASSWORD": "its own"}
    with FtpServer([b""]) as first, FtpServer([b""]) as second:
        own = Request(second.url("/a"), meta={"ftp_user": "page", "ftp_password": "other"})
        assert len(crawl([first.url("/a"), own], settings).ok) == 2
    assert (first.logins, second.logins) == (["project", "its own"] * 2, ["page", "other"] * 2)


def test_the_time_out_under_another_reactor(web, launch):
    site = web.site(Reply(drip := Body()))
    with FtpServer(ftp_drip := Body()) as server:
        watch = Watch(web, lambda: drip.ended and ftp_drip.ended)
        settings = {**QUICK, "TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor"}
        result = launch([site.url("/"), server.url("/a"), watch.url], settings).finish()
    assert (list(result["failed"].values()), watch.saw_it) == (["unreachable"] * 2, True)


@needs("h2")
def test_http2_is_cut_at_the_size_limit(tmp_path):
    with Http2Server(body := endless(), tmp_path) as server:
        assert crawl(both(server), {**HTTP2, **NO_HOLD}).reasons == ["rule"]
    assert server.paths == ["/robots.txt", "/open"]
    assert body.sent < 50_000_000


@needs("h2")
def test_http2_reads_a_file_that_ends_just_past_the_limit(tmp_path):
    chunks = [SHUT.encode(), *[b"#" * 16383 + b"\n"] * (WIRE_LIMIT // 16384)]
    with Http2Server(chunks, tmp_path) as server:
        assert crawl(both(server), {**HTTP2, **NO_HOLD}).reasons == ["rule"]
    assert server.paths == ["/robots.txt", "/open"]


@needs("h2")
def test_http2_times_out_and_resets_its_stream(web, tmp_path):
    with Http2Server(drip := Body(), tmp_path) as server:
        watch = Watch(web, lambda: drip.ended)
        result = crawl([*both(server), watch.url], {**HTTP2, **QUICK})
    assert (result.reasons, watch.saw_it) == (["unreachable"] * 2, True)


@needs("h2")
def test_http2_connects_again_after_a_refusal(web, tmp_path):
    url = web.dead_url("").replace("http", "https")
    address, servers = (urlsplit(url).hostname, urlsplit(url).port), []

    def start_after_the_refusal():
        servers[:] = servers or [Http2Server([SHUT.encode()], tmp_path, address)]

    signals = {scrapy.signals.request_left_downloader: start_after_the_refusal}
    settings = {**HTTP2, "ROBOTSTXT_RFC_TIMEOUT": 0.5, "ROBOTSTXT_RFC_HOLD": 8}
    # Twisted logs the refusal as an error.
    result = crawl([f"{url}/open", f"{url}/shut"], settings, signals=signals, errors=True)
    with servers[0]:
        assert (result.ok, result.reasons) == ([f"{url}/open"], ["rule"])


@needs("h2")
def test_idle_http2_connections_stay_within_the_open_file_limit(web, launch, tmp_path):
    closed = [rules("Disallow: /").encode()]
    servers = [Http2Server(closed, tmp_path, (web.new_host(), 0)) for _ in range(70)]
    try:
        urls = [server.url("/") for server in servers]
        result = launch(urls, {**HTTP2, **NO_HOLD}, open_files=64).finish()
    finally:
        for server in servers:
            server.__exit__()
    assert list(result["failed"].values()) == ["rule"] * 70
