"""What pauses a host, for how long, and which requests keep the pause."""

import random
import threading
import time

import pytest
from scrapy import Request, signals
from scrapy.exceptions import CloseSpider

from tests.backoff.sites import (
    ONE_AT_A_TIME,
    Outage,
    TokenBucket,
    dated_refusal,
    first_pause,
    page_hits,
    refusal,
    refusing,
)
from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, gaps, in_turn, rules

pytestmark = pytest.mark.virtual

EIGHT_AT_A_TIME = {"CONCURRENT_REQUESTS": 8, "CONCURRENT_REQUESTS_PER_DOMAIN": 8}


def stat(result, name):
    return result.stats.get(f"robotstxt/backoff/{name}", 0)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("settings", [{}, STOCK_QUEUE], ids=["our_queue", "stock_queue"])
def test_requests_queued_in_the_slot_keep_retry_after(web, status, settings):
    site = refusing(web, refusal(2, status, after=0.05))
    result = crawl(site.urls(8), ONE_AT_A_TIME | settings)
    assert first_pause(site) >= 2
    assert (sorted(result.ok), len(site.fetched)) == (site.urls(8), 9)
    assert result.stats["downloader/request_count"] == len(site.hits)


def test_with_default_settings_nothing_follows_the_first_refusal(web):
    outage = Outage(1.5, refusal(2, after=1))
    site = web.site("", {"*": outage})
    assert len(crawl(site.urls(40)).ok) == 40
    assert [hit.path for hit in site.hits if 1 < hit.time - outage.refused[0].time < 3] == []


@pytest.mark.real
@pytest.mark.parametrize(
    "runtime",
    [
        {"TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor"},
        {"TWISTED_REACTOR_ENABLED": False},
    ],
    ids=["select", "reactorless"],
)
def test_under_the_other_runtimes(web, launch, runtime):
    site = refusing(web, refusal(2, after=0.2))
    assert len(launch(site.urls(8), ONE_AT_A_TIME | runtime).finish()["ok"]) == 8
    assert first_pause(site) >= 2


@pytest.mark.parametrize("clock_error", [0, -3600, 3600])
def test_a_date_is_measured_against_the_responses_own(web, clock_error):
    site = refusing(web, dated_refusal(3, clock_error))
    assert len(crawl(site.urls(3), ONE_AT_A_TIME).ok) == 3
    assert first_pause(site) >= 3


@pytest.mark.parametrize("value", [None, 0, -50, "soon", "nan", "inf", "", "past"])
def test_one_refusal_with_no_usable_retry_after_pauses_nothing(web, value):
    site = refusing(web, dated_refusal(-50) if value == "past" else refusal(value))
    result = crawl(site.urls(2), ONE_AT_A_TIME)
    assert len(result.ok) == 2
    assert (stat(result, "refusals"), stat(result, "episodes"), stat(result, "max_pause")) == (
        1,
        0,
        0,
    )


def test_the_step_doubles_and_outweighs_a_shorter_retry_after(web):
    site = refusing(web, *[refusal(1)] * 8)
    result = crawl(site.urls(2), ONE_AT_A_TIME)
    assert len(result.ok) == 2
    assert [round(gap) for gap in gaps(page_hits(site))[:8]] == [1, 1, 1, 1, 2, 4, 8, 16]
    assert (stat(result, "refusals"), stat(result, "episodes")) == (8, 1)


def test_answers_in_flight_are_one_event(web):
    site = refusing(web, *[refusal(1, after=0.5 + n / 20) for n in range(8)])
    result = crawl(site.urls(8), EIGHT_AT_A_TIME)
    assert len(result.ok) == 8
    assert (stat(result, "refusals"), stat(result, "episodes")) == (8, 1)
    assert 1 <= stat(result, "max_pause") < 2


@pytest.mark.parametrize("later", [refusal(1, after=0.8), Reply(after=0.8)], ids=["429", "200"])
def test_no_later_answer_shortens_a_pause(web, later):
    site = refusing(web, refusal(3, after=0.5), later)
    assert len(crawl(site.urls(5), {"CONCURRENT_REQUESTS": 2}).ok) == 5
    assert page_hits(site)[2].time - page_hits(site)[0].time >= 3.5


def test_an_answer_in_flight_can_lengthen_a_pause(web):
    site = refusing(web, refusal(1, after=0.5), refusal(3, after=0.8))
    assert len(crawl(site.urls(5), {"CONCURRENT_REQUESTS": 2}).ok) == 5
    assert page_hits(site)[2].time - page_hits(site)[0].time >= 3.8


def test_after_a_pause_one_request_goes_first(web):
    site = refusing(web, *[refusal(1, after=0.5)] * 8, Reply(after=2))
    assert len(crawl(site.urls(10), EIGHT_AT_A_TIME).ok) == 10
    last_refused, first, second = page_hits(site)[7:10]
    assert first.time - last_refused.time >= 1
    assert second.time - first.time >= 2


def test_the_host_is_eased_back_to_full_speed(web):
    site = web.site("", {"*": in_turn(*[refusal()] * 20, Reply(after=0.05))})
    result = crawl(site.urls(300), {"CLOSESPIDER_TIMEOUT": 60})
    assert (len(result.ok), stat(result, "episodes")) == (300, 1)
    assert min(gaps(site.hits[-50:])) < 0.05  # requests overlap again


def test_a_limiter_is_met_with_few_refusals(web):
    limiter = TokenBucket(20)
    site = web.site("", {"*": limiter})
    assert len(crawl(site.urls(250), {"CLOSESPIDER_TIMEOUT": 60}).ok) == 250
    assert len(limiter.refused) < 40


@pytest.mark.parametrize("seed", range(3))
def test_a_limiter_that_rejects_every_second_request_is_found_soon(web, seed):
    """Each retry takes the place of its failure, and so comes just when the limiter is shut."""
    served = []

    def page(hit):
        if served and hit.time < served[-1] + 1.5:
            return refusal(status=503, after=0.05)
        served.append(hit.time)
        return Reply(after=0.05)

    random.seed(seed)  # for the jitter of Scrapy's delay
    site = web.site("", {"*": page})
    result = crawl(site.urls(100), {"CONCURRENT_REQUESTS_PER_DOMAIN": 1, "DOWNLOAD_DELAY": 1})
    assert len(result.ok) == 100
    assert len(site.fetched) < 125


def test_the_pause_covers_every_port_and_slot_of_the_host_name(web):
    site = refusing(web, refusal(2))
    other_port = web.site(host=site.host)

    class Spider(Recorder):
        def failed(self, failure):
            yield Request(other_port.url("/"))
            yield Request(site.url("/slot"), meta={"download_slot": "own"})
            yield Request(site.url("/unruly"), meta={"dont_obey_robotstxt": True})

    assert len(crawl([site.url("/")], {"RETRY_ENABLED": False}, Spider).ok) == 3
    assert first_pause(site) >= 2
    assert other_port.hits[0].time - page_hits(site)[0].time >= 2  # robots.txt waits too


def test_the_crawl_delay_holds_through_a_pause(web):
    site = refusing(web, refusal(1), robots=rules("Crawl-delay: 1.6"))
    result = crawl(site.urls(2))
    assert (len(result.ok), stat(result, "refusals")) == (2, 1)
    assert min(gaps(site.hits)) >= 1.6


def test_a_paused_host_does_not_slow_the_others(crowd):
    paused, fast = crowd.sites(20, "", {"*": refusal(100)}), crowd.chain(50)

    class Spider(Recorder):
        def parse(self, response):
            yield from super().parse(response)
            if response.url == fast.url("/50"):
                raise CloseSpider

    urls = [url for site in paused for url in site.urls(20)]
    result = crawl([*urls, fast.url("/0")], {"CLOSESPIDER_TIMEOUT": 30, **ONE_AT_A_TIME}, Spider)
    assert len(fast.fetched) == 51
    assert [len(site.fetched) for site in paused] == [1] * 20
    assert result.errors == []


def test_direct_downloads_keep_the_pause(web):
    site = refusing(web, refusal(2))

    class Spider(Recorder):
        async def parse(self, response):
            for url in site.urls(3):
                self.responses.append(await self.crawler.engine.download_async(Request(url)))

    result = crawl([web.site().url("/")], spider=Spider)
    assert [response.status for response in result.responses] == [200] * 3
    assert first_pause(site) >= 2


def test_a_media_pipeline_loses_no_file(web, tmp_path):
    outage = Outage(2.5, refusal(status=503, after=0.1))
    files = web.site("", {"*": outage})
    page = web.site("", {"/": "".join(f'<img src="{url}">' for url in files.urls(6))})
    pipeline = {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}}
    result = crawl([page.url("/")], {**pipeline, "FILES_STORE": str(tmp_path), **ONE_AT_A_TIME})
    assert result.stats.get("file_status_count/downloaded") == 6
    assert len(outage.refused) <= 8  # three in a row, and then one after each pause


def test_a_cached_refusal_pauses_nothing(web, tmp_path):
    site = web.site("", {"/busy": refusal(100)})
    settings = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path), "RETRY_ENABLED": False}
    assert stat(crawl([site.url("/busy")], settings), "refusals") == 1

    class Spider(Recorder):
        def failed(self, failure):
            yield Request(site.url("/next"))

    result = crawl([site.url("/busy")], {**settings, "CLOSESPIDER_TIMEOUT": 15}, Spider)
    assert (site.fetched, stat(result, "refusals")) == (["/busy", "/next"], 0)


def test_the_codes_can_be_chosen(web):
    chosen, usual = (refusing(web, *[refusal(status=status)] * 4) for status in (503, 429))
    urls = [chosen.url("/"), usual.url("/")]
    result = crawl(urls, {"ROBOTSTXT_RFC_BACKOFF_CODES": [503]}, errors=True)
    assert result.ok == [chosen.url("/")]
    assert len(usual.fetched) == 3  # Scrapy's own retries, and no more


@pytest.mark.parametrize("codes", ["many", [99], [429, "busy"], [600]])
def test_bad_codes_stop_the_crawl(codes):
    with pytest.raises(ValueError, match="ROBOTSTXT_RFC_BACKOFF_CODES"):
        crawl([], {"ROBOTSTXT_RFC_BACKOFF_CODES": codes})


@pytest.mark.parametrize("how", ["no_codes", "exempt"])
def test_switched_off_it_leaves_refusals_to_scrapy(web, how):
    site = web.site("", {"*": refusal(100)})
    off = {
        "no_codes": {"ROBOTSTXT_RFC_BACKOFF_CODES": []},
        "exempt": {"ROBOTSTXT_RFC_EXEMPT_HOSTS": [site.host]},
    }
    result = crawl(site.urls(4), {"CLOSESPIDER_TIMEOUT": 15, **off[how]}, errors=True)
    assert sorted(site.fetched) == sorted(f"/p{n}" for n in range(4) for _ in range(3))
    assert [error.response.status for error in result.errors] == [429] * 4
    assert [name for name in result.stats if "backoff" in name] == []


def late(seconds):
    time.sleep(seconds)
    yield b"no"


@pytest.mark.real
@pytest.mark.parametrize("length", [2, 100], ids=["late", "cut"])
def test_retry_after_holds_from_the_headers_whatever_becomes_of_the_body(web, length):
    reply = Reply(late(1.5), 429, {"Retry-After": 3, "Content-Length": length})
    heard = threading.Event()

    def headers_received(headers):
        if "Retry-After" in headers:
            heard.set()

    # The one page that leaves beside the first keeps its place until the crawl has those headers.
    site = web.site("", {"/first": in_turn(reply, "ok"), "*": lambda hit: heard.wait(60) and "ok"})
    settings = {"CONCURRENT_REQUESTS_PER_DOMAIN": 2, "DOWNLOAD_DELAY": 0.02}
    watch = {signals.headers_received: headers_received}
    assert len(crawl([site.url("/first"), *site.urls(5)], settings, signals=watch).ok) == 6
    began = next(hit.time for hit in site.hits if hit.path == "/first")
    early = [hit.path for hit in page_hits(site) if hit.time - began < 3]
    assert sorted(early) in (["/first"], ["/first", "/p0"])


def test_retry_after_on_a_good_answer_is_no_pause(web):
    site = web.site("", {"*": Reply(headers={"Retry-After": 250})})
    result = crawl(site.urls(20), {"CLOSESPIDER_TIMEOUT": 30, **ONE_AT_A_TIME})
    assert (len(result.ok), stat(result, "refusals")) == (20, 0)
