"""For how long one crawl goes by a copy that the site no longer gives it."""

import pytest

from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, in_turn, rules

pytestmark = pytest.mark.virtual

DAY = 86400


@pytest.mark.parametrize("denial", [Reply("", 403), "<!doctype html><p>One moment"])
@pytest.mark.parametrize(("days", "is_allowed"), [(6.99, False), (7.01, True)])
def test_a_good_copy_outlasts_a_denial_for_seven_days(
    web, virtual_clock, monkeypatch, denial, days, is_allowed
):
    """There is no store here, since that forgets a copy after the same time."""
    monkeypatch.setattr("tests.harness.reactor.LONGEST_VIRTUAL_CRAWL", 8 * DAY)
    site = web.site(in_turn(rules("Disallow: /shut"), denial))

    class Later(Recorder):
        def parse(self, response):
            if response.url == site.url("/open"):
                virtual_clock.now += days * DAY
                yield response.follow("/shut", errback=self.failed)

    crawl([site.url("/open")], spider=Later)
    assert site.paths == ["/robots.txt", "/open", "/robots.txt"] + ["/shut"] * is_allowed
