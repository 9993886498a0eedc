"""A start() that yields only when the engine asks for more is not asked without end."""

import pytest

from tests.crawling import crawl
from tests.faults.spiders import Lazy
from tests.web import HANG, Reply, rules

pytestmark = [
    pytest.mark.virtual,
    pytest.mark.parametrize("waits_on", ["needs_backout", "scheduler_empty"]),
]

BOUND = 1000  # twice the backlog at which start() is held
WAITS = {
    "delay": rules("Crawl-delay: 0.2"),
    "outage": Reply(status=503),
    "hang": HANG,
}


@pytest.mark.parametrize("wait", WAITS)
def test_an_endless_start_is_held_and_other_hosts_go_on(crowd, waits_on, wait):
    slow, fast = crowd.site(WAITS[wait]), crowd.chain(100)
    plan = {"prefix": slow.url("/"), "waits_on": waits_on, "last": fast.url("/100")}
    stats = crawl([fast.url("/0")], {"CLOSESPIDER_TIMEOUT": 30}, Lazy, **plan).stats
    assert stats["finish_reason"] == "reached_last"
    assert 1 < stats["yielded"] - len(slow.fetched) < BOUND


def test_start_goes_on_as_the_backlog_drains(web, waits_on):
    site, ahead = web.site(rules("Crawl-delay: 0.001")), []

    class Spider(Lazy):
        def parse(self, response):
            ahead.append(self.crawler.stats.get_value("yielded") - len(ahead))

    crawl(
        [], {"CLOSESPIDER_TIMEOUT": 60}, Spider, prefix=site.url("/"), limit=1500, waits_on=waits_on
    )
    assert len(set(site.fetched)) == len(site.fetched) == 1500
    assert max(ahead) < BOUND
