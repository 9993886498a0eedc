import json

import pytest

from tests.web import Reply, rules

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
    assert (status, err) == (1, "")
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
        (["check", "a.test/x"], "http://"),
        (["check", "--file", "missing", "/"], "cannot read missing"),
        (["check", "--file", "robots.txt", "--urls", "-"], "holds no URL"),
        (["check", "--nope", "http://127.0.0.1/"], "unknown option --nope"),
        (["check", "--spider", "nope", "http://127.0.0.1/"], "picky, regional, shop"),
        (["check", "--spider", "picky", "http://127.0.0.1/"], "-a passes arguments"),
        (["check", "-s", "ROBOTSTXT_RFC_CACHE_TTL=x", "http://127.0.0.1/"], "CACHE_TTL must be"),
        (["check", "-L", "bogus", "http://127.0.0.1/"], "bogus"),
        (["check", "--file", "robots.txt", "http://a.test/ http://b.test/"], "a second URL"),
        (["check", "--file", "robots.txt", "a.test/@bob"], '"a.test/@bob" is no URL'),
        (["check", "--file", "http://u:secret@a.test/", "/"], "cannot read http://a.test/"),
        (["lint"], "one FILE or URL"),
        (["audit", "robots.txt"], "no audit log"),
    ],
)
def test_mistakes(scrapy, project, args, says):
    status, _, err = scrapy("robots", *args)
    assert status == 2
    assert says in err
