"""Opt-outs in headers are seen behind each stack, whatever it makes of a repeated header."""

import base64
import json
from urllib.request import urlopen

import pytest

from scrapy_robots_rfc import page_directives
from tests.harness.crawling import crawl
from tests.harness.web import Reply
from tests.opt_outs.crawling import TRAIN, site_with
from tests.stacks import test_playwright, test_zyte
from tests.stacks.helpers import json_endpoint, needs


class Again(str):
    """A header's name that a dict keeps beside an equal one."""

    __hash__, __eq__ = object.__hash__, object.__eq__


def with_lines(name, *values):
    return Reply("<html>Hi</html>", headers={Again(name): value for value in values})


PAGES = {
    "/first": with_lines("X-Robots-Tag", "noai", "noarchive"),
    "/last": with_lines("X-Robots-Tag", "otherbot: noindex", "noai"),
    "/tdm": with_lines("tdm-reservation", "1", "0"),
    "/open": with_lines("X-Robots-Tag", "otherbot: noindex, noai", "noarchive"),
}


def assert_only_the_open_page_passes(result, site):
    assert (result.ok, result.reasons) == ([site.url("/open")], ["purpose"] * 3)
    said = page_directives(result.responses[0])
    assert (said.noarchive, said.noindex) == (True, False)
    assert not [line for line in result.logged("WARNING") if "headers" in line]


def test_plain_http(web):
    site = site_with(web, "", PAGES)
    assert_only_the_open_page_passes(crawl(map(site.url, PAGES), TRAIN), site)


@needs("scrapy_playwright")
@needs("chromium", bool(test_playwright.CHROMIUM))
def test_in_a_browser(web):
    site = site_with(web, "", PAGES)
    assert_only_the_open_page_passes(test_playwright.run(map(site.url, PAGES), TRAIN), site)


def extract(params):
    """Answer as the API does: with every header line, but only if it is asked for them."""
    found = {"url": params["url"], "statusCode": 200}
    with urlopen(params["url"]) as response:
        body, lines = response.read(), response.getheaders()
    if params.get("browserHtml"):
        found["browserHtml"] = body.decode()
    if params.get("httpResponseBody"):
        found["httpResponseBody"] = base64.b64encode(body).decode()
    if params.get("httpResponseHeaders"):
        found["httpResponseHeaders"] = [{"name": name, "value": value} for name, value in lines]
    return Reply(json.dumps(found).encode(), headers={"Content-Type": "application/json"})


@needs("scrapy_zyte_api")
@pytest.mark.parametrize(
    ("meta", "settings"),
    [
        ({"zyte_api_automap": True}, {}),
        ({"zyte_api": {"browserHtml": True}}, {}),
        ({"zyte_api": {"httpResponseBody": True}}, {}),
        ({}, {"ZYTE_API_TRANSPARENT_MODE": True, "ZYTE_API_AUTOMAP_PARAMS": {"browserHtml": True}}),
    ],
)
def test_zyte_and_a_cache_of_its_answers(web, tmp_path, meta, settings):
    site, api = web.site("", PAGES | {"*": "[]"}), json_endpoint(web, extract)
    settings = settings | TRAIN | {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
    for _ in range(2):
        result = test_zyte.run(api, map(site.url, PAGES), meta, settings)
        assert_only_the_open_page_passes(result, site)
        assert site.paths.count("/open") == 1
        warnings = [one.getMessage() for one in result.records if one.levelname == "WARNING"]
        assert not [warning for warning in warnings if "httpResponseHeaders" in warning]


@needs("scrapy_zyte_api")
@pytest.mark.parametrize(
    ("params", "settings", "warnings"), [({}, {}, 0), ({"httpResponseHeaders": False}, TRAIN, 1)]
)
def test_zyte_is_not_asked_for_headers_that_are_not_wanted(web, params, settings, warnings):
    site, api = web.site("", PAGES | {"*": "[]"}), json_endpoint(web, extract)
    meta = {"zyte_api": {"browserHtml": True, **params}}
    result = test_zyte.run(api, map(site.url, PAGES), meta, settings)
    assert len(result.ok) == len(PAGES)
    assert ["without the site's headers" in line for line in result.logged("WARNING")] == [
        True
    ] * warnings
