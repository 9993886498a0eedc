from datetime import datetime, timezone

import pytest
from scrapy import Request
from scrapy.http import Response, TextResponse, XmlResponse

from scrapy_robots_rfc import page_directives
from scrapy_robots_rfc._optouts.page import PageDirectives
from tests.opt_outs.helpers import CASES, response_with

TAG = '<meta name="robots" content="nofollow">'


def from_header(*lines, agent="AcmeBot"):
    return page_directives(response_with([("X-Robots-Tag", line) for line in lines]), agent)


def only(flags, **values):
    return PageDirectives(**dict.fromkeys(flags.split(), True), **values)


@pytest.mark.parametrize("case", [c for c in CASES if "directives" in c], ids=lambda c: c["why"])
def test_case(case):
    found = page_directives(response_with(case["headers"], case["html"]), case["agent"])
    assert {name: getattr(found, name) for name in case["directives"]} == case["directives"]


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ("NoArchive,NOSNIPPET , noimageindex", "noarchive nosnippet noimageindex"),
        ("noai noimageai;nofollow", "noai noimageai nofollow"),
        ("noindexing, x-nofollow, nonetheless", ""),
        (
            "No Index, no-follow, no_archive, no image index",
            "noindex nofollow noarchive noimageindex",
        ),
        ("no indexing, casino index, no aid, no-ai-thing", ""),
        ("revisit-after: 7 days, nofollow", "nofollow"),
        ("noindex, all, index, follow", "noindex"),
        ("max-image-preview: none, noai", "noai"),
        ("max-image-preview=none", ""),
        ("max-video-preview:-1, nofollow", "nofollow"),
        ("max-snippet:, nofollow", "nofollow"),
        ("max-snippet: many, nofollow", "nofollow"),
        ("noindex: true, nofollow", "noindex nofollow"),
        ("noai, otherbot: noindex, ACMEBOT : nofollow, otherbot: none", "noai nofollow"),
        ("acmebot-news: noindex", ""),
        ("AcmeBot/2.1: noindex", "noindex"),
        ("otherbot: noindex, *: nofollow", "nofollow"),
        ("otherbot: max-snippet: 5, noindex", ""),
        ("otherbot: unavailable_after: 25 Jun 2010 15:00:00 PST, noindex", ""),
        ("unavailable_after: soon, nofollow", "nofollow"),
        (b"\xff\xfe, nofollow", "nofollow"),
    ],
)
def test_header_line(line, flags):
    assert from_header(line) == only(flags)


@pytest.mark.parametrize(
    ("date", "expected"),
    [
        ("Wed, 03 Dec 2025 13:09:53 GMT", (2025, 12, 3, 13, 9, 53)),
        ("Wednesday, 03-Dec-25 13:09:53 GMT", (2025, 12, 3, 13, 9, 53)),
        ("25 Nov 2010 15:00:00 PST", (2010, 11, 25, 23)),
        ("Wed, Dec 3, 2025", (2025, 12, 3)),
        ("2025-12-03", (2025, 12, 3)),
        ("2025-12-03T13:09:53Z", (2025, 12, 3, 13, 9, 53)),
        ("2025-12-03T13:09:53+01:00", (2025, 12, 3, 12, 9, 53)),
    ],
)
@pytest.mark.parametrize(
    ("rest", "flags"),
    [
        ("", ""),
        (", noarchive", "noarchive"),
        (" noindex", "noindex"),
        (", max-snippet:-1, noai", "noai"),
        (", 360Spider: noindex", ""),
        (", marsbot: noindex", ""),
    ],
)
def test_a_date_and_what_follows_it(date, expected, rest, flags):
    when = datetime(*expected, tzinfo=timezone.utc)
    assert from_header(f"unavailable_after: {date}{rest}") == only(flags, unavailable_after=when)


def test_the_strictest_value_holds():
    found = from_header(
        "max-snippet:-1, unavailable_after: 2031-01-01",
        "max-snippet:20, unavailable_after: 2030-01-01",
        "acmebot: max-snippet:50",
    )
    assert (found.max_snippet, found.unavailable_after.year) == (20, 2030)
    assert from_header("max-snippet:0").max_snippet == 0
    assert from_header("max-snippet:-1").max_snippet is None


@pytest.mark.parametrize(
    ("html", "counts"),
    [
        ("<META CONTENT=NoFollow NAME=' Robots '>", True),
        (TAG.encode("utf-16"), True),
        ("<html><body>Hi</body></html>" + TAG, True),
        (b"\xef\xbb\xbf" + TAG.encode(), True),
        ('<meta name="robots" content="noindex,\r\n&#110;ofollow">', True),
        (f"<script>document.write('{TAG}')</script>", False),
        ('<meta name="description" content="nofollow"><meta name="robots"><meta>', False),
        ('<meta name="x-robots-tag" content="nofollow">', False),
        ('<meta name="robots" content="rating: general, no follow">', True),
        ('<meta name="robots" content="max-image-preview: none">', False),
        ("", False),
    ],
)
def test_tag(html, counts):
    assert page_directives(response_with(html=html), "AcmeBot").nofollow is counts


def test_a_tag_in_xhtml_that_scrapy_takes_for_xml():
    xhtml = f'<html xmlns="http://www.w3.org/1999/xhtml"><head>{TAG[:-1]}/></head></html>'
    assert page_directives(response_with(html=xhtml, cls=XmlResponse)).nofollow


@pytest.mark.parametrize("cls", [Response, TextResponse, XmlResponse])
def test_other_responses_have_headers_and_no_tags(cls):
    response = response_with([("x-robots-tag", "noindex")], TAG, cls)
    assert page_directives(response) == only("noindex")


def test_only_the_first_64_kib_of_directives_are_read():
    filler = "a" * (64 * 1024 - len("all") - len(" noai"))
    assert from_header("all", "all", f"{filler} noai, noindex", "nofollow") == only("noai")


def test_the_agent():
    headers = [("X-Robots-Tag", "acmebot: noindex, otherbot: nofollow")]
    request = Request("https://a.test", headers={"User-Agent": "Mozilla/5.0 (compatible; AcmeBot)"})
    response = response_with(headers, request=request)
    assert page_directives(response) == only("noindex")
    assert page_directives(response, "OtherBot/1.0") == only("nofollow")
    assert page_directives(response, ["OtherBot", "AcmeBot"]) == only("noindex nofollow")
    assert page_directives(response_with(headers)) == only("")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_large_page_is_searched_to_its_end_and_gets_no_tree(encoding):
    hidden = TAG.replace("nofollow", "noindex")
    html = (
        f"<!-- {hidden} --><SCRIPT src=a>'{hidden}'</Script><meta name=AcmeBot content=no&#97;i>"
        + '<p>é<meta itemprop="a" content="b">' * 40_000
        + TAG.upper()
    )
    response = response_with(html=html.encode(encoding))
    assert page_directives(response, "AcmeBot") == only("noai nofollow")
    assert response._cached_selector is None


@pytest.mark.parametrize(
    "html",
    [
        *(f"<title>The {stray} tag</title>{TAG}" for stray in ("<script>", "<!--", "<a b='")),
        *(f'<meta name=a content="> {stray}">{TAG}' for stray in ("<script>", "<!--", "<title>")),
        f"<body data-a = '<style>'><textarea><!--</textarea>{TAG}",
        f"<p title=it's>a=\"b</p>{TAG}<p title='\"'>",
        f'<script src="a.js"/><svg><title/></svg>{TAG}',
        '<meta title="a > b" name="robots" content="nofollow">',
        f"<p title='<meta name=robots content=noai>'>{TAG}",
    ],
)
def test_a_large_page_is_read_as_a_small_one(html):
    for size in (0, 1024 * 1024):
        assert page_directives(response_with(html=html + " " * size)) == only("nofollow")


@pytest.mark.parametrize(
    "unit", ["<meta robots ", "<!--", "<script ", "<meta name=robots>", "<", '<a robots="', "<a="]
)
def test_a_large_page_of_broken_markup(unit):
    response = response_with(html=TAG + unit * (2_000_000 // len(unit)))
    assert page_directives(response) == only("nofollow")
