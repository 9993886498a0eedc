"""Prompt stops, and resuming with JOBDIR."""

import asyncio
import json
import pickle
import time
import tracemalloc

import pytest
from scrapy import Request
from scrapy.exceptions import CloseSpider

from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.spiders import Recorder
from tests.harness.web import HANG, Reply, gaps, in_turn, redirect, rules, wait_until

pytestmark = pytest.mark.virtual

NEVER = rules("Crawl-delay: 250")  # longer than any test may take
QUICK = rules("Crawl-delay: 0.2")
RUNTIMES = {
    "asyncio": {},
    "select": {"TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor"},
    "reactorless": {"TWISTED_REACTOR_ENABLED": False},
}


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.real
def test_a_whole_crawl_under_each_runtime(web, launch, runtime):
    site = web.site(in_turn(Reply(status=503), QUICK + "Disallow: /p0"))
    dead = web.dead_url()
    settings = {"ROBOTSTXT_RFC_HOLD": 3, **RUNTIMES[runtime]}
    result = launch([*site.urls(5), dead], settings).finish()
    assert sorted(site.fetched) == ["/p1", "/p2", "/p3", "/p4"]
    assert min(gaps(site.hits)) >= 0.2
    assert result["failed"] == {site.url("/p0"): "rule", dead: "unreachable"}


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.real
def test_one_sigint_ends_every_kind_of_wait_and_a_resume_loses_nothing(
    web, launch, tmp_path, runtime
):
    sites = [web.site(in_turn(first, QUICK)) for first in (NEVER, HANG)]
    sites.append(web.site(Reply("", 503, {"Retry-After": 100})))
    urls = [url for site in sites for url in site.urls(3)]
    settings = {"JOBDIR": str(tmp_path / "job"), "LOGSTATS_INTERVAL": 0.2, **RUNTIMES[runtime]}
    worker = launch(urls, settings)
    wait_until(lambda: "with 9 request(s)" in worker.log and all(site.hits for site in sites))
    stopped = worker.interrupt()
    assert (stopped["ok"], stopped["failed"]) == ([], {})
    assert stopped["stats"]["elapsed_time_seconds"] < 25  # the hanging fetch would take 30
    assert stopped["stats"]["downloader/request_count"] == 3

    sites[2].pages["/robots.txt"] = QUICK
    assert sorted(launch(urls, settings).finish()["ok"]) == sorted(urls)
    for site in sites:
        assert site.paths == ["/robots.txt", "/robots.txt", "/p0", "/p1", "/p2"]
        assert min(gaps(site.hits[1:])) >= 0.2


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE])
def test_each_url_once_across_a_stop_in_mid_crawl(web, tmp_path, queue):
    site = web.site(QUICK)
    settings = {"JOBDIR": str(tmp_path), **queue}
    first = crawl(site.urls(12), {"CLOSESPIDER_PAGECOUNT": 4, **settings})
    assert 3 <= len(first.ok) < 12
    assert first.stats["robotstxt/allowed"] == len(first.ok)
    second = crawl(site.urls(12), settings)
    assert first.errors == second.errors == []
    assert sorted(site.fetched) == sorted(f"/p{n}" for n in range(12))
    assert all(r.meta["is_start_request"] and not r.request.dont_filter for r in second.responses)


def test_a_resumed_request_keeps_its_filters(web, tmp_path):
    outside = web.site()
    site = web.site(in_turn(NEVER, ""), {"/": redirect(outside.url("/"))})
    settings = {"JOBDIR": str(tmp_path)}
    crawl([site.url("/")], {"CLOSESPIDER_TIMEOUT": 1.5, **settings}, allowed_domains=[site.host])
    crawl([], settings, allowed_domains=[site.host])
    assert (site.fetched, outside.paths) == (["/"], [])


def test_a_job_begun_without_the_plugin(web, tmp_path):
    site = web.site(rules("Crawl-delay: 0.05", "Disallow: /x"), {"*": Reply(after=0.05)})
    site.pages["/"] = "".join(f'<a href="{url}">.</a>' for url in [*site.urls(20), site.url("/x")])
    settings = {"JOBDIR": str(tmp_path), "CONCURRENT_REQUESTS": 1}
    crawl([site.url("/")], {**settings, "ADDONS": {}, "CLOSESPIDER_PAGECOUNT": 1})
    before = len(site.hits)
    assert crawl([], settings).reasons == ["rule"]
    assert sorted(site.fetched) == sorted(["/", *(f"/p{n}" for n in range(20))])
    assert min(gaps(site.hits[before:])) >= 0.05


def test_the_stored_format_is_version_1(web, tmp_path):
    site = web.site(NEVER)
    crawl([site.url("/")], {"JOBDIR": str(tmp_path), "CLOSESPIDER_TIMEOUT": 1.5})
    folder = tmp_path / "requests.queue"
    assert json.loads((folder / "active.json").read_text()) == {f"rfc1 {site.url()}": [0]}
    [stored] = folder.glob("*/0")
    meta = pickle.loads(stored.read_bytes()[4:-4])["meta"]
    assert meta["_robotstxt_rfc_handed_back_v1"] == [False, True]


def test_unserializable_requests_use_the_memory_queue(web, tmp_path):
    site = web.site(QUICK)
    odd = Request(site.url("/odd"), meta={"f": lambda: None})
    assert (
        len(
            crawl(
                [odd, *site.urls(2), odd.replace(url=site.url("/b"))], {"JOBDIR": str(tmp_path)}
            ).ok
        )
        == 4
    )
    assert min(gaps(site.hits)) >= 0.2


def test_a_backlog_stays_on_disk(web, tmp_path):
    site, used = web.site(NEVER), []

    class Spider(Recorder):
        async def start(self):
            yield Request(web.site().url("/"))

        def parse(self, response):
            tracemalloc.start()
            yield from map(Request, site.urls(2000))
            yield Request(web.site().url("/"), self.measure)

        async def measure(self, response):
            used.append(tracemalloc.get_traced_memory()[0])
            tracemalloc.stop()
            raise CloseSpider

    crawl([], {"JOBDIR": str(tmp_path)}, Spider)
    assert used[0] < 2000 * 1000


def test_a_cancelled_download_leaks_no_turn(web):
    site = web.site(rules("Crawl-delay: 2"))

    class Spider(Recorder):
        async def parse(self, response):
            if response.url.endswith("/first"):
                download = self.crawler.engine.download_async(Request(site.url("/cancelled")))
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(download, 0.01)
                yield Request(site.url("/last"))

    crawl([site.url("/first")], spider=Spider)
    assert site.fetched == ["/first", "/last"]


@pytest.mark.parametrize("settings", [{}, {"DOWNLOAD_DELAY": 100}], ids=["hanging", "in_slot"])
def test_a_stop_while_a_fetch_has_the_hosts_turn(web, settings):
    first = web.site(rules("Crawl-delay: 0.1", "Disallow: /shut"))
    second = web.site(HANG, host=first.host)
    began = time.monotonic()
    crawl([first.url("/shut"), second.url("/")], {"CLOSESPIDER_TIMEOUT": 2, **settings})
    assert time.monotonic() - began < 25  # the fetch would take 30


def test_a_stop_ends_a_delayed_hosts_wait_in_its_slot(web, tmp_path):
    site, job = web.site(QUICK), {"JOBDIR": str(tmp_path)}
    requests = [Request(url, meta={"download_slot": "own"}) for url in site.urls(2)]
    crawl(requests, {**job, "DOWNLOAD_SLOTS": {"own": {"delay": 500}}, "CLOSESPIDER_TIMEOUT": 5})
    assert len(site.fetched) < 2
    assert time.monotonic() - site.hits[0].time < 100
    crawl([], job)
    assert sorted(site.fetched) == ["/p0", "/p1"]


def test_a_page_that_httpcache_was_to_revalidate_is_stored_as_it_came(web, tmp_path):
    site = web.site("", {"/": Reply(headers={"ETag": '"1"', "Cache-Control": "max-age=0"})})
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path / "cache")}
    cache["HTTPCACHE_POLICY"] = "scrapy.extensions.httpcache.RFC2616Policy"
    crawl([site.url("/")], cache)
    site.pages["/robots.txt"], job = NEVER, {"JOBDIR": str(tmp_path / "job")}
    crawl([site.url("/")], {**cache, **job, "CLOSESPIDER_TIMEOUT": 5})
    site.pages["/robots.txt"] = ""
    [response] = crawl([], job).responses
    assert "cached_response" not in response.meta


def test_a_delay_learnt_late_recalls_what_is_queued_in_the_slot(web, tmp_path):
    free = web.site()
    slow = web.site(Reply(NEVER, after=0.4), host=free.host)

    class Spider(Recorder):
        async def start(self):
            yield Request(free.url("/"))

        async def parse(self, response):
            if response.url == free.url("/"):
                yield Request(slow.url("/"))
                while not slow.hits:
                    await asyncio.sleep(0.01)
                # Behind that fetch, the slot fills with requests that have no delay.
                for url in free.urls(10):
                    yield Request(url)

    settings = {"JOBDIR": str(tmp_path), "DOWNLOAD_DELAY": 0.3}
    first = crawl([], {"CLOSESPIDER_TIMEOUT": 4, **settings}, Spider)
    assert len(free.fetched) < 11
    assert first.stats["downloader/request_count"] == len(free.hits + slow.hits)
    slow.pages["/robots.txt"] = ""
    crawl([], settings, Spider)
    assert sorted(free.fetched) == sorted(["/", *(f"/p{n}" for n in range(10))])
    assert slow.fetched == ["/"]


def test_jobdir_holds_hosts_whose_names_are_too_long_for_a_folder(web, tmp_path):
    start = ".".join(["a" * 60] * 4)
    sites = [web.site(QUICK, host=f"{start}.{end}.test") for end in "xy"]
    urls, job = [url for site in sites for url in site.urls(20)], {"JOBDIR": str(tmp_path)}
    first = crawl(urls, job | {"CLOSESPIDER_TIMEOUT": 1})
    assert 0 < len(first.ok) < 40
    assert sorted(first.ok + crawl([], job).ok) == sorted(urls)


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE], ids=["ours", "stock queue"])
@pytest.mark.parametrize("wait", [NEVER, HANG], ids=["for a turn", "for a verdict"])
def test_a_resumed_job_keeps_to_its_new_allowed_domains(web, tmp_path, queue, wait):
    kept, dropped = (web.site(in_turn(wait, "")) for _ in range(2))
    settings = {"JOBDIR": str(tmp_path), **queue}
    exempt = [
        Request(dropped.url("/unfiltered"), dont_filter=True),
        Request(dropped.url("/allowed"), meta={"allow_offsite": True}),
    ]
    crawl([*dropped.urls(2), *exempt, *kept.urls(2)], {"CLOSESPIDER_TIMEOUT": 1.5, **settings})
    resumed = crawl([], settings, allowed_domains=[kept.host])
    assert sorted(kept.fetched) == ["/p0", "/p1"]
    assert sorted(dropped.fetched) == ["/allowed", "/unfiltered"]
    assert (resumed.stats["offsite/filtered"], len(resumed.errors)) == (2, 2)


@pytest.mark.parametrize("changes", [{}, {"dont_filter": True}], ids=["filtered", "unfiltered"])
def test_the_rewrite_of_a_resumed_request_is_filtered_as_in_stock_scrapy(web, tmp_path, changes):
    class Rewrites:
        def process_request(self, request):
            if "/p" in request.url:
                return request.replace(url=request.url.partition("/p")[0] + "/same", **changes)
            return None

    stock, site = web.site(), web.site(in_turn(HANG, ""))
    settings = {"DOWNLOADER_MIDDLEWARES": {Rewrites: 543}}
    crawl(stock.urls(3), {"ADDONS": {}, **settings})
    settings["JOBDIR"] = str(tmp_path)
    crawl(site.urls(3), {"CLOSESPIDER_TIMEOUT": 1.5, **settings})
    crawl([], settings)
    assert site.fetched == stock.fetched == ["/same"] * (3 if changes else 1)


def test_the_redirect_of_a_retry_that_only_we_make_is_filtered(web):
    outside = web.site()
    down = Reply("", 521, {"Retry-After": 5})  # Scrapy does not retry this status
    site = web.site("", {"/": in_turn(down, redirect(outside.url("/")))})
    crawl([site.url("/")], allowed_domains=[site.host])
    assert (site.fetched, outside.paths) == (["/", "/"], [])
