import re

import pytest

from scrapy_robots_rfc._lint import CODES, lint
from scrapy_robots_rfc._lint.advice import advise
from tests.harness.crawling import ROOT
from tests.harness.data import real_files

ALL = b"User-agent: *\n"
CLEAN = (
    b"# caf\xe9\nUser-agent: a/1.0\nUser-agent: b\nDisallow: /x\nAllow: /y\nCrawl-delay: 0.5\n\n"
    b"User-agent: *\nRequest-rate: 1/5s\nAllow: /x\nDisallow: *.pdf$\nDisallow:\n"
    b"Host: a.test\nSitemap: https://a.test/s.xml\n"
)


@pytest.mark.parametrize("body", [b"", CLEAN, b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b" \r\n")])
def test_clean_files(body):
    assert lint(body) == []


@pytest.mark.parametrize(
    ("body", "line", "code", "says"),
    [
        (
            ALL + b"Disallow: admin",
            2,
            "missing-slash",
            'read as "/admin"; write "Disallow: /admin"',
        ),
        (ALL + b"Allow: open", 2, "missing-slash", 'is ignored; write "Allow: /open"'),
        (ALL + b"Disallow: https://u:p@a.test/x", 2, "full-url", 'read as "/x" on "a.test" only'),
        (ALL + b'Disallow: "/a"', 2, "missing-slash", 'write "Disallow: /a"'),
        (ALL + b"Disallow:\xc2\xa0/a", 2, "odd-blank", "no-break space"),
        (ALL + b"\xef\xbb\xbfDisallow: /a", 2, "odd-blank", "byte order mark"),
        (b"\nUser-agent: *<br>Disallow: /a<BR />", 2, "html-tag", "read as line ends"),
        (b"# a<br>\n" + ALL + b"Allow: open", 3, "missing-slash", "is ignored"),
        (ALL + b"Allow: https://a.test/x", 2, "full-url", "is ignored"),
        (b"User-agent: a, b (c)", 1, "agent-name", 'names only "a"'),
        (ALL + b"Sitemap http://u:p@a.test/", 2, "missing-colon", "Sitemap: http://a.test/"),
        (ALL + b"Crawl-delay: 1234567s", 2, "loose-delay", 'write "Crawl-delay: 1234567"'),
        (ALL + b"Sitemap: /s\nUser-agent: b", 3, "joined-groups", "Sitemap on line 2"),
        (b"<meta name=x>\n" + ALL, 1, "skipped", "<meta"),
        ("User-agent: Bücherbot".encode(), 1, "agent-name", "is read whole"),
        (ALL + b"Dissallow: /x", 2, "typo", 'write "Disallow"'),
        (b"user agent: *", 1, "typo", 'write "User-agent"'),
        (ALL + b"Disallow /x", 2, "missing-colon", 'write "Disallow: /x"'),
        (b"Disallow: /x\n" + ALL, 1, "no-group", "is ignored"),
        (b"Crawl-delay: 1\n" + ALL, 1, "no-group", "is ignored"),
        (ALL + b"Crawl-delay: soon", 2, "bad-delay", '"soon" is ignored'),
        (ALL + b"Request-rate: 0/1", 2, "bad-delay", "Request-rate: 1/10s"),
        (ALL + b"Crawl-delay: 0,5", 2, "loose-delay", 'write "Crawl-delay: 0.5"'),
        (ALL + b"Disallow: /caf\xe9", 2, "not-utf8", '"/caf%E9"'),
        (ALL.decode().encode("utf-16"), 1, "not-utf8", "UTF-16"),
        (b"\xef\xbb" + ALL, 1, "not-utf8", "byte order mark"),
        (b"\n<!DOCTYPE html>\n<html>\n<p>Not found</p>", 2, "html", "HTML page"),
        (ALL + (b"#" * 1023 + b"\n") * 600, 501, "too-large", "500 KiB"),
        (ALL + b"Allow: /%61\nDisallow: /a", 3, "tie", "line 2"),
        (ALL + b"Allow: /a\n" + ALL + b"Disallow: /a", 4, "tie", "Allow wins"),
        (ALL + b"Crawl-delay: 1\n\nUser-agent: b\nDisallow: /", 4, "joined-groups", "line 2"),
        (ALL + b"Noindex: /a\nnoindex: /b", 2, "skipped", 'every "Noindex" line'),
        (ALL + b"\x1b[2J", 2, "skipped", '"\\x1b[2J" is skipped'),
        (b"User-agent: a/1.0, b/2.0", 1, "agent-name", 'names only "a"'),
        (b"User-agent: a; b", 1, "agent-name", 'names only "a"'),
        (ALL + b"Disallow: /a\xef\xbb\xbfUser-agent: b", 2, "odd-blank", "byte order mark"),
        (b"User-agent: a, b", 1, "agent-name", "is read as a list"),
        (b"User-agent: Acme Bot\nUser-agent: Other Bot", 1, "agent-name", 'names only "Acme"'),
        (b"User-agent: *bot", 1, "agent-name", "names no crawler"),
        (ALL + b"Disallow: /a /b", 2, "several-paths", "read as one path"),
        (ALL + b"Disallow: /" + b"*a" * 5001, 1, "too-complex", "5000 wildcards"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_finding(body, line, code, says):
    [finding] = lint(body)
    assert (finding.line, finding.code) == (line, code)
    assert says in finding.message


def test_a_delay_that_others_may_give_to_the_whole_group():
    found = lint(ALL + b"Crawl-delay: 1\nUser-agent: b\nCrawl-delay: 9")
    assert [(f.line, f.code) for f in found] == [(3, "joined-groups"), (4, "delay-owner")]


def test_a_file_past_our_own_limit():
    found = lint(ALL + (b"#" * 1023 + b"\n") * 3000)
    assert [(f.line, f.code) for f in found] == [(501, "too-large"), (2049, "too-large")]


def test_most_real_files_are_clean():
    findings = {host: lint(body) for host, body in real_files().items()}
    assert sum(map(bool, findings.values())) < len(findings) / 4
    assert [finding.code for finding in findings["www.salesforce.com"]] == ["html"]


SHUT = ALL + b"Disallow: /admin\nDisallow: /*.pdf$\nUser-agent: a\n"


@pytest.mark.parametrize(
    ("body", "found"),
    [
        (ALL + b"Sitemap: /map.xml", [(2, "bad-sitemap")]),
        (b"Sitemap: //a.test/map.xml\nSitemap:", [(1, "bad-sitemap"), (2, "bad-sitemap")]),
        (b"Sitemap: HTTPS://a.test/map.xml # all\r\n", []),
        (SHUT + b"Crawl-delay: 5", [(4, "open-group")]),
        (SHUT + b"User-agent: b\nAllow: /", [(4, "open-group")]),
        (SHUT + b"Disallow: /admin", [(4, "open-group")]),
        (SHUT + b"Disallow: /", []),
        (SHUT + b"Disallow: /a\nDisallow: /*.pdf", []),
        (SHUT + b"Allow: /admin\nDisallow: /*.pdf$", []),
        (ALL + b"Disallow: /\nUser-agent: a\nDisallow:", []),
        (ALL + b"User-agent: a\nDisallow: /admin", []),
    ],
)
def test_advice(body, found):
    assert [finding[:2] for finding in advise(body)] == found


def test_an_open_group_names_what_it_loses():
    [finding] = advise(SHUT + b"Disallow: /tmp")
    assert '"a" has its own group, so it does not get "Disallow: /admin" and 1' in finding.message


def test_the_codes_that_can_be_ignored_are_those_in_the_docs():
    section = (ROOT / "docs/commands.md").read_text("utf-8").split("\n## lint")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`[a-z].*?) \|", section, re.MULTILINE)
    assert sorted(re.findall("`(.*?)`", " ".join(cells))) == sorted(CODES)
