"""Waiting costs other hosts nothing, and changes nothing else. Ratios are in the benchmarks."""

import asyncio
from collections import deque

import pytest
from scrapy import Request, signals
from scrapy.core.scheduler import BaseScheduler
from scrapy.exceptions import CloseSpider, IgnoreRequest
from scrapy.http import Response

from scrapy_robots_rfc._pacing import limits
from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.spiders import Recorder
from tests.harness.web import HANG, Reply, gaps, in_turn, redirect, rules

pytestmark = pytest.mark.virtual

NEVER = rules("Crawl-delay: 250")  # longer than any test may take


class OwnScheduler(BaseScheduler):
    def __init__(self):
        self.queue = deque()

    def has_pending_requests(self):
        return bool(self.queue)

    def enqueue_request(self, request):
        self.queue.append(request)
        return True

    def next_request(self):
        return self.queue.popleft() if self.queue else None


SCHEDULING = {
    "ours": {},
    "own_queue": STOCK_QUEUE,
    "own_scheduler": {"SCHEDULER": OwnScheduler},
    "per_ip": {**STOCK_QUEUE, "CONCURRENT_REQUESTS_PER_IP": 2},
}


@pytest.fixture(params=SCHEDULING)
def scheduling(request):
    return SCHEDULING[request.param]


class StopsAtEnd(Recorder):
    def parse(self, response):
        if response.url.endswith("/end"):
            raise CloseSpider("reached_end")
        yield from super().parse(response)


def chain(web, extra=lambda n: ""):
    pages = {f"/{n}": f'<a href="/{n + 1}">.</a>{extra(n)}' for n in range(9)}
    return web.site("", {**pages, "/9": '<a href="/end">.</a>'})


def reaches_the_end(urls, fast, settings=None, **kwargs):
    settings = {"CLOSESPIDER_TIMEOUT": 25, **(settings or {})}
    result = crawl([*urls, fast.url("/0")], settings, StopsAtEnd, **kwargs)
    assert result.stats["finish_reason"] == "reached_end"
    return result


def test_a_backlog_behind_a_delay_starves_nobody(web, scheduling):
    slow = web.site(NEVER)
    reaches_the_end(slow.urls(300), chain(web), scheduling)
    assert slow.paths == ["/robots.txt"]


def test_a_backlog_stays_in_our_queue(web):
    result = reaches_the_end(web.site(NEVER).urls(3000), chain(web))
    assert result.stats["scheduler/dequeued"] <= 11 + 3


@pytest.mark.parametrize("robots", [NEVER, HANG, Reply(status=503)], ids=["slow", "hung", "down"])
def test_many_waiting_hosts_starve_nobody(web, robots):
    sites = [web.site(robots) for _ in range(40)]
    reaches_the_end([url for site in sites for url in site.urls(3)], chain(web))
    assert not any(site.fetched for site in sites)


def test_dead_hosts_starve_nobody(web):
    result = reaches_the_end([web.dead_url() for _ in range(100)], chain(web))
    assert result.errors == []  # so the chain did not have to wait for their hold to end


def test_media_keeps_the_delay(web, tmp_path):
    slow = web.site(rules("Crawl-delay: 0.2"))
    slow.pages["/"] = "".join(f'<img src="{url}">' for url in slow.urls(4))
    settings = {
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": str(tmp_path),
    }
    assert crawl([slow.url("/"), slow.url("/b")], settings).stats["file_count"] == 4
    assert min(gaps(slow.hits)) >= 0.2


def test_rules_and_delay_hold_with_no_extra_trips(web, scheduling):
    site, trips = (
        web.site(in_turn(Reply(status=503), rules("Crawl-delay: 0.1", "Disallow: /x"))),
        [],
    )
    urls = [*site.urls(20), site.url("/x")]
    counted = {signals.request_scheduled: lambda request: trips.append(request.url)}
    result = crawl(urls, scheduling, signals=counted)
    assert sorted(result.ok) == sorted(site.urls(20))
    assert result.reasons == ["rule"]
    assert min(gaps(site.hits[1:])) >= 0.1
    assert trips == urls
    for name, value in scheduling.items():
        assert result.crawler.settings[name] == value


def test_a_backlog_past_the_waiting_room_loses_nothing(web, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_ROOM", 3)
    site = web.site(rules("Crawl-delay: 0.02"))
    result = crawl(site.urls(40), {"CONCURRENT_REQUESTS": 4, **STOCK_QUEUE})
    assert sorted(result.ok) == sorted(site.urls(40))
    assert result.crawler.engine.downloader.total_concurrency == 4


def test_priority_within_a_host(web):
    class Spider(Recorder):
        def parse(self, response):
            if response.url.endswith("/first"):
                for priority in [3, 1, 4, 0, 2]:
                    yield response.follow(f"/{priority}", priority=priority)
            if response.url.endswith("/3"):
                yield response.follow("/urgent", priority=9)

    site = web.site(rules("Crawl-delay: 0.5"))
    crawl([site.url("/first")], spider=Spider)
    assert site.fetched == ["/first", "/4", "/3", "/urgent", "/2", "/1", "/0"]


def test_priority_after_a_wait_for_robots_txt(web):
    site = web.site(Reply(rules("Crawl-delay: 0.3"), after=0.5))
    crawl([Request(site.url(f"/{n}"), priority=n) for n in range(4)])
    assert site.fetched == ["/3", "/2", "/1", "/0"]


def test_requests_that_waited_still_keep_to_concurrent_requests(web):
    load = [0]

    async def page(hit):
        load.append(load[-1] + 1)
        await asyncio.sleep(0.1)
        load.append(load[-1] - 1)
        return "ok"

    sites = [web.site(rules("Crawl-delay: 0.5"), {"*": page}) for _ in range(12)]
    assert len(crawl([site.url("/") for site in sites], {"CONCURRENT_REQUESTS": 2}).ok) == 12
    assert max(load) == 2


def test_a_host_that_answers_slowly_does_not_get_every_place(web):
    slow, fast = web.site("", {"*": Reply(after=2)}), web.site("", {"*": Reply(after=0.01)})
    crawl([*slow.urls(100), *fast.urls(60)], {"CONCURRENT_REQUESTS": 8})
    # Taking the hosts in turn would make it about 60.
    assert sum(hit.time < fast.hits[-1].time for hit in slow.hits) < 30


def test_slots_of_one_host_are_served_in_turn(web):
    class Spider(Recorder):
        def parse(self, response):
            if response.url.endswith("/"):
                for slot in "ab":
                    for n in range(20):
                        yield response.follow(f"/{slot}{n}", meta={"download_slot": slot})

    site = web.site("", {"*": Reply(after=0.02)})
    crawl([site.url("/")], {"CONCURRENT_REQUESTS": 2}, Spider)
    assert {path[1] for path in site.fetched[-15:]} == {"a", "b"}


def test_nothing_else_changes(web):
    def outcome(robots, settings):
        outside = web.site()
        links = ["/a", "/a", "/again", "/flaky", "/gone", "/out", outside.url("/")]
        pages = {
            "/": "".join(f'<a href="{link}">.</a>' for link in links),
            "/a": '<a href="/deep">.</a>',
            "/deep": '<a href="/too-deep">.</a>',
            "/again": redirect("/a"),
            "/out": redirect(outside.url("/x")),
            "/flaky": in_turn(Reply(status=503), "ok"),
            "/gone": Reply(status=404),
        }
        site = web.site(robots, pages)
        start = Request(site.url("/"), cb_kwargs={"given": 1})
        result = crawl([start], {"DEPTH_LIMIT": 2, **settings}, allowed_domains=[site.host])
        keys = ["dupefilter/filtered", "offsite/filtered", "retry/count", "scheduler/enqueued"]
        return {
            "responses": sorted(
                (
                    response.url.removeprefix(site.url()),
                    response.cb_kwargs,
                    response.request.dont_filter,
                    sorted(response.meta),
                    response.meta["depth"],
                )
                for response in result.responses
            ),
            "errors": [type(error) for error in result.errors],
            "fetched": sorted(site.fetched + outside.paths),
            "stats": [result.stats[key] for key in keys],
            "uncounted": len(site.hits) - result.stats["downloader/request_count"],
            "exceptions": result.stats.get("downloader/exception_count"),
        }

    waiting = in_turn(Reply(status=503), rules("Crawl-delay: 0.1"))
    assert outcome(waiting, {}) == outcome("", {"ADDONS": {}})


def test_an_idle_wait_does_not_spin(web, scheduling):
    polls = []
    settings = {"CLOSESPIDER_TIMEOUT": 2, **scheduling}
    counted = {signals.scheduler_empty: lambda: polls.append(None)}
    crawl(web.site(NEVER).urls(5), settings, signals=counted)
    assert len(polls) < 40


class EverHigher(Recorder):
    """On a delayed host, its requests for /side wait until they are handed back."""

    def parse(self, response):
        self.responses.append(response)
        depth = response.request.priority
        if "/next" in response.url and depth < 20:
            yield response.follow(f"/side{depth}", priority=depth + 1)
            yield response.follow(f"/next{depth + 2}", priority=depth + 2)


class DropsSeenUrls:
    def __init__(self):
        self.seen = set()

    def process_request(self, request):
        if request.url in self.seen and not request.dont_filter:
            raise IgnoreRequest
        self.seen.add(request.url)


@pytest.mark.parametrize("middlewares", [{}, {DropsSeenUrls: 40}, {DropsSeenUrls: 543}])
def test_priorities_that_keep_rising(web, middlewares):
    site = web.site(rules("Crawl-delay: 0.4"))
    settings = {"DOWNLOADER_MIDDLEWARES": middlewares}
    result = crawl([site.url("/next0")], settings, spider=EverHigher)
    down, up = range(0, 21, 2), range(18, -1, -2)
    assert site.fetched == [*(f"/next{n}" for n in down), *(f"/side{n}" for n in up)]
    assert result.stats["robotstxt/allowed"] == 21
    assert [response.request.dont_filter for response in result.responses] == [False] * 21


def test_a_middleware_may_put_a_request_that_was_handed_back_in_the_queue_again(web):
    class Postpones:
        def process_request(self, request):
            passes.append(request.url)
            if "/side0" in request.url and passes.count(request.url) == 2:
                request.dont_filter = True
                return request
            return None

    site, passes = web.site(rules("Crawl-delay: 0.4")), []
    settings = {"DOWNLOADER_MIDDLEWARES": {Postpones: 543}}
    crawl([site.url("/next0")], settings, spider=EverHigher)
    assert (len(site.fetched), passes.count(site.url("/side0"))) == (21, 3)


@pytest.mark.parametrize("by_a_middleware", [False, True])
def test_the_redirect_of_a_request_that_was_handed_back_is_filtered(web, by_a_middleware):
    class Caches(DropsSeenUrls):
        def process_request(self, request):
            if by_a_middleware and request.url in self.seen and "/side0" in request.url:
                return Response(request.url, status=302, headers={"Location": "/next2"})
            return super().process_request(request)

    site = web.site(rules("Crawl-delay: 0.4"), {"/side0": redirect("/next2")})
    settings = {"DOWNLOADER_MIDDLEWARES": {Caches: 900}}
    result = crawl([site.url("/next0")], settings, spider=EverHigher)
    assert (site.fetched.count("/side0"), site.fetched.count("/next2")) == (not by_a_middleware, 1)
    assert result.stats["dupefilter/filtered"] == 1
