"""No input makes a reader raise, every refusal can be verified, and work grows with size."""

import json
import random
import time
from collections import Counter
from functools import partial
from timeit import timeit

import pytest
from scrapy.http import HtmlResponse, XmlResponse

from scrapy_robots_rfc import RobotsTxt
from scrapy_robots_rfc._lint import lint
from scrapy_robots_rfc._optouts.hours import VisitingHours
from scrapy_robots_rfc._optouts.opt_outs import OptOut
from scrapy_robots_rfc._optouts.page import HEADERS, Page
from scrapy_robots_rfc._optouts.sources import HEADER, META, ROBOTS_TXT, TDMREP
from scrapy_robots_rfc._optouts.tdmrep import TdmRep
from scrapy_robots_rfc._rfc.internal import statement_for
from scrapy_robots_rfc._rfc.purposes import PURPOSES
from scrapy_robots_rfc._usage.responses import page_in
from tests.opt_outs.helpers import opt_out_in, response_with

URL, US = "https://example.com/a/b", ("AcmeBot",)
FIELDS = ["Content-Signal", "Content-Usage", "Visit-time", "Request-rate", "License"]
PIECES = [
    *[
        "ai-train=no",
        "train-ai=n",
        "tdm=n",
        "no ml",
        "true",
        "search=y",
        "noai",
        "none",
        "acmebot:",
        "other:",
        "max-snippet:",
        "1",
        "/a ",
        "/*",
    ],
    *[
        "unavailable_after:",
        "Wed, 03 Dec ",
        "0001-01-01",
        "T00:00+23:59",
        "13:09 ",
        "0400-0845",
        "1/5s ",
    ],
    *["=@999999999999999", '=%"%ff"', "=:YQ:", "9" * 5000, ", ", ", ", "\ud800", "\\xe9"],
    *' \t\r\n\0,;:="\\()[]{}<>$%#-é²\u0661\x85',
]


def noise(rng):
    return "".join(rng.choices(PIECES, k=rng.choice([1, 1, 2, 3, 8])))


def raw(text):
    return text.encode("utf-8", "surrogatepass")


def read_robots(body):
    robots = RobotsTxt.parse(body)
    assert all("://" in url for url in robots.licenses)
    assert 0 <= VisitingHours.of(robots.policy(US)).next_visit(1e9).wait < 86400
    assert all(finding.message.isprintable() for finding in lint(body))
    return partial(statement_for, robots.policy(US), url=URL)


def read_page(page):
    assert (page.directives().max_snippet or 0) >= 0
    return page.statement


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow_after(1)
def test_any_input_is_read_and_any_refusal_is_verified(seed):
    rng, sources = random.Random(seed), Counter()
    for _ in range(300):
        lines = "".join(f"\n{rng.choice(FIELDS)}: {noise(rng)}" for _ in range(5))
        rules = [
            {"location": path, "tdm-reservation": rng.choice([0, 1, noise(rng), []])}
            for path in (noise(rng), "/a" + rng.choice(["", noise(rng)]))
        ]
        headers = [(rng.choice(HEADERS), raw(noise(rng))) for _ in range(4)]
        names = rng.choices(["robots", "tdm-reservation"], k=3)
        html = noise(rng) + "".join(f'<meta name={n} content="{noise(rng)}">' for n in names)
        html = rng.choice(["", '<html xmlns="http://www.w3.org/1999/xhtml">']) + html
        response = response_with(headers, raw(html), rng.choice([HtmlResponse, XmlResponse]))
        page = page_in(response, US)
        files = json.dumps(rules).encode(), raw(noise(rng)), rng.randbytes(9)
        for source, ask in (
            (ROBOTS_TXT, read_robots(raw("User-agent: *" + lines))),
            (HEADER, read_page(page.only("header"))),
            (META, read_page(page.only("meta"))),
            *((TDMREP, partial(TdmRep.parse(file).statement, url=URL)) for file in files),
        ):
            if refusal := opt_out_in(PURPOSES, source, ask):
                record = json.loads(json.dumps(refusal.to_record()))
                assert OptOut.from_record(record).applies_to(URL, US), record
                sources[record["source"]] += 1
    assert set(sources) == {"robots.txt", "tdmrep.json", "header", "meta"}


def as_headers(text):
    read_page(Page([(name, text) for name in HEADERS], [], US))("ai-train")


def as_fields(text):
    read_robots(raw("User-agent: *" + "".join(f"\n{name}: {text}" for name in FIELDS)))("search")


def as_file(text):
    TdmRep.parse(raw(text)).statement("mining", URL)


def as_rules(text):
    as_file(f"[{text} 0]")


@pytest.mark.parametrize(
    ("read", "start", "unit"),
    [
        *((as_headers, "a", unit) for unit in ["a", " ", "=", "=a", "a:", ";a", ", a{}=n"]),
        *((as_headers, "unavailable_after:", unit) for unit in [" ", ", 1", "1", ",a"]),
        (as_headers, "unavailable_after:1,", "1"),
        (as_headers, "", "unavailable_after:{},"),
        (as_headers, 'a="', "\\\\"),
        *((as_fields, "1", unit) for unit in ["1", " ", " 0100", "a=", "/"]),
        (as_fields, "", "\nContent-Usage: /{} search=n"),
        (as_fields, "", "\nRequest-rate: 1/{} 0100-0000"),
        (as_fields, "", "\nUser-agent: *\nContent-Signal: search=no"),
        *((as_file, '["', unit) for unit in ['\\"', '"', "[]"]),
        (as_headers, "no", " "),
        (as_fields, "", "\n\nContent-Signals: search=no"),
        (as_rules, "", '{{"location": "/{}", "tdm-reservation": 1}},'),
    ],
    ids=lambda value: getattr(value, "__name__", repr(value)),
)
def test_time_grows_in_line_with_size(read, start, unit):
    def seconds(size):
        text = start + "".join(unit.format(n) for n in range(size // len(unit))) + "!"
        # It turns the collector off, whose pass over earlier tests' garbage could outweigh this.
        return timeit(lambda: read(text), timer=time.thread_time, number=1)

    # 50 times the size takes 50 times as long, or 2,500 times if a reader is quadratic.
    small = min(seconds(1_000), seconds(1_000))
    assert seconds(50_000) < 400 * small + 0.05
