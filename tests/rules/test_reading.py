"""Lines, groups, names, spelling and delays, beyond the recorded cases."""

import codecs
import subprocess
import sys

import pytest

from scrapy_robots_rfc import RobotsTxt, Verdict
from scrapy_robots_rfc._rfc.lines import SIZE_LIMIT
from scrapy_robots_rfc._rfc.names import tokens_of

CLEAN = "# hi\nUser-agent: AcmeBot\nCrawl-delay: 2\n\nDisallow: /é\nAllow: /é/open\nSitemap: /s\n"


def policy(*lines):
    return RobotsTxt.parse("\n".join(["User-agent: *", *lines])).policy("AcmeBot")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.rstrip().encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", " \t\n  ").replace(": ", " :\t").encode(),
        CLEAN.replace("User-agent: AcmeBot", "USER-AGENT:acmebot").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
    ],
)
def test_files_as_people_save_them(saved):
    robots = RobotsTxt.parse(saved)
    ours = robots.policy("AcmeBot")
    verdicts = [ours.explain(path) for path in ("/%C3%A9", "/é/open", "/")]
    assert [(v.allowed, v.line) for v in verdicts] == [(False, 5), (True, 6), (True, None)]
    assert (ours.crawl_delay, robots.sitemaps) == (2, ["/s"])


@pytest.mark.parametrize(
    ("text", "read"),
    [
        *((f"{name}: *\nDisallow: /a", True) for name in ("useragent", "User agent")),
        *(
            (f"User-agent: *\n{name}: /a", True)
            for name in ("dissallow", "dissalow", "disalow", "diasllow", "disallaw")
        ),
        ("User-agent *\nDisallow /a # two words", True),
        ("User-agent: *\nDisallow /a b", False),
        ("User agent *\nDisallow: /a", False),
        ("User-agent: *\nDisallowed: /a", False),
        ("User-agent: *\n<p>Disallow: /a</p>", False),
        ("User-agent: *\nDisallow:\n/a", False),
        ("User-agent: *\nDisallow\n/a", False),
        ("User-agent: * and more\nDisallow: /a", True),
        ("User-agent: *bot\nDisallow: /a", False),
        ("User-agent: AcmeBot*\nDisallow: /a", True),
        ("User-agent: AcmeBot.com\nDisallow: /a", False),
        ("User-agent: *\nSitemap: /s\nUser-agent: b\nDisallow: /a", True),
        ("User-agent: *\nAllow:\nUser-agent: b\nDisallow: /a", False),
        ("User-agent: *\nDisallow: /a\nUser-agent: AcmeBot", False),
    ],
)
def test_which_lines_bind_us(text, read):
    assert RobotsTxt.parse(text).policy("AcmeBot").allows("/a") is not read


def test_sitemaps():
    text = "Sitemap: http://a/1\nUser-agent: b\nsite-map: http://a/2\nSitemap http://a/1\nSitemap:"
    assert RobotsTxt.parse(text).sitemaps == ["http://a/1", "http://a/2"]
    assert RobotsTxt.parse("<html>\nSitemap: http://a/1 # x").sitemaps == ["http://a/1"]


@pytest.mark.parametrize(("over", "blocked"), [(0, True), (1, False)])
def test_the_size_limit_drops_only_the_line_that_it_cuts(over, blocked):
    head, tail = "User-agent: *\nDisallow: /early\n#", "\nDisallow: /ab"
    body = head + "x" * (SIZE_LIMIT + over - len(head + tail)) + tail
    assert RobotsTxt.parse(body).truncated == bool(over)
    robots = RobotsTxt.parse(body + "\nDisallow: /late")
    assert robots.truncated
    allowed = [robots.policy("x").allows(path) for path in ("/early", "/ab", "/late")]
    assert allowed == [False, not blocked, True]


@pytest.mark.parametrize(
    ("agent", "tokens"),
    [
        ("Scrapy/2.19.0 (+https://scrapy.org)", ("Scrapy",)),
        (b"AcmeBot", ("AcmeBot",)),
        ("a, b/2,c", ("a", "b", "c")),
        (["a/1 (x)", "b"], ("a", "b")),
        (
            "Mozilla/5.0 (X11) AppleWebKit/5 (KHTML, like Gecko) Chrome/1 Safari/5 Edg/1",
            ("Mozilla",),
        ),
        ("Mozilla/5.0 (compatible; MSIE 9.0; (nested) Other) AcmeBot/1", ("AcmeBot",)),
        ("Mozilla/5.0 (compatible; +http://a.test/bot) me@a.test http://a.test", ("Mozilla",)),
        ("AcmeBot/1.0, see https://a.test", ("AcmeBot",)),
        ("AcmeBot/1.0+http://a.test/bot", ("AcmeBot",)),
        ("Mozilla/5.0 (compatible; AcmeBot/me@a.test)", ("AcmeBot",)),
        ("Mozilla/5.0 Safari/5 - www.a.test", ("Mozilla",)),
        ("", ("*",)),
        ([], ("*",)),
    ],
)
def test_tokens(agent, tokens):
    assert tokens_of(agent) == tokens


def test_a_list_that_changes_is_read_again():
    robots, agent = RobotsTxt.parse("User-agent: b\nDisallow: /"), ["a"]
    assert robots.policy(agent).allows("/")
    agent.append("b")
    assert not robots.policy(agent).allows("/")


@pytest.mark.parametrize(
    ("rule", "url", "matches"),
    [
        ("/100%", "/100%25", True),
        ("/100%25", "/100%", True),
        ("/a%zz", "/a%zz", True),
        ("/a%252F", "/a%2F", False),
        ("/a$b", "/a%24b", True),
        ("/a%24", "/a", False),
        ("/a%00", "/a", False),
        ("/a\0", "/a", False),
        ("/a%23", "/a#", False),
        ("/a%0Ab", "/a%0ab", True),
        *((f"/a{char}", f"/a%{ord(char):02X}", False) for char in "/?&=;+"),
        ("/*?to=%2Fx", "/a?to=/x", True),
        ("/*/x", "/a?to=%2Fx", False),
        ("/*%2Fx", "/a?to=%2fx", True),
        ("/$", "https://a.test", True),
        ("/?q", "https://u:p@a.test:8080?q=1", True),
        ("//a", "//a", True),
        ("*", "/anything", True),
        ("/*a*a$", "/a", False),
        ("/a*$", "/ab", True),
        ("/robots", "/robots.txt?x", True),
    ],
)
def test_spelling(rule, url, matches):
    assert policy(f"Disallow: {rule}").allows(url) is not matches


def test_length_is_that_of_the_compared_form():
    assert policy("Disallow: /%61%62", "Allow: /abc").allows("/abc")
    assert policy("Disallow: /", "Allow: *").allows("/abc")
    assert not policy("Disallow: /a***", "Allow: /abc").allows("/abc")


def test_explain_gives_the_first_deciding_rule_as_written():
    text = "User-agent: a\nAllow: /z\nUser-agent: b\nAllow: /x\n"
    text += "User-agent: a\n dissalow : x # c\nDisallow: /x"
    ours = RobotsTxt.parse(text).policy("a")
    assert ours.explain("/x") == Verdict(False, "dissalow : x", 6)
    assert ours.explain("/y") == ours.explain("/robots.txt") == Verdict(True, None, None)


@pytest.mark.parametrize(
    ("line", "seconds"),
    [
        ("Crawl-delay: 0", 0),
        ("crawldelay: 10s", 10),
        ("crawl delay: 2.", 2),
        ("Crawl-delay 3", 3),
        ("Request-rate: 2/5", 2.5),
        ("Request-rate: 100/1h", 36),
        ("Request-rate: 1 / 1D", 86400),
        *((f"Crawl-delay: {bad}", None) for bad in ("inf", "1e3", "1_0", "5 min", "", "9" * 400)),
        *((f"Request-rate: {bad}", None) for bad in ("0/5", "5", "1/5 0100-0200")),
    ],
)
def test_delays(line, seconds):
    assert policy(line).crawl_delay == seconds


def test_the_engine_imports_no_scrapy():
    code = "import scrapy_robots_rfc as r, sys; r.RobotsTxt.parse(''); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "scrapy_robots_rfc._rfc.matcher" in loaded
    assert not {"scrapy", "twisted", "protego"} & set(loaded)
