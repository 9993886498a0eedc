"""Credentials go where the spider sent them, and nowhere else."""

import json

import pytest
from scrapy import Request, version_info
from w3lib.url import add_or_replace_parameter

from scrapy_robots_rfc import RobotsForbidden
from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, in_turn, redirect, rules

pytestmark = pytest.mark.virtual

SHUT = rules("Disallow: /shut")
TDMREP = "/.well-known/tdmrep.json"
BASIC = "Basic bWU6c2VjcmV0"  # me:secret


class AddsHeader:
    def process_request(self, request):
        request.headers["X-Partner"] = "secret"


class AddsParameter:
    def process_request(self, request):
        url = add_or_replace_parameter(request.url, "key", "secret")
        return None if url == request.url else request.replace(url=url)


# Each is the settings and the request's arguments.
LOGINS = {
    "default": ({"DEFAULT_REQUEST_HEADERS": {"Authorization": BASIC}}, {}),
    "default key": ({"DEFAULT_REQUEST_HEADERS": {"X-Partner": "secret"}}, {}),
    "own": ({}, {"headers": {"Authorization": BASIC}}),
    "own key": ({}, {"headers": {"X-Partner": "secret"}}),
    "middleware": ({"DOWNLOADER_MIDDLEWARES": {AddsHeader: 500}}, {}),
    "parameter": ({"DOWNLOADER_MIDDLEWARES": {AddsParameter: 50}}, {}),
}


def has_login(hit):
    return any("secret" in text or text == BASIC for text in (hit.path, *hit.headers.values()))


def behind_login(web, pages):
    def answer(hit):
        return pages.get(hit.path.partition("?")[0], "ok") if has_login(hit) else Reply("", 401)

    return web.site(answer, {"*": answer})


@pytest.mark.parametrize(("settings", "own"), LOGINS.values(), ids=LOGINS)
def test_the_site_gets_the_login_and_a_redirects_target_does_not(web, settings, own):
    other = web.site("", {"*": "[]"})
    site = behind_login(web, {"/robots.txt": SHUT, TDMREP: redirect(other.url("/tdm"))})
    requests = [Request(site.url(path), **own) for path in ("/shut", "/open")]
    result = crawl(requests, {**settings, "ROBOTSTXT_RFC_PURPOSE": "ai-train"})
    assert (result.reasons, len(result.ok)) == (["rule"], 1)
    assert other.paths == ["/robots.txt", "/tdm"]
    assert not any(map(has_login, other.hits))


def test_a_login_in_meta_goes_to_the_same_origin_only(web):
    seen = {}

    class Sees:
        def process_request(self, request):
            seen[request.url] = request.meta.get("http_pass")

    other = web.site()
    site = web.site(redirect(other.url("/robots.txt")))
    request = Request(site.url("/"), meta={"http_user": "me", "http_pass": "secret"})
    crawl([request], {"DOWNLOADER_MIDDLEWARES": {Sees: 200}})
    assert [seen[one.url("/robots.txt")] for one in (site, other)] == ["secret", None]


@pytest.mark.skipif(version_info < (2, 19), reason="needs Scrapy 2.19")
def test_a_login_in_meta_opens_robots_txt(web):
    site = behind_login(web, {"/robots.txt": SHUT})
    request = Request(site.url("/shut"), meta={"http_user": "me", "http_pass": "secret"})
    assert (crawl([request]).reasons, site.paths) == (["rule"], ["/robots.txt"])


def test_the_headers_that_describe_one_page_are_not_copied(web):
    site = web.site()
    own = {"Range": "bytes=0-9", "If-None-Match": "x", "Content-Type": "a/b", "Referer": "x"}
    crawl([Request(site.url("/"), method="POST", headers=own)])
    assert not any(name in site.hits[0].headers for name in own)


def test_the_origin_that_a_browser_ended_at_gets_no_login(web):
    other, site = web.site(), web.site()

    class Follows:
        def process_response(self, request, response):
            return response.replace(url=other.url("/")) if "/out" in request.url else response

    settings = {**LOGINS["default key"][0], "DOWNLOADER_MIDDLEWARES": {Follows: 500}}
    crawl([Request(site.url(f"/out?to={other.url('/')}"), **LOGINS["own"][1])], settings)
    assert (other.paths, has_login(other.hits[0])) == (["/robots.txt"], False)


def test_an_apis_own_login_does_not_go_to_the_site(web):
    api, site = web.site(), web.site()

    class Relays:
        def process_request(self, request):
            if request.url != site.url("/page"):
                return None
            url = api.url(f"/?url={request.url}")
            return request.replace(url=url, headers={"Authorization": BASIC})

    crawl([site.url("/page")], {"DOWNLOADER_MIDDLEWARES": {Relays: 50}})
    assert [has_login(hit) for hit in (*site.hits, *api.hits)] == [False, True]


def test_the_audit_log_has_no_query_of_a_referer_or_a_pause(web, tmp_path):
    links = '<a href="/shut?page=2">.</a><a href="/next?token=secret">.</a>'
    nofollow = '<meta name="robots" content="nofollow"><a href="/other">.</a>'
    busy = Reply("", 429, {"Retry-After": 5})
    site = web.site(SHUT, {"/start?token=secret": in_turn(busy, links), "*": nofollow})
    log = tmp_path / "log"
    settings = {"ROBOTSTXT_RFC_AUDIT_FILE": log, "ROBOTSTXT_RFC_OBEY_NOFOLLOW": True}
    crawl([site.url("/start?token=secret")], settings)
    assert "secret" not in log.read_text()
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert {(r["type"], r["url"], r.get("referer")) for r in records[2:]} == {
        ("backoff", site.url("/start"), None),
        ("request", site.url("/shut?page=2"), site.url("/start")),
        ("request", site.url("/other"), site.url("/next")),
    }


def only_with(header, value):
    return lambda hit: SHUT if hit.headers[header] == value else Reply("", 401)


@pytest.mark.parametrize("own", [{"cookies": {"id": "7"}}, {"headers": {"Cookie": "id=7"}}])
def test_a_requests_own_cookies_are_sent_once_the_site_has_turned_us_away(web, own):
    site = web.site(only_with("Cookie", "id=7"))
    assert crawl([Request(site.url("/shut"), **own)]).reasons == ["rule"]
    assert [hit.headers["Cookie"] for hit in site.hits] == [None, "id=7"]


def test_a_login_that_is_good_only_for_its_page_does_not_cost_the_rules(web):
    site = web.site(only_with("Authorization", None))
    assert crawl([Request(site.url("/shut"), **LOGINS["own"][1])]).reasons == ["rule"]


@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.parametrize("opens", [True, False])
def test_a_denial_is_asked_about_again_once_a_page_has_a_login(web, tmp_path, opens, has_store):
    site = web.site(only_with("Authorization", BASIC if opens else "another"))

    class LogsIn(Recorder):
        def parse(self, response):
            for path in ("/shut/1", "/shut/2", "/open", "/more"):
                yield response.follow(path, errback=self.failed, **LOGINS["own"][1])

    settings = {"ROBOTSTXT_RFC_STATE_FILE": tmp_path / "state"} if has_store else {}
    result = crawl([site.url("/login")], settings, LogsIn)
    assert result.reasons == (["rule"] * 2 if opens else [])
    assert (len(site.fetched), site.paths.count("/robots.txt")) == ((3, 2) if opens else (5, 3))


def test_a_login_in_a_pages_url_opens_robots_txt_and_is_not_recorded(web, tmp_path):
    other = web.site("", {"*": "[]"})
    site = behind_login(web, {"/robots.txt": SHUT, TDMREP: redirect(other.url("/tdm"))})
    urls = [site.url(path).replace("//", "//me:s%65cret@") for path in ("/shut", "/open")]
    settings = {"ROBOTSTXT_RFC_PURPOSE": "ai-train", "ROBOTSTXT_RFC_AUDIT_FILE": tmp_path / "log"}
    errors = crawl(urls, settings).errors
    assert [error.rule for error in errors if isinstance(error, RobotsForbidden)] == [
        "Disallow: /shut"
    ]
    assert [has_login(hit) for hit in other.hits] == [False, False]
    assert "cret" not in (tmp_path / "log").read_text()
