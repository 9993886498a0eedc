"""RedisHostQueue in one crawl: order, waiting hosts, and what it stores."""

import asyncio
import json
import pickle
import re
import runpy
import shlex
import subprocess
import sys
import time

import pytest
from redis import ResponseError
from scrapy import Request, signals
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from scrapy_redis.queue import FifoQueue, PriorityQueue
from twisted.internet.defer import Deferred

from scrapy_robots_rfc import RedisHostQueue
from scrapy_robots_rfc._fleet.job import Job, Report
from tests.harness.crawling import ROOT, crawl
from tests.harness.faulty_spiders import Lazy, OtherScrapy
from tests.harness.jobs import (
    KEY,
    OURS,
    Fed,
    end_leases,
    fill,
    host_queue,
    left_over,
    lent,
    scrapy_redis,
    size,
)
from tests.harness.spiders import Recorder
from tests.harness.web import HANG, Reply, gaps, in_turn, rules


def chain(web, length, **pages):
    return web.site("", {f"/{n}": f'<a href="/{n + 1}">.</a>' for n in range(length)} | pages)


def stop_at(url, then=lambda: None):
    """Return the signal handler that ends a crawl at a page."""

    def received(response, spider):
        if response.url == url:
            then()
            deferred_from_coro(spider.crawler.engine.close_spider_async())

    return {signals.response_received: received}


def test_a_crawl_with_redirects_retries_and_duplicates_ends_and_leaves_no_keys(web, server):
    site = web.site(rules("Disallow: /shut"), {"/": '<a href="/a">.</a><a href="/shut">.</a>'})
    site.pages["/a"] = Reply("", 302, {"Location": "/b"})
    site.pages["/b"] = in_turn(Reply(status=500), '<a href="/">.</a>')
    result = crawl([site.url("/"), "data:,text"], host_queue(server))
    assert site.fetched == ["/", "/a", "/b", "/b"]
    assert (len(result.ok), result.reasons, left_over(server)) == (3, ["rule"], [])
    assert result.logged("WARNING") == []


@pytest.mark.parametrize("robots", ["", rules("Crawl-delay: 0.05")], ids=["unpaced", "delayed"])
def test_priority_holds_within_a_host_and_equals_go_in_order(web, server, robots):
    site, priorities = web.site(robots), [0, 5, -3, 5, 9, 0, 0]
    fill(server, [Request(site.url(f"/{n}"), priority=p) for n, p in enumerate(priorities)])
    crawl([], host_queue(server, CONCURRENT_REQUESTS=1))
    assert site.fetched == ["/4", "/1", "/3", "/0", "/5", "/6", "/2"]


def test_priority_holds_across_the_origins_of_a_host(server):
    stored = [("http", 0), ("https", 0), ("https", 10), ("http", 9), ("http", 0), ("https", -1)]
    urls = [f"{scheme}://a.test/{n}" for n, (scheme, _) in enumerate(stored)]
    queue = fill(
        server, [Request(url, priority=p) for url, (_, p) in zip(urls, stored, strict=True)]
    )
    assert [queue.pop().url[-1] for _ in urls] == list("230145")
    assert (queue.pop(), left_over(server)) == (None, [])


@pytest.mark.parametrize("delay", ["", rules("Crawl-delay: 0.02")], ids=["unpaced", "delayed"])
@pytest.mark.parametrize("is_stored", [True, False], ids=["stored", "found_later"])
def test_an_origin_in_an_outage_does_not_hold_up_its_hosts_others(web, server, delay, is_stored):
    site, out = web.site(delay, {f"/{n}": f'<a href="/{n + 1}">.</a>' for n in range(5)}), []
    down = web.site(Reply(status=503), host=site.host)
    other = web.site("", {"/": Reply(f'<a href="{site.url("/0")}">.</a>', after=0.5)})
    fill(server, [*down.urls(100), site.url("/0") if is_stored else other.url("/")])
    at_the_end = stop_at(site.url("/5"), lambda: out.append(lent(server)))
    crawl([], host_queue(server, CLOSESPIDER_TIMEOUT=30), signals=at_the_end)
    assert (len(site.fetched), size(server)) == (6, 100)
    assert out[0] <= 4


def pausing(hit):
    return Reply(status=429, headers={"Retry-After": 200})


@pytest.mark.parametrize(
    ("robots", "pages", "settings"),
    [
        (rules("Crawl-delay: 200"), {}, {}),
        (Reply(status=503), {}, {}),
        (HANG, {}, {}),
        ("", {"*": pausing}, {}),
        ("", {"*": in_turn(*["ok"] * 20, pausing(None))}, {}),
        (rules("Visit-time: HOURS"), {}, {"ROBOTSTXT_RFC_OBEY_VISIT_TIME": True}),
    ],
    ids=["delay", "outage", "hang", "pause", "later_pause", "visiting_hours"],
)
@pytest.mark.slow_after(2)
def test_a_waiting_hosts_backlog_stays_in_redis(web, server, robots, pages, settings):
    if settings:
        hours = (time.strftime("%H%M", time.gmtime(time.time() + s)) for s in (180, 7200))
        robots = robots.replace("HOURS", "-".join(hours))
    slow, fast, out = web.site(robots, pages), chain(web, 40), []
    fill(server, [*slow.urls(300), fast.url("/0")])
    at_the_end = stop_at(fast.url("/40"), lambda: out.append(lent(server)))
    result = crawl([], host_queue(server, **settings), signals=at_the_end)
    assert out[0] <= (2 * 16 if pages else 3)  # with the chain's last two
    assert size(server) == 300 - (len(result.ok) - 41)
    assert lent(server) == 0


def test_a_delayed_hosts_next_request_stays_in_redis_until_it_is_nearly_due(web, server):
    site, fast, left = web.site(rules("Crawl-delay: 200", "Disallow: /shut")), chain(web, 20), []
    crawl([site.url("/shut")], host_queue(server))
    server.client.delete(f"robotstxt_rfc:v1:turn:{site.host}")  # so the first page need not wait
    site.pages["/p0"] = f'<a href="{fast.url("/0")}">.</a>'
    fill(server, site.urls(3))

    def look():
        left.append(server.client.zcard(f"{OURS}origin:{site.url()}"))

    crawl([], host_queue(server), signals=stop_at(fast.url("/20"), look))
    assert (site.fetched, left) == (["/p0"], [2])


def test_a_host_that_asks_for_nothing_is_crawled_in_parallel(web, server):
    site = web.site("", {"*": Reply(after=1)})
    fill(server, site.urls(8))
    crawl([], host_queue(server, CONCURRENT_REQUESTS_PER_DOMAIN=8))
    assert len(site.fetched) == 8
    assert sum(gap >= 1 for gap in gaps(site.hits[1:])) <= 1


def test_a_host_that_answers_slowly_does_not_get_every_place(web, server):
    slow, fast = web.site("", {"*": Reply(after=2)}), web.site()
    fill(server, [*slow.urls(100), *fast.urls(60)])
    crawl([], host_queue(server, CONCURRENT_REQUESTS=8), signals=stop_at(fast.url("/p59")))
    assert len(slow.fetched) < 30  # taking the hosts in turn would make it 60


@pytest.mark.virtual  # on a busy machine, a real delay may be over before the room is full
def test_a_full_waiting_room_sends_requests_back_to_redis(web, server, monkeypatch, run_workers):
    monkeypatch.setattr("scrapy_robots_rfc._pacing.limits.WAITING_ROOM", 2)
    sites = [web.site(rules("Crawl-delay: 1.5")) for _ in range(6)]
    fill(server, [url for site in sites for url in site.urls(2)])
    [result] = run_workers(1, [], server, ROBOTSTXT_RFC_STATE_FILE=None)
    assert result.stats["scheduler/dequeued/redis"] > 12
    assert [site.fetched for site in sites] == [["/p0", "/p1"]] * 6
    assert min(gap for site in sites for gap in gaps(site.hits)) >= 1.5


class WaitsForLogin:
    def __init__(self):
        self.logged_in = Deferred()

    async def process_request(self, request):
        if request.url.endswith("/page"):
            await maybe_deferred_to_future(self.logged_in)

    def process_response(self, request, response):
        if request.url.endswith("/login"):
            self.logged_in.callback(None)
        return response


def test_a_middleware_may_keep_a_page_until_a_later_request_of_its_host_returns(web, server):
    site = web.site(rules("Crawl-delay: 0.05"))
    fill(server, [site.url("/page"), site.url("/login")])
    crawl([], host_queue(server, DOWNLOADER_MIDDLEWARES={WaitsForLogin: 500}))
    assert site.fetched == ["/login", "/page"]


def test_a_redis_spider_reads_start_urls_while_a_slow_host_waits(web, server):
    slow, fast = web.site(rules("Crawl-delay: 200")), web.site()
    urls = [*slow.urls(100), fast.url("/")]
    server.client.rpush("recorder:start_urls", *(json.dumps({"url": url}) for url in urls))
    crawl([], host_queue(server), Fed, stop_at(fast.url("/")))
    assert (fast.fetched, size(server)) == (["/"], 100)


# What is stored


def test_a_request_stays_in_redis_until_its_item_has_left_the_pipelines(web, server):
    site, out = web.site("", {"/": '<img src="/a.png">'}), []

    class Slow:
        async def process_item(self, item):
            await asyncio.sleep(1.2)  # in which the worker reports to Redis
            out.append(lent(server))
            return item

    crawl([site.url("/")], host_queue(server, ITEM_PIPELINES={Slow: 1}))
    assert (out, left_over(server)) == ([1], [])


def test_a_job_of_the_default_queue_is_taken_over_whole(web, server, monkeypatch):
    monkeypatch.setattr("scrapy_robots_rfc._fleet.job._TAKEN_OVER_AT_ONCE", 4)
    sites = [web.site(rules("Crawl-delay: 0.02")), web.site()]
    old = [Request(site.url(f"/{n}"), priority=n) for site in sites for n in range(15)]
    fill(server, old, PriorityQueue)
    crawl([], host_queue(server, CONCURRENT_REQUESTS=1))
    assert [site.fetched for site in sites] == [[f"/{n}" for n in range(14, -1, -1)]] * 2
    assert left_over(server) == []


def test_one_worker_at_a_time_takes_a_job_over(web, server, monkeypatch):
    monkeypatch.setattr("scrapy_robots_rfc._fleet.job._TAKEN_OVER_AT_ONCE", 2)
    old = fill(server, web.site().urls(7), PriorityQueue)
    first, second = (Job(server.client, Recorder(), KEY, pickle) for _ in range(2))
    assert [job.take_over(print) for job in (first, second, first)] == [True, False, True]
    assert (len(old), server.client.pttl(f"{OURS}mover") > 0) == (3, True)


def test_a_job_of_a_list_queue_is_refused_and_kept(web, server):
    old = fill(server, web.site().urls(2), FifoQueue)
    with pytest.raises(ResponseError, match="FifoQueue or LifoQueue"):
        crawl([], host_queue(server), errors=True)
    assert len(old) == 2


def test_version_1_keys_open(web, server):
    site = web.site()

    def stored(path):
        return pickle.dumps(Request(site.url(path)).to_dict(), 4)

    record = json.dumps([site.host, site.url(), "-1"]).encode() + b"\n" + stored("/lent")
    server.client.hset(f"{OURS}host:{site.host}", site.url(), "dead")
    server.client.zadd(f"{OURS}origin:{site.url()}", {b"1" * 24 + stored("/queued"): 0})
    server.client.zadd(f"{OURS}hosts", {site.host: "inf"})
    server.client.zadd(f"{OURS}workers", {"dead": 1})
    server.client.hset(f"{OURS}lent:dead", "2" * 24, record)
    server.client.sadd(f"{OURS}held:dead", site.host)
    server.client.zadd(f"{OURS}unloadable", {stored("/kept"): 1})
    server.client.set(f"{OURS}size", 2)
    crawl([], host_queue(server, CONCURRENT_REQUESTS=1))
    assert (site.fetched, left_over(server)) == (["/lent", "/queued", "/kept"], [])


class Renamed(Recorder):
    def old_name(self, response):
        self.responses.append(response)


@pytest.mark.parametrize("in_old_queue", [False, True])
def test_a_request_that_cannot_be_loaded_is_kept_for_the_next_run(web, server, in_old_queue):
    site, spider = web.site(), Renamed()
    queue = (PriorityQueue if in_old_queue else RedisHostQueue)(server.client, spider, KEY)
    queue.push(Request(site.url("/odd"), spider.old_name, priority=1))
    queue.push(Request(site.url("/plain")))
    first = crawl([], host_queue(server), errors=True)
    assert (site.fetched, first.stats["robotstxt/unloadable"]) == (["/plain"], 1)
    assert "old_name" in first.logged("ERROR")[0]
    assert crawl([], host_queue(server), Renamed).ok == [site.url("/odd")]


def test_flush_on_start_and_not_persisting_delete_the_whole_job(web, server):
    site, slow = web.site(), web.site(rules("Crawl-delay: 200"))
    fill(server, [f"http://127.9.{n // 200}.{n % 200 + 1}:1/" for n in range(1100)])
    fill(server, site.urls(2, "/old"), PriorityQueue)
    settings = host_queue(server, SCHEDULER_FLUSH_ON_START=True, SCHEDULER_PERSIST=False)
    result = crawl([*slow.urls(5), site.url("/")], settings, signals=stop_at(site.url("/")))
    assert (site.fetched, result.errors, server.client.keys("recorder:*")) == (["/"], [], [])


def test_a_job_ends_although_a_hosts_queue_was_deleted_by_hand(web, server):
    site, unwanted = web.site(), web.site()
    fill(server, [*unwanted.urls(3), site.url("/")])
    server.client.delete(f"{OURS}origin:{unwanted.url()}")
    assert (crawl([], host_queue(server)).ok, left_over(server)) == ([site.url("/")], [])


def test_requests_whose_reply_was_lost_come_again(web, server, monkeypatch):
    site, exchange, lost = web.site(), Job.exchange, []

    def repeated(job, report):  # as redis-py does by itself after a time-out
        reply = exchange(job, report)
        if reply.taken and not lost:
            lost.append(reply)
            return exchange(job, report)
        return reply

    monkeypatch.setattr(Job, "exchange", repeated)
    fill(server, site.urls(3))
    crawl([], host_queue(server))
    assert (len(lost), sorted(site.fetched)) == (1, ["/p0", "/p1", "/p2"])


def test_leases_that_ran_out_while_redis_was_frozen_can_still_be_renewed(web, server):
    fill(server, web.site().urls(1))
    first, second = (Job(server.client, Recorder(), KEY, pickle) for _ in range(2))
    assert first.exchange(Report(wanted=1)).taken
    end_leases(server)
    server.client.set(f"{OURS}heard", 0)
    assert not second.exchange(Report(wanted=1)).taken
    end_leases(server)
    assert second.exchange(Report(wanted=1)).taken


def test_a_restart_that_is_too_quick_for_a_call_to_fail_is_reported(web, server):
    site = web.site(rules("Crawl-delay: 0.05"))
    fill(server, site.urls(50))

    def restart(response):
        if response.url == site.url("/p0"):
            server.stop()
            server.start()

    result = crawl(
        [], host_queue(server), signals={signals.response_received: restart}, errors=True
    )
    [error] = result.logged("ERROR")
    assert "come back with 0 of the job's 50 request(s)" in error


class TextSerializer:
    @staticmethod
    def dumps(fields):
        return json.dumps({"url": fields["url"], "callback": fields["callback"]})

    loads = staticmethod(json.loads)


def test_a_serializer_of_text_with_decoded_responses(web, server):
    site = chain(web, 2)
    settings = host_queue(server, REDIS_DECODE_RESPONSES=True, SCHEDULER_SERIALIZER=TextSerializer)
    assert len(crawl([site.url("/0")], settings).ok) == 3


# Setting it up


def test_the_example_in_the_docs(web, server, tmp_path):
    site, items = (
        web.site(rules("Disallow: /shut"), {"/": '<a href="/a">.</a><a href="/shut">.</a>'}),
        [],
    )
    page = (ROOT / "docs" / "fleet.md").read_text("utf-8")
    page = page.replace("redis://localhost:6379/0", server.url)
    page = page.replace("https://example.com", site.url())
    file = tmp_path / "shop.py"
    file.write_text("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    names = runpy.run_path(file)
    server.client.execute_command(*shlex.split(re.search("redis-cli (.*)", page)[1]))
    settings = {name: value for name, value in names.items() if name.isupper()}

    def scraped(item):
        items.append(item["url"])

    settings["MAX_IDLE_TIME_BEFORE_CLOSE"] = 1
    result = crawl([], settings, names["Shop"], {signals.item_scraped: scraped})
    assert (items, result.logged("WARNING")) == ([site.url("/"), site.url("/a")], [])


def test_another_queue_of_scrapy_redis_gets_one_warning(web, server):
    [warning] = crawl([web.site().url("/")], scrapy_redis(server)).logged("WARNING")
    assert 'SCHEDULER_QUEUE_CLASS = "scrapy_robots_rfc.RedisHostQueue"' in warning


def test_without_a_shared_pace_it_warns_and_keeps_its_own(web, server):
    site = web.site(rules("Crawl-delay: 0.1"))
    result = crawl(site.urls(3), host_queue(server, ROBOTSTXT_RFC_REDIS_URL=None))
    assert ["ROBOTSTXT_RFC_REDIS_URL" in line for line in result.logged("WARNING")] == [True]
    assert len(result.ok) == 3
    assert min(gaps(site.hits)) >= 0.1


@pytest.mark.parametrize("off", [{"ROBOTSTXT_OBEY": False}, {"ADDONS": {}}])
def test_without_the_add_on_it_is_a_plain_queue(web, server, off):
    site = chain(web, 2)
    fill(server, [site.url("/old")], PriorityQueue)
    result = crawl([site.url("/0")], host_queue(server, **off))
    assert (sorted(site.paths), left_over(server)) == (["/0", "/1", "/2", "/old"], [])
    assert "Addon is not on" in result.logged("WARNING")[-1]


def test_a_scrapy_that_cannot_tell_when_a_request_is_done_is_refused(web, server, launch):
    site, hidden = web.site(), {"owner": "scrapy.core.engine._Slot", "attribute": "remove_request"}
    fill(server, site.urls(2))
    run = launch([], host_queue(server), OtherScrapy, **hidden)
    run.process.wait(60)
    assert "which has no ExecutionEngine._slot.remove_request" in run.log
    assert (site.hits, size(server)) == ([], 2)


def test_importing_it_needs_no_redis():
    code = (
        "import sys; sys.modules.update(redis=None, scrapy_redis=None)\n"
        "from scrapy_robots_rfc import *; print(RedisHostQueue.__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"RedisHostQueue"


def test_an_endless_start_for_a_delayed_host_is_held(web, server):
    slow = web.site(rules("Crawl-delay: 250"))
    result = crawl([], host_queue(server, CLOSESPIDER_TIMEOUT=4), Lazy, prefix=slow.url("/"))
    assert 1 < result.stats["yielded"] < 1000


def test_a_backlog_in_redis_does_not_hold_a_lazy_start(web, server):
    slow, fast = web.site(rules("Crawl-delay: 250")), web.site()
    fill(server, slow.urls(700))
    plan = {"prefix": fast.url("/"), "limit": 150, "last": fast.url("/149")}
    result = crawl([], host_queue(server, CLOSESPIDER_TIMEOUT=20), Lazy, **plan)
    assert result.stats["finish_reason"] == "reached_last"
