"""A Crawl-delay switches off none of the user's own delays, and no wait of ours is endless."""

from statistics import mean, median

import pytest
from scrapy import signals
from scrapy.settings import default_settings

from scrapy_robots_rfc import Robots
from tests.harness.crawling import STOCK_QUEUE
from tests.harness.pairs import (
    ROUNDING,
    Login,
    Walker,
    chain,
    fetches_in,
    media_settings,
    pages_in,
    pair,
    play,
    with_files,
)
from tests.harness.web import Reply, gaps, redirect, rules

pytestmark = pytest.mark.virtual

QUEUES = pytest.mark.parametrize("queue", [{}, STOCK_QUEUE], ids=["our queue", "stock queue"])
HAS_JITTER_SETTING = hasattr(default_settings, "DOWNLOAD_DELAY_JITTER")
NO_JITTER = {"DOWNLOAD_DELAY_JITTER" if HAS_JITTER_SETTING else "RANDOMIZE_DOWNLOAD_DELAY": 0}
PATIENT = {"ROBOTSTXT_RFC_TIMEOUT": 180}
SITEMAP = "http://a.test/sitemap.xml"


@QUEUES
@pytest.mark.parametrize("media", [False, True], ids=["pages", "media"])
@pytest.mark.parametrize(
    "settings",
    [
        {"DOWNLOAD_DELAY": 5},
        {"DOWNLOAD_SLOTS": {"a.test": {"delay": 5}}},
        {
            "AUTOTHROTTLE_ENABLED": True,
            "AUTOTHROTTLE_START_DELAY": 0,
            "AUTOTHROTTLE_TARGET_CONCURRENCY": 0.1,  # ten times the latency
        },
    ],
    ids=["DOWNLOAD_DELAY", "DOWNLOAD_SLOTS", "AutoThrottle"],
)
@pytest.mark.slow_after(4)
def test_a_longer_delay_of_the_users_shows_at_the_server(settings, media, queue, tmp_path):
    def scene(side):
        site = side.site(robots=rules("Crawl-delay: 0.1"), host="a.test", latency=0.25)
        targets = site.urls(12)
        if media:  # the second six come when Scrapy has forgotten the host's idle slot
            pages = [side.site(latency=latency).url("/") for latency in (0.1, 50)]
            targets = [with_files(pages[0], targets[:6]), with_files(pages[1], targets[6:])]
        files = media_settings(str(tmp_path / str(side.is_ours)))
        side.crawl(targets, settings=settings | queue | files | NO_JITTER | PATIENT)

    stock, ours = pair(scene)
    stocks, our = (gaps(pages_in(side.web.all_sites[0].hits)) for side in (stock, ours))
    assert len(our) == len(stocks) == 11
    assert median(stocks) >= 5 - ROUNDING
    assert all(gap >= min(theirs, 5) - ROUNDING for gap, theirs in zip(our, stocks, strict=True))
    assert ours.seconds <= 1.25 * stock.seconds


@QUEUES
def test_jitter_neither_shortens_nor_stretches_the_users_delay_on_average(queue):
    def scene(side):
        site = side.site(robots=rules("Crawl-delay: 0.5"))
        side.crawl(site.urls(60), settings=queue | {"DOWNLOAD_DELAY": 5})

    stocks, our = (gaps(side.page_hits) for side in pair(scene))
    assert min(our) >= 2.5
    assert 0.9 <= mean(our) / mean(stocks) <= 1.15


@QUEUES
@pytest.mark.parametrize("position", [50, 543], ids=["before ours", "after ours"])
@pytest.mark.parametrize("delay", [0, 2])
def test_pages_that_wait_for_a_login_do_not_keep_it_from_leaving(delay, position, queue):
    def scene(side):
        site = side.site(robots=rules(f"Crawl-delay: {delay}"))
        settings = queue | {"DOWNLOADER_MIDDLEWARES": {Login: position}}
        # The first page makes the delay known, and leads to those that need the login.
        targets = [chain([site.url("/"), site.url("/members/a"), site.url("/members/b")])]
        side.crawl(targets + site.urls(5, "/members/"), settings=settings)

    stock, ours = pair(scene)
    assert sorted(ours.got) == sorted(stock.got)
    assert len(ours.got) == 8
    assert min(gaps(ours.hits)) >= delay - ROUNDING
    assert ours.seconds <= stock.seconds + 10 * (delay + 0.2)


@QUEUES
@pytest.mark.parametrize("position", [50, 543], ids=["before ours", "after ours"])
def test_a_crawl_closes_while_pages_wait_for_a_login_that_waits_for_the_delay(position, queue):
    def scene(side):
        site = side.site(robots=rules("Crawl-delay: 100"))
        settings = {"DOWNLOADER_MIDDLEWARES": {Login: position}, "CLOSESPIDER_TIMEOUT": 10}
        side.crawl(site.urls(5, "/members/"), settings=queue | settings)

    ours = play(scene)
    assert ours.page_hits == []
    assert ours.seconds < 30


@pytest.mark.skipif(not hasattr(signals, "robots_parsed"), reason="needs Scrapy 2.18")
@QUEUES
@pytest.mark.parametrize("delay", [0, 2])
@pytest.mark.parametrize("by", ["request", "URL", "another host's URL"])
def test_a_robots_parsed_handler_can_ask_for_the_sitemaps(by, delay, queue):
    found = []

    class Asker(Walker):
        async def start(self):
            self.crawler.signals.connect(self.parsed, signals.robots_parsed)
            async for request in super().start():
                yield request

        async def parsed(self, request):
            other = "http://b.test/" if "a.test" in request.url else "http://a.test/"
            about = {"request": request, "URL": request.url}.get(by, other)
            found.append(await Robots.from_crawler(self.crawler).sitemaps(about))

    def scene(side):
        robots = rules(f"Crawl-delay: {delay}", f"Sitemap: {SITEMAP}")
        sites = [side.site(robots=robots, host=host) for host in ("a.test", "b.test")]
        side.crawl([url for site in sites for url in site.urls(3)], settings=queue, spider=Asker)

    ours = play(scene)
    assert found == [[SITEMAP]] * 2
    assert len(ours.got) == 6
    assert ours.seconds < 4 * delay + 2


@QUEUES
@pytest.mark.parametrize("position", [50, 543], ids=["before ours", "after ours"])
@pytest.mark.parametrize("moved", [False, True], ids=["in place", "redirected"])
@pytest.mark.parametrize("hook", ["process_request", "process_response"])
def test_a_downloader_middleware_can_ask_by_url(hook, moved, position, queue):
    """The request for robots.txt passes through the middleware too, and cannot wait for itself."""
    answers = {}

    class Asker:
        @classmethod
        def from_crawler(cls, crawler):
            asker = cls()
            asker.robots = Robots.from_crawler(crawler)
            setattr(asker, hook, asker.ask)
            return asker

        async def ask(self, request, response=None):
            answers[request.url] = await self.robots.sitemaps(request.url)
            return response

    def scene(side):
        robots = Reply(rules("Crawl-delay: 1", f"Sitemap: {SITEMAP}"))
        other = side.site(robots=robots)
        site = side.site(robots=redirect(other.url("/robots.txt")) if moved else robots)
        side.crawl(site.urls(20), settings=queue | {"DOWNLOADER_MIDDLEWARES": {Asker: position}})

    ours = play(scene)
    assert [answers[url] for url in ours.got] == [[SITEMAP]] * 20
    assert len(fetches_in(ours.hits)) == 1 + moved
    assert ours.seconds < 30
