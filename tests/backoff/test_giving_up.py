"""Before we stop waiting: does any part of the host work, and is the fault our network's?"""

from itertools import count, pairwise
from math import inf

import pytest
import scrapy

from tests.backoff.test_mixed_faults import HANGS_UP, in_order
from tests.backoff.test_whose_fault import error, got_before, number
from tests.fetching.test_unreachable import home_pages, hosts
from tests.harness.crawling import STOCK_QUEUE
from tests.harness.judge import LONGEST_STEP
from tests.harness.pairs import HOLD, TEMPLATE, DirectWalker, Walker, chain, pair, play
from tests.harness.virtual_web import REFUSED, TLS_ERROR

pytestmark = pytest.mark.virtual

SHORT_HOLD = {"ROBOTSTXT_RFC_HOLD": 2}
FIRST_IN_FIRST_OUT = {"SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue"}
ONE_TRY = {"RETRY_ENABLED": False}  # which saves most of the requests for the broken pages


# The backlog of a host that has never worked


def only_these_work(good, pages, feed=list, settings=None, spider=Walker, reply="ok"):
    def scene(side):
        site = side.serve(lambda hit: reply if number(hit) in good else error(503))
        side.crawl(feed(site.urls(pages, "/")), settings=settings, spider=spider)

    return scene


def test_the_good_pages_behind_many_broken_ones_are_fetched():
    stock, ours = pair(only_these_work(range(110, 130), 130))
    assert sorted(ours.got) == sorted(stock.got)
    assert ours.ends == stock.ends == {503: 110}
    assert ours.seconds <= stock.seconds + HOLD + LONGEST_STEP


@pytest.mark.parametrize(
    ("good", "feed", "settings"),
    [
        pytest.param([299], list, {}, id="only the last"),
        pytest.param([299], list, FIRST_IN_FIRST_OUT, id="only the last, breadth first"),
        pytest.param(range(200, 208), list, {}, id="a run of 4% in the middle"),
        pytest.param(range(200, 208), in_order, STOCK_QUEUE, id="stock queue"),
    ],
)
def test_a_few_good_pages_in_a_broken_backlog_are_found(good, feed, settings):
    ours = play(only_these_work(good, 300, feed, SHORT_HOLD | ONE_TRY | settings))
    assert len(ours.got) == len(good)
    assert ours.ends == {503: 300 - len(good)}


def test_the_last_page_of_a_backlog_on_disk_is_found(tmp_path):
    settings = SHORT_HOLD | ONE_TRY | {"JOBDIR": str(tmp_path)}
    assert play(only_these_work([149], 150, list, settings)).ends == {503: 149}


def test_good_pages_are_found_among_direct_downloads():
    def feed(urls):
        return [scrapy.Request("data:,", meta={"direct": urls})]

    # With no delay, Scrapy's slot would send all of them before the first has failed.
    settings = SHORT_HOLD | ONE_TRY | {"DOWNLOAD_DELAY": 0.05}
    ours = play(only_these_work(range(150, 160), 200, feed, settings, DirectWalker))
    assert ours.ends == {503: 190}


def test_good_pages_that_a_cache_serves_are_found():
    scene = only_these_work(
        range(130, 160), 160, list, SHORT_HOLD | ONE_TRY, reply=error(200, Age=5)
    )
    assert len(play(scene).got) == 30


def test_a_chain_loses_under_4_percent_as_many_pages_as_were_broken_before():
    scene = only_these_work(range(150, 170), 170, lambda urls: [chain(urls)], SHORT_HOLD | ONE_TRY)
    assert len(play(scene).got) > 20 - 0.04 * 150


def test_a_host_that_still_orders_pauses_after_the_wait_is_not_sampled():
    def scene(side):
        side.crawl(side.serve(lambda hit: error(503, Retry_After=6)).urls(60), settings=SHORT_HOLD)

    ours = play(scene)
    assert len(ours.page_hits) <= 20
    assert ours.ends["backoff"] >= 40


def test_a_request_that_was_put_back_has_its_own_priority_again():
    seen = {}

    class Noting(Walker):
        def failed(self, failure):
            seen[failure.request.url] = failure.request.priority, failure.request.dont_filter

    play(only_these_work([], 130, in_order, SHORT_HOLD | ONE_TRY, Noting))
    assert sorted(seen.values(), reverse=True) == [(-n, False) for n in range(130)]


# A section that is down while another works


def down_for(seconds, backlog, where="/shop/", beside=0):
    """`beside` is how many requests of the backlog are for a section that is not the shop."""

    def scene(side):
        site = side.serve(lambda hit: where in hit.path and 2 < side.now < seconds and error(502))
        shop = site.urls(5 + backlog, "/shop/")
        news = site.urls(2 + beside, "/news/")
        later = sorted([*shop[5:], *news[2:]], key=lambda url: int(url.rpartition("/")[2]))
        side.crawl([*news[:2], *shop[:5], 3, *later])

    return scene


@pytest.mark.parametrize("beside", [0, 40])
def test_a_dead_section_costs_the_wait_for_a_host_and_no_more(beside):
    ours = play(down_for(inf, 100, beside=beside))
    assert ours.ends == {502: 100}
    assert 8 * HOLD <= ours.seconds <= 8 * HOLD + 2 * LONGEST_STEP


@pytest.mark.parametrize(("where", "beside"), [("/", 0), ("/shop/", 0), ("/shop/", 40)])
def test_a_section_outlasts_the_same_outage_as_its_whole_host(where, beside):
    assert play(down_for(4 * HOLD, 50, where, beside)).failures == []


def in_sections(is_down, *steps):
    """Each section works at first. A step is a number of seconds, or names and a count of pages."""

    def scene(side):
        site = side.serve(
            lambda hit: side.now > 2 and is_down(hit.path[1], side.now) and error(503)
        )
        numbers = count()
        script = []
        for step in [("abc", 2), 3, *steps]:
            if isinstance(step, tuple):
                names = step[0] * step[1]
                script += [site.url(f"/{name}/{next(numbers)}") for name in names]
            else:
                script.append(step)
        side.crawl(script)

    return scene


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_sections_that_die_together_share_one_wait(names):
    ours = play(in_sections(lambda name, now: name != "c", (names, 60), ("c", 10)))
    assert ours.ends == {503: 120}
    assert 8 * HOLD <= ours.seconds <= 9 * HOLD


def test_sections_that_are_down_together_lose_no_page():
    def is_down(name, now):
        return name != "c" and now < 6 * HOLD

    assert play(in_sections(is_down, ("abc", 60))).failures == []


def test_a_dead_section_is_not_waited_for_again_until_it_has_worked():
    dead = play(in_sections(lambda name, now: name == "a", ("ac", 100), 10 * HOLD, ("a", 100)))
    assert dead.ends == {503: 200}
    assert dead.seconds <= 11 * HOLD


def test_when_another_section_ends_a_pause_the_one_that_failed_is_asked_at_once():
    def is_down(name, now):
        return name == "a" and now < 100

    ours = play(in_sections(is_down, ("a", 6), 20, ("c", 20)))
    elsewhere = served_after(ours, 20)[0]
    check, following = ours.page_hits[ours.page_hits.index(elsewhere) + 1 :][:2]
    assert (elsewhere.path[1], check.path[1], got_before(ours, check)) == ("c", "a", True)
    assert following.time - elsewhere.time < 2  # its failure does not pause the host
    assert ours.failures == []


def test_a_section_is_written_off_though_the_canaries_of_the_others_have_bad_luck():
    elsewhere = count()

    def is_down(name, now):
        return name == "a" or next(elsewhere) in (1, 2)

    steps = ("a", 100), 10 * HOLD, ("a", 100)
    ours = play(in_sections(is_down, *steps))
    assert ours.ends == {503: 200}
    assert ours.seconds <= 11 * HOLD


def test_an_outage_of_the_host_gets_its_whole_wait_however_long_a_section_has_been_down():
    def is_down(name, now):
        return name == "a" or 7 * HOLD < now < 10 * HOLD

    steps = ("ac", 100), 7 * HOLD - 100, ("c", 3), 101, ("c", 150)
    assert play(in_sections(is_down, *steps)).ends == {503: 100}


@pytest.mark.parametrize("status", [500, 503])
def test_a_dead_section_gives_no_canary_for_a_broken_page_elsewhere(status):
    class WithNews(Walker):
        def ask(self, target):
            request = super().ask(target)
            return request.replace(callback=self.news) if "/news/" in request.url else request

        def news(self, response):
            return self.parse(response)

    def scene(side):
        site = side.serve(lambda hit: side.now > 2 and "/news/" not in hit.path and error(status))
        first = [site.url("/news/first"), site.url("/shop/first")]
        later = [*site.urls(3, "/shop/"), HOLD + 20, site.url("/news/2"), 5, site.url("/blog/x")]
        settings = {"CLOSESPIDER_TIMEOUT": 6 * HOLD}
        side.crawl([*first, 3, *later], settings=settings, spider=WithNews)

    assert play(scene).ends == {status: 4}


def test_pages_that_failed_while_others_worked_do_not_lengthen_the_wait():
    """Each URL works once, so the canary fails too."""

    def scene(side):
        site = side.serve(
            lambda hit: (number(hit) % 5 == 2 or got_before(side, hit)) and error(503)
        )
        side.crawl(site.urls(100, "/"))

    stock, ours = pair(scene)
    assert sorted(ours.got) == sorted(stock.got)
    assert ours.seconds <= stock.seconds + HOLD + 2 * LONGEST_STEP


def test_a_host_that_dies_behind_a_very_slow_limiter_is_waited_for_only_once():
    """We then leave over a minute between two requests, which must not pass for idleness."""

    def scene(side):
        served = {}

        def answer(hit):
            if len(served) == 20 or side.now < max(served.values(), default=-inf) + 60:
                return error(503)
            served[hit.path] = side.now
            return "ok"

        site = side.serve(answer)
        side.crawl(site.urls(30, "/"), settings={"CLOSESPIDER_TIMEOUT": 10_000})

    assert play(scene).ends == {503: 10}


# A host that comes and goes


def comes_and_goes(up, period, sections):
    def scene(side):
        site = side.serve(lambda hit: side.now % period > up and error(503))
        side.crawl([site.url(f"/s{n % sections}/{n}") for n in range(120)], settings=TEMPLATE)

    return scene


@pytest.mark.slow_after(2)
@pytest.mark.parametrize(
    ("up", "period", "sections", "seed"),
    [
        (15, 125, 6, 1),
        (15, 120, 1, 1),
        (15, 125, 6, 2),
        (25, 125, 6, 3),
        (25, 125, 1, 2),
        (10, 70, 6, 1),
    ],
)
def test_no_page_is_lost_to_one_short_outage_after_another(up, period, sections, seed):
    assert play(comes_and_goes(up, period, sections), seed=seed).failures == []


def test_a_host_that_comes_and_goes_is_not_taken_for_a_quota_time_after_time():
    ours = play(comes_and_goes(10, 70, 1), seed=1)
    assert ours.failures == []
    time_up = ours.seconds * 10 / 70
    assert time_up <= 2.5 * 120 * TEMPLATE["DOWNLOAD_DELAY"]


def served_after(side, seconds):
    return [
        hit
        for hit in side.page_hits
        if hit.time > side.began + seconds and hit.reply and hit.reply.status == 200
    ]


def times_after_a_return(status):
    """Return the times of the requests to a host that comes back for a moment, and then dies."""

    def scene(side):
        def answer(hit):
            return (1 < side.now < 20 or served_after(side, 20)) and error(status)

        urls = side.serve(answer).urls(105, "/")
        side.crawl([*urls[:5], 2, *urls[5:]])

    ours = play(scene)
    back_at = served_after(ours, 20)[-1].time
    return [hit.time - back_at for hit in ours.page_hits if hit.time > back_at + 10]


def test_a_host_that_goes_down_again_soon_is_tested_more_often_for_one_hold():
    times = times_after_a_return(503)
    early = [b - a for a, b in pairwise(times) if a < HOLD - 5]
    later = [b - a for a, b in pairwise(times) if HOLD + 5 < a < 7 * HOLD]
    assert 4 <= min(early) <= max(early) <= 5
    assert 20 <= min(later) < 22 < 28 < max(later) <= LONGEST_STEP + 1


def test_a_host_that_says_that_it_limits_us_is_not_tested_more_often():
    assert sum(time < HOLD for time in times_after_a_return(429)) <= 7


def test_pages_that_have_met_one_outage_get_their_whole_wait_in_the_next():
    settings = TEMPLATE | {"DOWNLOAD_DELAY": 0.1, "ROBOTSTXT_RFC_HOLD": 600}

    def scene(side):
        def answer(hit):
            back = served_after(side, 1)[:2]
            is_up = hit.time > back[1].time + 900 if len(back) == 2 else not 1 < side.now < 900
            return not is_up and error(503)

        urls = side.serve(answer).urls(16, "/")
        side.crawl([*urls[:3], 2, *urls[3:]], settings=settings)

    assert play(scene).failures == []


# Hosts that fail together


def three_hosts_fail(reply, until, backlog):
    def scene(side):
        sites = [
            side.serve(lambda hit: 1 < side.now < until and reply, host=f"h{n}.com")
            for n in range(3)
        ]
        later = [url for site in sites for url in site.urls(backlog, "/later")]
        side.crawl([*(site.url("/first") for site in sites), 2, *later])

    return scene


@pytest.mark.parametrize("reply", [HANGS_UP, REFUSED], ids=["they hang up", "they refuse"])
def test_our_network_gets_eight_holds_however_the_hosts_fail(reply):
    assert play(three_hosts_fail(reply, 300, backlog=2)).failures == []
    ours = play(three_hosts_fail(reply, inf, backlog=2))
    assert len(ours.failures) == 6
    assert 8 * HOLD <= ours.seconds <= 8 * HOLD + LONGEST_STEP


def test_silent_hosts_one_after_another_share_one_hold():
    def scene(side):
        bad = hosts(side, 4, TLS_ERROR, "bad", latency=1)
        side.crawl([chain([hosts(side, 1)[0].url("/1"), *home_pages(bad)])])

    stock, ours = pair(scene)
    assert ours.ends == {"unreachable": 4}
    assert ours.seconds <= 2 * stock.seconds + HOLD
