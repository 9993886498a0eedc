"""Which edits to a robots.txt change its meaning for an agent."""

import random
from itertools import product

import pytest

from scrapy_robots_rfc import RobotsTxt
from scrapy_robots_rfc._core.changes import difference, same_for_everyone
from tests.harness.data import real_files
from tests.harness.web import rules


def compare(old, new):
    return difference(RobotsTxt.parse(old), RobotsTxt.parse(new), ("AcmeBot",))


A = rules("Disallow: /a", "Disallow: /*.pdf$")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (A, "\ufeff# today\r\nuser-agent:*\r\n\r\ndisallow: /*.pdf$ # x\r\nDISALLOW: /%61 \r\n"),
        (A, A + "Sitemap: https://a.test/map.xml\nUser-agent: OtherBot\nDisallow: /\n"),
        (A, A.replace("*\n", "acmebot\n") + rules("Disallow: /")),
        (A, A + "Disallow: /a/b\nDisallow: /a\nAllow: /\n"),
        (A, A.replace("/a", "/a*")),
        ("", rules("Disallow:", "Allow: /*x", "Crawl-delay: 0")),
        (rules("Crawl-delay: 5"), rules("Request-rate: 1/5s")),
        (rules("Visit-time: 0100-0200"), rules("Visit-time: 01:00-02:00 UTC")),
        (
            rules("Content-Signal: search=yes, ai-train=no"),
            rules("Content-Signal: ai-train=no,search=yes"),
        ),
    ],
)
def test_the_same_meaning(old, new):
    assert (compare(old, new), compare(new, old)) == (None, None)


@pytest.mark.parametrize(
    "line",
    [
        "Disallow: /p/",
        "Allow: /a/b",
        "Allow: /b/cdefgh",  # it now beats the rule for PDFs
        "Disallow: /*?",
        "Disallow: https://a.test/b",
        "Crawl-delay: 2.5",
        "Content-Signal: search=no, ai-train=no",
        "Content-Usage: /b train-ai=n",
        "Visit-time: 0100-0200",
        "Request-rate: 1/5s 0100-0200",
    ],
)
def test_a_line_that_matters(line):
    assert compare(A, A + line) == ([line], [])
    assert compare(A + line, A) == ([], [line])


def test_a_group_of_our_own_takes_the_place_of_the_general_one():
    assert str(compare(A, A + "User-agent: AcmeBot\nDisallow: /\x1b")) == (
        'adds "Disallow: /\\x1b"; removes "Disallow: /a", "Disallow: /*.pdf$"'
    )


def test_no_change_of_a_verdict_is_missed():
    chance, passed_over = random.Random(1), 0
    paths = ["/" + "".join(one) for size in range(5) for one in product("ab", repeat=size)]

    def rule():
        path = "".join(chance.choices("aaabbb*", k=chance.randint(0, 3)))
        return f"{chance.choice(['Allow', 'Disallow'])}: /{path}{'$' * (chance.random() < 0.15)}"

    for _ in range(3000):
        shared = [rule() for _ in range(chance.randint(0, 4))]
        sides = [rules(*shared, *(rule() for _ in range(chance.randint(0, 2)))) for _ in "ab"]
        old, new = (RobotsTxt.parse(side).policy("AcmeBot") for side in sides)
        is_alike = all(old.allows(path) == new.allows(path) for path in paths)
        if compare(*sides) is None:
            passed_over += sides[0] != sides[1]
            assert is_alike, sides
        else:  # only wildcards may make it report an edit that changes nothing
            assert not is_alike or "*" in "".join(sides).replace(": *", "") or "$" in "".join(sides)
    assert passed_over > 300


def test_a_comment_changes_no_real_file():
    for body in list(real_files().values())[::10]:
        old, new = RobotsTxt.parse(body), RobotsTxt.parse(body + b"\n# today\nSitemap: http://a/")
        assert same_for_everyone(old, new)
        assert difference(old, new, ("Googlebot",)) is None
