"""The real scrapy-impersonate."""

import gzip

import pytest
from scrapy import Request

from tests.harness.crawling import crawl
from tests.harness.web import Reply, gaps, redirect, wait_until
from tests.stacks.helpers import NO_HOLD, SHUT, Body, endless, needs, only_for

pytestmark = needs("scrapy_impersonate")


def run(site, meta=None, settings=None, paths=("/open", "/shut")):
    handlers = {"http": "scrapy_impersonate.ImpersonateDownloadHandler"}
    meta = {"impersonate": "chrome", **(meta or {})}
    settings = {"DOWNLOAD_HANDLERS": handlers, "USER_AGENT": None, **NO_HOLD, **(settings or {})}
    return crawl([Request(site.url(path), meta=meta) for path in paths], settings)


@pytest.mark.parametrize("refusal", [403, 503, None])
def test_robots_txt_is_asked_for_as_the_same_browser(web, refusal):
    robots = only_for("User-Agent", "Chrome", SHUT + "Crawl-delay: 0.3", Reply(status=refusal))
    site = web.site(robots)
    assert run(site).reasons == ["rule"]
    assert site.paths == ["/robots.txt", "/open"]
    assert min(gaps(site.hits)) >= 0.3
    assert dict(site.hits[0].headers) == dict(site.hits[1].headers)


def test_the_pages_own_arguments_and_login_stay_with_it(web):
    other = web.site(SHUT)
    site = web.site(redirect(other.url("/robots.txt")))
    meta = {
        "impersonate_args": {"params": {"q": "1"}, "cookies": {"a": "1"}, "default_headers": False},
        "impersonate_curl_options": {"userpwd": "me:secret"},
    }
    assert run(site, meta, paths=["/shut"]).reasons == ["rule"]
    assert other.paths == site.paths == ["/robots.txt"]
    assert {"authorization", "cookie", "sec-ch-ua"}.isdisjoint(
        map(str.lower, other.hits[0].headers)
    )


def test_the_time_out(web):
    site = web.site(Reply(drip := Body()))
    # The request has to reach the site before it times out, even on a machine that stalls.
    assert run(site, settings={"ROBOTSTXT_RFC_TIMEOUT": 2}).reasons == ["unreachable"] * 2
    wait_until(lambda: drip.ended, 10)


def test_the_size_limit(web):
    assert run(web.site(Reply(body := endless()))).reasons == ["rule"]
    assert body.sent < 50_000_000
    bomb = gzip.compress(SHUT.encode() + b"#\n" * 10_000_000)
    assert run(web.site(Reply(bomb, headers={"Content-Encoding": "gzip"}))).reasons == ["rule"]


def test_a_refused_connection_is_known_as_one(web):
    site = web.site()
    site.stop()
    cause = run(site).errors[0].__cause__
    assert type(cause).__name__ == "DownloadConnectionRefusedError"


def test_the_rules_hold_on_a_scheme_that_another_handler_serves(web):
    handlers = {"https": "scrapy_impersonate.ImpersonateDownloadHandler"}
    assert run(web.site(SHUT), settings={"DOWNLOAD_HANDLERS": handlers}).reasons == ["rule"]
