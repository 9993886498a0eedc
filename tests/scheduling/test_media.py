"""A stop loses no file of an item, and takes about as long as it would in stock Scrapy."""

import asyncio
import random
import re
import time

import pytest
from scrapy import Request, signals
from scrapy.exceptions import IgnoreRequest

from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.spiders import SCRAPYS_SLEEP, Recorder
from tests.harness.web import HANG, Reply, gaps, in_turn, rules

pytestmark = pytest.mark.virtual

DELAY = rules("Crawl-delay: 10")
SLOWNESS = 10 if SCRAPYS_SLEEP else 1  # so that few pages answer while Scrapy sleeps
QUEUES = pytest.mark.parametrize("queue", [{}, STOCK_QUEUE], ids=["ours", "own_queue"])


def shop(web, files, each=3, slowness=1):
    """Return a site whose every page has `each` files of its own on the site `files`."""
    latency = random.Random(1)

    def page(hit):
        urls = files.urls(each, f"/{site.host}{hit.path}-")
        after = slowness * latency.uniform(0.05, 0.3)
        return Reply("".join(f'<img src="{url}">' for url in urls), after=after)

    site = web.site("", {"*": page})
    return site


def crawl_files(urls, folder, **settings):
    """Return the result, and how many files each item has got."""
    counts = []
    settings |= {
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": str(folder / "files"),
        "CONCURRENT_ITEMS": 4,  # more than a shop's page has, and far less CPU than Scrapy's 100
    }
    scraped = {signals.item_scraped: lambda item: counts.append(len(item["files"]))}
    return crawl(urls, settings, signals=scraped), counts


@QUEUES
def test_a_stop_and_a_resume_lose_no_file(web, tmp_path, queue):
    files, job = web.site(DELAY), {"JOBDIR": str(tmp_path / "job"), **queue}
    urls = shop(web, files).urls(40)
    _, first = crawl_files(urls, tmp_path, CLOSESPIDER_TIMEOUT=5, **job)
    assert min(gaps(files.hits)) >= 10
    _, second = crawl_files(urls, tmp_path, **job)
    assert 0 < len(first) < 120
    assert first + second == [1] * 120
    assert len(set(files.fetched)) == len(files.fetched) == 120


@pytest.mark.parametrize(
    ("queue", "hosts", "stop"),
    [({}, 1, 5), ({}, 1, 700), (STOCK_QUEUE, 1, 5), ({}, 100, 5)],
    ids=["early", "late", "own_queue", "one_host_of_files_for_all"],
)
@pytest.mark.slow_after(2)
def test_a_stop_takes_about_as_long_as_stocks_with_that_delay(web, tmp_path, queue, hosts, stop):
    stock = {"ADDONS": {}, "DOWNLOAD_DELAY": 10}
    seconds = []
    for settings in (stock, queue):
        files, began = web.site(DELAY), time.monotonic()
        shops = [shop(web, files, slowness=SLOWNESS) for _ in range(hosts)]
        urls = [url for site in shops for url in site.urls(200 // hosts)]
        _, counts = crawl_files(urls, tmp_path, CLOSESPIDER_TIMEOUT=stop, **settings)
        assert set(counts) == {1}
        seconds.append(time.monotonic() - began - stop)
    assert seconds[1] <= 1.5 * seconds[0]


def test_pages_that_all_answer_at_once_get_two_rounds_ahead_at_most(web, tmp_path):
    """The second round leaves before the pipeline has asked for any file."""
    files = web.site(DELAY)
    pages = {"*": lambda hit: f'<img src="{files.url(hit.path)}">'}
    site = web.site("", pages, latency=0.001 + 2 * SCRAPYS_SLEEP)
    crawl_files(site.urls(100), tmp_path, CLOSESPIDER_TIMEOUT=5)
    assert len(site.fetched) == len(files.fetched) <= 2 * 16


def test_the_log_says_how_long_the_stop_takes(web, tmp_path):
    files = web.site(DELAY)
    result, _ = crawl_files(shop(web, files).urls(2), tmp_path, CLOSESPIDER_TIMEOUT=5)
    [line] = [line for line in result.logged("INFO") if line.startswith("Finishing 6 download(s)")]
    said = int(re.search(r"That takes about (\d+) s", line)[1])
    assert said == pytest.approx(files.hits[-1].time - files.hits[0].time - 5, abs=2)
    assert f"{files.host} (6, Crawl-delay 10 s" in line


def test_a_stop_with_nothing_to_finish_says_nothing_of_it(web, tmp_path):
    result, _ = crawl_files(web.site(DELAY).urls(9), tmp_path, CLOSESPIDER_TIMEOUT=5)
    assert not [line for line in result.logged("INFO") if "Finishing" in line]
    assert result.stats["elapsed_time_seconds"] < 6


@pytest.mark.parametrize(
    "robots",
    [lambda: Reply("", after=20), lambda: in_turn(*[Reply("", 503)] * 5, "")],
    ids=["slow", "outage"],
)
def test_a_stop_waits_for_the_robots_txt_of_a_file(web, tmp_path, robots):
    urls = shop(web, web.site(robots())).urls(2)
    assert crawl_files(urls, tmp_path, CLOSESPIDER_TIMEOUT=2)[1] == [1] * 6


@pytest.mark.parametrize("robots", [DELAY, HANG], ids=["delayed", "hanging"])
def test_waiting_files_hold_back_no_other_site(web, tmp_path, robots):
    site, fast = shop(web, web.site(robots), slowness=SLOWNESS), web.chain(100)
    settings = {
        "CLOSESPIDER_TIMEOUT": 8 + 100 * SCRAPYS_SLEEP,
        "ROBOTSTXT_RFC_UNREACHABLE": "allow",
    }
    crawl_files([*site.urls(60), fast.url("/0")], tmp_path, **settings)
    assert len(fast.fetched) == 101
    assert len(site.fetched) < 30


def test_files_on_a_host_that_is_down_hold_back_no_page(web, tmp_path):
    site = shop(web, web.site(Reply("", 503)), each=1)
    crawl_files(site.urls(60), tmp_path, ROBOTSTXT_RFC_UNREACHABLE="allow")
    assert site.hits[-1].time - site.hits[0].time < 10
    assert len(site.fetched) == 60


@QUEUES
def test_an_inline_download_is_finished(web, queue):
    site = web.site(DELAY)

    class Spider(Recorder):
        async def parse(self, response):
            for url in site.urls(2):
                self.responses.append(await self.crawler.engine.download_async(Request(url)))

    result = crawl([web.site().url("/")], {"CLOSESPIDER_TIMEOUT": 1, **queue}, Spider)
    assert result.ok == site.urls(2)
    assert min(gaps(site.hits)) >= 10


@pytest.mark.parametrize(("held_for", "is_lost"), [(50, False), (10_000, True)])
def test_a_download_that_a_middleware_holds_gets_a_minute(web, held_for, is_lost):
    site, errors = web.site(DELAY), []

    class Holds:
        async def process_request(self, request):
            if request.url.endswith("/held"):
                await asyncio.sleep(held_for)

    class Spider(Recorder):
        async def parse(self, response):
            try:
                await self.crawler.engine.download_async(Request(site.url("/held")))
            except IgnoreRequest as error:
                errors.append(error)

    settings = {"CLOSESPIDER_TIMEOUT": 1, "DOWNLOADER_MIDDLEWARES": {Holds: 500}}
    result = crawl([web.site().url("/")], settings, Spider)
    assert len(errors) == result.stats.get("robotstxt/abandoned", 0) == is_lost
    assert site.fetched == ([] if is_lost else ["/held"])
