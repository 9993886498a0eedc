"""Retry-After on any status, a proxy's own errors, and sites that turn our fetch away."""

import asyncio
import time

import pytest
from scrapy import Request

from tests.backoff.sites import ONE_AT_A_TIME, Outage, first_pause, refusal, refusing
from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, gaps, in_turn, redirect, rules

pytestmark = pytest.mark.virtual

SHUT = rules("Disallow: /shut")
SUSPENDED = Reply("no", 403, {"Zyte-Error-Type": "/auth/account-suspended"})
DENIALS = {
    "401": Reply("", 401),
    "403": Reply("", 403),
    "cloudflare": Reply("<html>", 403, {"cf-mitigated": "challenge"}),
    "aws": Reply("<html>\nUser-agent: *\nDisallow: /", 202, {"x-amzn-waf-action": "challenge"}),
    "vercel": Reply("<html>", 429, {"x-vercel-mitigated": "challenge"}),
    "captcha": Reply("<html>", 405, {"x-amzn-waf-action": "captcha"}),
}
PAGE = "<!doctype html>\n<style>p {\nanimation-delay: 1s }</style><script>x = {\nuserAgent: u }"
CDN = {"Proxy-Status": "cdn; error=http_request_error"}
DAY = 86400


def fetches(site):
    return [hit for hit in site.hits if hit.path == "/robots.txt"]


class Steady(Recorder):
    """Asks for a target every five minutes."""

    async def start(self):
        async for request in super().start():
            yield request.replace(dont_filter=True)
            await asyncio.sleep(300)


@pytest.mark.parametrize("scale", [1, 1000], ids=["seconds", "milliseconds"])
def test_a_unix_time_is_a_short_pause(web, scale):
    site = refusing(web, refusal(int((time.time() + 7) * scale)))
    result = crawl(site.urls(5), ONE_AT_A_TIME)
    assert len(result.ok) == 5
    assert 5 <= first_pause(site) < 10


def test_a_403_with_retry_after_loses_only_what_was_in_flight(web):
    def pages_got(settings):
        site = web.site("", {"*": Outage(4, refusal(5, 403))})
        return len(crawl(site.urls(60), ONE_AT_A_TIME | settings).ok)

    assert (pages_got({}), pages_got({"ROBOTSTXT_RFC_BACKOFF_CODES": []})) == (59, 0)


def test_outside_the_codes_a_pause_is_at_most_the_maximum_and_drops_nothing(web):
    site = refusing(web, refusal("2h", 403))
    result = crawl(site.urls(3), ONE_AT_A_TIME)
    assert len(result.ok) == 2
    assert 300 <= first_pause(site) < 310
    assert any("(Retry-After: 2h)" in line for line in result.logged("INFO"))


@pytest.mark.parametrize("status", [404, 410])
def test_a_missing_page_pauses_nothing(web, status):
    site = web.site(refusal(100, status), {"*": refusal(100, status)})
    crawl(site.urls(3), ONE_AT_A_TIME)
    assert (len(site.hits), max(gaps(site.hits)) < 1) == (4, True)


def test_the_log_quotes_the_site_and_not_our_cap(web):
    [warning] = crawl([refusing(web, refusal("72h")).url("/")]).logged("WARNING")
    assert "a pause of 259200 s (Retry-After: 72h)" in warning


def test_on_a_redirect_it_delays_that_redirect_alone(web):
    site = web.site("", {"/a": Reply("", 302, {"Location": "/b", "Retry-After": "30"})})
    result = crawl([site.url("/a"), *site.urls(5)], {"CONCURRENT_REQUESTS": 1})
    times = {hit.path: hit.time for hit in site.hits}
    assert (len(result.ok), site.paths[-1]) == (6, "/b")
    assert times["/b"] - times["/a"] >= 30 > times["/p4"] - times["/a"]
    assert any("(1, redirects that came with Retry-After)" in one for one in result.logged("INFO"))


def test_a_stop_ends_the_wait_for_a_redirect_and_loses_nothing(web, tmp_path):
    moved = {"Location": "/b"}
    site = web.site(
        "", {"/a": in_turn(Reply("", 302, {**moved, "Retry-After": 200}), redirect("/b"))}
    )
    job = {"JOBDIR": str(tmp_path)}
    assert (
        crawl([site.url("/a")], {**job, "CLOSESPIDER_TIMEOUT": 5}).stats["elapsed_time_seconds"]
        < 20
    )
    assert crawl([], job).ok == [site.url("/b")]


def test_a_stop_during_that_wait_does_not_repeat_a_post(web, tmp_path):
    site = web.site("", {"/order": Reply("", 303, {"Location": "/done", "Retry-After": 200})})
    job = {"JOBDIR": str(tmp_path)}
    crawl([Request(site.url("/order"), method="POST")], {**job, "CLOSESPIDER_TIMEOUT": 5})
    assert site.fetched == ["/order"]
    assert crawl([], job).ok == [site.url("/done")]
    assert site.fetched == ["/order", "/done"]


@pytest.mark.parametrize("status", [403, 302])
def test_robots_txt_is_asked_again_after_its_retry_after(web, status):
    first = Reply("", status, {"Retry-After": "2s", "Location": "/robots.txt"})
    site = web.site(in_turn(first, SHUT))
    result = crawl([site.url("/shut"), site.url("/open")])
    assert (site.paths, result.reasons) == (["/robots.txt", "/robots.txt", "/open"], ["rule"])
    assert gaps(site.hits)[0] >= 2


def test_a_proxys_error_for_robots_txt_is_unreachable_and_not_shared(web, tmp_path):
    site = web.site(in_turn(SUSPENDED, SHUT))
    settings = {"ROBOTSTXT_RFC_HOLD": 0, "ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "state")}
    first = crawl([site.url("/shut")], settings)
    assert first.reasons == ["unreachable"]
    assert "from a proxy or API, Zyte-Error-Type: /auth/acc" in first.logged("WARNING")[0]
    second = crawl([site.url("/shut"), site.url("/open")], settings)
    assert (second.reasons, site.fetched) == (["rule"], ["/open"])


def test_a_proxys_ban_of_a_page_pauses_nothing(web):
    ban = Reply("", 503, {"X-Crawlera-Error": "banned", "Retry-After": 60})
    site = web.site("", {"*": lambda hit: ban if len(site.hits) % 5 == 0 else "ok"})
    result = crawl(site.urls(50), {"RETRY_TIMES": 10, "CONCURRENT_ITEMS": 1})
    assert (len(result.ok), max(gaps(site.hits)) < 1) == (50, True)
    assert [name for name in result.stats if "backoff" in name] == []


@pytest.mark.parametrize("denial", DENIALS.values(), ids=DENIALS)
@pytest.mark.slow_after(3)
def test_a_denial_means_no_rules_and_is_asked_about_at_doubling_intervals(web, denial):
    site = web.site(denial)
    result = crawl([site.url("/shut")] * 18, spider=Steady)
    assert len(result.ok) == 18
    assert [round(gap / 600 - 0.2) for gap in gaps(fetches(site))] == [1, 2, 4]
    assert result.stats["robotstxt/denied_hosts"] == 1
    assert sum("1 host(s) answered the request" in line for line in result.logged("INFO")) == 1


@pytest.mark.parametrize("has_proxy", [False, True])
def test_proxy_status_is_the_sites_own_unless_the_user_has_a_proxy(web, has_proxy):
    site = web.site("", {"*": in_turn(Reply("", 429, {**CDN, "Retry-After": 4}), "ok")})
    meta = {"proxy": site.url()} if has_proxy else {}
    assert len(crawl([Request(site.url("/"), meta=meta)]).ok) == 1
    assert (gaps(site.hits)[-1] >= 4) is not has_proxy

    site.pages["/robots.txt"] = Reply("", 404, CDN)
    result = crawl([Request(site.url("/"), meta=meta)], {"ROBOTSTXT_RFC_HOLD": 0})
    assert result.reasons == ["unreachable"] * has_proxy


@pytest.mark.parametrize(
    ("first", "later", "dropped"),
    [(SHUT, PAGE, 6), (SHUT, "", 1), (SHUT, "<pre>\n" + rules("Disallow: /x"), 1), (PAGE, PAGE, 0)],
    ids=["page", "emptied", "html with rules", "always a page"],
)
def test_only_a_page_with_no_rules_is_outlasted_and_only_by_rules(web, first, later, dropped):
    site = web.site(in_turn(first, later))
    result = crawl([site.url("/shut")] * 6, {"ROBOTSTXT_RFC_CACHE_TTL": 100}, Steady)
    assert result.reasons == ["rule"] * dropped
    warned = any("an HTML page with no rules" in line for line in result.logged("WARNING"))
    assert warned is (dropped == 6)


def test_a_404_is_no_denial(web):
    site = web.site(Reply("", 404))
    result = crawl([site.url("/")] * 6, spider=Steady)
    assert (len(fetches(site)), "robotstxt/denied_hosts" in result.stats) == (1, False)


@pytest.mark.parametrize("denial", DENIALS.values(), ids=DENIALS)
@pytest.mark.slow_after(3)
def test_the_last_good_copy_outlasts_a_denial(web, denial):
    site = web.site(in_turn(SHUT, denial))
    result = crawl([site.url("/shut")] * 24, {"ROBOTSTXT_RFC_CACHE_TTL": 100}, Steady)
    assert result.reasons == ["rule"] * 24
    assert [round(gap / 600 - 0.2) for gap in gaps(fetches(site))[1:]] == [1, 2, 4]


@pytest.mark.parametrize("later", [DENIALS["403"], PAGE], ids=["403", "html"])
def test_it_does_so_in_later_runs_for_seven_days(web, virtual_clock, tmp_path, later):
    site, dropped = web.site(in_turn(SHUT, later)), []
    for days in (0, 2, 4.9, 0.2):
        virtual_clock.set_utc(time.time() + days * DAY)
        settings = {"ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "state")}
        dropped.append(crawl([site.url("/shut")], settings).reasons)
    assert (dropped, len(fetches(site))) == ([["rule"], ["rule"], ["rule"], []], 4)


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.9",
        "127.9",
        "0x7f000009",
        "10.0.0.5",
        "169.254.0.9",
        "[::1]",
        "[::ffff:127.0.0.9]",
        "localhost",
    ],
)
def test_a_public_sites_redirect_to_an_internal_address_is_not_followed(web, tmp_path, address):
    """The virtual web opens no socket, whatever the address."""
    site, log = (
        web.site(redirect(f"http://{address}/robots.txt"), host="public.test"),
        tmp_path / "log",
    )
    result = crawl([site.url("/")], {"ROBOTSTXT_RFC_AUDIT_FILE": str(log)})
    assert (result.ok, result.stats["downloader/request_count"]) == ([site.url("/")], 2)
    assert any("gives a redirect that is not followed" in line for line in result.logged("INFO"))


@pytest.mark.parametrize("status", [200, 405, 429])
def test_a_stored_challenge_is_still_one(web, tmp_path, virtual_clock, status):
    site = web.site(Reply("<html>", status, {"x-amzn-waf-action": "captcha"}))
    asked = []
    for seconds in 0, 300, 400, 700, 700:
        virtual_clock.now += seconds
        result = crawl([site.url("/")], {"ROBOTSTXT_RFC_STATE_FILE": tmp_path / "state"})
        assert (len(result.ok), result.stats["robotstxt/denied_hosts"]) == (1, 1)
        asked.append(len(fetches(site)))
    assert asked == [1, 1, 2, 2, 3]


@pytest.mark.parametrize("filter_", ["cloudflare", "aws", "vercel"])
def test_challenges_are_audited_and_one_for_tdmrep_is_named(web, tmp_path, scrapy, filter_):
    site = web.site(DENIALS[filter_], {"/.well-known/tdmrep.json": DENIALS[filter_]})
    settings = {"ROBOTSTXT_RFC_PURPOSE": "ai-train", "ROBOTSTXT_RFC_AUDIT_FILE": tmp_path / "log"}
    result = crawl(site.urls(2), settings)
    [warning] = result.logged("WARNING")
    assert f"tdmrep.json is unreachable (HTTP {DENIALS[filter_].status}, a bot chall" in warning
    assert (len(result.ok), len(site.hits)) == (2, 4)
    assert scrapy("robots", "audit", tmp_path / "log")[0] == 0


def test_an_internal_site_may_redirect_to_another(web):
    target = web.site(SHUT, host="127.0.0.9")
    site = web.site(redirect(target.url("/robots.txt")), host="127.0.0.8")
    assert crawl([Request(site.url("/shut"))]).reasons == ["rule"]
