"""A verdict is counted when it is final, so a monitor never sees a count go down."""

import asyncio
from contextlib import suppress

import pytest
from scrapy import Request, Spider
from scrapy.statscollectors import MemoryStatsCollector

from tests.harness.crawling import crawl
from tests.harness.web import Reply, in_turn, rules

pytestmark = pytest.mark.virtual


class Steps(MemoryStatsCollector):
    def inc_value(self, key, count=1, start=0):
        vars(self).setdefault("steps", []).append((key, count))
        super().inc_value(key, count, start)


def steps_of(result, key):
    return [count for name, count in result.crawler.stats.steps if name == f"robotstxt/{key}"]


def test_a_request_that_goes_back_at_a_stop_is_never_counted(web):
    site = web.site(rules("Crawl-delay: 10"))
    result = crawl(site.urls(5), {"STATS_CLASS": Steps, "CLOSESPIDER_TIMEOUT": 25})
    assert len(site.fetched) == 2
    assert steps_of(result, "allowed") == [1, 1]


def test_only_the_last_of_two_verdicts_is_counted(web):
    site = web.site(in_turn(rules("Crawl-delay: 50"), rules("Disallow: /")))
    result = crawl(site.urls(4), {"STATS_CLASS": Steps, "ROBOTSTXT_RFC_CACHE_TTL": 75})
    sent = len(site.fetched)
    assert 0 < sent < 4
    assert steps_of(result, "allowed") == [1] * sent
    assert steps_of(result, "forbidden") == [1] * (4 - sent)


def test_a_stop_with_a_page_in_flight_does_not_say_that_all_was_forbidden(web):
    site = web.site(rules("Disallow: /no"), {"/slow": Reply(after=20)})
    result = crawl([site.url("/no"), site.url("/slow")], {"CLOSESPIDER_TIMEOUT": 5})
    assert result.ok == [site.url("/slow")]
    assert result.logged("ERROR") == []


class Impatient(Spider):
    name = "impatient"

    async def start(self):
        download = self.crawler.engine.download_async(Request(self.targets[0]))
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(download, 5)
        await asyncio.sleep(self.stays)
        return
        yield


@pytest.mark.parametrize("stays", [0, 60], ids=["lands after the close", "lands before it"])
def test_a_download_that_is_cancelled_on_the_network_is_counted_once(web, stays):
    site = web.site("", {"/slow": Reply(after=20)})
    result = crawl([site.url("/slow")], {"STATS_CLASS": Steps}, Impatient, stays=stays)
    assert site.fetched == ["/slow"]
    assert steps_of(result, "allowed") == [1]
    crawl([web.site("", {"/slow": Reply(after=60)}).url("/slow")])  # in which the first one lands
    assert steps_of(result, "allowed") == [1]
