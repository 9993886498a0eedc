"""How a crawl gets RSL licences, and how they show in what it reports."""

import hashlib
import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from scrapy import Request
from scrapy.http import HtmlResponse

from scrapy_robots_rfc import Robots, evidence
from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, gaps, redirect, rules
from tests.opt_outs.crawling import MISSING, TDMREP, TRAIN, ours, page, pages_of, site_with
from tests.opt_outs.helpers import content, document, down_for, permits, prohibits

pytestmark = pytest.mark.virtual

CASES = Path(__file__).with_name("rsl-cases.jsonl").read_text("utf-8").splitlines()
NO_P1 = document(content(permits("all")), content(prohibits("ai-train"), url="/p1"))
TYPE = 'type="application/rsl+xml"'


def linking(url):
    return page(Link=f'<{url}>; rel="license"; {TYPE}')


def pointing(web, how, url, **where):
    """Return a site that points to a licence from its robots.txt, or from each of its pages."""
    if how == "robots.txt":
        return site_with(web, f"License: {url}", **where)
    return site_with(web, "", {"*": linking(url)}, **where)


def got(result):
    return sorted(urlsplit(url).path for url in result.ok)


def audited(tmp_path):
    return {"ROBOTSTXT_RFC_AUDIT_FILE": str(tmp_path / "log"), "ROBOTSTXT_RFC_AUDIT_ALLOWED": True}


BOTH_WAYS = pytest.mark.parametrize("how", ["robots.txt", "header"])


@pytest.mark.parametrize("case", list(map(json.loads, CASES)), ids=lambda case: case["why"])
def test_case(web, case):
    reply = Reply(case.get("html", "<html>"), headers=case.get("headers", {}))
    sites = {
        "a.test": site_with(web, case["robots"], {"*": reply}, host="a.test", scheme="https"),
        "b.test": site_with(web, host="b.test", scheme="https"),
    }
    for url, body in case["files"].items():
        sites[urlsplit(url).hostname].pages[urlsplit(url).path] = body
    result = crawl([case["url"]], {"ROBOTSTXT_RFC_PURPOSE": case["purpose"]})
    is_refused = case["right"] == "refused"
    assert (result.reasons, len(result.ok)) == ((["purpose"], 0) if is_refused else ([], 1))


@BOTH_WAYS
def test_one_fetch_serves_every_site_and_keeps_its_own_hosts_delay(web, how):
    shared = site_with(web, rules("Crawl-delay: 5"), {"/l.xml": NO_P1})
    sites = [pointing(web, how, shared.url("/l.xml")) for _ in range(3)]
    result = crawl([url for site in sites for url in site.urls(3)], TRAIN)
    assert shared.paths == ["/robots.txt", "/l.xml"]
    assert min(gaps(shared.hits)) >= 5
    assert got(result) == ["/p0"] * 3 + ["/p2"] * 3
    assert ["/p1" in site.paths for site in sites] == [how == "header"] * 3
    assert (ours(result)["license/request_count"], ours(result)["forbidden"]) == (1, 3)


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE])
def test_a_page_of_a_paced_host_can_link_to_a_licence_on_that_host(web, queue):
    site = site_with(web, rules("Crawl-delay: 5"), {"*": linking("l.xml"), "/l.xml": NO_P1})
    assert got(crawl(site.urls(3), TRAIN | queue | {"CONCURRENT_REQUESTS": 1})) == ["/p0", "/p2"]
    assert (site.paths.count("/l.xml"), min(gaps(site.hits)) >= 5) == (1, True)


@BOTH_WAYS
@pytest.mark.parametrize("settings", [{}, {"ROBOTSTXT_RFC_OBEY_NOFOLLOW": True}])
def test_a_crawl_with_no_purpose_fetches_none(web, how, settings):
    site = pointing(web, how, "/l.xml")
    assert len(crawl(site.urls(2), settings).ok) == 2
    assert sorted(site.fetched) == ["/p0", "/p1"]


@BOTH_WAYS
@pytest.mark.parametrize("status", [500, 503, None])
def test_a_short_outage_loses_no_page_and_keeps_no_refused_one(web, how, status):
    site = pointing(web, how, "/l.xml")
    site.pages["/l.xml"] = down_for(60, Reply("", status), NO_P1)
    assert got(crawl(site.urls(3), TRAIN)) == ["/p0", "/p2"]


def test_a_response_that_waits_for_its_licence_holds_up_no_other_host(web):
    slow = site_with(
        web, "", {"*": linking("/l.xml"), "/l.xml": down_for(60, Reply("", 503), NO_P1)}
    )
    quick = site_with(web, "", {"*": Reply(after=0.5)})
    crawl(slow.urls(5) + quick.urls(20), TRAIN | {"CONCURRENT_REQUESTS": 2})
    assert quick.hits[-1].time - quick.hits[0].time < 30


@BOTH_WAYS
@pytest.mark.parametrize(
    ("pages", "said"),
    [
        ({"/l.xml": Reply("", 503)}, "unreadable"),
        ({"/l.xml": Reply("", 403)}, "unreadable"),
        ({"/l.xml": Reply("", 406)}, "unreadable"),
        ({"/l.xml": Reply("", 410)}, "nothing"),
        ({"/l.xml": NO_P1[:-2]}, "unreadable"),
        ({"/l.xml": NO_P1, "/robots.txt": rules("Disallow: /l.xml")}, "unreadable"),
        ({"/l.xml": redirect("/x"), "/robots.txt": rules("Disallow: /x")}, "unreadable"),
        ({"/l.xml": NO_P1, "/robots.txt": Reply("", 503)}, "unreadable"),
        ({"/l.xml": MISSING}, "nothing"),
        ({"/l.xml": "<html>Our terms"}, "nothing"),
    ],
)
def test_one_that_cannot_be_had_refuses_all_but_search(web, how, pages, said):
    other = site_with(web, "", pages)
    site = pointing(web, how, other.url("/l.xml"))
    result = crawl(site.urls(1), TRAIN)
    is_refused = said == "unreadable"
    assert result.reasons == ["purpose"] * is_refused
    assert all(f"{other.url('/l.xml')}: cannot be read" in error.rule for error in result.errors)
    [response] = crawl(site.urls(1), {"ROBOTSTXT_RFC_PURPOSE": "search"}).responses
    assert evidence(response)["purposes"]["search"]["license"] == said
    assert "/x" not in other.paths
    assert "/l.xml" not in other.paths or pages["/l.xml"] != NO_P1


@BOTH_WAYS
@pytest.mark.parametrize("redirects", [False, True])
def test_a_public_site_cannot_send_us_to_a_private_address(web, how, redirects):
    private = site_with(web, "", {"/l.xml": NO_P1})
    site = pointing(web, how, "/l" if redirects else private.url("/l.xml"), host="a.test")
    site.pages["/l"] = redirect(private.url("/l.xml"))
    assert (crawl(site.urls(1), TRAIN).reasons, private.paths) == (["purpose"], [])


def test_each_sites_credentials_stay_with_it_while_they_take_turns_to_ask(web):
    owner = site_with(web, "License: /l.xml", {"/l.xml": down_for(20, Reply("", 503), NO_P1)})
    other = pointing(web, "robots.txt", owner.url("/l.xml"))
    targets = [
        Request(one.url("/p0"), headers={"Authorization": one.host}) for one in (owner, other)
    ]
    assert len(crawl(targets, TRAIN).ok) == 2
    assert {hit.headers["Authorization"] for hit in owner.hits} == {owner.host, None}


@pytest.mark.parametrize(("count", "pages"), [(10, ["/p0"]), (11, [])])
def test_a_site_may_link_to_ten(web, count, pages):
    site = site_with(web, "".join(f"License: /l{n}\n" for n in range(count)))
    assert got(crawl(site.urls(1), TRAIN)) == pages
    assert sum(path.startswith("/l") for path in site.paths) == 10


def test_the_licence_of_a_crawler_that_we_also_obey_counts(web):
    site = site_with(web, "User-agent: GPTBot\nLicense: /l.xml", {"/l.xml": NO_P1})
    assert len(crawl(site.urls(2), TRAIN).ok) == 2
    [error] = crawl(site.urls(2), TRAIN | {"ROBOTSTXT_RFC_ALSO_OBEY": "GPTBot"}).errors
    assert error.rule_of == "GPTBot"


@BOTH_WAYS
def test_report_mode_counts_each_page_once_and_drops_none(web, how):
    site = pointing(web, how, "/l.xml")
    site.pages["/l.xml"] = NO_P1
    result = crawl(site.urls(2), TRAIN | {"ROBOTSTXT_RFC_MODE": "report"})
    said = {
        one.url[-2:]: evidence(one)["purposes"]["ai-train"]["license"] for one in result.responses
    }
    assert (said, ours(result)["would_forbid"]) == ({"p0": "yes", "p1": "no"}, 1)


@pytest.mark.parametrize("latency", [0.001, 2])
def test_a_site_in_report_mode_does_not_end_the_wait_of_one_that_shares_its_licence(web, latency):
    shared = site_with(web, "", {"/l.xml": down_for(20, Reply("", 503), NO_P1)})
    reported = pointing(web, "robots.txt", shared.url("/l.xml"))
    site = pointing(web, "robots.txt", shared.url("/l.xml"), latency=latency)
    settings = TRAIN | {"ROBOTSTXT_RFC_HOSTS": {reported.host: {"mode": "report"}}}
    crawl(reported.urls(1) + site.urls(3), settings)
    assert pages_of(site) == ["/p0", "/p2"]


def test_the_log_tells_an_unreachable_robots_txt_from_one_that_disallows(web):
    site = pointing(web, "robots.txt", site_with(web, Reply("", 503)).url("/l.xml"))
    [error] = crawl(site.urls(1), TRAIN).errors
    assert "its host's robots.txt is unreachable: HTTP 503" in error.rule


def test_a_stop_hands_back_the_page_whose_licence_has_not_come(web, tmp_path):
    site = site_with(web, "", {"*": linking("/l.xml"), "/l.xml": Reply("", 503)})
    settings = TRAIN | {"JOBDIR": str(tmp_path)}
    stopped = crawl(site.urls(3), settings | {"CLOSESPIDER_TIMEOUT": 10})
    assert (stopped.ok, stopped.errors) == ([], [])
    site.pages["/l.xml"] = NO_P1
    assert got(crawl([], settings)) == ["/p0", "/p2"]


def test_a_store_and_an_offline_replay_have_it(web, tmp_path):
    site = site_with(web, "", {"*": linking("/l.xml"), "/l.xml": NO_P1})
    store = TRAIN | {"ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "state")}
    cache = TRAIN | {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path / "cache")}
    for settings in store | cache, store, cache | {"HTTPCACHE_IGNORE_MISSING": True}:
        assert got(crawl(site.urls(2), settings)) == ["/p0"]
    assert site.paths.count("/l.xml") == 1


def test_evidence_and_permits(web):
    class Asks(Recorder):
        async def start(self):
            robots = Robots(self.crawler)
            answers.extend([await robots.permits("ai-train", url) for url in site.urls(2)])
            async for request in super().start():
                yield request

    site, answers = site_with(web, "License: /l.xml", {"/l.xml": NO_P1}), []
    [found] = map(evidence, crawl(site.urls(1), TRAIN, Asks).responses)
    assert (answers, found["purposes"]["ai-train"]["license"]) == ([True, False], "yes")
    [file] = found["license"]
    assert file["url"] == site.url("/l.xml")
    assert file["sha256"] == hashlib.sha256(NO_P1.encode()).hexdigest()
    assert site.fetched == [TDMREP, "/l.xml", "/p0"]


def test_the_audit_log_proves_each_kind_of_refusal(web, tmp_path, scrapy):
    shared = site_with(web, "", {"/l.xml": NO_P1, "/down": Reply("", 503), "/bad": NO_P1[:-2]})
    ways = [(how, path) for how in ("robots.txt", "header") for path in ("/l.xml", "/down", "/bad")]
    sites = [pointing(web, how, shared.url(path)) for how, path in ways]
    sites += [
        site_with(web, "", {"*": f"<head><script {TYPE}>{NO_P1}</script>"}),
        pointing(web, "robots.txt", shared.url("/l.xml"), host="a.test"),
    ]
    log = tmp_path / "log"
    crawl([url for site in sites for url in site.urls(2)], TRAIN | audited(tmp_path))
    assert scrapy("robots", "audit", str(log))[0] == 0
    for site in sites[0], sites[3]:
        out = scrapy("robots", "audit", str(log), "--url", site.url("/p1"))[1]
        assert f"licence {shared.url('/l.xml')}: HTTP 200" in out
        assert '<prohibits type="usage">ai-train</prohibits>' in out

    text = log.read_text()
    records = [json.loads(line) for line in text.splitlines()]
    [allowed, dropped] = (
        next(r for r in records if r.get("url") == url) for url in sites[0].urls(2)
    )
    unread = {"refusal": dropped["refusal"] | {"unread": True}, "license": {}}
    for forged in allowed | {"url": dropped["url"]}, allowed | {"license": {}}, dropped | unread:
        log.write_text(text + json.dumps(forged) + "\n")
        assert scrapy("robots", "audit", str(log))[0] == 1


@pytest.mark.real
def test_check_recheck_and_lint_read_it(web, tmp_path, scrapy):
    site = site_with(web, "License: /l.xml", {"/l.xml": NO_P1.replace("ai-train", "train-ai")})
    down = site_with(web, "License: /l.xml", {"/l.xml": Reply("", 503)})
    linked = site_with(web, "", {"*": linking(site.url("/l.xml"))})
    urls = [*site.urls(2), down.url("/p0"), linked.url("/p1")]

    def answers(key, *words):
        status, out, _ = scrapy("robots", *words, "--purpose", "ai-train", "--json")
        return status, [json.loads(line)[key] for line in out.splitlines()]

    assert answers("allowed", "check", *urls) == (1, [True, False, False, True])
    (tmp_path / "urls.txt").write_text("\n".join(urls))
    found = answers("status", "recheck", str(tmp_path / "urls.txt"))
    assert found == (3, ["allowed", "refused", "unknown", "refused"])
    out = scrapy("robots", "lint", site.url(), down.url())[1]
    assert f'{site.url("/l.xml")}:1: loose-license: "train-ai"' in out
    assert f"{down.url('/robots.txt')}:1: unread-license: {down.url('/l.xml')} cannot be" in out
    assert pages_of(down) == ["/l.xml"] * 3


@BOTH_WAYS
def test_a_stub_that_a_middleware_makes_up_is_not_the_licence(web, how):
    class Stubs:
        def process_request(self, request):
            return HtmlResponse(request.url) if request.url.endswith(".xml") else None

    cdn = site_with(web, "", {"/l.xml": NO_P1})
    site = pointing(web, how, cdn.url("/l.xml"))
    result = crawl(site.urls(3), TRAIN | {"DOWNLOADER_MIDDLEWARES": {Stubs: 500}})
    assert (result.reasons, cdn.fetched) == (["purpose"], ["/l.xml"])
