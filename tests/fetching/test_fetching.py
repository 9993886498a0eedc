"""Every row of the status table, and the request for robots.txt itself."""

import asyncio
import base64
import gzip
import itertools
import tracemalloc
import zlib
from contextlib import suppress

import pytest
from scrapy import Request, signals
from scrapy.exceptions import IgnoreRequest, StopDownload

from tests.harness.crawling import crawl
from tests.harness.reactor import on_reactor
from tests.harness.web import HANG, Reply, in_turn, redirect, rules

SHUT = rules("Disallow: /shut")
ZIPPED = gzip.compress(SHUT.encode())
GZIP = {"Content-Encoding": "gzip"}
NO_HOLD = {"ROBOTSTXT_RFC_HOLD": 0}


def try_both(site, settings=None, **kwargs):
    urls = [site.url("/open"), site.url("/shut")]
    return crawl(urls, {**NO_HOLD, **(settings or {})}, **kwargs)


@pytest.mark.parametrize(
    "reply",
    [
        Reply(SHUT),
        Reply(SHUT, 203, {"Content-Type": "image/png"}),
        Reply('<meta http-equiv="refresh" content="0; url=/other">\n' + SHUT),
        Reply([SHUT.encode()]),
        Reply(ZIPPED, headers=GZIP),
        Reply(gzip.compress(b"User-agent: *\n") + gzip.compress(b"Disallow: /shut"), headers=GZIP),
        Reply(zlib.compress(SHUT.encode()), headers={"Content-Encoding": "deflate"}),
    ],
)
def test_2xx_gives_its_rules(web, reply):
    site = web.site(reply)
    assert try_both(site, {"DOWNLOAD_MAXSIZE": 10}).reasons == ["rule"]
    assert site.paths == ["/robots.txt", "/open"]


@pytest.mark.parametrize(
    "reply",
    [
        *(Reply(SHUT, status) for status in (400, 401, 403, 404, 410, 451)),
        Reply("not gzip", 404, GZIP),
        Reply(SHUT, 302),
        redirect("file:///etc/hostname"),
        redirect("http://[bad/"),
    ],
)
def test_4xx_and_useless_redirects_give_no_rules(web, reply):
    site = web.site(reply)
    try_both(site)
    assert sorted(site.paths) == ["/open", "/robots.txt", "/shut"]


@pytest.mark.parametrize(
    "reply",
    [
        *(Reply("", status) for status in (304, 407, 408, 429, 500, 502, 503, 599)),
        Reply(status=None),
        Reply(SHUT, headers={"Content-Length": 999}),
        Reply(ZIPPED[:-12], headers=GZIP),
        Reply(SHUT, headers=GZIP),
        Reply(SHUT, headers={"Content-Encoding": "compress"}),
        HANG,
    ],
)
def test_failures_let_nothing_through(web, reply):
    site = web.site(reply)
    # The request has to reach the site before it times out, even on a machine that stalls.
    timeout = {"ROBOTSTXT_RFC_TIMEOUT": 2} if reply is HANG else {}
    result = try_both(site, {"DOWNLOAD_FAIL_ON_DATALOSS": False, **timeout})
    assert result.reasons == ["unreachable"] * 2
    assert site.paths == ["/robots.txt"]
    assert site.url("/robots.txt") in result.logged("WARNING")[0]


@pytest.mark.parametrize("kind", ["dns", "refused", "tls"])
def test_network_errors_are_chained_and_not_retried(web, kind):
    site = web.site()
    url = {
        "dns": "http://nowhere.invalid/",
        "refused": web.dead_url(),
        "tls": site.url("/").replace("http", "https"),
    }[kind]
    result = crawl([url], NO_HOLD)
    [error] = result.errors
    assert error.reason == "unreachable"
    assert result.stats[f"robotstxt/exception_count/{type(error.__cause__)}"] == 1
    assert "retry/count" not in result.stats
    assert site.hits == []


class DropsAll:
    def process_request(self, request):
        raise ValueError


def test_dropped_by_a_middleware_that_lets_no_page_pass_either(web):
    site = web.site()
    result = try_both(site, {"DOWNLOADER_MIDDLEWARES": {DropsAll: 500}})
    assert (result.reasons, site.paths) == (["unreachable"] * 2, [])
    [error] = result.logged("ERROR")
    assert "a downloader middleware raised ValueError" in error
    assert "ROBOTSTXT_RFC_INHERIT_META" in error


class GoesOnWhenCancelled:
    async def process_request(self, request):
        request.meta["download_timeout"] = 1000
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(100)


@pytest.mark.virtual
def test_the_time_out_holds_after_a_middleware_has_ignored_a_cancellation(web):
    site = web.site(HANG)
    result = try_both(site, {"DOWNLOADER_MIDDLEWARES": {GoesOnWhenCancelled: 500}})
    assert result.reasons == ["unreachable"] * 2


class WantsOnlyPages:
    def process_response(self, request, response):
        if response.body != b"ok":
            raise IgnoreRequest
        return response


@pytest.mark.parametrize(
    ("robots", "fetched"),
    [(SHUT, ["/open"]), (Reply("", 404), ["/open", "/shut"]), (Reply("", 500), [])],
    ids=["rules", "missing", "down"],
)
def test_an_answer_counts_though_a_middleware_drops_it(web, robots, fetched):
    site = web.site(robots)
    try_both(site, {"DOWNLOADER_MIDDLEWARES": {WantsOnlyPages: 500}})
    assert sorted(site.fetched) == fetched


@pytest.mark.parametrize("fail", [False, True])
@pytest.mark.parametrize("signal", ["headers_received", "bytes_received"])
def test_a_signal_handler_stops_pages_and_not_the_rules(web, signal, fail):
    def stop():
        raise StopDownload(fail=fail)

    sites = [web.site(Reply([b"User-agent: *\n", b"Disallow: /shut"])) for _ in range(3)]
    urls = [site.url(path) for site in sites for path in ("/open", "/shut")]
    result = crawl(urls, NO_HOLD, signals={getattr(signals, signal): stop})
    assert [site.fetched for site in sites] == [["/open"]] * 3
    assert result.stats["robotstxt/forbidden/reason/rule"] == 3
    stopped = [error.response for error in result.errors if isinstance(error, StopDownload)]
    assert [r.flags for r in stopped or result.responses] == [["download_stopped"]] * 3


def test_a_huge_file_is_still_cut_off_once_a_handlers_stop_is_overruled(web):
    def stop():
        raise StopDownload(fail=False)

    megabytes = itertools.repeat(b"#\n" * 2**19, 100)
    site = web.site(in_turn(SHUT, Reply(itertools.chain([SHUT.encode()], megabytes))))
    assert try_both(site, signals={signals.headers_received: stop}).reasons == ["rule"]
    assert next(megabytes, None)


@pytest.mark.parametrize(("hops", "fetched"), [(5, ["/open"]), (6, ["/open", "/shut"])])
def test_five_redirects_are_followed_across_hosts(web, hops, fetched):
    other = web.site("", {f"/{n}": redirect(f"/{n + 1}", 308) for n in range(1, hops)})
    other.pages[f"/{hops}"] = SHUT
    site = web.site(redirect(other.url("/1"), 301))
    try_both(site, {"REDIRECT_ENABLED": False}, allowed_domains=[site.host])
    assert sorted(site.fetched) == fetched
    assert other.paths == ["/1", "/2", "/3", "/4", "/5"]


def test_redirected_rules_belong_to_the_first_origin(web):
    other = web.site("", {"/theirs": SHUT})
    site = web.site(redirect(other.url("/theirs")))
    assert crawl([site.url("/shut"), other.url("/shut")]).ok == [other.url("/shut")]


@pytest.mark.parametrize(("text", "reasons"), [(SHUT, ["rule"]), (None, [])])
def test_ftp(tmp_path, text, reasons):
    from twisted.cred.checkers import AllowAnonymousAccess
    from twisted.cred.portal import Portal
    from twisted.internet import reactor
    from twisted.protocols.ftp import FTPFactory, FTPRealm

    for name, content in {"open": "x", "shut": "x", "robots.txt": text}.items():
        if content:
            (tmp_path / name).write_text(content)
    factory = FTPFactory(Portal(FTPRealm(str(tmp_path)), [AllowAnonymousAccess()]))
    factory.protocol = type(
        "LoopbackFTP",
        (factory.protocol,),
        {"listenFactory": lambda _, n, f, **kw: reactor.listenTCP(n, f, interface="127.0.0.1")},
    )
    port = reactor.listenTCP(0, factory, interface="127.0.0.1")
    base = f"ftp://127.0.0.1:{port.getHost().port}"
    result = crawl([f"{base}/open", f"{base}/shut"], NO_HOLD, errors=True)
    on_reactor(port.stopListening)
    assert (result.reasons, len(result.ok)) == (reasons, 2 - len(reasons))


def test_one_entry_for_each_origin(web):
    proxy = web.site()
    urls = ["http://a.test/1", "http://A.test:80/2", "http://u:p@a.test/3", "http://a.test:81/4"]
    crawl([Request(url, meta={"proxy": proxy.url()}) for url in urls])
    asked = sorted(path for path in proxy.paths if path.endswith("robots.txt"))
    assert asked == ["http://a.test/robots.txt", "http://a.test:81/robots.txt"]


def test_same_user_agent_and_proxy(web):
    proxy = web.site()
    meta = {"proxy": proxy.url().replace("//", "//me:secret@")}
    crawl([Request("http://a.test/x", headers={"User-Agent": "Own/2"}, meta=meta)])
    assert proxy.paths == ["http://a.test/robots.txt", "http://a.test/x"]
    headers = proxy.hits[0].headers
    assert headers["User-Agent"] == "Own/2"
    assert headers["Proxy-Authorization"] == "Basic " + base64.b64encode(b"me:secret").decode()


def test_one_proxys_password_does_not_go_to_another(web):
    first, second = web.site("", {"/x": redirect("http://b.test/y")}), web.site()

    class Reroutes:
        def process_request(self, request):
            if "b.test" in request.url:
                request.meta["proxy"] = second.url()

    meta = {"proxy": first.url().replace("//", "//me:secret@")}
    crawl([Request("http://a.test/x", meta=meta)], {"DOWNLOADER_MIDDLEWARES": {Reroutes: 700}})
    assert second.paths == ["http://b.test/robots.txt", "http://b.test/y"]
    assert [hit.headers["Proxy-Authorization"] for hit in second.hits] == [None, None]


def test_a_proxy_from_the_environment_serves_a_redirects_robots_txt_too(web, monkeypatch):
    proxy = web.site("", {"/x": redirect("http://b.test/y")})
    monkeypatch.setenv("http_proxy", proxy.url().replace("//", "//me:secret@"))
    crawl(["http://a.test/x"])
    assert proxy.paths[2:] == ["http://b.test/robots.txt", "http://b.test/y"]
    assert all(hit.headers["Proxy-Authorization"] for hit in proxy.hits)


@pytest.mark.virtual
def test_a_proxy_from_the_environment_is_chosen_again_for_each_redirect(web, monkeypatch):
    def answer(hit):
        moves = {"http://a.test/x": "http://b.test/y", "http://b.test/robots.txt": secure}
        return redirect(moves[hit.path]) if hit.path in moves else "ok"

    secure = "https://b.test/robots.txt"
    proxies = {scheme: web.site(answer, {"*": answer}) for scheme in ("http", "https")}
    for scheme, proxy in proxies.items():
        monkeypatch.setenv(f"{scheme}_proxy", proxy.url())
    assert crawl(["http://a.test/x"]).ok == ["http://b.test/y"]
    assert proxies["https"].paths == [secure]


class LogsIn:
    def process_request(self, request):
        request.headers["Authorization"] = "Bearer secret"


def test_no_cookies_and_no_credentials_elsewhere(web):
    other = web.site()
    there = other.url("/robots.txt").replace("//", "//u:p@")
    site = web.site(Reply("", 302, {"Location": there, "Set-Cookie": "from=robots"}))
    settings = {
        "DOWNLOADER_MIDDLEWARES": {LogsIn: 950},
        "DEFAULT_REQUEST_HEADERS": {"X-Api-Key": "secret", "Cookie": "a=secret"},
    }
    crawl([Request(site.url("/x"), cookies={"own": "1"})], settings)
    robots, page = site.hits
    assert "Cookie" not in robots.headers
    assert "from=robots" not in page.headers["Cookie"]
    assert sorted(other.hits[0].headers) == ["Accept-Encoding", "Host", "User-Agent"]


def bomb():
    packer = zlib.compressobj(wbits=31)
    chunks = [SHUT.encode(), *[b"#" * 1023 * 1024 + b"\n"] * 200]
    return Reply(b"".join(map(packer.compress, chunks)) + packer.flush(), headers=GZIP)


def endless():
    return Reply(itertools.chain([SHUT.encode()], itertools.repeat(b"#" * 65535 + b"\n")))


@pytest.mark.parametrize("reply", [bomb, endless])
def test_huge_bodies_are_cut_at_the_limit(web, reply):
    site = web.site(reply())
    crawl([web.site().url("/")])  # imports are not what is measured
    tracemalloc.start()
    try:
        result = try_both(site)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.reasons == ["rule"]
    assert "longer than 2 MiB" in result.logged("WARNING")[0]
    assert peak < 30 * 1024 * 1024


def slow_link_to(*paths):
    return Reply("".join(f'<a href="{path}">.</a>' for path in paths), after=0.6)


@pytest.mark.virtual
def test_an_expired_copy_is_replaced(web):
    site = web.site(in_turn("", SHUT), {"/": slow_link_to("/shut")})
    assert crawl([site.url("/")], {"ROBOTSTXT_RFC_CACHE_TTL": 0.5}).reasons == ["rule"]
    assert site.paths == ["/robots.txt", "/", "/robots.txt"]


@pytest.mark.virtual
def test_a_tiny_max_age_does_not_cause_a_fetch_for_each_page(web):
    site = web.site(Reply("", headers={"Cache-Control": "max-age=0"}), {"/": slow_link_to("/a")})
    crawl([site.url("/")])
    assert site.paths == ["/robots.txt", "/", "/a"]


@pytest.mark.virtual
def test_the_last_good_copy_serves_during_an_outage(web):
    site = web.site(in_turn(SHUT, Reply(status=503)), {"/": slow_link_to("/shut", "/open")})
    result = crawl([site.url("/")], {"ROBOTSTXT_RFC_CACHE_TTL": 0.5})
    assert (result.reasons, site.fetched) == (["rule"], ["/", "/open"])
    assert "last good copy" in result.logged("WARNING")[0]
    assert "robotstxt/held" not in result.stats


@pytest.mark.parametrize(("size", "fetches"), [(1, 2), (2, 1)])
def test_the_least_recently_used_origin_is_dropped(web, size, fetches):
    first = web.site()
    second = web.site("", {"/": f'<a href="{first.url("/again")}">.</a>'})
    first.pages["/"] = f'<a href="{second.url("/")}">.</a>'
    crawl([first.url("/")], {"ROBOTSTXT_RFC_CACHE_SIZE": size})
    assert first.paths.count("/robots.txt") == fetches
    assert first.fetched == ["/", "/again"]


@pytest.fixture
def httpcache(tmp_path):
    return {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}


@pytest.mark.parametrize("earlier", ["", Reply(status=503)])
def test_httpcache_is_not_asked_while_the_site_answers(web, httpcache, earlier):
    site = web.site(in_turn(earlier, SHUT))
    try_both(site, httpcache)
    assert try_both(site, httpcache).reasons == ["rule"]


@pytest.mark.parametrize("ignore_missing", [False, True])
def test_offline_replay_keeps_the_stored_rules(web, httpcache, ignore_missing):
    site = web.site(redirect("/moved"), {"/moved": Reply(ZIPPED, headers=GZIP)})
    try_both(site, httpcache)
    site.stop()
    result = try_both(site, {**httpcache, "HTTPCACHE_IGNORE_MISSING": ignore_missing})
    assert (result.ok, result.reasons) == ([site.url("/open")], ["rule"])


def test_a_replay_without_robots_txt_goes_on_but_guards_what_bypasses_it(web, httpcache):
    site = web.site(SHUT)
    crawl([site.url("/shut")], {**httpcache, "ROBOTSTXT_OBEY": False})
    replay = {**httpcache, "HTTPCACHE_IGNORE_MISSING": True}
    assert crawl([site.url("/shut")], replay).ok == [site.url("/shut")]
    assert site.paths == ["/shut"]
    live = Request(site.url("/shut/live"), meta={"dont_cache": True})
    assert crawl([live], replay).reasons == ["rule"]
    assert site.paths == ["/shut", "/robots.txt"]
