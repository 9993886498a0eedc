"""How a crawl gets tdmrep.json."""

import asyncio
import time

import pytest
from scrapy import Request, signals
from scrapy.http import HtmlResponse

from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.pairs import STOCK, chain, pair
from tests.harness.web import HANG, Reply, gaps, in_turn, redirect, rules, wait_until
from tests.opt_outs.crawling import TDMREP, TRAIN, ours, pages_of, reserving, site_with
from tests.opt_outs.helpers import down_for

pytestmark = pytest.mark.virtual

FILE = reserving("/p1")


@pytest.mark.parametrize("queue", [pytest.param({}, marks=pytest.mark.real), STOCK_QUEUE])
def test_it_is_fetched_once_before_any_page_and_at_the_hosts_pace(web, queue):
    site = site_with(web, rules("Crawl-delay: 0.2"), {TDMREP: FILE})
    result = crawl(site.urls(4), TRAIN | queue)
    assert site.paths[:2] == ["/robots.txt", TDMREP]
    assert sorted(site.paths[2:]) == ["/p0", "/p2", "/p3"]
    assert min(gaps(site.hits)) >= 0.2
    assert [error.rule for error in result.errors] == ['{"location": "/p1", "tdm-reservation": 1}']
    assert (ours(result)["request_count"], ours(result)["tdmrep/request_count"]) == (1, 1)


@pytest.mark.parametrize(
    ("robots", "purpose"), [("", "search"), (rules("Disallow: /.well-known/"), "mining")]
)
def test_it_is_not_fetched_without_use_or_without_leave(web, robots, purpose):
    site = site_with(web, robots, {TDMREP: FILE})
    crawl(site.urls(2), {"ROBOTSTXT_RFC_PURPOSE": purpose})
    assert sorted(site.fetched) == ["/p0", "/p1"]


@pytest.mark.parametrize("status", [429, 502, 503, 504, None])
def test_an_outage_is_waited_out(web, status):
    site = site_with(web, "", {TDMREP: down_for(100, Reply("", status), FILE)})
    crawl(site.urls(2), TRAIN)
    assert pages_of(site) == ["/p0"]


def test_a_site_that_never_pointed_to_it_is_crawled_after_the_hold(web):
    site = site_with(web, "", {TDMREP: Reply("", 503)})
    crawl(site.urls(2), TRAIN)
    assert pages_of(site) == ["/p0", "/p1"]
    assert 120 <= site.hits[-1].time - site.hits[0].time < 125


def test_a_file_that_hangs_costs_a_site_one_time_out_and_one_hold():
    def scene(side):
        site = side.web.site("", {TDMREP: Reply(after=9999), "*": Reply(after=10)})
        side.crawl([chain(site.urls(60))], settings=TRAIN)

    stock, ours = pair(scene)
    assert len(stock.got) == len(ours.got) == 60
    first, *gaps_later = gaps([hit for hit in ours.hits if hit.path != TDMREP])
    assert first < 30 + 120 + 5
    assert max(gaps_later) < 10 + 6  # no page waits long for a later attempt
    assert ours.seconds < stock.seconds + 175


@pytest.mark.parametrize(
    ("robots_after", "file"),
    [
        (0, lambda: Reply(FILE, after=80)),
        (170, lambda: Reply(FILE, after=170)),
        (0, lambda: down_for(115, Reply(after=9999), FILE)),
    ],
    ids=["a slow file", "a slow site", "a hang that ends"],
)
def test_a_file_that_comes_late_is_still_obeyed(web, robots_after, file):
    site = site_with(web, Reply("", after=robots_after), {TDMREP: file()})
    crawl(site.urls(2), TRAIN)
    assert pages_of(site) == ["/p0"]


@pytest.mark.parametrize("status", [403, 500])
def test_one_stray_error_lets_no_reserved_page_through(web, status):
    site = site_with(web, "", {TDMREP: in_turn(Reply("", status), FILE)})
    crawl(site.urls(2), TRAIN)
    assert site.fetched == [TDMREP, TDMREP, "/p0"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (FILE[:-1], "it is not JSON"),
        ('{"mining": "no"}', 'it has no "tdm-reservation"'),
        ('{"location": "/\\u001b", "tdm-reservation": 2}', "is not 1 or 0"),
        (f"<b>Notice</b>: Undefined index\n{FILE}", "it is not JSON"),
        (FILE + " " * 3_000_000, "it is larger than 512 KiB"),
        (Reply(FILE, 404), None),
        ("", None),
        ("[]", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_gets_one_warning(web, body, cause):
    site, other = sites = [site_with(web, "", {TDMREP: body}) for _ in range(2)]
    warnings = crawl(site.urls(2) + other.urls(2), TRAIN).logged("WARNING")
    is_reserved = isinstance(body, str) and FILE[:-1] in body
    assert [pages_of(site) for site in sites] == [["/p0"] if is_reserved else ["/p0", "/p1"]] * 2
    assert [sum(site.url(TDMREP) in one for one in warnings) for site in sites] == [bool(cause)] * 2
    assert all(cause in one and one.isprintable() for one in warnings)


def test_of_the_sites_that_serve_a_page_in_its_place_one_gets_a_warning(web):
    bodies = ['<!doctype html><meta name="tdm-reservation" content="0">', "\r\n", " <html>"]
    result = crawl([site_with(web, "", {TDMREP: body}).url("/") for body in bodies], TRAIN)
    lines = [
        [one for one in result.logged(level) if TDMREP in one] for level in ("WARNING", "INFO")
    ]
    assert list(map(len, lines)) == [1, 2]


@pytest.mark.parametrize("status", [403, 451, 500])
def test_a_site_with_an_error_for_every_unknown_path_gets_three_quick_tries(web, status):
    site = site_with(web, "", {TDMREP: Reply("", status)})
    result = crawl(site.urls(2), TRAIN)
    assert (site.paths.count(TDMREP), pages_of(site)) == (3, ["/p0", "/p1"])
    assert site.hits[-1].time - site.hits[0].time < 4
    assert [TDMREP in line for line in result.logged("WARNING")] == [True]


@pytest.mark.parametrize("status", [403, 503])
def test_a_file_that_stays_away_gets_one_warning_and_few_tries(web, status):
    site = web.chain(70, latency=5)
    site.pages[TDMREP] = Reply("", status)
    result = crawl([site.url("/0")], TRAIN)
    assert (len(result.ok), len(result.logged("WARNING"))) == (71, 1)
    if status == 403:
        *_, given_up, again = (hit.time for hit in site.hits if hit.path == TDMREP)
        assert 300 <= again - given_up < 310


@pytest.mark.parametrize("status", [200, 404, 403, 500])
def test_a_stub_that_a_middleware_makes_up_is_not_the_file(web, tmp_path, status):
    class Stubs:
        def process_request(self, request):
            if request.url.endswith(".json"):
                return HtmlResponse(request.url, status=status, body=b'{"token": "s3cret"}')
            return None

    site, log = site_with(web, "", {TDMREP: FILE}), tmp_path / "log"
    settings = {"DOWNLOADER_MIDDLEWARES": {Stubs: 500}, "ROBOTSTXT_RFC_AUDIT_FILE": log}
    result = crawl([site.url("/p1"), site.url("/p2")], TRAIN | settings)
    assert (result.reasons, site.fetched) == (["purpose"], [TDMREP, "/p2"])
    assert ours(result)["allowed"] == 1
    assert "s3cret" not in log.read_text()
    assert len(crawl(site.urls(3), STOCK | settings).ok) == 3


@pytest.mark.parametrize("failure", [Reply("", 503), Reply("", None)], ids=["503", "no response"])
def test_a_stub_in_place_of_an_error_is_not_the_file(web, failure):
    class Smooths:
        def process_response(self, request, response):
            return response if response.status < 500 else HtmlResponse(request.url, body=b"[]")

        def process_exception(self, request, exception):
            return HtmlResponse(request.url, body=b"[]") if TDMREP in request.url else None

    site = site_with(web, "", {TDMREP: in_turn(failure, FILE)})
    crawl(site.urls(2), TRAIN | {"DOWNLOADER_MIDDLEWARES": {Smooths: 500}})
    assert pages_of(site) == ["/p0"]


@pytest.mark.parametrize(("file", "reasons"), [(FILE, ["purpose"]), ("<p>Not found", [])])
def test_a_middleware_that_fetches_everything_itself_is_asked_once(web, file, reasons):
    class Fetches:
        def process_request(self, request):
            asked.append(request.url)
            return HtmlResponse(request.url, body=file.encode() * (TDMREP in request.url))

    site, asked = site_with(web), []
    result = crawl(site.urls(3), TRAIN | {"DOWNLOADER_MIDDLEWARES": {Fetches: 500}})
    assert (result.reasons, asked.count(site.url(TDMREP)), site.hits) == (reasons, 1, [])


@pytest.mark.parametrize("same_host", [True, False])
@pytest.mark.parametrize("allowed", [True, False])
def test_a_redirect_is_followed_only_where_robots_txt_allows(web, same_host, allowed):
    site = site_with(web, rules("Crawl-delay: 0.1"))
    robots = "" if allowed else rules("Disallow: /file")
    other = site_with(web, robots, {"/file": FILE}, host=site.host if same_host else None)
    site.pages[TDMREP] = redirect(other.url("/file"))
    crawl(site.urls(2), TRAIN)
    assert other.fetched == (["/file"] if allowed else [])
    assert pages_of(site) == (["/p0"] if allowed else ["/p0", "/p1"])
    assert min(gaps(site.hits + other.hits * same_host)) >= 0.1


def test_copies_that_expire_within_the_delay_still_let_pages_out(web):
    site = site_with(web, rules("Crawl-delay: 0.15"))
    assert len(crawl(site.urls(2), TRAIN | {"ROBOTSTXT_RFC_CACHE_TTL": 0.05}).ok) == 2


@pytest.mark.parametrize("first", ["/open", "/shut"])  # after /shut, robots.txt is already known
def test_waiting_for_it_holds_up_no_other_host_and_leaves_the_backlog_queued(web, first):
    quick = site_with(web)

    async def once_the_other_is_done(hit):
        while len(pages_of(quick)) < 30:
            assert time.monotonic() - hit.time < 20
            await asyncio.sleep(0.01)
        held.append(len(running[0].engine.downloader.active))
        return FILE

    def opened(spider):
        running.append(spider.crawler)

    held, running = [], []
    slow = site_with(web, rules("Disallow: /shut"), {TDMREP: once_the_other_is_done})
    settings = TRAIN | {"CONCURRENT_REQUESTS": 1}
    targets = [Request(slow.url(first), priority=1), *slow.urls(40), *quick.urls(30)]
    crawl(targets, settings, signals={signals.spider_opened: opened})
    assert len(held) == 1
    assert held[0] <= 3  # the request that waits, the one for the file, and the other's last
    assert len(set(pages_of(slow)) - {first}) == 40 - 11  # /p1 and /p10 to /p19


@pytest.mark.real
def test_a_stop_does_not_wait_for_it_and_loses_no_request(web, launch, tmp_path):
    site = site_with(web, "", {TDMREP: HANG})
    settings = TRAIN | {"JOBDIR": str(tmp_path / "job"), "ROBOTSTXT_RFC_TIMEOUT": 100}
    worker = launch(site.urls(3), settings)
    wait_until(lambda: TDMREP in site.paths)
    began = time.monotonic()
    assert worker.interrupt()["failed"] == {}
    assert time.monotonic() - began < 50  # far below the time-out
    site.pages[TDMREP] = FILE
    launch([], settings).finish()
    assert pages_of(site) == ["/p0", "/p2"]


@pytest.mark.parametrize("kind", ["state file", "redis"])
@pytest.mark.real
def test_workers_share_one_fetch_and_keep_it_apart_from_robots_txt(
    web, launch, tmp_path, request, kind
):
    store = {"ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "state.db")}
    if kind == "redis":
        store = {"ROBOTSTXT_RFC_REDIS_URL": request.getfixturevalue("start_redis")().url}
    site = site_with(web, rules("Disallow: /p2"), {TDMREP: Reply(FILE, after=0.5)})
    workers = [launch(site.urls(3), TRAIN | store) for _ in range(2)]
    for worker in workers:
        assert worker.finish()["failed"] == {site.url("/p1"): "purpose", site.url("/p2"): "rule"}
    assert site.paths == ["/robots.txt", TDMREP, "/p0", "/p0"]
    assert crawl(site.urls(3), store).reasons == ["rule"]
    assert site.paths.count("/robots.txt") == 1
