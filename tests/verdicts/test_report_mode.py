"""In report mode, sites see the page requests of a crawl that ignores robots.txt."""

import pytest

from scrapy_robots_rfc import request_forbidden
from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.web import HANG, Reply, in_turn, redirect, rules, wait_until

pytestmark = pytest.mark.virtual

REPORT = {"ROBOTSTXT_RFC_MODE": "report"}
# Far below every delay, hold and pause here, so a crawl that keeps one does not finish.
PROMPT = {"CLOSESPIDER_TIMEOUT": 20}
BUSY = Reply(status=429, headers={"Retry-After": 200})


def seen(web, settings):
    """Crawl sites that enforcing would drop, delay, hold and pause. Return what each saw."""
    links = '<a href="/shut">.</a><a href="/go">.</a><a href="/b">.</a><img src="/shut.png">'
    robots = [
        Reply(rules("Disallow: /shut", "Crawl-delay: 200"), headers={"Set-Cookie": "a=b"}),
        rules("Crawl-delay: 9999"),
        Reply(status=503, headers={"Retry-After": 60}),
        Reply(status=None),
        HANG,
    ]
    pages = {"/": links, "/go": redirect("/shut/too")}
    sites = [web.site(one, {**pages, "/b": in_turn(BUSY, "ok")}) for one in robots]
    sites.append(web.site("", {"/": BUSY}))
    result = crawl([site.url("/") for site in sites], {**PROMPT, **settings}, errors=True)
    assert result.stats["finish_reason"] == "finished"

    def told(site, hit):
        return hit.path, str(hit.headers).replace(site.url().removeprefix("http://"), "")

    hits = [sorted(told(s, hit) for hit in s.hits if hit.path != "/robots.txt") for s in sites]
    return hits, sites, result


@pytest.mark.parametrize(
    "variant", [pytest.param("our queue", marks=pytest.mark.real), "stock queue", "state file"]
)
def test_sites_see_the_same_requests_as_with_robots_txt_off(web, tmp_path, variant):
    def media(name):
        pipeline = {"scrapy.pipelines.files.FilesPipeline": 1}
        return {"ITEM_PIPELINES": pipeline, "FILES_STORE": str(tmp_path / name)}

    ours = {
        "stock queue": STOCK_QUEUE,
        "state file": {"ROBOTSTXT_RFC_STATE_FILE": tmp_path / "state"},
    }.get(variant, {})
    off, _, _ = seen(web, {"ADDONS": {}, **media("off")})
    # The time-out is for the site that hangs, but the others have to answer within it.
    on, sites, result = seen(web, {**REPORT, "ROBOTSTXT_RFC_TIMEOUT": 2, **ours, **media("on")})
    assert on == off
    assert [len(hits) for hits in on] == [7] * 5 + [3]
    assert [site.paths.count("/robots.txt") for site in sites] == [1] * 6
    assert [key for key in result.stats if "forbidden" in key or "backoff" in key] == []
    reasons = ("rule", "crawl_delay", "unreachable")
    assert [result.stats[f"robotstxt/would_forbid/reason/{r}"] for r in reasons] == [3, 7, 21]
    assert result.logged("ERROR") == []
    [warning] = result.logged("WARNING")
    assert "robots.txt is not enforced" in warning


def test_the_summary_tells_pages_and_time(web):
    slow, quick = web.site(rules("Disallow: /shut", "Crawl-delay: 60")), web.site("")
    signalled = []

    def forbidden(request):
        signalled.append(request)

    urls = [*slow.urls(10), slow.url("/shut"), *quick.urls(2)]
    result = crawl(urls, {**REPORT, **PROMPT}, signals={request_forbidden: forbidden})
    pages, time = result.logged("INFO")[-2:]
    assert pages.splitlines() == [
        "Report mode: enforcing robots.txt would drop 1 of 13 requests.",
        f"       1 {slow.host}: Disallow: /shut (line 2), such as {slow.url('/shut')}",
    ]
    assert "would take at least 10 min." in time
    assert time.splitlines()[1:] == [f"  10 min {slow.host}: 10 requests at Crawl-delay 60 s"]
    assert result.stats["robotstxt/would_take"] == 600
    assert result.stats[f"robotstxt/would_forbid/host/{slow.host}"] == 1
    assert (signalled, len(result.ok)) == ([], 13)


@pytest.mark.parametrize(("project", "host"), [("enforce", "report"), ("report", "enforce")])
def test_one_host_in_the_other_mode(web, project, host):
    sites = {mode: web.site(rules("Disallow: /")) for mode in (project, host)}
    hosts = {sites[host].host: {"mode": host}}
    settings = {"ROBOTSTXT_RFC_MODE": project, "ROBOTSTXT_RFC_HOSTS": hosts}
    result = crawl([site.url("/") for site in sites.values()], settings)
    assert (sites["report"].fetched, sites["enforce"].fetched) == (["/"], [])
    [warning] = result.logged("WARNING")
    assert f"for {sites[host].host}" in warning


@pytest.mark.real
def test_other_workers_pauses_outages_and_fetches_hold_nothing_up(web, launch, tmp_path):
    paused, down = web.site("", {"/first": BUSY}), web.site(Reply(status=503))
    hung = web.site(in_turn(HANG, ""))
    shared = {"ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "state")}
    other = launch([site.url("/first") for site in (paused, down, hung)], shared)
    wait_until(lambda: "Pausing" in other.log and "Holding" in other.log and hung.hits)
    result = crawl([s.url("/") for s in (paused, down, hung)], {**REPORT, **PROMPT, **shared})
    assert len(result.ok) == 3
    assert hung.paths.count("/robots.txt") == 2
