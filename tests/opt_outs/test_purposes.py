"""tdmrep.json, headers and tags, and the record of each kind of refusal."""

import json
from functools import partial

import pytest
from scrapy.http import Response

from scrapy_robots_rfc import RobotsTxt
from scrapy_robots_rfc._optouts import tdmrep
from scrapy_robots_rfc._optouts.opt_outs import NOFOLLOW, OptOut
from scrapy_robots_rfc._optouts.sources import HEADER, META, ROBOTS_TXT, TDMREP
from scrapy_robots_rfc._optouts.tdmrep import TdmRep
from scrapy_robots_rfc._rfc.internal import statement_for
from scrapy_robots_rfc._rfc.purposes import PURPOSES
from scrapy_robots_rfc._usage.responses import page_in
from tests.opt_outs.helpers import opt_out_in, response_with

URL, US = "https://example.com/a/b.jpg", ("AcmeBot",)
AI = {"ai-input", "ai-train"}
TDM = {*AI, "mining"}


def file_of(*rules):
    return json.dumps([{"location": path, "tdm-reservation": value} for path, value in rules])


def page(headers=(), **tags):
    html = "".join(f'<meta name="{k.replace("_", "-")}" content="{v}">' for k, v in tags.items())
    return page_in(response_with(headers, html), US)


def image(*headers):
    return page_in(response_with([("Content-Type", "Image/PNG"), *headers], cls=Response), US)


def robots(lines):
    return partial(statement_for, RobotsTxt.parse(b"User-agent: *\n" + lines).policy(US), url=URL)


@pytest.mark.parametrize(
    ("rules", "answer"),
    [
        ([], None),
        ([("/", 1), ("/a/", 0)], False),
        ([("/a/", 0), ("/", 1)], True),
        ([("/a/", 1), ("/a/", 0)], False),
        ([("/a/*.jpg$", 0), ("/a/b.jpg", 1)], True),
        ([("*", 1), ("/a", 0)], False),
        ([("/A/", 1), ("/a$", 1)], None),
        ([("", 1)], False),
        ([(None, 1), ("/a", 0)], True),
        ([(None, 0), ("/a", 1)], False),
        ([("https://example.com/a", 1)], False),
        ([("https://example.com/b", 1)], None),
        ([(["/x", "/a"], 1)], False),
        ([(" /%61/ ", "1")], False),
        ([("a/", 0), ("a/", 1)], False),
        ([("/x\n/a", 0), ("/", 1)], False),
        ([("/a", 2), ("/", 1)], None),
        ([("/", True)], False),
        ([("/a", False), ("/", "Yes")], True),
        ([("/", 1.0)], False),
        ([("/", 1.5)], None),
    ],
)
def test_the_first_location_holds(rules, answer):
    statement = TdmRep.parse(file_of(*rules).encode()).statement("mining", URL)
    assert (statement and statement.allowed) is answer


ONE, ZERO = {"tdm-reservation": 1}, {"tdm-reservation": 0}


@pytest.mark.parametrize(
    ("document", "reserved"),
    [
        ([], ""),
        (ZERO, ""),
        (ONE | {"version": "1.0", "owner": {"location": "Paris"}}, "/ /a /a/b"),
        ({"TDM_Reservation": "true"}, "/ /a /a/b"),
        ({"tdmReservation": 1, "location": "/a"}, "/a /a/b"),
        ({"tdm": {"reservation": 1}}, "/ /a /a/b"),
        ([ZERO, ONE, ZERO], "/ /a /a/b"),
        ({"policies": [ONE | {"Path": "/a/b"}]}, "/a/b"),
        (ONE | {"exceptions": [ZERO | {"location": "/a"}]}, "/"),
        (ZERO | {"location": "/", "rules": [ONE | {"locations": ["/x", "/a/"]}]}, "/a/b"),
        ({"location": "/a", "rights": ONE}, "/a /a/b"),
        ({"/a/": ZERO, "*": ONE}, "/ /a"),
        (ONE | {"location": "^/a/.*$"}, "/a/b"),
        (ONE | {"location": ".*"}, "/ /a /a/b"),
        ([ZERO | {"location": "/.*"}, ONE | {"location": "^/"}], "/ /a /a/b"),
    ],
    ids=str,
)
def test_other_shapes_than_the_standard_one(document, reserved):
    file = TdmRep.parse(json.dumps(document).encode())
    refusals = {
        path: opt_out_in(["mining"], TDMREP, partial(file.statement, url=path))
        for path in ("/", "/a", "/a/b")
    }
    assert [
        path for path, no in refusals.items() if no and no.applies_to(path, US)
    ] == reserved.split()
    assert file.problem is None


def test_a_broken_rule_is_named_and_the_others_hold():
    file = TdmRep.parse(file_of(("/x", 2), ("/", 1)).encode())
    assert (file.statement("mining", URL).allowed, "'/x'" in file.problem) == (False, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_a_file_as_people_save_it(encoding):
    text = '\r\n[ 7, {"é": "\\"' + "[" * 99 + '", "location": "/",\r\n"tdm-reservation": 1} ]\r\n'
    file = TdmRep.parse(text.encode(encoding))
    assert {one for one in PURPOSES if file.statement(one, URL)} == TDM


@pytest.mark.parametrize(
    ("text", "reserved"),
    [
        (file_of(("/a/b", 0), ("/a", 1))[:-1] + ",]", "/a"),
        ('[{"location": "\\/a", "tdm-reservation": true,}]', "/a /a/b"),
        ("[{'tdm-reservation': '1', 'location': '/a/'}]", "/a/b"),
        ("location: /a/\ntdm-reservation: 1", "/a/b"),
        ('{"tdm-reservation": 1', "/ /a /a/b"),
        ("<pre>{&quot;tdm-reservation&quot;: 1}</pre>", "/ /a /a/b"),
        ('[{"location": "/", "tdm-reservation": 0},]', ""),
        ('<html><meta name="tdm-reservation" content="1">', ""),
    ],
)
def test_a_broken_file_that_plainly_tries_to_reserve_does(text, reserved):
    file = TdmRep.parse(text.encode())
    said = {path: file.statement("mining", path) for path in ("/", "/a", "/a/b")}
    assert [path for path, one in said.items() if one and not one.allowed] == reserved.split()


def nested(depth):
    return file_of(("/", 1))[:-1] + "," + "[" * (depth - 1) + "]" * depth


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (file_of(("/", 1)).ljust(tdmrep.SIZE_LIMIT), None),
        (file_of(("/", 1)).ljust(tdmrep.SIZE_LIMIT + 1), "larger than 512 KiB"),
        (nested(tdmrep.NESTING_LIMIT), None),
        (nested(tdmrep.NESTING_LIMIT + 1), "nested more than 16 deep"),
        ("[" * 400_000, "nested more than 16 deep"),
        (file_of(("/", 1), ("*a" * 5001, 1)), "more than 5000 wildcards"),
        (file_of(("/", 1))[:-1] + ",]", "not JSON"),
        ('{"mining": "forbidden"}', 'no "tdm-reservation"'),
        ("1", 'no "tdm-reservation"'),
        ('{"tdm-reservation": "perhaps"}', "not 1 or 0 for '/'"),
        ('[{"location": "/a", "tdm-resrvation": 1}]', "not 1 or 0 for '/a'"),
        ("<html>Not found", "not JSON"),
        ("", "not JSON"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_file_says_why_and_keeps_its_reservation(text, problem):
    file = TdmRep.parse(text.encode())
    assert (file.statement("mining", URL) is None) != ('"tdm-reservation": 1' in text)
    assert problem in file.problem if problem else file.problem is None


@pytest.mark.parametrize(
    ("said", "refused"),
    [
        (page(), set()),
        (page([("Content-Signal", "search=no"), ("content-signal", "search=yes")]), {"search"}),
        (page([("Content-Usage", "train-ai=n"), ("Content-Usage", "ai-use=n")]), AI),
        (page([("Content-Usage", "train-ai=n"), ("Content-Usage", "train-ai=y")]), {"ai-train"}),
        (page([("Content-Usage", "train-ai=no")]), {"ai-train"}),
        (page([("X-Robots-Tag", "DisallowAITraining")]), {"ai-train"}),
        (page(robots="DisallowAITraining"), {"ai-train"}),
        (page([("TDM-Reservation", '"1"')]), TDM),
        (page([("Content-Usage", "ai=n")]), AI),
        (page([("Content-Usage", "tdm=n" + ", x=1" * 1000)]), TDM),
        (page([("Content-Signals", "search=no")]), {"search"}),
        (page([("X-Robots-Tag", "NoML")]), AI),
        (page([("X-Robots-Tag", "otherbot: noml")]), set()),
        (page(robots="index, no-ai"), AI),
        (page([("TDM_Reservation", "True")]), TDM),
        (page([("TDM-Reservation", "0, true")]), TDM),
        (page([("TDM-Reservation", " 1 ")]), TDM),
        (page([("TDM-Reservation", "0"), ("TDM-Reservation", "1")]), TDM),
        (page([("TDM-Reservation", "10")]), set()),
        (page([("TDM-Reservation", "1")], tdm_reservation="0"), set()),
        (page([("TDM-Reservation", "1")], tdm_reservation="maybe"), TDM),
        (page([("TDM-Reservation", "0")], tdm_reservation="1"), TDM),
        (page([("Content-Signal", "ai-train=yes")], tdm_reservation="0", acmebot="noai"), AI),
        (page([("X-Robots-Tag", "otherbot: noai, acmebot: none")]), set()),
        (page(content_signal="search=no", robots="noimageai"), set()),
        (image(("X-Robots-Tag", "noimageai")), AI),
    ],
)
def test_what_a_response_refuses(said, refused):
    assert {one for one in PURPOSES if (no := said.statement(one)) and not no.allowed} == refused


LONG = ", x=1" * 1000


@pytest.mark.parametrize(
    ("source", "ask", "rule"),
    [
        (
            ROBOTS_TXT,
            robots(b"content-signal: /a ai-train=no # x"),
            "Content-Signal: /a ai-train=no",
        ),
        (
            ROBOTS_TXT,
            robots(b"Content-Usage: /a train-ai=n" + LONG.encode()),
            "Content-Usage: /a train-ai=n",
        ),
        (
            ROBOTS_TXT,
            robots(b"Content-Usage: /" + b"*z" * 5001 + b" train-ai=n"),
            "Content-Usage: train-ai=n",
        ),
        (
            TDMREP,
            partial(TdmRep.parse(file_of(("/a", 1)).encode()).statement, url=URL),
            '{"location": "/a", "tdm-reservation": 1}',
        ),
        (
            HEADER,
            page([("Content-Usage", "train-ai=n, a")]).statement,
            "Content-Usage: train-ai=n, a",
        ),
        (
            HEADER,
            page([("Content-Signal", "ai-train=no" + LONG)]).statement,
            "Content-Signal: ai-train=no",
        ),
        (HEADER, page([("tdm-reservation", "1")]).statement, "Tdm-Reservation: 1"),
        (META, page(AcmeBot="NoAI, all").statement, '<meta name="acmebot" content="NoAI, all">'),
        (META, page(robots="noai" + LONG).statement, '<meta name="robots" content="noai">'),
        (HEADER, image(("X-Robots-Tag", "noimageai")).statement, "X-Robots-Tag: noimageai"),
    ],
)
def test_a_refusal_is_verified_from_its_record(source, ask, rule):
    refusal = opt_out_in(["search", "ai-train"], source, ask)
    assert (refusal.against, refusal.rule) == ("ai-train", rule)
    record = json.loads(json.dumps(refusal.to_record()))
    assert OptOut.from_record(record) == refusal
    assert refusal.applies_to(URL, US)
    for change in ({"refused": "search"}, {"value": "0"}, {"name": "/other"}):
        assert not OptOut.from_record(record | change).applies_to(URL, US)


def test_a_record_holds_only_for_its_url_agent_and_type():
    by_path = opt_out_in(["search"], ROBOTS_TXT, robots(b"Content-Usage: /a search=n"))
    assert by_path.to_record() == {
        "refused": "search",
        "source": "robots.txt",
        "name": "content-usage",
        "value": "/a search=n",
        "line": 2,
    }
    assert not by_path.applies_to("https://example.com/b", US)
    by_agent = OptOut(NOFOLLOW, HEADER, page([("X-Robots-Tag", "acmebot: none")]).saying(NOFOLLOW))
    assert (by_agent.applies_to(URL, US), by_agent.applies_to(URL, ["OtherBot"])) == (True, False)
    record = opt_out_in(AI, HEADER, image(("X-Robots-Tag", "noimageai")).statement).to_record()
    assert not OptOut.from_record(record | {"image": False}).applies_to(URL, US)


@pytest.mark.parametrize("key", ["refused", "source", "name", "value", "line"])
def test_a_damaged_record_names_its_fault(key):
    record = opt_out_in(["search"], ROBOTS_TXT, robots(b"Content-Usage: search=n")).to_record()
    with pytest.raises(ValueError, match=key):
        OptOut.from_record(record | {key: []})
    with pytest.raises(ValueError, match="not an object"):
        OptOut.from_record([key])
