"""A damaged job or an error of ours ends its request visibly, and the crawl goes on."""

import asyncio

import pytest
from scrapy import Request

from tests.harness.crawling import crawl
from tests.harness.faulty_spiders import ALL_QUEUED, INJECTED, BuggyCall, BuggyRedis, Edited
from tests.harness.spiders import Recorder
from tests.harness.web import gaps, rules, wait_until
from tests.released.world import JOB_HOSTS, JOB_STARTS, Shopper, named_sites, pages, paused_job

QUICK = rules("Crawl-delay: 0.05")


@pytest.mark.parametrize("needs", ["callback", "errback", "meta"])
@pytest.mark.parametrize("place", [0, 2], ids=["handed_back", "queued"])
@pytest.mark.slow_after(4)
def test_a_request_that_cannot_be_loaded_is_reported_and_kept(web, launch, tmp_path, needs, place):
    site, settings = web.site(rules("Crawl-delay: 250")), {"JOBDIR": tmp_path / "job"}
    urls, odd = site.urls(4), site.url("/odd")
    first = launch([*urls[:place], odd, *urls[place:]], settings, Edited, needs=needs)
    wait_until(lambda: site.hits and ALL_QUEUED in first.log)
    first.interrupt()

    site.pages["/robots.txt"] = QUICK
    second = launch([], settings, Edited, needs=needs, removed=True)
    assert sorted(second.finish(errors=True)["ok"]) == urls
    assert any(odd in line for line in second.logged("ERROR"))

    assert launch([], settings, Edited, needs=needs).finish()["ok"] == [odd]
    assert len(site.fetched) == 5


@pytest.mark.parametrize("left", [0, 100], ids=["emptied", "cut"])
def test_a_fifo_queue_that_holds_less_than_it_says(web, launch, tmp_path, left):
    proxy, settings = named_sites(web, dict.fromkeys(JOB_HOSTS, QUICK))
    job = paused_job(tmp_path)
    [chunk] = job.glob("requests.queue/*news.test*/0s/q00000")
    chunk.write_bytes(chunk.read_bytes()[:left])
    run = launch([], {**settings, "JOBDIR": job}, Shopper)
    run.finish(errors=True)
    lost = {"http://news.test/start1", "http://news.test/start2"}
    assert set(JOB_STARTS) - set(pages(proxy)) == lost
    assert any("news.test" in line for line in run.logged("ERROR") + run.logged("WARNING"))


@pytest.mark.virtual
@pytest.mark.parametrize("file", ["q00000", "info.json"])
def test_a_queue_that_was_found_damaged_swallows_no_more_requests(web, tmp_path, file):
    site, settings = web.site(rules("Crawl-delay: 250")), {"JOBDIR": str(tmp_path)}
    crawl(site.urls(5), settings | {"CLOSESPIDER_TIMEOUT": 5})
    [path] = tmp_path.glob(f"requests.queue/*/0s/{file}")
    path.write_bytes(path.read_bytes()[:10])
    site.pages["/robots.txt"] = ""

    class AddsLater(Recorder):
        async def start(self):
            await asyncio.sleep(5)
            async for request in super().start():
                yield request

    result = crawl(site.urls(3, "/new"), settings, AddsLater, errors=True)
    assert set(site.urls(3, "/new")) <= set(result.ok)
    assert sum("-damaged-" in line for line in result.logged("ERROR")) == 1


@pytest.mark.virtual
def test_a_queue_file_that_a_killed_run_left_unlisted_swallows_no_requests(web, tmp_path):
    site, settings = web.site(rules("Crawl-delay: 250")), {"JOBDIR": str(tmp_path)}
    crawl(site.urls(5), settings | {"CLOSESPIDER_TIMEOUT": 5})
    (tmp_path / "requests.queue" / "active.json").unlink()
    [path] = tmp_path.glob("requests.queue/*/0s/info.json")
    path.write_bytes(b"")
    site.pages["/robots.txt"] = ""
    result = crawl(site.urls(3, "/new"), settings, errors=True)
    assert set(site.urls(3, "/new")) <= set(result.ok)
    assert sum("-damaged-" in line for line in result.logged("ERROR")) == 1


def assert_each_request_ended_visibly(run, site, urls):
    result = run.finish(errors=True)
    assert INJECTED in run.log
    assert sorted([*result["ok"], *result["failed"]]) == sorted(urls)
    assert "unreachable" not in result["failed"].values()
    assert "a bug" in run.log + str(result["failed"])
    assert sorted(map(site.url, site.fetched)) == sorted(result["ok"])
    return result


@pytest.mark.parametrize(("key", "nth"), [("copy:", 1), ("turn:", 1), ("turn:", 5), ("turn:", 6)])
def test_an_exception_on_the_way_to_the_store(web, server, launch, key, nth):
    site = web.site(QUICK)
    settings = {"ROBOTSTXT_RFC_REDIS_URL": server.url, "ROBOTSTXT_RFC_HOLD": 0}
    run = launch(site.urls(8), settings, BuggyRedis, key=key, nth=nth)
    assert assert_each_request_ended_visibly(run, site, site.urls(8))["ok"]


@pytest.mark.parametrize(
    ("owner", "method"),
    [("scrapy.Request", "__init__"), ("scrapy.http.Headers", "getlist")],
    ids=["asking", "reading_the_answer"],
)
def test_an_exception_of_ours_is_no_outage(web, launch, owner, method):
    site = web.site(QUICK)
    run = launch(site.urls(8), {"ROBOTSTXT_RFC_HOLD": 0}, BuggyCall, owner=owner, method=method)
    assert assert_each_request_ended_visibly(run, site, site.urls(8))["ok"]


@pytest.mark.virtual
def test_one_request_object_that_is_sent_several_times(web):
    site = web.site(QUICK)
    same = Request(site.url("/same"), dont_filter=True)

    class Spider(Recorder):
        async def start(self):
            for request in [same] * 4 + [Request(url) for url in site.urls(3)]:
                yield request

    # Scrapy logs an error of its own if two of that object's responses meet in its scraper.
    result = crawl([], {"CLOSESPIDER_TIMEOUT": 20}, Spider, errors=True)
    assert sorted(site.fetched) == ["/p0", "/p1", "/p2", *["/same"] * 4]
    assert (len(result.ok), result.logged("ERROR")) == (7, [])
    assert min(gaps(site.hits)) >= 0.05
