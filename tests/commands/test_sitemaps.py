"""Sitemaps as the list of URLs for `check`."""

import gzip
import json

import pytest

from scrapy_robots_rfc._cli.check import url_lists
from scrapy_robots_rfc._cli.reading import sources
from scrapy_robots_rfc._cli.reading.sitemaps import SIZE_LIMIT, parse_sitemap
from scrapy_robots_rfc._cli.terminal import InputError
from tests.harness.web import Reply, gaps, redirect, rules

HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n'
NAMESPACE = 'xmlns="http://www.sitemaps.org/schemas/sitemap/0.9"'


def urlset(*urls, root="urlset", entry="url"):
    entries = "".join(f"<{entry}><loc>{url}</loc></{entry}>\n" for url in urls)
    return f"{HEAD}<{root} {NAMESPACE}>\n{entries}</{root}>\n".encode()


def urls_in(body):
    return [url for record in parse_sitemap(body, "s").records() for url in record.urls]


def index(*urls):
    return urlset(*urls, root="sitemapindex", entry="sitemap")


@pytest.fixture
def check(scrapy, tmp_path):
    """Return the status, each URL's verdict and stderr."""
    (tmp_path / "robots.txt").write_text(rules("Disallow: /shut"))

    def run(*args, **options):
        status, out, err = scrapy("robots", "check", "--json", *args, **options)
        return status, [(r["url"], r["allowed"]) for r in map(json.loads, out.splitlines())], err

    return run


CLEAN = urlset("https://a.test/é?a&amp;b")
ITEM = "<item><title>t</title><link>https://a.test/é?a&amp;b</link></item>"
RSS = f"<rss><channel><link>x</link><image><link>x</link></image>{ITEM}</channel></rss>"
RDF = f"<rdf:RDF><channel><link>x</link></channel>{ITEM}</rdf:RDF>"
ATOM = """<feed xml:base="https://a.test/x/"><link href="x"/><entry xml:base="y/">
<link rel="enclosure" href="x"/><source><link href="x"/></source><link href="../../é?a&amp;b"/>
</entry></feed>"""


@pytest.mark.parametrize(
    "body",
    [
        CLEAN,
        b"\xef\xbb\xbf\r\n  " + CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.decode().replace("UTF-8", "UTF-16").encode("utf-16"),
        CLEAN.decode().replace("UTF-8", "ISO-8859-1").encode("latin-1"),
        b"\xef\xbb\xbf\n\xef\xbb\xbf<!-- a\n<b> --> <!-- c -->\n" + CLEAN,
        ("\n\ufeff<!-- a -->" + CLEAN.decode().replace("UTF-8", "UTF-16")).encode("utf-16"),
        urlset("https://a.test/é?a&b"),
        urlset("https://a.test/<!-- & -->é?a&b"),
        RSS.replace(">t<", ">Q&A&nbsp;<").encode(),
        ATOM.replace("&amp;", "&").encode(),
        RSS.encode(),
        RDF.encode(),
        ATOM.encode(),
        urlset("\n <![CDATA[https://a.test/é?a&b]]>\n"),
        CLEAN.replace(b"</url>", b"<image:image><image:loc>x</image:loc></image:image></url>"),
        "<s:urlset><s:url><s:LOC>https://a.test/é?a&#38;b</s:LOC></s:url></s:urlset>".encode(),
    ],
)
def test_sitemaps_as_they_are_written(body):
    assert urls_in(body) == ["https://a.test/é?a&b"]


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (b"<urlset>" + b"<a:b/>" * 500 + b"<url></urlset>", "broken XML"),
        (b"\n\n" + urlset("https://a.test/?a<b"), "line 5 is not a sitemap: broken XML"),
        (CLEAN[:-12], "broken XML"),
        (b"<!-- \n -->" + RSS.encode()[:-3], "line 2 is not a sitemap: broken XML"),
        (b"<!-- " + CLEAN, "broken XML"),
        (b"<!doctype html><html><div id=app>", "is an HTML page"),
        (b"<!-- a --><br /><b>Warning</b>", "is an HTML page"),
        (b"<Error><Code>AccessDenied</Code></Error>", "XML with <error>"),
        (b'<!DOCTYPE urlset [<!ENTITY a "b">]><urlset/>', "entities"),
        (b"<urlset>" + b"<a>" * 99, "nested"),
    ],
)
def test_what_is_no_sitemap_is_refused(body, says):
    with pytest.raises(InputError, match=says):
        parse_sitemap(body, "s")


def test_a_bare_ampersand_changes_no_url():
    urls = [f"https://a.test/?{query}" for query in ("a=1&b=2", "a&copy=1&reg;b", "a&&amp=&#top")]
    assert urls_in(urlset(*urls)) == urls


def test_recheck_reads_sitemaps_and_indexes(scrapy, web, tmp_path):
    site = web.site(rules("Disallow: /shut"))
    site.pages |= {"/a.xml": urlset(site.url("/shut")), "/b.xml": urlset(site.url("/b"))}
    (tmp_path / "index.xml").write_bytes(index(site.url("/a.xml"), site.url("/shut.xml")))
    (tmp_path / "c.xml").write_bytes(urlset(site.url("/c")))
    status, out, err = scrapy("robots", "recheck", "c.xml", site.url("/b.xml"), "index.xml")
    assert [line.split()[:2] for line in out.splitlines()] == [
        ["allowed", site.url("/c")],
        ["allowed", site.url("/b")],
        ["refused", site.url("/shut")],
    ]
    assert (status, "shut.xml is skipped" in err) == (2, True)
    assert site.paths == ["/robots.txt", "/b.xml", "/a.xml"]
    status, out, err = scrapy("robots", "recheck", site.url("/b.xml"), "--keep", "kept")
    assert (status, out, "--keep copies" in err) == (2, "", True)


def test_files_and_standard_input(check, tmp_path):
    (tmp_path / "a.xml").write_bytes(urlset("https://a.test/shut", "nonsense"))
    (tmp_path / "b.gz").write_bytes(gzip.compress(b"/b\n"))
    (tmp_path / "cut.gz").write_bytes(gzip.compress(CLEAN)[:-9])
    sources = [f"--urls={name}" for name in ("a.xml", "cut.gz", "b.gz", "-")]
    stdin = gzip.compress(urlset("https://a.test/c"))
    status, verdicts, err = check("--file", "robots.txt", *sources, stdin=stdin)
    assert verdicts == [("https://a.test/shut", False), ("/b", True), ("https://a.test/c", True)]
    assert 'a.xml, line 4: "nonsense" is not a URL' in err
    assert "cut.gz is a damaged gzip file" in err
    assert status == 2


def test_what_surrounds_a_sitemap(check, tmp_path):
    def packed(name):
        return gzip.compress(urlset(f"https://a.test/{name}"))

    whole = {
        "a": packed("a") + b"\n",
        "b": packed("b") + b"<!-- served from a cache -->",
        "c": gzip.compress(b"\xef\xbb\xbf" * 2 + b"/c") + gzip.compress(b"c\n") + bytes(9),
        "d": b" \n" * 9000 + urlset("https://a.test/d", "nonsense"),
        "e": "\r\n<urlset><url><loc>https://a.test/e</loc></url></urlset>".encode("utf-16"),
    }
    damaged = {
        "x": packed("x")[:-2],
        "y": packed("y")[:-8] + bytes(8),
        "z": packed("z") + b"\x1f\x8b",
    }
    for name, body in (whole | damaged).items():
        (tmp_path / name).write_bytes(body)
    _, verdicts, err = check("--file", "robots.txt", *(f"--urls={one}" for one in whole | damaged))
    assert [url.rpartition("/")[2] for url, _ in verdicts] == ["a", "b", "cc", "d", "e"]
    assert 'd, line 9004: "nonsense"' in err
    assert (err.count("is a damaged gzip file"), err.count("\n")) == (3, 4)


def test_a_downloaded_feed(check, web):
    feed = gzip.compress(b'<feed><entry><link href="shut"/></entry></feed>') + b"\r\n"
    site = web.site(rules("Disallow: /shut"), {"/feed": feed})
    assert check("--urls", site.url("/feed"))[:2] == (1, [(site.url("/shut"), False)])


def test_an_index_may_be_full(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sources, "_MOST_SITEMAPS", 3)
    (tmp_path / "full").write_bytes(index(*(f"https://a.test/{n}" for n in range(3))))
    (tmp_path / "more").write_bytes(index("https://a.test/3"))
    files = ["https://a.test/index.xml", str(tmp_path / "full"), str(tmp_path / "more")]
    list(url_lists.UrlLists([], files, paths=False).local())
    [line] = capsys.readouterr().err.splitlines()
    assert "more brings the number of sitemaps above 3" in line


@pytest.mark.parametrize("reactor", [1, 0])
def test_an_index_on_a_site(check, web, reactor):
    site = web.site(rules("Disallow: /shut", "Crawl-delay: 0.2"))
    site.pages |= {
        "/index.xml": index(*map(site.url, ["/a.xml.gz", "/index.xml", "/b.txt", "/a.xml.gz"])),
        "/a.xml.gz": gzip.compress(urlset(site.url("/shut"))),
        "/b.txt": Reply(gzip.compress(site.url("/b").encode()), 200, {"Content-Encoding": "gzip"}),
    }
    status, verdicts, err = check(
        "-s", f"TWISTED_REACTOR_ENABLED={reactor}", "--urls", site.url("/index.xml")
    )
    assert (status, verdicts) == (1, [(site.url("/shut"), False), (site.url("/b"), True)])
    assert site.paths == ["/robots.txt", "/index.xml", "/a.xml.gz", "/b.txt"]
    assert min(gaps(site.hits[1:])) >= 0.2
    assert err == ""


def test_a_sitemap_is_subject_to_the_live_robots_txt(check, web, tmp_path):
    pages = {
        "/moved.xml": redirect("/hidden/2.xml"),
        "/gone.xml": Reply(status=404),
        "/good.xml": urlset("https://a.test/hidden"),
    }
    site, down = web.site(rules("Disallow: /hidden"), pages), web.site(Reply(status=503))
    children = [*map(site.url, ["/hidden/1.xml", *pages]), down.url("/s.xml"), "robots.txt"]
    (tmp_path / "index.xml").write_bytes(index(*children))
    status, verdicts, err = check("--file", "robots.txt", "--urls", "index.xml")
    assert (status, verdicts) == (2, [("https://a.test/hidden", True)])
    assert (site.fetched, down.fetched) == (list(pages), [])
    assert err.count("Disallow: /hidden") == 2
    assert "gone.xml (HTTP 404)" in err
    assert 'line 8: "robots.txt" is not a URL' in err


def test_limits(check, web, tmp_path):
    large = gzip.compress(b"<urlset>" + b" " * SIZE_LIMIT, 1)
    (tmp_path / "large.gz").write_bytes(large)
    site = web.site("", {"/large.gz": large, "*": lambda hit: index(site.url(hit.path + "x"))})
    (tmp_path / "many.xml").write_bytes(index(*site.urls(50_001)))
    sources = ["large.gz", "many.xml", site.url("/large.gz"), site.url("/x")]
    status, _, err = check(*(f"--urls={source}" for source in sources))
    assert (status, err.count("large.gz is longer than 50 MiB")) == (2, 2)
    assert "above 50000" in err
    assert "nested more than 3 deep" in err
    assert site.fetched == ["/large.gz", "/x", "/xx", "/xxx", "/xxxx"]
