"""The real scrapy-zyte-api, with a stand-in for the API."""

import base64
import json
import time

import pytest
from scrapy import Request

from tests.harness.crawling import crawl
from tests.harness.spiders import SETTINGS
from tests.harness.web import Reply, gaps, redirect
from tests.stacks.helpers import NO_HOLD, SHUT, json_endpoint, needs, only_for, visit

pytestmark = needs("scrapy_zyte_api")

COSTLY = {"browserHtml": True, "screenshot": True, "actions": [{"action": "scrollBottom"}]}
PLAIN = {"httpResponseBody": True, "httpResponseHeaders": True}
AGENT = {"customHttpRequestHeaders": [{"name": "User-Agent", "value": "AcmeBot/1.0"}]}


def extract(params):
    url, reply = visit(params["url"], follow=True)
    found = {"url": url, "statusCode": reply.status}
    if params.get("browserHtml"):
        found["browserHtml"] = f"<html><body>{reply.body.decode()}</body></html>"
    if params.get("httpResponseBody"):
        found["httpResponseBody"] = base64.b64encode(reply.body).decode()
        found["httpResponseHeaders"] = [{"name": k, "value": v} for k, v in reply.headers.items()]
    return Reply(json.dumps(found).encode(), headers={"Content-Type": "application/json"})


@pytest.fixture
def api(web):
    return json_endpoint(web, extract)


def run(api, urls, meta=None, settings=None, errors=False):
    settings = {
        "ADDONS": {**SETTINGS["ADDONS"], "scrapy_zyte_api.Addon": 500},
        "ZYTE_API_KEY": "stand-in",
        "ZYTE_API_URL": api.url("/"),
        "ZYTE_API_TRANSPARENT_MODE": False,
        **NO_HOLD,
        **(settings or {}),
    }
    return crawl([Request(url, meta=meta) for url in urls], settings, errors=errors)


@pytest.mark.parametrize(
    ("meta", "settings", "sent"),
    [
        ({"zyte_api_automap": True}, {}, AGENT),
        ({"zyte_api_automap": {**COSTLY, "geolocation": "IE"}}, {}, {"geolocation": "IE", **AGENT}),
        ({"zyte_api": {**COSTLY, "ipType": "residential"}}, {}, {"ipType": "residential"}),
        (
            {"zyte_api": {}},
            {"ZYTE_API_DEFAULT_PARAMS": {**COSTLY, "device": "mobile"}},
            {"device": "mobile"},
        ),
        ({}, {"ZYTE_API_TRANSPARENT_MODE": True, "ZYTE_API_AUTOMAP_PARAMS": COSTLY}, AGENT),
    ],
)
def test_robots_txt_goes_through_the_api_at_the_least_cost(web, api, meta, settings, sent):
    site = web.site(only_for("Via", "endpoint", SHUT + "Crawl-delay: 0.3", Reply(status=503)))
    result = run(api, [*site.urls(2), site.url("/shut")], meta, settings)
    assert (result.reasons, len(result.ok)) == (["rule"], 2)
    assert api.calls[0] == {"url": site.url("/robots.txt"), **PLAIN, **sent}
    assert min(gaps(site.hits)) >= 0.3


@pytest.mark.parametrize("is_manual", [False, True])
def test_the_sites_login_is_passed_on_only_for_that_site(web, api, is_manual):
    login = {"name": "Authorization", "value": "Bearer secret"}
    manual = {"zyte_api": {"httpResponseBody": True, "customHttpRequestHeaders": [login]}}
    other = web.site()
    site = web.site("", {"/": redirect(other.url("/"))})
    settings = {"DEFAULT_REQUEST_HEADERS": {} if is_manual else {"Authorization": login["value"]}}
    run(api, [site.url("/")], manual if is_manual else {"zyte_api_automap": True}, settings)
    sent = {call["url"]: call.get("customHttpRequestHeaders", []) for call in api.calls}
    assert [login in sent[one.url("/robots.txt")] for one in (site, other)] == [True, False]


def test_a_request_that_stays_off_the_api_costs_nothing(web, api):
    site, settings = web.site(SHUT), {"ZYTE_API_TRANSPARENT_MODE": True}
    result = run(api, [site.url("/shut")], {"zyte_api_automap": False}, settings)
    assert (result.reasons, api.calls) == (["rule"], [])


@pytest.mark.parametrize("params", [{}, {"browserHtml": True}])
def test_our_request_sets_off_no_warning(web, api, params, tmp_path):
    settings = {"ZYTE_API_TRANSPARENT_MODE": True, "ZYTE_API_AUTOMAP_PARAMS": params}
    settings |= {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
    result = run(api, [web.site(SHUT).url("/shut")], None, {**settings, "USER_AGENT": None})
    assert result.reasons == ["rule"]
    assert [r.getMessage() for r in result.records if r.levelname == "WARNING"] == []


def test_a_redirect_inside_the_api_is_judged(web, api):
    site = web.site(SHUT, {"/a": redirect("/shut"), "/b": redirect("/open")})
    result = run(api, [site.url("/a"), site.url("/b")], {"zyte_api_automap": True})
    assert (result.reasons, result.ok) == (["rule"], [site.url("/open")])


def test_no_session_is_started_for_robots_txt(web, api):
    settings = {"ZYTE_API_TRANSPARENT_MODE": True, "ZYTE_API_SESSION_ENABLED": True}
    site = web.site(SHUT)
    assert run(api, [site.url("/shut")], None, settings).reasons == ["rule"]
    assert api.calls == [{"url": site.url("/robots.txt"), **PLAIN, **AGENT}]


def test_an_offline_replay_keeps_the_rules(web, api, tmp_path):
    site, meta = web.site(SHUT), {"zyte_api": COSTLY}
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
    for replay in (False, True):
        result = run(api, [site.url("/shut")], meta, {**cache, "HTTPCACHE_IGNORE_MISSING": replay})
        assert (result.reasons, len(api.calls)) == (["rule"], 1)


def api_error(status, kind):
    return Reply(json.dumps({"type": kind, "status": status}).encode(), status)


def test_a_permanent_error_ends_the_crawl_with_zytes_own_reason(web):
    site = web.site()
    api = json_endpoint(web, lambda params: api_error(451, "/download/domain-forbidden"))
    result = run(api, site.urls(2), {"zyte_api_automap": True}, {"ROBOTSTXT_RFC_HOLD": 120}, True)
    assert result.stats["finish_reason"] == "failed_forbidden_domain"
    assert [call["url"] for call in api.calls] == [site.url("/robots.txt")] * 3
    assert "Zyte API answers 451 /download/domain-forbidden" in result.logged("WARNING")[0]


def test_the_accounts_rate_limit_is_no_outage_of_the_site(web):
    site, limit = web.site(SHUT), api_error(429, "/limits/over-user-limit")
    api = json_endpoint(web, lambda params: limit if len(api.calls) < 3 else extract(params))
    urls = [site.url("/open"), site.url("/shut")]
    result = run(api, urls, {"zyte_api_automap": True}, {"ROBOTSTXT_RFC_TIMEOUT": 2})
    assert (result.ok, result.reasons) == ([site.url("/open")], ["rule"])


def test_the_clients_own_retries_keep_the_delay(web):
    from tenacity import wait_none
    from zyte_api import zyte_api_retrying

    site, ban = web.site(SHUT + "Crawl-delay: 0.3"), api_error(520, "/download/temporary-error")
    api = json_endpoint(web, lambda params: ban if len(api.calls) in (2, 3) else extract(params))
    policy = zyte_api_retrying.copy(wait=wait_none())
    result = run(api, site.urls(2), {"zyte_api_automap": True, "zyte_api_retry_policy": policy})
    assert (len(result.ok), len(api.calls)) == (2, 5)
    assert min(gaps(api.hits)) >= 0.3
    assert result.responses[0].meta["zyte_api_retry_policy"] is policy


def test_fetches_wait_for_the_clients_queue_before_their_time_out_starts(web):
    def slowly(params):
        time.sleep(0.3)
        return extract(params)

    api, sites = json_endpoint(web, slowly), [web.site() for _ in range(20)]
    settings = {"CONCURRENT_REQUESTS": 2, "ROBOTSTXT_RFC_TIMEOUT": 2}
    result = run(api, [site.url("/") for site in sites], {"zyte_api_automap": True}, settings)
    assert (len(result.ok), len(api.calls)) == (20, 40)
