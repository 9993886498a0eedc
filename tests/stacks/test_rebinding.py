"""A name that is public when we check it, and private when a handler looks it up again.

Every server is on loopback, so all addresses but the inner server's pass for public.
"""

import socket

import pytest
from scrapy import Request

from scrapy_robots_rfc._fetch import private
from tests.harness.crawling import crawl
from tests.harness.web import Reply, redirect
from tests.stacks import test_playwright as browser
from tests.stacks.helpers import NO_HOLD, SHUT, needs
from tests.stacks.servers import Http2Server
from tests.stacks.test_handlers import handler

INNER = "127.0.0.1"
NAME = "cdn.localhost"  # curl and Chromium take it for INNER, and ask no name server


@pytest.fixture
def answers(monkeypatch):
    """What the system's resolver says of `NAME`, one look-up after another, and then `INNER`."""

    def look_up(host, *arguments, real=socket.getaddrinfo, **options):
        if host not in (NAME, NAME.encode()):
            return real(host, *arguments, **options)
        addresses = answers.pop(0) if answers else [INNER]
        return [found for one in addresses for found in real(one, *arguments, **options)]

    answers = []
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(private, "_is_private", lambda host: host == INNER)
    return answers


def two_servers(web):
    inner = web.site("", host=INNER)
    return inner, web.site(Reply(SHUT, headers=browser.TEXT), port=inner.port)


@pytest.mark.parametrize("settings", [handler("httpx", True), handler("aiohttp", True)])
def test_plain_http_goes_to_a_checked_address_that_works(web, answers, settings):
    inner, public = two_servers(web)
    answers.append([web.new_host(), public.host])
    site = web.site(redirect(f"http://{NAME}:{inner.port}/robots.txt"))
    assert (crawl([site.url("/shut")], settings | NO_HOLD).reasons, inner.hits) == (["rule"], [])
    assert [hit.headers["Host"] for hit in public.hits] == [f"{NAME}:{inner.port}"]


@needs("scrapy_impersonate")
@needs("h2")
def test_curl_is_told_the_checked_address_for_https_too(web, answers, tmp_path):
    answers.append([host := web.new_host()])
    port = web.new_port()
    site = web.site(redirect(f"https://{NAME}:{port}/robots.txt"))
    handlers = dict.fromkeys(("http", "https"), "scrapy_impersonate.ImpersonateDownloadHandler")
    meta = {"impersonate": "chrome", "impersonate_args": {"verify": False}}
    with (
        Http2Server([], tmp_path, (INNER, port)) as inner,
        Http2Server([SHUT.encode()], tmp_path, (host, port)),
    ):
        result = crawl(
            [Request(site.url("/shut"), meta=meta)], {"DOWNLOAD_HANDLERS": handlers, **NO_HOLD}
        )
    assert (result.reasons, inner.paths) == (["rule"], [])


@needs("scrapy_playwright")
@needs("chromium", bool(browser.CHROMIUM))
@pytest.mark.parametrize("is_private_at_once", [True, False])
def test_a_browser_gets_no_private_name_and_a_private_answer_is_not_used(
    web, answers, is_private_at_once
):
    inner, public = two_servers(web)
    answers += [] if is_private_at_once else [[public.host]]
    site = web.site(redirect(f"http://{NAME}:{inner.port}/robots.txt"))
    rules = f"--host-resolver-rules=MAP {NAME} {INNER}, MAP * ~NOTFOUND, EXCLUDE 127.*"
    launch = {**browser.LAUNCH, "args": [*browser.LAUNCH["args"][:-1], rules]}
    settings = {"PLAYWRIGHT_LAUNCH_OPTIONS": launch, "ROBOTSTXT_RFC_INHERIT_META": ["playwright"]}
    result = browser.run([site.url("/")], settings | NO_HOLD)
    expected = ([], []) if is_private_at_once else (["unreachable"], ["/robots.txt"])
    assert (result.reasons, inner.paths) == expected
