import pytest

from scrapy_robots_rfc import RobotsTxt
from scrapy_robots_rfc._rfc.internal import field_lines

USAGE = ("content-signal", "content-usage")
FILE = """Content-Signal: everyone
User-agent: a
CONTENT-USAGE : for a # only
User-agent: b
Content-Signal: for b
Disallow: /
License: /b.xml
User-agent: *
Allow: /<br>Content-Signal: for the rest
"""


@pytest.mark.parametrize(
    ("agent", "own"),
    [
        ("a", (3, "content-usage", "for a", True)),
        ("b", (5, "content-signal", "for b", True)),
        ("c", (9, "content-signal", "for the rest", True)),
    ],
)
def test_lines_belong_to_a_group_as_a_delay_does(agent, own):
    policy = RobotsTxt.parse(FILE).policy(agent)
    assert field_lines(policy, USAGE) == [(1, "content-signal", "everyone", False), own]


def test_they_do_not_end_a_group_for_rules():
    assert not RobotsTxt.parse(FILE).policy("a").allows("/")


@pytest.mark.parametrize("rest", ["", "User-agent: other\nContent-Signal: theirs"])
def test_without_a_group_of_ours(rest):
    robots = RobotsTxt.parse("<p>\n\nLicense: /l<br>Content-Signal: x\n" + rest)
    assert field_lines(robots.policy("a"), USAGE) == [(3, "content-signal", "x", False)]
    assert field_lines(robots.policy("a"), ("license",)) == [(3, "license", "/l", False)]


@pytest.mark.parametrize(
    "line", ["<p><br>\u00a0Sitemap\u00a0/s", "<p>\rSITE-MAP:/s", "<pre>Sitemap: /s"]
)
def test_a_page_keeps_its_fields(line):
    assert RobotsTxt.parse(line).sitemaps == ["/s"]


def test_a_field_that_is_not_kept_is_refused():
    with pytest.raises(ValueError, match="noindex"):
        field_lines(RobotsTxt.parse(FILE).policy("a"), ("noindex",))
