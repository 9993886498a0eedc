import gzip
import json
import os
import pty
import re
from contextlib import suppress

import pytest

from scrapy_robots_rfc._cli.inputs import target_for, url_or_path
from tests.harness.web import Reply, redirect, rules

ROBOTS = rules("Disallow: /shut", "Allow: /shut/open", "Crawl-delay: 2", "Disallow: /*?$")
BY_AGENT = "".join(f"User-agent: {n}\nDisallow: /\n" for n in ("ProjectBot", "ShopBot", "Given"))
OFFLINE = ("robots", "check", "--file", "robots.txt")


@pytest.fixture(autouse=True)
def robots_file(tmp_path):
    (tmp_path / "robots.txt").write_text(ROBOTS)


def test_online(scrapy, web):
    site, down = web.site(ROBOTS), web.site(Reply(status=503))
    urls = [site.url("/shut"), down.url("/"), site.url("/shut/open"), site.url("/x")]
    status, out, err = scrapy("robots", "check", urls[0].replace("//", "//u:secret@"), *urls[1:])
    assert out.splitlines() == [
        f"# {site.host}: Crawl-delay 2 s",
        f"disallow  {urls[0]}  Disallow: /shut (line 2), group *",
        f"disallow  {urls[1]}  robots.txt is unreachable (HTTP 503)",
        f"allow     {urls[2]}  Allow: /shut/open (line 3), group *",
        f"allow     {urls[3]}  no rule, group *",
    ]
    assert status == 1
    assert err.splitlines() == [
        f"scrapy robots: {down.url('/robots.txt')}: unreachable (HTTP 503)",
    ]
    assert site.paths == down.paths == ["/robots.txt"]


@pytest.mark.parametrize(
    "runtime",
    ["TWISTED_REACTOR_ENABLED=0", "TWISTED_REACTOR=twisted.internet.selectreactor.SelectReactor"],
)
def test_other_runtimes(scrapy, web, runtime):
    assert scrapy("robots", "check", "-s", runtime, web.site(ROBOTS).url("/shut"))[0] == 1


def test_an_unreachable_site_meets_no_expectation(scrapy, web):
    assert scrapy("robots", "check", "--expect", "disallow", web.dead_url())[0] == 1


@pytest.mark.parametrize(
    ("options", "agent", "sent"),
    [
        ([], "ProjectBot", "ProjectBot/1"),
        (["--agent", "Given"], "Given", "ProjectBot/1"),
        (["--spider", "shop"], "ShopBot", "ShopBot/1"),
        (["--spider", "regional"], "ProjectBot", "Regional/1"),
        (["--spider", "picky", "-a", "who=Given"], "Given", "ProjectBot/1"),
    ],
)
def test_identity_in_a_project(scrapy, web, project, options, agent, sent):
    site = web.site(BY_AGENT)
    _, out, _ = scrapy("robots", "check", site.url("/"), "--json", *options)
    assert json.loads(out)["group"] == agent
    assert [hit.headers["User-Agent"] for hit in site.hits] == [sent]
    assert not {"items.json", "audit.jsonl"} & {path.name for path in project.iterdir()}


def test_json(scrapy):
    status, out, _ = scrapy(*OFFLINE, "--json", "--agent", "a", "/x/../shut")
    assert status == 1
    assert json.loads(out) == {
        "url": "/x/../shut",
        "allowed": False,
        "reason": "rule",
        "rule": "Disallow: /shut",
        "line": 2,
        "agent": "a",
        "group": "*",
        "crawl_delay": 2,
        "error": None,
    }


@pytest.mark.parametrize(
    ("args", "status"),
    [
        (["/a", "https://a.test/b"], 0),
        (["--expect", "disallow", "/shut", "/why?"], 0),
        (["--expect", "disallow", "/shut", "/a"], 1),
        (["/a", "-s", "ROBOTSTXT_RFC_MAX_CRAWL_DELAY=1"], 1),
    ],
)
def test_exit_status(scrapy, args, status):
    assert scrapy(*OFFLINE, *args)[0] == status


def test_a_list_as_people_save_it(scrapy, tmp_path):
    listed = b"\xef\xbb\xbf/a\r\n\r\n  /shut \t\r\nnot a url\r/caf\xe9\nhttp://u:secret@a:x/\n/b"
    (tmp_path / "urls.txt").write_bytes(listed)
    status, out, err = scrapy(*OFFLINE, "--json", "--urls", "urls.txt")
    assert [json.loads(line)["url"] for line in out.splitlines()] == ["/a", "/shut", "/b"]
    assert [line.split(":")[1] for line in err.splitlines()] == [
        f" urls.txt, line {n}" for n in (4, 5, 6)
    ]
    assert "secret" not in err
    assert status == 2


def test_a_pipe_is_answered_line_by_line(scrapy, web):
    site = web.site(ROBOTS)
    with scrapy.start("robots", "check", "--json", "--urls", "-", text=True) as process:
        for path, allowed in [("/a", True), ("/shut", False)]:
            print(site.url(path), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["allowed"] is allowed
    assert site.paths == ["/robots.txt"]


def test_a_closed_pipe_is_no_error(scrapy, tmp_path):
    (tmp_path / "urls.txt").write_text("/a\n" * 50_000)
    with scrapy.start(*OFFLINE, "--urls", "urls.txt") as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_file_without_groups_gets_a_note(scrapy, tmp_path):
    (tmp_path / "robots.txt").write_text("/a\n/b\n")
    assert "no User-agent line" in scrapy(*OFFLINE, "/a")[2]


def test_control_characters_are_escaped(scrapy, tmp_path):
    (tmp_path / "robots.txt").write_text(rules("Disallow: /\x1b\x9b"), "utf-8")
    assert "Disallow: /\\x1b\\x9b (line 2)" in scrapy(*OFFLINE, "/%1B%C2%9B")[1]


@pytest.mark.parametrize(
    ("args", "says"),
    [
        ([], "SUBCOMMAND"),
        (["check"], "give URLs"),
        (["check", "/path"], "needs --file"),
        (["check", "admin/x"], "http://"),
        (["check", "--urls", "a.test/sitemap.xml"], "a URL needs its https://"),
        (["check", "robots.txt"], "it is a file"),
        (["check", "--file", "-", "--urls", "-"], "only once"),
        (["check", "--file", "robots.txt", "--against", "missing", "/"], "cannot read missing"),
        (["check", "--file", "missing", "/"], "cannot read missing"),
        (["check", "--file", "robots.txt", "--urls", "-"], "holds no URL"),
        (["check", "--nope", "http://127.0.0.1/"], "unknown option --nope"),
        (["check", "--spider", "nope", "http://127.0.0.1/"], "picky, regional, shop"),
        (["check", "--spider", "picky", "http://127.0.0.1/"], "-a passes arguments"),
        (["check", "-s", "ROBOTSTXT_RFC_CACHE_TTL=x", "http://127.0.0.1/"], "CACHE_TTL must be"),
        (["check", "-L", "bogus", "http://127.0.0.1/"], "bogus"),
        (["check", "--file", "robots.txt", "http://a.test/ http://b.test/"], "a second URL"),
        (["check", "--file", "robots.txt", "http://a.test/,http://b.test/"], "a second URL"),
        (["check", "--file", "robots.txt", "http://a.test/x.pdf\t200"], "holds a tab"),
        (["check", "--file", "robots.txt", "a/@bob"], '"a/@bob" is not a URL'),
        (["check", "--file", "http://u:secret@a.test/", "/"], "http://a.test/ is a URL"),
        (["audit", "http://a.test/log"], "is a URL, and a file is needed here"),
        (["check", "--file", "robots.txt", "--file", "robots.txt", "/"], "--file: can be given"),
        (["check", "--against", "a", "--against", "b", "/"], "--against: can be given only once"),
        (["lint"], "one FILE or URL"),
        (["audit", "robots.txt"], "not an audit log"),
    ],
)
def test_mistakes(scrapy, project, args, says):
    status, _, err = scrapy("robots", *args)
    assert status == 2
    assert says in err


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("example.com/page?a=1", "https://example.com/page?a=1"),
        ("Example.com", "https://Example.com"),
        ("bücher.example/x", "https://bücher.example/x"),
        ("a.test/to?u=http://b.test/", "https://a.test/to?u=http://b.test/"),
        ("a.test:443/@bob", "https://a.test:443/@bob"),
        ("a.test:8000/", "http://a.test:8000/"),
        ("localhost/x", "http://localhost/x"),
        ("127.0.0.1/x", "http://127.0.0.1/x"),
        ("[::1]:8000", "http://[::1]:8000"),
    ],
)
def test_a_missing_scheme_is_filled_in(typed, url):
    assert target_for(typed, paths=False).shown == url


@pytest.mark.parametrize(
    "typed", ["url", "a/b.html", "../a", "mailto:me@a.test", "me@a.test", "a.test:x/", "12:30"]
)
def test_what_is_no_address_gets_no_scheme(typed):
    with pytest.raises(ValueError, match="does not start with"):
        target_for(typed, paths=True)


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("example.com", "https://example.com"),
        ("example.co.uk/robots.txt", "https://example.co.uk/robots.txt"),
        ("localhost:8000", "http://localhost:8000"),
        ("a.test:8000/map.xml", "http://a.test:8000/map.xml"),
        *((name, None) for name in ["-", "robot.txt", "map.xml.gz", "build.out/robots.txt"]),
        *((name, None) for name in ["robots.new", "draft.txt.prod", "2024.01", "./example.com"]),
        *((name, None) for name in ["saved.com", "saved.com/missing.txt"]),
    ],
)
def test_a_site_or_a_file(tmp_path, monkeypatch, typed, url):
    (tmp_path / "saved.com").mkdir()
    monkeypatch.chdir(tmp_path)
    assert url_or_path(typed) == (url or typed)


def test_lists_old_files_and_lint_need_no_scheme(scrapy, web):
    site = web.site(rules("Disallow: old"))
    site.pages["/list"] = site.url("/old")
    address = site.url().removeprefix("http://")
    status, out, _ = scrapy(*OFFLINE, "--against", address, "--urls", f"{address}/list")
    assert (status, out.split("  ")[:2]) == (1, ["disallow -> allow", site.url("/old")])
    status, out, err = scrapy("robots", "lint", address)
    assert (status, "missing-slash" in out, f"read as {site.url()}" in err) == (1, True, True)


def test_a_gzipped_file_is_not_taken_for_one_without_rules(scrapy, tmp_path):
    (tmp_path / "robots.txt").write_bytes(gzip.compress(ROBOTS.encode()))
    assert scrapy(*OFFLINE, "--expect", "disallow", "/shut")[0] == 0


def test_a_list_may_have_comments(scrapy):
    status, _, err = scrapy(*OFFLINE, "--urls", "-", stdin=b"# public\n/a#top\n  # /shut\n")
    assert (status, err) == (0, "")


def test_it_says_how_each_site_answered(scrapy, web):
    accounts = {
        web.site(
            Reply(status=403)
        ): ": HTTP 403, which counts as no file, so everything is allowed",
        web.site("<!DOCTYPE html><p>Hi"): ": HTTP 200, an HTML page with no rules, so everything",
        web.site(""): ": HTTP 200, 0 bytes, no User-agent line, so everything is allowed",
        web.site(redirect("/robots.txt")): ": HTTP 302, a redirect that leads to no file",
        web.site(redirect("/r"), {"/r": ROBOTS}): ", redirected to http://",
    }
    status, out, err = scrapy("robots", "check", *(f"{s.host}:{s.port}/a" for s in accounts))
    assert (status, out.count("allow     http://")) == (0, 5)
    for line, (site, account) in zip(err.splitlines(), accounts.items(), strict=True):
        assert line.startswith(f"scrapy robots: {site.url('/robots.txt')}{account}")


def test_an_exempt_host_is_not_asked(scrapy, web):
    site = web.site(ROBOTS)
    setting = f"ROBOTSTXT_RFC_EXEMPT_HOSTS={site.host}"
    status, _, err = scrapy("robots", "check", "-s", setting, *site.urls(2, "/shut"))
    assert (status, err.count("is exempt"), site.hits) == (0, 1, [])


def test_several_agents(scrapy, web):
    site = web.site("User-agent: LongNamedBot\nDisallow: /a\n\n" + ROBOTS)
    args = ["--agent", "LongNamedBot/2", "--agent", "b", site.url("/a"), site.url("/shut")]
    status, out, _ = scrapy("robots", "check", *args)
    assert out.splitlines() == [
        f"# {site.host}: Crawl-delay 2 s for b",
        "LongNamedBot  b         URL",
        f"disallow      allow     {site.url('/a')}",
        f"allow         disallow  {site.url('/shut')}",
    ]
    assert (status, site.paths) == (1, ["/robots.txt"])
    records = map(json.loads, scrapy("robots", "check", "--json", *args)[1].splitlines())
    assert [(record["agent"], record["line"]) for record in records] == [
        ("LongNamedBot", 2),
        ("b", None),
        ("LongNamedBot", None),
        ("b", 5),
    ]


def test_progress_is_for_terminals(scrapy, web):
    urls = [web.site(rules()).url("/") for _ in range(3)]
    ours, theirs = pty.openpty()
    shown = b""
    with scrapy.start("robots", "check", *urls, stderr=theirs) as process, suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert re.search(rb"\rrobots.txt: \d of 3\r", shown)
    assert shown.endswith(b"\r" + b" " * len("robots.txt: 3 of 3") + b"\r")
    assert "\r" not in scrapy("robots", "check", *urls)[2]


OLD = rules("Disallow: /old", "Disallow: /shut/a")


def test_against_lists_only_changes(scrapy, tmp_path):
    (tmp_path / "old.txt").write_text(OLD)
    status, out, err = scrapy(*OFFLINE, "--against", "old.txt", "/shut/a", "/shut/b", "/old", "/")
    assert out.splitlines() == [
        "allow -> disallow  /shut/b  Disallow: /shut (line 2), group *; was no rule, group *",
        "disallow -> allow  /old  no rule, group *; was Disallow: /old (line 2), group *",
    ]
    assert (status, err) == (1, "scrapy robots: 2 of 4 verdicts change\n")
    assert scrapy(*OFFLINE, "--against", "old.txt", "/shut/a", "/")[:2] == (0, "")
    assert scrapy(*OFFLINE, "--against", "old.txt", "--expect", "allow", "/old", "/shut/a")[0] == 0


def test_a_draft_against_the_published_file(scrapy, web):
    site = web.site("User-agent: a\nDisallow: /shut\n")
    args = ["--against", site.url(), "--agent", "a", "--agent", "b", "--json", "/shut"]
    status, out, _ = scrapy(*OFFLINE, *args)
    record = json.loads(out)
    assert (status, record["agent"], record["allowed"]) == (1, "b", False)
    assert record["was"]["allowed"] is True
    status, out, err = scrapy(*OFFLINE, "--against", web.dead_url(), "/")
    assert (status, out, "is unreachable" in err) == (2, "", True)


def test_the_published_file_against_an_old_one(scrapy, web):
    site = web.site(OLD)
    out = scrapy("robots", "check", "--against", "robots.txt", site.url("/old"), site.url("/"))[1]
    assert [line.split("  ")[:2] for line in out.splitlines()] == [
        ["allow -> disallow", site.url("/old")]
    ]
