"""`scrapy robots recheck` against real servers. test_datasets.py has the kinds of file."""

import gzip
import json
import os
import pty
import re
import signal
from contextlib import closing, suppress

import pytest

from scrapy_robots_rfc._cli.recheck.results import Result
from scrapy_robots_rfc._cli.recheck.worksheet import SavedResults
from tests.harness.crawling import ROOT, crawl
from tests.harness.slow_link import SlowLink
from tests.harness.web import Reply, gaps, in_turn, redirect, rules, wait_until

TDMREP = "/.well-known/tdmrep.json"
FILES = ["/robots.txt", TDMREP]
MISSING = Reply(status=404)
TRAINING = ("--purpose", "ai-train")
STATE = ("-s", "ROBOTSTXT_RFC_STATE_FILE=robots.sqlite")
ALLOWED = Result("allowed", None, "")
NO_AI = Reply(headers={"X-Robots-Tag": "noai"})


@pytest.fixture
def site(web):
    return lambda robots="", pages=None: web.site(robots, {TDMREP: MISSING, **(pages or {})})


@pytest.fixture
def recheck(scrapy, tmp_path):
    """Return the exit status, what was found by URL, and stderr."""

    def run(urls, *options):
        (tmp_path / "urls.txt").write_text("".join(f"{url}\n" for url in urls))
        status, out, err = scrapy("robots", "recheck", "urls.txt", "--json", *options)
        return status, {one.pop("url"): one for one in map(json.loads, out.splitlines())}, err

    return run


def statuses(found):
    return [one["status"] for one in found.values()]


def pages_of(site):
    return sorted(path for path in site.paths if path not in FILES)


def test_what_the_files_say(scrapy, site, tmp_path):
    reserved = json.dumps([{"location": "/art/", "tdm-reservation": 1}])
    shop = site(rules("Disallow: /cart", "Content-Usage: /news/ train-ai=n"), {TDMREP: reserved})
    down = site(Reply(status=503))
    urls = [shop.url("/cart"), down.url("/"), *map(shop.url, ["/news/1", "/art/1", "/", "/cart/2"])]
    login = urls[0].replace("//", "//u:secret@")
    (tmp_path / "urls.txt").write_text("\n".join([login, *urls, urls[2]]))
    status, out, err = scrapy("robots", "recheck", "urls.txt", *TRAINING)
    news = "Content-Usage: /news/ train-ai=n (line 3) in robots.txt refuses ai-train, group *"
    art = f"{reserved[1:-1]} in tdmrep.json refuses ai-train"
    assert out.splitlines() == [
        f"refused  {urls[0]}  Disallow: /cart (line 2), group *",
        f"unknown  {urls[1]}  robots.txt is unreachable (HTTP 503)",
        f"refused  {urls[2]}  {news}",
        f"refused  {urls[3]}  {art}",
        f"allowed  {urls[4]}",
        f"refused  {urls[5]}  Disallow: /cart (line 2), group *",
    ]
    assert [line.split(None, 3) for line in err.splitlines()[:-1]] == [
        ["URLs", "status", "host", "why"],
        ["2", "refused", shop.host, "Disallow: /cart (line 2), group *"],
        ["1", "refused", shop.host, news],
        ["1", "refused", shop.host, art],
        ["1", "unknown", down.host, "robots.txt is unreachable (HTTP 503)"],
        ["URLs", "status", "hosts", "cause"],
        ["1", "refused", "1", "purpose (robots.txt)"],
        ["1", "refused", "1", "purpose (tdmrep.json)"],
        ["2", "refused", "1", "rule (robots.txt)"],
        ["1", "unknown", "1", "unreachable (robots.txt)"],
    ]
    assert err.endswith("scrapy robots: 6 URLs on 2 hosts: 1 allowed, 4 refused, 1 unknown\n")
    assert (status, shop.paths, down.paths) == (3, [*FILES, "/"], ["/robots.txt"])


def test_the_example_in_the_docs(scrapy, site, tmp_path):
    text = (ROOT / "docs" / "commands.md").read_text("utf-8")
    [(command, shown)] = re.findall(r"^\$ scrapy (robots recheck .*)\n([^`]*)", text, re.MULTILINE)
    shop = site("", {"/essay": NO_AI, "/old": MISSING})
    items = (json.dumps({"url": shop.url(path)}) for path in ("/books", "/essay", "/old"))
    (tmp_path / "items.jl").write_text("\n".join(items))
    _, out, err = scrapy(*command.split())
    real = (out + err).replace(shop.url(), "https://example.com").replace(shop.host, "example.com")
    assert real.split() == shown.split()


def test_the_exit_status_and_json(recheck, site):
    shop = site(rules("Disallow: /cart"))
    status, _, err = recheck([shop.url("/")])
    assert (status, "no purpose is set" in err) == (0, True)
    status, found, _ = recheck([shop.url("/"), shop.url("/cart")])
    assert status == 1
    assert found[shop.url("/cart")] == {
        "status": "refused",
        "reason": "rule",
        "why": "Disallow: /cart (line 2), group *",
        "source": "robots.txt",
        "rule": "Disallow: /cart",
        "line": 2,
        "rule_of": None,
        "final_url": None,
    }
    status, found, err = recheck(["http://u:secret@a:x/", shop.url("/"), "/a"])
    assert (status, statuses(found), "secret" in err) == (2, ["allowed"], False)
    assert "urls.txt, line 1: " in err
    assert 'urls.txt, line 3: "/a" is not a URL' in err


def test_a_site_that_cannot_be_asked_is_unknown(recheck, site, web):
    busy = site(Reply(status=429, headers={"Retry-After": "3600"}))
    half = site(rules("Disallow: /cart"), {TDMREP: Reply(status=500)})
    slow = site(rules("Disallow: /cart", "Crawl-delay: 1000"))
    urls = [web.dead_url(), busy.url("/"), half.url("/"), slow.url("/")]
    _, found, _ = recheck([*urls, half.url("/cart"), slow.url("/cart")], *TRAINING)
    assert [(one["status"], one["reason"], one["source"]) for one in found.values()] == [
        *[("unknown", "unreachable", "robots.txt")] * 2,
        ("unknown", "unreachable", "tdmrep.json"),
        ("unknown", "crawl_delay", "robots.txt"),
        *[("refused", "rule", "robots.txt")] * 2,
    ]
    assert (busy.paths, half.paths, slow.paths) == (FILES[:1], FILES, FILES[:1])
    # A long delay alone refuses nothing, and the project may excuse an outage.
    excused = ("--no-pages", "-s", "ROBOTSTXT_RFC_UNREACHABLE=allow")
    assert recheck(urls[:3], *TRAINING, *excused)[0] == recheck(urls[3:])[0] == 0


def test_what_could_not_be_read_is_unknown_and_is_not_kept(recheck, site, web, tmp_path):
    sites = {
        ("unknown", "unreadable", "robots.txt"): web.site(
            Reply(status=403), {"*": Reply(status=403)}
        ),
        ("unknown", "unreadable", "tdmrep.json"): site("", {TDMREP: '[{"location": '}),
        ("unknown", "unreachable", "tdmrep.json"): site("", {TDMREP: Reply(status=403)}),
        ("unknown", "unreadable", "header"): site("", {"/": Reply(headers={"Content-Usage": "?"})}),
        ("refused", "purpose", "tdmrep.json"): site("", {TDMREP: '[{"tdm-reservation": 1},]'}),
        ("allowed", None, None): site(MISSING, {TDMREP: "<html>Welcome"}),
    }
    urls = [one.url("/") for one in sites.values()]
    status, found, _ = recheck(urls, *TRAINING, "--keep", "kept.txt")
    assert [(one["status"], one["reason"], one["source"]) for one in found.values()] == list(sites)
    assert (status, (tmp_path / "kept.txt").read_text().split()) == (3, urls[-1:])


def test_only_404_and_410_show_that_a_site_has_no_robots_txt(recheck, web):
    expected = {400: "unknown", 404: "allowed", 410: "allowed", 451: "unknown"}
    urls = [web.site(Reply(status=status)).url("/") for status in expected]
    status, found, _ = recheck(urls)
    assert [found[url]["status"] for url in urls] == list(expected.values())
    assert status == 3


def test_a_purpose_has_the_pages_fetched_unless_told_not_to(recheck, site):
    shop = site("", {"/": NO_AI})
    status, _, err = recheck([shop.url("/")], *TRAINING, "--no-pages")
    assert (status, "headers and tags are not looked at" in err, shop.paths) == (0, True, FILES)
    assert recheck([shop.url("/")], "-s", "ROBOTSTXT_RFC_PURPOSE=ai-train")[0] == 1


REWRITES = """
from urllib.parse import quote
from scrapy import Request

class Rewrite:
    def process_request(self, request):
        site, _, path = request.url.rpartition("/")
        if path == "new":
            return Request(f"{site}/no")
        if path == "bare":
            return request.replace(url=f"{site}/no", meta={})
        if path in ("twin1", "twin2"):
            return request.replace(url=f"{site}/same", dont_filter=False)
        if path in ("relayed", "cut"):
            return request.replace(url=f"API/{path}?key=secret&url={quote(request.url, safe='')}")
"""


def test_a_middleware_may_replace_the_request_for_a_page(recheck, site, project):
    shop = site("", {"/no": NO_AI})
    api = site("", {"*": lambda hit: Reply(status=None if "/cut" in hit.path else 200)})
    (project / "rewrites.py").write_text(REWRITES.replace("API", api.url()))
    urls = list(map(shop.url, ["/new", "/bare", "/twin1", "/twin2", "/relayed", "/cut"]))
    rewrite = 'DOWNLOADER_MIDDLEWARES={"rewrites.Rewrite": 700}'
    _, found, err = recheck(urls, "--pages", *TRAINING, "-s", rewrite, "-s", "RETRY_TIMES=0")
    assert statuses(found) == [*["refused"] * 2, *["allowed"] * 3, "unknown"]
    assert "key=secret" in api.paths[-1]
    assert "secret" not in json.dumps(found) + err


def test_the_projects_agent_purposes_and_exceptions(recheck, site, project):
    named = site("User-agent: ShopBot\nDisallow: /a\n\nUser-agent: GPTBot\nDisallow: /b\n")
    ours, reported, partner = (site(rules("Content-Usage: train-ai=n")) for _ in range(3))
    hosts = {reported.host: {"mode": "report"}, partner.host: {"purpose": "search"}}
    with (project / "settings.py").open("a") as settings:
        settings.write(
            "ROBOTSTXT_RFC_OBEY_NOFOLLOW = ROBOTSTXT_RFC_OBEY_VISIT_TIME = True\n"
            'ROBOTSTXT_RFC_PURPOSE = "ai-train"\nROBOTSTXT_RFC_ALSO_OBEY = ["GPTBot"]\n'
            f"ROBOTSTXT_RFC_EXEMPT_HOSTS = {[ours.host]}\nROBOTSTXT_RFC_HOSTS = {hosts}\n"
        )
    urls = [named.url("/a"), named.url("/b"), ours.url(), reported.url(), partner.url()]
    for options, first in [
        (["--pages"], "allowed"),
        (["--spider", "shop"], "refused"),
        (["--agent", "ShopBot"], "refused"),
    ]:
        _, found, _ = recheck(urls, *options)
        assert statuses(found) == [first, "refused", "allowed", "refused", "allowed"]
        assert found[urls[1]]["rule_of"] == "GPTBot"
    assert (ours.hits, pages_of(named), pages_of(reported)) == ([], ["/a"], [])
    assert not {"items.json", "audit.jsonl"} & {path.name for path in project.iterdir()}


@pytest.mark.parametrize(
    "runtime",
    [
        "TWISTED_REACTOR_ENABLED=1",
        "TWISTED_REACTOR_ENABLED=0",
        "TWISTED_REACTOR=twisted.internet.selectreactor.SelectReactor",
    ],
)
def test_what_the_pages_say(recheck, site, runtime):
    other = site(rules("Disallow: /shut"))
    pages = {
        "/open": "ok",
        "/header": NO_AI,
        "/tag": '<meta name="tdm-reservation" content="1">',
        "/film": Reply(headers={"Content-Type": "video/mp4", **NO_AI.headers}, body_after=120),
        "/moved": redirect(other.url("/new")),
        "/hidden": redirect(other.url("/shut")),
        "/gone": MISSING,
        "/login": Reply(status=403),
        "/cut": Reply(status=None),
    }
    shop = site(rules("Disallow: /cart"), pages)
    urls = [*map(shop.url, [*pages, "/cart", "/open#top"]), other.url("/")]
    _, found, _ = recheck(urls, "--pages", *TRAINING, "-s", runtime, "-s", "RETRY_TIMES=0")
    assert [(one["status"], one["reason"], one["source"]) for one in found.values()] == [
        ("allowed", None, None),
        ("refused", "purpose", "header"),
        ("refused", "purpose", "meta"),
        ("refused", "purpose", "header"),
        ("allowed", None, None),
        ("refused", "rule", "robots.txt"),
        ("unknown", "gone", "page"),
        ("unknown", "http_status", "page"),
        ("unknown", "no_response", "page"),
        ("refused", "rule", "robots.txt"),
        *[("allowed", None, None)] * 2,
    ]
    assert "noai" in found[shop.url("/header")]["rule"]
    moves = [one["final_url"] for one in found.values() if one["final_url"]]
    assert moves == [other.url("/new"), other.url("/shut")]
    # Twisted sends a request again if a connection that it had kept open is cut.
    assert sorted(path for path in shop.paths if path != "/cut") == sorted(
        {*FILES, *pages} - {"/cut"}
    )
    assert sorted(other.paths) == sorted([*FILES, "/", "/new"])


def test_each_site_is_asked_at_its_own_pace_and_beside_the_others(recheck, site):
    sites = [site(rules("Crawl-delay: 0.4")) for _ in range(4)]
    urls = [url for one in sites for url in one.urls(4)]
    assert recheck(urls, "--pages", *TRAINING, "-s", "CONCURRENT_REQUESTS=1")[0] == 0
    assert [len(one.hits) for one in sites] == [6] * 4
    assert min(gap for one in sites for gap in gaps(one.hits)) >= 0.4
    assert max(one.hits[2].time for one in sites) < min(one.hits[-1].time for one in sites)


def test_pages_keep_to_the_projects_autothrottle(recheck, site):
    shop = site("", {"*": Reply(after=0.05)})
    settings = "ENABLED=1", "START_DELAY=0.4", "TARGET_CONCURRENCY=0.1"  # ten times the latency
    options = [part for one in settings for part in ("-s", f"AUTOTHROTTLE_{one}")]
    # That delay counts from sending, so a page that the site sees late must hold up the next.
    options += ["-s", "CONCURRENT_REQUESTS_PER_DOMAIN=1"]
    assert recheck(shop.urls(3), "--pages", *options)[0] == 0
    assert min(gaps(shop.hits[1:])) >= 0.15  # Scrapy varies a delay by half


def test_a_site_that_is_busy_is_waited_for_and_one_that_is_down_is_left(recheck, site):
    def too_many(seconds):
        return Reply(status=429, headers={"Retry-After": seconds})

    busy = site("", {"/p0": in_turn(too_many("1"), NO_AI)})
    closed, down = site("", {"*": too_many("3600")}), site("", {"*": Reply(status=None)})
    urls = [busy.url("/p0"), *closed.urls(60), *down.urls(60)]
    _, found, _ = recheck(urls, "--pages", *TRAINING, "-s", "RETRY_TIMES=1")
    assert statuses(found) == ["refused", *["unknown"] * 120]
    assert gaps(busy.hits)[-1] >= 1
    assert len(pages_of(closed)) <= 8
    assert 20 <= len(set(pages_of(down))) < 30


def test_an_origin_is_asked_once_however_its_records_are_spread(recheck, site):
    sites = [site(rules("Disallow: /p1")) for _ in range(3)]
    urls = [one.url(f"/p{n}") for n in range(250) for one in sites]
    _, found, _ = recheck(urls, *TRAINING, "--no-pages", "-s", "ROBOTSTXT_RFC_CACHE_TTL=0.001")
    assert list(found) == urls
    assert statuses(found) == ["refused" if "/p1" in url else "allowed" for url in urls]
    assert [one.paths for one in sites] == [FILES] * 3


def test_keep(scrapy, site, tmp_path, web):
    shop = site(rules("Disallow: /cart"))
    urls = [shop.url("/a"), shop.url("/cart"), web.dead_url(), shop.url("/a"), shop.url("/b")]
    lines = [b'{"text":  "caf\xe9", "url": "%b"}\r\n' % url.encode() for url in urls]
    (tmp_path / "1.jl.gz").write_bytes(gzip.compress(b"".join(lines[:4])))
    (tmp_path / "empty.jl").touch()
    args = "robots", "recheck", "1.jl.gz", "empty.jl", "-", "--keep", "kept.jl.gz"
    status, out, err = scrapy(*args, stdin=lines[4])
    kept = gzip.decompress((tmp_path / "kept.jl.gz").read_bytes())
    assert kept == lines[0] + lines[3] + lines[4]
    assert (status, len(out.splitlines())) == (3, 4)
    assert "kept.jl.gz has 3 of 5 records" in err
    assert sorted(os.listdir(tmp_path)) == ["1.jl.gz", "empty.jl", "kept.jl.gz"]


def test_keep_writes_nothing_if_it_would_lack_records(scrapy, site, tmp_path):
    def shorten(hit):
        (tmp_path / "urls.txt").write_text(shop.url("/a"))
        return ""

    shop = site(shorten)
    listed = "\n".join(shop.urls(1000))
    (tmp_path / "urls.txt").write_text(listed)
    (tmp_path / "cut.gz").write_bytes(gzip.compress(listed.encode())[:-20])
    (tmp_path / "kept").write_text("earlier")
    for more, says in [(["cut.gz"], "damaged"), (["nope"], "cannot read"), ([], "has changed")]:
        assert not shop.hits
        status, _, err = scrapy("robots", "recheck", "urls.txt", *more, "--keep", "kept")
        assert (status, says in err, (tmp_path / "kept").read_text()) == (2, True, "earlier")
    assert sorted(os.listdir(tmp_path)) == ["cut.gz", "kept", "urls.txt"]
    status, out, err = scrapy("robots", "recheck", "nope", "urls.txt")
    assert (status, out, "cannot read nope" in err) == (2, f"allowed  {shop.url('/a')}\n", True)


def test_a_stopped_run_goes_on_where_it_was(scrapy, recheck, site, tmp_path):
    quick, slow = site("", {"/p0": NO_AI}), site(rules("Crawl-delay: 0.3"))
    urls = quick.urls(3) + slow.urls(12)
    (tmp_path / "urls.txt").write_text("\n".join(urls))
    options = "--pages", *TRAINING, *STATE, "--keep", "kept.txt"
    with scrapy.start("robots", "recheck", "urls.txt", *options, text=True) as process:
        wait_until(lambda: len(quick.hits) == 5 and len(slow.hits) >= 4)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in err) == (130, False)
    assert "kept.txt is not written" in err
    assert out.startswith(f"refused  {urls[0]}")
    assert "unknown" not in out
    assert not (tmp_path / "kept.txt").exists()

    status, found, _ = recheck(urls, *options)
    assert (status, statuses(found)) == (1, ["refused", *["allowed"] * 14])
    assert (tmp_path / "kept.txt").read_text().split() == urls[1:]
    for one in (quick, slow):
        assert len(one.paths) == len(set(one.paths))
    assert min(gaps(slow.hits)) >= 0.3

    # That run has ended, so the next asks the pages anew.
    assert recheck(quick.urls(3), *options)[0] == 1
    assert len(pages_of(quick)) == 6
    assert not list(tmp_path.glob("*recheck*"))


def test_saved_results_are_found_again_whatever_the_order_of_a_set(tmp_path):
    assert list({0, 8}) != list({8, 0})
    for hosts, expected in [({0, 8}, None), ({8, 0}, ALLOWED), ({8}, None)]:
        with closing(SavedResults(str(tmp_path / "state"), [{"hosts": hosts}], 60)) as saved:
            assert saved.recall("page") == expected
            saved.save("page", ALLOWED)


def test_redis_is_shared_with_crawls_and_may_be_slow_or_down(recheck, site, server):
    reserved = json.dumps([{"location": "/art/", "tdm-reservation": 1}])
    shop = site(rules("Disallow: /cart"), {TDMREP: reserved, "/essay": NO_AI})
    flaky = site(in_turn(Reply(status=503), ""))
    urls = [*map(shop.url, ["/", "/cart", "/art/1", "/essay"]), flaky.url("/")]
    by_files = ["allowed", "refused", "refused", "allowed"]

    def run(url, *options):
        setting = f"ROBOTSTXT_RFC_REDIS_URL={url}"
        _, found, err = recheck(urls, *TRAINING, "-s", setting, *options)
        return statuses(found), err

    assert run(server.url, "--no-pages")[0] == [*by_files, "unknown"]
    settings = {"ROBOTSTXT_RFC_REDIS_URL": server.url, "ROBOTSTXT_RFC_PURPOSE": "ai-train"}
    settings["USER_AGENT"] = "Scrapy"  # as for the command, since each agent has its own copies
    assert crawl([urls[1], urls[-1]], settings).ok == urls[-1:]
    with SlowLink(server.port, 0.05) as link:
        found, err = run(link.url, "--pages")
    assert found == ["allowed", *["refused"] * 3, "allowed"]
    assert "2 answers for robots.txt came from" in err
    assert sorted(shop.paths) == sorted([*FILES, "/", "/essay"])
    server.stop()
    found, err = run(server.url)
    assert (found, "REDIS_URL" in err, len(shop.hits)) == ([], True, 4)


def test_a_store_that_fails_during_the_run_is_named(recheck, site, server):
    def stop_redis(hit):
        server.stop()
        return "ok"

    shop = site(rules("Crawl-delay: 0.1"), {"/p0": stop_redis})
    setting = f"ROBOTSTXT_RFC_REDIS_URL={server.url}"
    status, found, err = recheck(shop.urls(3), "--pages", "-s", setting)
    assert (status, statuses(found)) == (0, ["allowed"] * 3)
    assert err.count(f"scrapy robots: lost Redis at 127.0.0.1:{server.port}") == 1


ANSWERS_ITSELF = """
from scrapy.http import HtmlResponse

class Browser:
    def process_request(self, request):
        if not request.url.endswith("/robots.txt"):
            return HtmlResponse(request.url, body=b"ok")
"""


def test_a_middleware_that_escapes_the_delay_is_named(recheck, site, project):
    (project / "browser.py").write_text(ANSWERS_ITSELF)
    browser = "-s", 'DOWNLOADER_MIDDLEWARES={"browser.Browser": 60}'
    for robots, remarks in (rules("Crawl-delay: 0.1"), 1), ("", 0):
        status, _, err = recheck(site(robots).urls(3), "--pages", *browser)
        assert (status, err.count("Crawl-delay is not kept")) == (0, remarks)


def test_an_outage_is_not_left_in_the_state_file_for_crawls(recheck, site, tmp_path):
    shop = site(in_turn(Reply(status=503), ""))
    assert recheck([shop.url("/")], *STATE)[0] == 3
    settings = {"ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "robots.sqlite")}
    assert crawl([shop.url("/")], settings).ok == [shop.url("/")]


def test_an_old_copy_does_not_stand_in_for_a_site_that_is_down(recheck, site):
    shop = site(in_turn(rules("Disallow: /cart"), Reply(status=503)))
    assert recheck([shop.url("/")], *STATE)[0] == 0
    status, _, err = recheck([shop.url("/")], *STATE)
    assert (status, len(shop.hits), "1 answer for robots.txt came from" in err) == (0, 1, True)
    assert recheck([shop.url("/")], *STATE, "-s", "ROBOTSTXT_RFC_CACHE_TTL=0.01")[0] == 3


def test_the_audit_log_of_a_crawl(scrapy, site, tmp_path):
    shop = site(rules("Disallow: /p0"), {"/p1": NO_AI})
    settings = {
        "ROBOTSTXT_RFC_PURPOSE": "ai-train",
        "ROBOTSTXT_RFC_AUDIT_FILE": str(tmp_path / "audit.jsonl"),
        "ROBOTSTXT_RFC_AUDIT_ALLOWED": True,
    }
    crawl(shop.urls(4), settings)
    shop.pages["/robots.txt"] = rules("Disallow: /p2")
    status, out, _ = scrapy("robots", "recheck", "audit.jsonl")
    assert status == 1
    assert sorted(line.split()[:2] for line in out.splitlines()) == [
        ["allowed", shop.url("/p3")],
        ["refused", shop.url("/p2")],
    ]


def test_progress_on_a_terminal(scrapy, site, tmp_path):
    (tmp_path / "urls.txt").write_text("\n".join(site(Reply("", after=1)).urls(3)))
    ours, theirs = pty.openpty()
    shown = b""
    with scrapy.start("robots", "recheck", "urls.txt", stderr=theirs), suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert b"\rchecked 0 of 3 pages, 0 of 1 origins\r" in shown
    assert b"  \rscrapy robots: 3 URLs" in shown


@pytest.mark.parametrize(
    ("args", "says"),
    [
        ([], "at least one FILE"),
        (["-"], "standard input holds no URL"),
        (["-", "--agent", "a", "--agent", "b"], "one agent"),
        (["-", "--purpose", "fun"], "--purpose"),
        (["-", "--field", " "], "--field is empty"),
        (["log"], "AUDIT_ALLOWED"),
    ],
)
def test_mistakes(scrapy, tmp_path, args, says):
    (tmp_path / "log").write_text('{"v": 2, "type": "run", "run": "1", "time": ""}\n')
    status, _, err = scrapy("robots", "recheck", *args)
    assert (status, says in err) == (2, True)


@pytest.mark.parametrize(("age", "recalled"), [(86_300, ALLOWED), (86_500, None)])
def test_the_results_of_a_stopped_run_are_kept_for_a_day(tmp_path, age, recalled):
    def opened():
        return closing(SavedResults(str(tmp_path / "state"), [], 86_400))

    with opened() as saved:
        saved.save("http://a.test/", ALLOWED)
    for path in tmp_path.iterdir():
        os.utime(path, (path.stat().st_mtime - age,) * 2)
    with opened() as saved:
        assert saved.recall("http://a.test/") == recalled
