"""`evidence(response)` in real crawls, and the examples of docs/datasets.md."""

import gc
import hashlib
import json
import re
import runpy
import shlex
import time
import weakref
from datetime import datetime

import pytest
from scrapy import Request, signals
from scrapy.http import HtmlResponse

from scrapy_robots_rfc import evidence
from scrapy_robots_rfc._admission.passages import PASSAGES
from tests.harness.crawling import crawl
from tests.harness.web import Reply, in_turn, redirect, rules
from tests.opt_outs.crawling import MISSING, TDMREP, TRAIN, page, reserving, site_with
from tests.reporting.test_audit import read
from tests.test_docs import blocks, settings_in, text_of

pytestmark = pytest.mark.virtual

PAGE = "docs/datasets.md"
REPORT = {"ROBOTSTXT_RFC_MODE": "report"}
NO, YES, NOTHING, UNREADABLE, NOT_CHECKED = "no", "yes", "nothing", "unreadable", "not checked"
OPEN = '[{"location": "/", "tdm-reservation": 0}]'


def only_evidence(targets, settings=None):
    [response] = crawl(targets, settings).responses
    return evidence(response)


def answers(found, purpose="ai-train"):
    return tuple(
        found["purposes"][purpose][key] for key in ("robots_txt", "tdmrep", "header", "meta")
    )


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def unix(text):
    return datetime.fromisoformat(text).timestamp()


def test_it_is_of_the_page_after_redirects_and_agrees_with_the_audit_log(web, tmp_path):
    robots = rules("Allow: /a", "Content-Signal: ai-train=yes", "User-agent: CCBot", "Disallow: /x")
    site = site_with(web, robots, {TDMREP: OPEN, "/a": page(Content_Usage="search=y")})
    first = site_with(web, "", {"/": redirect(site.url("/a").replace("//", "//me:secret@"))})
    settings = {
        "ROBOTSTXT_RFC_PURPOSE": ["ai-train", "search"],
        "ROBOTSTXT_RFC_ALSO_OBEY": ["GPTBot", "CCBot"],
        "ROBOTSTXT_RFC_AUDIT_FILE": tmp_path / "log",
    }
    found = only_evidence([first.url("/")], settings)
    files = {r["type"]: r for r in read(tmp_path / "log") if r.get("origin") == site.url()}
    assert json.loads(json.dumps(found)) == found
    assert abs(unix(found.pop("time")) - time.time()) < 2
    assert found == {
        "v": 2,
        "url": site.url("/a"),
        "run": files["robots"]["run"],
        "agent": "AcmeBot",
        "mode": "enforce",
        "verdict": "allowed",
        "reason": None,
        "rule": "Allow: /a",
        "line": 2,
        "rule_of": None,
        "also_obeyed": ["CCBot"],
        "cached": False,
        "license": [],
        **{
            key: {"sha256": sha256(body), "status": 200, "source": "site"}
            | {"fetched": files[kind]["fetched"]}
            for key, kind, body in (("robots_txt", "robots", robots), ("tdmrep", "tdmrep", OPEN))
        },
        "purposes": {
            "ai-train": {
                "robots_txt": YES,
                "tdmrep": YES,
                "license": NOTHING,
                "header": NOTHING,
                "meta": NOTHING,
            },
            "search": {
                "robots_txt": NOTHING,
                "tdmrep": NOTHING,
                "license": NOTHING,
                "header": YES,
                "meta": NOTHING,
            },
        },
    }
    assert [key for key in found if f"`{key}`" not in text_of(PAGE)] == []


def tagged(name, content, **headers):
    return Reply(f'<html><meta name="{name}" content="{content}">', headers=headers)


@pytest.mark.parametrize(
    ("pages", "expected"),
    [
        ({}, {}),
        ({"/robots.txt": MISSING}, {}),
        ({"/robots.txt": Reply(status=403)}, {"robots_txt": UNREADABLE}),
        ({"/robots.txt": redirect("/robots.txt")}, {"robots_txt": UNREADABLE}),
        ({"/robots.txt": rules("Content-Usage: train-ai=never")}, {"robots_txt": UNREADABLE}),
        ({"/robots.txt": rules("Content-Usage: /b train-ai=never")}, {}),
        ({"/robots.txt": rules("Content-Signal: search=maybe")}, {}),
        ({"/robots.txt": rules("Disallow: /.well-known")}, {"tdmrep": UNREADABLE}),
        ({TDMREP: reserving("/b")}, {}),
        ({TDMREP: "<html>Welcome</html>"}, {"tdmrep": UNREADABLE}),
        ({TDMREP: Reply(status=500)}, {"tdmrep": UNREADABLE}),
        ({TDMREP: Reply(status=403)}, {"tdmrep": UNREADABLE}),
        ({"/a": page(Content_Signal="ai-train=yes")}, {"header": YES}),
        ({"/a": page(Content_Usage="Do not train")}, {"header": UNREADABLE}),
        ({"/a": page(TDM_Reservation="perhaps")}, {"header": UNREADABLE}),
        ({"/a": tagged("robots", "index, " * 10_000 + "noai")}, {"meta": UNREADABLE}),
        (
            {"/a": tagged("tdm-reservation", 0, **{"TDM-Reservation": "1"})},
            {"header": NO, "meta": YES},
        ),
        ({"/a": Reply(b"%PDF", 200, {"Content-Type": "application/pdf"})}, {"meta": NOT_CHECKED}),
    ],
)
def test_what_each_source_said(web, pages, expected):
    found = only_evidence([site_with(web, "", pages).url("/a")], TRAIN)
    silence = dict.fromkeys(["robots_txt", "tdmrep", "license", "header", "meta"], NOTHING)
    assert (found["verdict"], found["purposes"]["ai-train"]) == ("allowed", silence | expected)


SHUT = {"/robots.txt": rules("Disallow: /a")}
DOWN = {"/robots.txt": Reply(status=503)}


@pytest.mark.parametrize(
    ("pages", "options", "verdict", "said"),
    [
        (SHUT, {"obey_rules": False}, ("overridden", "obey_rules", 2), [NOTHING] * 4),
        (
            DOWN,
            {"unreachable": "allow", "hold": 0},
            ("overridden", "unreachable", None),
            [UNREADABLE, NOTHING, NOTHING, NOTHING],
        ),
        (
            SHUT,
            {"mode": "report"},
            ("would_forbid", "rule", 2),
            [NOT_CHECKED, NOT_CHECKED, NOTHING, NOTHING],
        ),
        (
            {"/robots.txt": "User-agent: CCBot\nContent-Signal: ai-train=no"},
            {"mode": "report", "also_obey": "CCBot"},
            ("would_forbid", "purpose", 2),
            [NO, NOT_CHECKED, NOTHING, NOTHING],
        ),
        (
            {TDMREP: reserving("/a")},
            {"mode": "report"},
            ("would_forbid", "purpose", None),
            [NOTHING, NO, NOTHING, NOTHING],
        ),
        (
            {"/a": page(robots="noai")},
            {"mode": "report"},
            ("would_forbid", "purpose", None),
            [NOTHING, NOTHING, NOTHING, NO],
        ),
    ],
)
def test_a_page_that_a_setting_lets_through_says_so(web, pages, options, verdict, said):
    site = site_with(web, "", pages)
    found = only_evidence([site.url("/a")], TRAIN | {"ROBOTSTXT_RFC_HOSTS": {site.host: options}})
    assert (found["verdict"], found["reason"], found["line"]) == verdict
    assert (found["mode"], found["rule_of"]) == (
        options.get("mode", "enforce"),
        options.get("also_obey"),
    )
    assert (answers(found), found["robots_txt"] is None) == (tuple(said), pages is DOWN)


def test_nothing_is_claimed_of_an_exempt_page(web):
    own, site = (site_with(web, "", {"/a": page(robots="noai")}) for _ in range(2))
    targets = [own.url("/a"), Request(site.url("/a"), meta={"dont_obey_robotstxt": True})]
    result = crawl(targets, TRAIN | {"ROBOTSTXT_RFC_EXEMPT_HOSTS": [own.host]})
    found = list(map(evidence, result.responses))
    assert {one["reason"] for one in found} == {"exempt_hosts", "dont_obey_robotstxt"}
    assert {(one["verdict"], one["robots_txt"], *answers(one)) for one in found} == {
        ("exempt", None, *[NOT_CHECKED] * 4)
    }


def test_without_a_purpose_it_has_the_rules_alone(web):
    site = web.site(rules("Content-Signal: ai-train=no"))
    [response] = crawl([site.url("/a")]).responses
    found = evidence(response)
    assert (found["verdict"], found["purposes"], found["tdmrep"]) == ("allowed", {}, None)
    assert evidence(response.replace(body=b"cleaned")) == found
    search = only_evidence([site.url("/a")], {"ROBOTSTXT_RFC_PURPOSE": "search"})
    assert (answers(search, "search")[1], search["run"] != found["run"]) == (NOT_CHECKED, True)


class Answers:
    def process_request(self, request):
        return HtmlResponse(request.url, body=b"<html>")


class FollowsRedirectsItself:
    def process_response(self, request, response):
        return response.replace(url=request.meta.get("final", response.url))


def test_a_response_that_was_not_judged_is_not_called_allowed(web):
    url = web.site().url("/a")
    early = only_evidence([url], TRAIN | {"DOWNLOADER_MIDDLEWARES": {Answers: 50}})
    others = [only_evidence([url], {"ADDONS": {}}), only_evidence(["data:,x"])]
    for found in (early, *others, evidence(HtmlResponse(url))):
        assert (found["verdict"], found.keys()) == (NOT_CHECKED, early.keys())
    assert answers(early) == (NOT_CHECKED, NOT_CHECKED, NOT_CHECKED, NOTHING)  # it has no headers
    with pytest.raises(TypeError, match="takes a Response, not a Request"):
        evidence(Request(url))


def test_a_redirect_that_a_browser_followed_has_the_final_sites_evidence(web):
    first, final = site_with(web), site_with(web, rules("Allow: /b"))
    request = Request(first.url("/a"), meta={"final": final.url("/b")})
    settings = TRAIN | {"DOWNLOADER_MIDDLEWARES": {FollowsRedirectsItself: 900}}
    found = only_evidence([request], settings)
    assert (found["url"], found["rule"]) == (final.url("/b"), "Allow: /b")
    assert answers(found) == (NOTHING,) * 4


def test_it_cites_the_file_that_judged_the_page_and_not_a_later_one(web):
    files = rules("Crawl-delay: 100"), rules("Crawl-delay: 100", "Allow: /p")
    site = web.site(in_turn(*files))
    result = crawl(site.urls(2), {"ROBOTSTXT_RFC_CACHE_TTL": 150})
    found = [evidence(response)["robots_txt"] for response in result.responses]
    assert [one["sha256"] for one in found] == list(map(sha256, files))
    assert unix(found[1]["fetched"]) - unix(found[0]["fetched"]) >= 150


def test_a_stored_copy_has_the_time_at_which_the_site_sent_it(web, tmp_path):
    site = site_with(web, "", {"/slow": Reply(after=100)})
    settings = TRAIN | {"ROBOTSTXT_RFC_STATE_FILE": tmp_path / "state"}
    before = only_evidence([site.url("/slow")], settings)
    found = only_evidence([site.url("/a")], settings | {"ROBOTSTXT_RFC_AUDIT_FILE": tmp_path / "a"})
    logged = {record["type"]: record.get("fetched") for record in read(tmp_path / "a")}
    for key, kind in ("robots_txt", "robots"), ("tdmrep", "tdmrep"):
        assert (found[key]["source"], found[key]["fetched"]) == ("state_file", logged[kind])
        assert abs(unix(found[key]["fetched"]) - unix(before[key]["fetched"])) <= 1
        assert unix(found["time"]) - unix(found[key]["fetched"]) >= 99


@pytest.mark.parametrize("offline", [False, True])
def test_a_cached_response_has_evidence(web, tmp_path, offline):
    robots = Reply(rules("Allow: /a"), headers={"Date": "Mon, 02 Mar 2020 09:15:04 GMT"})
    site = site_with(web, robots, {"/a": page(Content_Signal="ai-train=yes")})
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
    crawl([site.url("/a")], cache)
    found = only_evidence([site.url("/a")], cache | TRAIN | {"HTTPCACHE_IGNORE_MISSING": offline})
    assert (found["cached"], found["rule"], site.paths.count("/a")) == (True, "Allow: /a", 1)
    assert answers(found) == (NOTHING, NOT_CHECKED if offline else NOTHING, YES, NOTHING)
    assert (found["robots_txt"]["fetched"] == "2020-03-02T09:15:04+00:00") == offline
    assert (found["tdmrep"] is None) == offline


def test_what_is_kept_goes_with_its_request(web):
    site = site_with(web, "", {TDMREP: Reply(status=None)})
    down = site_with(web, Reply(status=None))
    settings = TRAIN | {"ROBOTSTXT_RFC_UNREACHABLE": "allow", "ROBOTSTXT_RFC_HOLD": 0}
    result = crawl([site.url("/a"), down.url("/a")], settings)
    requests = [weakref.ref(response.request) for response in result.responses]
    passages = [PASSAGES[request()] for request in requests]
    reached, todo = set(), list(passages)
    while todo:
        if id(one := todo.pop()) not in reached and not callable(one):
            assert not isinstance(one, (Request, BaseException))
            reached.add(id(one))
            todo += gc.get_referents(one)
    assert len(passages) == 2


def test_the_settings_the_spider_and_the_command_in_the_docs(scrapy, web, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pages = {"/news/1": page(), "/news/2": page(robots="noai")}
    site_with(web, MISSING, pages, host="example.com", scheme="https")
    blocking = site_with(web, "User-agent: Google-Extended\nDisallow: /")
    settings, spider, *_ = blocks(PAGE, "python")
    (tmp_path / "spider.py").write_text(spider)  # Scrapy reads the source of callbacks
    articles, items = runpy.run_path("spider.py")["Articles"], []
    urls = [*articles.start_urls, "https://example.com/news/2", blocking.url("/")]

    def scraped(item):
        items.append(item)

    crawl([], settings_in(settings), articles, {signals.item_scraped: scraped}, start_urls=urls)
    assert [(item["url"], item["evidence"]["verdict"]) for item in items] == [(urls[0], "allowed")]

    def timeless(text):
        return re.sub(r"run \w+|\S+ \S+ UTC", "", text)

    command, shown = blocks(PAGE, "console")[0].split("\n", 1)
    status, out, _ = scrapy(*shlex.split(command)[2:])
    assert (status, timeless(out)) == (0, timeless(shown))
