"""Servers as they are run. A crawl and `scrapy robots check` must make the same of each."""

import asyncio
import gzip
import json
import zlib
from functools import partial
from importlib import import_module
from urllib.parse import urlsplit

import pytest
from scrapy import Request, signals

from scrapy_robots_rfc._core import bodies
from tests.harness.crawling import crawl
from tests.harness.data import data_file
from tests.harness.web import Reply, redirect, rules

SHUT = rules("Disallow: /shut").encode()
ZIPPED = gzip.compress(SHUT)
NO_HOLD = {"ROBOTSTXT_RFC_HOLD": 0}
# Why /open and /shut are dropped.
RULES, NO_RULES, OUTAGE = (None, "rule"), (None, None), ("unreachable", "unreachable")


def coded(name, body):
    return Reply(body, headers={"Content-Encoding": name})


def cookie_wall(cookie="seen=1", to="/robots.txt"):
    wall = Reply("", 302, {"Location": to, "Set-Cookie": cookie})
    return lambda hit: SHUT if "seen=1" in hit.headers.get("Cookie", "") else wall


def compressor(*modules):
    for name in modules:
        try:
            return import_module(name).compress
        except ImportError:
            continue
    return pytest.skip(f"needs {modules[-1]}")


SERVERS = {
    **{name: (coded(name, SHUT), RULES) for name in ("none", "UTF-8", "identity", "binary", "")},
    "a charset beside gzip": (coded("gzip, utf-8", ZIPPED), RULES),
    "gzip in capitals": (coded("X-GZIP", ZIPPED), RULES),
    "gzip twice": (coded("gzip,gzip", gzip.compress(ZIPPED)), RULES),
    "a byte after gzip": (coded("gzip", ZIPPED + b"\n"), RULES),
    "half a header after gzip": (coded("gzip", ZIPPED + b"\x1f"), RULES),
    "a comment after gzip": (coded("gzip", ZIPPED + b"<!-- cached -->" * 500), RULES),
    "a byte after deflate": (coded("deflate", zlib.compress(SHUT) + b"\n"), RULES),
    "bare deflate": (coded("deflate", zlib.compress(SHUT)[2:-4]), RULES),
    "empty, and said to be gzip": (coded("gzip", b""), NO_RULES),
    "an unknown coding that is one": (coded("lz9", ZIPPED), OUTAGE),
    "gzip with a wrong checksum": (coded("gzip", ZIPPED[:-8] + bytes(8)), OUTAGE),
    "gzip cut in its second part": (coded("gzip", ZIPPED + ZIPPED[:-12]), OUTAGE),
    "a saved view": (b"<html><head></head><body><pre>%s</pre></body></html>" % SHUT, RULES),
    "rules after a view": (b"<html><body><pre># ours</pre><pre>%s</pre>" % SHUT, RULES),
    "a cookie wall": (cookie_wall(), RULES),
    "a cookie wall with a query": (cookie_wall("seen=1; Path=/; HttpOnly", "?tried=1"), RULES),
    "a cookie for another path": (cookie_wall("seen=1; Path=/shop"), NO_RULES),
    "a cookie for another domain": (cookie_wall("seen=1; Domain=other.test"), NO_RULES),
    **{f"HTTP {status}": (Reply("", status), OUTAGE) for status in (304, 407, 408)},
    "304 with a Location": (redirect("/elsewhere", 304), OUTAGE),
}


@pytest.fixture
def agree(web, scrapy):
    """Crawl a site for each reply, check the same URLs, and hold both to what is expected."""

    def run(servers):
        sites, expected = {}, {}
        for name, (reply, reasons) in servers.items():
            site = sites[name] = web.site()
            # The test server routes by the whole target.
            site.pages["/robots.txt"] = site.pages["/robots.txt?tried=1"] = reply
            expected[name] = dict(zip(["/open", "/shut"], reasons, strict=True))
        urls = [site.url(path) for site in sites.values() for path in ("/open", "/shut")]

        def by_name(reasons):
            return {n: {p: reasons.get(s.url(p)) for p in expected[n]} for n, s in sites.items()}

        failures = crawl(urls, NO_HOLD).crawler.spider.failures
        assert by_name({f.request.url: f.value.reason for f in failures}) == expected
        for name, site in sites.items():
            seen = {path for path in site.fetched if "robots" not in path}
            assert seen == {path for path, reason in expected[name].items() if not reason}, name
        rows = map(json.loads, scrapy("robots", "check", "--json", *urls)[1].splitlines())
        assert by_name({row["url"]: row["reason"] for row in rows}) == expected

    return run


def test_codings_cookie_walls_and_statuses(agree):
    agree(SERVERS)


@pytest.mark.parametrize(
    ("name", "modules"),
    [("br", ["brotli"]), ("zstd", ["compression.zstd", "backports.zstd", "zstandard"])],
)
def test_br_and_zstd_of_any_size(agree, name, modules):
    compress = compressor(*modules)
    filler = b"#" * 999 + b"\n"
    servers = {
        "small": (coded(name, compress(SHUT)), RULES),
        "rules at the end": (coded(name, compress(filler * 2_000 + SHUT)), RULES),
        "over the limit": (coded(name, compress(SHUT + filler * 12_000)), RULES),
        "under gzip": (coded(f"{name}, gzip", gzip.compress(compress(SHUT))), RULES),
        "cut": (coded(name, compress(SHUT + filler)[:-3]), OUTAGE),
        "not coded": (coded(name, SHUT * 9), OUTAGE),
    }
    agree(servers)
    assert len(bodies.decoded(servers["over the limit"][0].body, name)) < 5_000_000


def test_a_coding_without_its_library_says_what_to_install(web, monkeypatch):
    library = bodies._library
    monkeypatch.setattr(bodies, "_library", lambda *names: library("absent_decoder"))
    result = crawl([web.site(coded("br", b"any")).url("/")], NO_HOLD)
    assert result.reasons == ["unreachable"]
    assert "install absent_decoder" in result.logged("WARNING")[0]


def test_an_error_of_ours_in_a_decoder_is_no_outage(web, monkeypatch):
    monkeypatch.setitem(bodies._DECODERS, "gzip", lambda body: 1 / 0)
    site = web.site(coded("gzip", ZIPPED))
    result = crawl([site.url("/")], NO_HOLD, errors=True)
    assert site.fetched == []
    assert "Error in scrapy_robots_rfc" in result.logged("ERROR")[0]


def test_a_walls_cookie_goes_to_no_page_and_no_other_host(web):
    other = web.site(redirect("/set"), {"/set": SHUT})
    site = web.site(cookie_wall(to=other.url("/robots.txt")))
    walled = web.site(cookie_wall())
    result = crawl([s.url(path) for s in (site, walled) for path in ("/open", "/shut")])
    assert result.reasons == ["rule"] * 2
    assert [hit.headers["Cookie"] for hit in walled.hits] == [None, "seen=1", None]
    assert [hit.headers["Cookie"] for hit in site.hits + other.hits] == [None] * 4


@pytest.mark.virtual
def test_407_from_our_proxy_is_waited_out(web):
    replies = [Reply("", 407), SHUT]
    proxy = web.site(lambda hit: replies.pop(0))
    urls = ["http://a.test/open", "http://a.test/shut"]
    result = crawl([Request(url, meta={"proxy": proxy.url()}) for url in urls])
    assert (result.ok, result.reasons) == (urls[:1], ["rule"])


@pytest.mark.virtual
def test_a_server_that_refuses_for_13_seconds_loses_nothing(web):
    base = web.dead_url("")
    address = urlsplit(base)

    def come_up_later():
        come_up = partial(web.site, SHUT, host=address.hostname, port=address.port)
        asyncio.get_running_loop().call_later(13, come_up)

    result = crawl([f"{base}/open", f"{base}/shut"], signals={signals.spider_opened: come_up_later})
    assert (result.ok, result.reasons) == ([f"{base}/open"], ["rule"])


def test_the_reported_files_hold_when_served(web):
    lines = data_file("report-cases.jsonl").read_text(encoding="utf-8").splitlines()
    cases = [case for case in map(json.loads, lines) if "allows" in case]
    assert len(cases) >= 14
    for case in cases:
        proxy = web.site(case["robots"])
        # Over plain HTTP, so that a proxy can stand in for the hosts that the cases name.
        allows = {url.replace("https:", "http:"): ok for url, ok in case["allows"].items()}
        meta = {"proxy": proxy.url(), "robotstxt_user_agent": case["agent"]}
        requests = {url: Request(url, meta=meta, dont_filter=True) for url in allows}
        crawl(list(requests.values()))
        fetched = {path for path in proxy.paths if not path.endswith("/robots.txt")}
        assert fetched == {requests[url].url for url in allows if allows[url]}, case["why"]
