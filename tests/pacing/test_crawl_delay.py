"""Crawl-delay is a floor at the server."""

import asyncio

import pytest
from scrapy import Request, signals

from scrapy_robots_rfc._crawl.process import this_process
from scrapy_robots_rfc._pacing import hosts
from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, gaps, in_turn, redirect, rules

pytestmark = pytest.mark.virtual

DELAY = 0.3
SLOW = rules(f"Crawl-delay: {DELAY}")
AUTOTHROTTLE = {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": 0.01}


class ReadsSlot(Recorder):
    def parse(self, response):
        slot = self.crawler.engine.downloader.slots[response.meta["download_slot"]]
        response.meta["slot_delay"] = slot.download_delay()
        yield from super().parse(response)


def slot_delays(result):
    return [response.meta["slot_delay"] for response in result.responses]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"DOWNLOAD_DELAY": 0.25},
        AUTOTHROTTLE,
        {"DOWNLOAD_SLOTS": {"127.0.0.1": {"delay": 0, "concurrency": 8}}},
        STOCK_QUEUE,
    ],
    ids=["plain", "jitter", "autothrottle", "download_slots", "stock_queue"],
)
def test_floor_and_slot(web, settings):
    site = web.site(SLOW, host="127.0.0.1")
    result = crawl(site.urls(5), settings, ReadsSlot)
    assert len(site.hits) == 6
    assert min(gaps(site.hits)) >= DELAY
    assert min(slot_delays(result)) >= DELAY
    if settings is not AUTOTHROTTLE:
        assert set(slot_delays(result)) == {DELAY}  # no jitter stretches it
    assert result.stats["robotstxt/crawl_delay/hosts"] == 1
    assert result.stats["robotstxt/crawl_delay/max"] == DELAY


def test_collected_idle_slot(web):
    class Spider(Recorder):
        def parse(self, response):
            self.crawler.engine.downloader._slot_gc(age=-60)
            assert not self.crawler.engine.downloader.slots
            yield from super().parse(response)

    site = web.site(SLOW, {f"/{n}": f'<a href="/{n + 1}">.</a>' for n in range(3)})
    crawl([site.url("/0")], spider=Spider)
    assert len(site.hits) == 5
    assert min(gaps(site.hits)) >= DELAY


def test_own_slots_are_paced_but_not_raised(web):
    site = web.site(SLOW)
    requests = [Request(url, meta={"download_slot": url}) for url in site.urls(4)]
    assert slot_delays(crawl(requests, spider=ReadsSlot)) == [0] * 4
    assert min(gaps(site.hits)) >= DELAY


def test_no_bunching_behind_a_busy_shared_slot(web):
    site, busy = web.site(SLOW), web.site("", {"*": Reply(after=1.2)})
    urls = [busy.url("/"), *site.urls(4)]
    settings = {"DOWNLOAD_SLOTS": {"one": {"concurrency": 1}}}
    crawl([Request(url, meta={"download_slot": "one"}) for url in urls], settings)
    assert len(site.hits) == 5
    assert min(gaps(site.hits)) >= DELAY


def test_retries_and_failures(web):
    pages = {
        "/a": in_turn(Reply(status=503), Reply(status=503), "ok"),
        "/b": in_turn(Reply("cut", headers={"Content-Length": 99}), "ok"),
        "/c": in_turn(Reply(after=5), "ok"),
    }
    site = web.site(SLOW, pages)
    assert len(crawl([site.url(path) for path in pages], {"DOWNLOAD_TIMEOUT": 2}).ok) == 3
    assert len(site.hits) == 8
    assert min(gaps(site.hits)) >= DELAY


def test_redirects_from_other_hosts(web):
    site = web.site(SLOW)
    sources = [web.site("", {"/": redirect(url)}) for url in site.urls(4)]
    crawl([source.url("/") for source in sources])
    assert len(site.hits) == 5
    assert min(gaps(site.hits)) >= DELAY


def test_a_redirect_does_not_take_the_delay_to_another_host(web):
    fast = web.site()
    site = web.site(SLOW, {"/": redirect(fast.url("/"))})
    assert slot_delays(crawl([site.url("/")], spider=ReadsSlot)) == [0]


def test_the_largest_delay_among_a_hosts_origins_holds(web):
    slow = web.site(SLOW)
    others = [web.site(text, host=slow.host) for text in ("", rules("Crawl-delay: 0.05"))]
    crawl([url for site in (slow, *others) for url in site.urls(2)])
    hits = [hit for site in (slow, *others) for hit in site.hits]
    assert len(hits) == 9
    assert min(gaps(hits)) >= DELAY


def test_the_largest_delay_among_agents_holds(web):
    site = web.site(
        f"User-agent: slow\nCrawl-delay: {DELAY}\nAllow: /\n" + rules("Crawl-delay: 0.01")
    )
    first = Request(site.url("/"), meta={"robotstxt_user_agent": "slow"})
    result = crawl([first, *site.urls(3)], spider=ReadsSlot)
    assert len(site.hits) == 5
    assert min(gaps(site.hits)) >= DELAY
    assert slot_delays(result) == [DELAY] * 4


def test_a_lifted_delay_frees_the_slot(web):
    site = web.site(in_turn(SLOW, ""), {"/": Reply('<a href="/b">.</a>', after=1)})
    result = crawl([site.url("/")], {"ROBOTSTXT_RFC_CACHE_TTL": 1}, ReadsSlot)
    assert slot_delays(result) == [DELAY, 0]


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE])
def test_requests_in_line_are_judged_again_when_their_copy_expires(web, queue):
    site = web.site(in_turn(SLOW, SLOW + "Disallow: /"))
    result = crawl(site.urls(10), {"ROBOTSTXT_RFC_CACHE_TTL": 1, **queue})
    assert site.paths[-1] == "/robots.txt"
    assert 1 <= len(site.fetched) <= 3
    assert result.reasons == ["rule"] * (10 - len(site.fetched))
    assert result.stats["robotstxt/allowed"] == len(site.fetched)
    assert result.stats["downloader/request_count"] == len(site.hits)
    assert min(gaps(site.hits)) >= DELAY


def test_a_copy_that_expires_within_the_delay_still_lets_pages_out(web):
    site = web.site(SLOW)
    assert len(crawl(site.urls(3), {"ROBOTSTXT_RFC_CACHE_TTL": 0.1}).ok) == 3
    assert min(gaps(site.hits)) >= DELAY


def test_cache_hits_are_not_delayed(web, tmp_path):
    site = web.site(in_turn("", rules("Crawl-delay: 200")))
    settings = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
    crawl(site.urls(5), settings)
    assert len(crawl(site.urls(5), {**settings, "CLOSESPIDER_TIMEOUT": 30}).ok) == 5


class Replaces:
    def process_request(self, request):
        if "/p" in request.url:
            return request.replace(url=request.url.replace("/p", "/q"))
        return None


def test_a_later_middleware_that_replaces_requests_leaks_no_turn(web):
    site = web.site(SLOW)
    crawl(site.urls(3), {"DOWNLOADER_MIDDLEWARES": {Replaces: 9999}})
    assert sorted(site.fetched) == ["/q0", "/q1", "/q2"]


def test_a_host_past_the_cap_is_dropped_with_one_warning(web):
    site = web.site(rules("Crawl-delay: 301"))
    result = crawl([*site.urls(3), web.site().url("/")])
    assert (result.reasons, site.fetched) == (["crawl_delay"] * 3, [])
    [warning] = result.logged("WARNING")
    assert "301" in warning
    assert "ROBOTSTXT_RFC_MAX_CRAWL_DELAY" in warning


def test_the_clamp(web):
    site = web.site(rules("Crawl-delay: 9999"))
    settings = {"ROBOTSTXT_RFC_MAX_CRAWL_DELAY": DELAY, "ROBOTSTXT_RFC_CLAMP_CRAWL_DELAY": True}
    assert len(crawl(site.urls(3), settings).ok) == 3
    assert min(gaps(site.hits)) >= DELAY


def test_delays_can_be_switched_off(web):
    site = web.site(rules("Crawl-delay: 9999"))
    result = crawl(site.urls(2), {"ROBOTSTXT_RFC_OBEY_CRAWL_DELAY": False}, ReadsSlot)
    assert slot_delays(result) == [0, 0]


def test_idle_hosts_are_freed_but_no_running_delay_is_forgotten(web, monkeypatch):
    monkeypatch.setattr(hosts, "SWEEP_EVERY", 0.2)
    idle, busy = web.site(SLOW), web.site(SLOW)

    def collect_slots(spider):
        spider.crawler.engine.downloader._slot_gc(age=-60)

    crawl(
        [idle.url("/"), *busy.urls(6)],
        {"ROBOTSTXT_RFC_MAX_CRAWL_DELAY": DELAY},
        signals={signals.response_received: collect_slots},
    )
    assert list(this_process().paces.by_host) == [busy.host]
    assert min(gaps(busy.hits)) >= DELAY


class Dawdles:
    async def process_request(self, request):
        await asyncio.sleep(0.01)


def test_a_sweep_between_verdict_and_gate_keeps_the_delay(web, monkeypatch):
    monkeypatch.setattr(hosts, "SWEEP_EVERY", 1)
    site = web.site(SLOW)

    class Spider(Recorder):
        async def parse(self, response):
            await asyncio.sleep(1.2)
            self.crawler.engine.downloader._slot_gc(age=-60)
            downloads = map(self.crawler.engine.download_async, map(Request, site.urls(3)))
            await asyncio.gather(*downloads)

    settings = {"ROBOTSTXT_RFC_MAX_CRAWL_DELAY": DELAY, "DOWNLOADER_MIDDLEWARES": {Dawdles: 500}}
    crawl([site.url("/")], settings, Spider)
    assert len(site.hits) == 5
    assert min(gaps(site.hits)) >= DELAY
