"""The last callbacks of a crawl that is stopping can still ask `Robots`."""

import pytest
from scrapy.exceptions import IgnoreRequest

from scrapy_robots_rfc import Robots
from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, rules

pytestmark = pytest.mark.virtual


@pytest.mark.parametrize(("seconds", "expected"), [(4.5, False), (5.5, "too late")])
def test_a_lookup_waits_five_seconds_for_its_file(web, seconds, expected):
    site = web.site("", {"/": Reply(after=3)})
    other = web.site(Reply(rules("Disallow: /"), after=seconds))
    answers = []

    class Asks(Recorder):
        async def parse(self, response):
            try:
                answers.append(await Robots(self.crawler).allows(other.url("/page")))
            except IgnoreRequest:
                answers.append("too late")

    crawl([site.url("/")], {"CLOSESPIDER_TIMEOUT": 1}, Asks)
    assert answers == [expected]
