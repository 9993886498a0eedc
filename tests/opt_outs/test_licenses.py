"""Reading RSL documents, and finding the lines that point to them."""

import pytest

from scrapy_robots_rfc import RobotsTxt
from scrapy_robots_rfc._lint.licenses import lint_license
from scrapy_robots_rfc._optouts import rsl
from scrapy_robots_rfc._optouts.opt_outs import OptOut
from scrapy_robots_rfc._optouts.rule import first_opt_out
from scrapy_robots_rfc._optouts.sources import LICENSE, Reading
from scrapy_robots_rfc._rfc.internal import licenses_for
from scrapy_robots_rfc._rfc.purposes import PURPOSES
from scrapy_robots_rfc._usage.responses import said_in
from tests.opt_outs.helpers import content, document, permits, prohibits, response_with

URL = "https://www.a.test/notes/one"
FREE, PAID = '<payment type="free"/>', '<payment type="purchase"/>'
NO_TRAINING = document(content(prohibits("ai-train")))
AI, ALL, BUT_SEARCH = "ai-input ai-train", " ".join(PURPOSES), "ai-input ai-train mining"


def refused(body, url=URL):
    body = body.encode() if isinstance(body, str) else body
    said = (Reading(LICENSE, rsl.License.parse(body), url="https://a.test/l.xml"),)
    found = [one for purpose in PURPOSES if (one := first_opt_out(said, [purpose], url))]
    for opt_out in found:  # the audit log's quote alone must give the same answer
        assert OptOut.from_record(opt_out.to_record()) == opt_out
        assert opt_out.is_unread or opt_out.applies_to(url, ["a"])
    return " ".join(one.against for one in found)


@pytest.mark.parametrize(
    ("licenses", "expected"),
    [
        ([""], ""),
        ([prohibits("all")], ALL),
        ([prohibits("ai-all")], AI),
        ([prohibits("AI_Train,\n search")], "search ai-train"),
        ([prohibits("ai-index resale")], ""),
        ([prohibits("ai-summarize")], "ai-input"),
        ([prohibits("ai-training")], "ai-train"),
        ([prohibits("ai-scraping")], AI),
        (["<prohibits>ai-train</prohibits>"], "ai-train"),
        ([permits("all") + prohibits("ai-use")], "ai-input"),
        ([permits("all")], ""),
        ([prohibits("*")], ALL),
        ([permits("search") + f"<partners>{permits('all')}</partners>"], BUT_SEARCH),
        ([prohibits("search|ai-use")], "search ai-input"),
        ([prohibits("text-and-data-mining")], "mining"),
        ([prohibits("<use>search</use><use>ai-input</use>")], "search ai-input"),
        (['<prohibits type="ai-train"/><prohibit usage="search"/>'], "search ai-train"),
        (['<prohibits type="usage"/><prohibits type="geo"/>'], ""),
        ([f"<restrictions>{prohibits('ai-train')}</restrictions>"], "ai-train"),
        ([permits("search <!-- ai-train -->")], BUT_SEARCH),
        (['<payment type="free"><amount>0.05</amount></payment>'], ALL),
        (['<payment type="free"><amount currency="EUR">0.00</amount></payment>'], ""),
        ([permits("")], ALL),
        ([permits("search")], BUT_SEARCH),
        ([permits("ai-all")], "mining"),
        ([permits("train-genai")], BUT_SEARCH),
        ([permits("ai-input " * 20 + "archive")], "search ai-train mining"),
        ([permits("ai-all") + PAID], BUT_SEARCH),
        ([PAID], ALL),
        (["<payment><custom>https://a.test/ask</custom></payment>"], ALL),
        ([permits("all") + '<payment type="attribution"/><novelty/>'], ""),
        ([permits("all") + '<permits type="user">education</permits>'], ALL),
        ([permits("ai-all") + '<prohibits type="geo">EU</prohibits>'], BUT_SEARCH),
        ([permits("all") + "<reporting/>"], ALL),
        (['<x:prohibits xmlns:x="urn:x" type="usage">all</x:prohibits>'], ""),
        ([permits("ai-train") + PAID, permits("search ai-input")], "ai-train mining"),
        ([prohibits("ai-train"), permits("all") + FREE], ""),
        ([PAID, FREE], ""),
        ([permits("ai-train") + PAID, FREE], "ai-train"),
        ([permits("search"), prohibits("ai-input")], BUT_SEARCH),
    ],
)
def test_the_terms_for_one_path(licenses, expected):
    assert refused(document(content(*licenses))) == expected
    assert refused(document(content(*reversed(licenses)))) == expected


NO, YES = prohibits("ai-train"), permits("all")


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ([content(NO, url="/*/one$")], "ai-train"),
        ([content(NO, url="/notes$")], ""),
        ([content(NO, url="notes/")], "ai-train"),
        ([content(NO, url="http://a.test")], "ai-train"),
        ([content(NO, url="a.test/notes")], "ai-train"),
        ([content(NO, url="//www.a.test/")], "ai-train"),
        ([content(NO, url="./notes")], "ai-train"),
        ([f"<contents>{content(NO)}{content(PAID, url='/x')}</contents>"], "ai-train"),
        ([content(NO, url="https://*.a.test/notes")], "ai-train"),
        ([content(NO, url="https://b.test/")], ""),
        ([content(NO), content(YES, url="https://www.a.test/notes/")], ""),
        ([content(YES), content(NO, url="/notes/")], "ai-train"),
        ([content(NO), content(prohibits("search"), url="/notes/")], "search ai-train"),
        ([content(NO), content(FREE, url="/notes/")], "ai-train"),
        ([content(PAID), content(FREE, url="/notes/")], ""),
        ([content(NO), content(YES)], "ai-train"),
        ([content(NO, url=""), content(YES, url="/notes/")], "ai-train"),
        ([f'<content url="/" server="https://b.test/"><license>{YES}</license></content>'], ALL),
        ([f"<license>{NO}</license>"], "ai-train"),
    ],
)
def test_the_narrowest_path_that_speaks_of_a_purpose_decides(contents, expected):
    assert refused(document(*contents)) == refused(document(*reversed(contents))) == expected


def test_dot_segments_do_not_lead_around_a_prohibition():
    body = document(content(NO), content(YES, url="/open/"))
    assert refused(body, "https://a.test/open/../x") == "ai-train"


@pytest.mark.parametrize(
    "body",
    [
        NO_TRAINING.encode("utf-8-sig"),
        NO_TRAINING.encode("utf-16"),
        f'\r\n <?xml version="1.0" encoding="UTF-8"?><!-- ours -->{NO_TRAINING}',
        NO_TRAINING.replace("rslstandard.org/rsl", "example.com/1.0"),
        NO_TRAINING.replace(f' xmlns="{rsl.NAMESPACE}"', ""),
        NO_TRAINING.replace("</", "</r:")
        .replace("<", "<r:")
        .replace("r:/", "/")
        .replace("ns=", "ns:r="),
        NO_TRAINING.ljust(rsl.SIZE_LIMIT),
        NO_TRAINING.replace("license>", "licence>"),
        NO_TRAINING.replace("<rsl ", "<terms ").replace("</rsl>", "</terms>"),
        content(NO),
    ],
    ids=range(10),
)
def test_a_document_as_people_save_it(body):
    assert refused(body) == "ai-train"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (document(content(YES))[:-3], BUT_SEARCH),
        (document(content(prohibits("all")))[:-3], ALL),
        ("<b>Notice</b>: no such index\n" + document(content(YES)), BUT_SEARCH),
        (document(content(YES)).ljust(rsl.SIZE_LIMIT + 1), BUT_SEARCH),
        (document(content(YES, url="/" + "*z" * 5001)), BUT_SEARCH),
        (document("<a>" * 5000), BUT_SEARCH),
        (document(content(prohibits("all caf\xe9 &#xD800; &#1;"))).encode("latin-1"), ALL),
        ("Use it as you like.", ""),
        ("<feed/>", ""),
        ("<content>Our terms</content>", ""),
        ("<!-- link to it in <head> -->" + document(content(YES))[:-3], BUT_SEARCH),
        (document(content(YES)).replace("<rsl ", '<rsl server="https://b.test/" '), ALL),
        (f"<!doctype html><html><body><br>{NO_TRAINING}".ljust(600_000), ""),
    ],
    ids=range(13),
)
def test_a_broken_licence_refuses_and_another_kind_of_file_says_nothing(body, expected):
    assert refused(body) == expected


def test_no_entity_is_read(tmp_path):
    (words := tmp_path / "words").write_text("search")
    for value in '"search"', f'SYSTEM "{words.as_uri()}"':
        body = f"<!DOCTYPE rsl [<!ENTITY e {value}>]>" + document(content(prohibits("&e;")))
        assert refused(body) == BUT_SEARCH


A, B = "https://a.test/a.xml", "https://a.test/b.xml"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"License: {A}\nLicense: /b.xml\nLicense: MIT", (A, "/b.xml")),
        (f"Licence: <{A}>\nLicense: '{B}' (RSL)\nLicense: see /terms", (A, B)),
        ("License: l.xml\nLicense: b.test/l.xml\nLicense: CC-BY-4.0", ("l.xml", "//b.test/l.xml")),
        (f"License: {A}\nUser-agent: us\nLicense: {B}", (B,)),
        (f"User-agent: *\nLicense: {A}\nUser-agent: us\nCrawl-delay: 1", (A,)),
        (f"User-agent: them\nDisallow: /\nLicense: {A}", ()),
        (f"User-agent: them\nDisallow: /\n\nLicense: {A}", (A,)),
        (f"License: {A}\nUser-agent: us\nDisallow: /x\n\nLicense: {B}", (A, B)),
    ],
)
def test_whose_license_lines_they_are(text, expected):
    assert licenses_for(RobotsTxt.parse(text).policy("us")) == expected


TYPE = 'type="application/rsl+xml"'
SCRIPT = f"<script {TYPE}>{NO_TRAINING}</script>"


@pytest.mark.parametrize(
    ("header", "html", "links", "is_refused"),
    [
        (f'</s>; rel=next, </l,1>; title="a, <b>"; {TYPE}; REL=License', "", ["/l,1"], False),
        (f'</l>; rel="license", </m>; rel=alternate; {TYPE}', "", [], False),
        ("", f'<head><base href="/x/"><link rel="license" {TYPE} href="l#1">', ["/x/l"], False),
        ("", f'<head><link rel="license" href="/l"><link rel="x" {TYPE} href="/m">', [], False),
        ("", f'<body><p><link rel="license" {TYPE} href="/l">{SCRIPT}', [], False),
        ("</l>; rel='license'; type='application/rsl+xml'", "", ["/l"], False),
        ("", f'<head><div></div><link rel="license" {TYPE} href="/l"></head><body>', ["/l"], False),
        ("", f"Notice: no such index<html><head>{SCRIPT}</head><body>", [], True),
        ("", f"<head><style>{' ' * 1_100_000}</style>{SCRIPT}</head><body>", [], True),
        ("", f"<head></head><body>{SCRIPT}<iframe srcdoc='<head></head>'>", [], False),
        ("", f"<head></head><div>{SCRIPT}</div>", [], False),
        ("", f"<head><!-- {SCRIPT} --></head>", [], False),
        ("", f"<head>{SCRIPT}</head><body>" + "x " * 600_000, [], True),
        ("", f"<head><script {TYPE}><![CDATA[{NO_TRAINING}]]></script>", [], True),
        ("", f"<head><script {TYPE}>{document().ljust(rsl.INLINE_LIMIT)}</script>", [], False),
        ("", f"<head><script {TYPE}>{document().ljust(rsl.INLINE_LIMIT + 1)}</script>", [], True),
    ],
    ids=range(16),
)
def test_what_a_response_points_to(header, html, links, is_refused):
    response = response_with([("Link", header)], html)
    _, said, linked = said_in(response, response.url, ("a",), False)
    assert [one.url for one in linked] == [f"https://example.com{path}" for path in links]
    assert bool(first_opt_out(said, ["ai-train"], response.url)) == is_refused


def test_lint_names_what_other_crawlers_may_not_read():
    assert lint_license(NO_TRAINING.encode()) == []
    terms = f"\n{permits('search,ai-input')}\n{permits('train-ai')}"
    found = lint_license(f"\n<rsl>\n{content(terms, url='https://a.test/')}</rsl>".encode())
    assert [(one.line, one.code) for one in found] == [
        (n, "loose-license") for n in (2, 3, 4, 5, 5)
    ]
    assert [one.code for one in lint_license(NO_TRAINING[:-2].encode())] == ["unread-license"]
