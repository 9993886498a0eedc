"""Back-off against stock Scrapy. benchmarks/backoff.py has the full sizes and many more seeds."""

from collections import Counter
from functools import partial
from math import inf
from statistics import median

import pytest
import scrapy

from tests.harness.crawling import STOCK_QUEUE
from tests.harness.marks import slow
from tests.harness.pairs import (
    ATTEMPTS,
    HOLD,
    after_those_in_flight,
    broken_pages,
    in_batches,
    one_site,
    pair,
    play,
)
from tests.harness.troubles import (
    broken,
    fixed_window,
    flaky,
    outage,
    sliding_window,
    token_bucket,
)
from tests.harness.web import Reply, in_turn, rules

pytestmark = pytest.mark.virtual

SEEDS = [0, slow(1)]
QUEUES = pytest.mark.parametrize("queue", [{}, STOCK_QUEUE], ids=["our queue", "stock queue"])
dead = partial(outage, 0, inf)


# Refusals that say nothing about the host


@pytest.mark.parametrize(
    ("trouble", "share", "status"),
    [
        slow(flaky, 0.01, 503),
        slow(flaky, 0.05, 503),
        slow(flaky, 0.15, 502),
        (flaky, 0.3, 429),
        slow(broken, 0.01, 503),
        slow(broken, 0.05, 504),
        slow(broken, 0.15, 429),
        (broken, 0.3, 503),
    ],
)
def test_noise_costs_no_page_and_little_time(trouble, share, status):
    seed = round(share * 100)
    scene = one_site(partial(trouble, share, seed), 200, refusal=Reply("", status))
    stock, ours = pair(scene, seed)
    assert stock.refused
    assert set(ours.got) >= set(stock.got)
    assert ours.seconds <= 4 * stock.seconds
    assert set(ours.ends) <= {status}
    assert ours.logged("ERROR") == []


def test_the_median_time_under_noise_is_near_stocks():
    pairs = [pair(one_site(partial(flaky, 0.05, seed), 150), seed) for seed in range(3)]
    assert median(ours.seconds / stock.seconds for stock, ours in pairs) <= 1.5


@pytest.mark.parametrize(
    ("share", "seed", "batches"),
    [(0.2, 1, (30, 1, 30)), (0.2, 4, (8, 5, 60)), (0.1, 0, (10, 20, 120))],
    ids=["singly", "in fives", "in twenties"],
)
@pytest.mark.slow_after(1)
def test_a_flaky_host_that_was_seldom_asked_is_not_taken_for_a_slow_one(share, seed, batches):
    stock, ours = pair(in_batches(partial(flaky, share, seed), *batches, then=100), seed)
    assert set(ours.got) >= set(stock.got)
    assert ours.seconds <= stock.seconds + 60


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.slow_after(1)
def test_broken_pages_that_come_one_at_a_time_do_not_slow_their_host(seed):
    stock, ours = pair(in_batches(partial(broken, 0.1, seed), 30, 1, 20, then=100), seed)
    assert set(ours.got) == set(stock.got)
    assert ours.seconds <= stock.seconds + 60


@pytest.mark.parametrize(("rate", "burst", "every"), [(0.5, 5, 1), (0.1, 3, 2)])
@pytest.mark.slow_after(1)
def test_pages_that_come_one_at_a_time_are_not_lost_to_a_limiter(rate, burst, every):
    ours = play(in_batches(partial(token_bucket, rate, burst), 150, 1, every, then=0), seed=1)
    assert len(ours.got) == 150


@pytest.mark.parametrize("pages", [80, slow(400)])
def test_many_broken_pages_in_a_chain_share_the_hold(pages):
    stock, ours = pair(one_site(partial(broken, 0.3, 1), pages, chained=True))
    assert set(ours.got) == set(stock.got)
    assert ours.seconds <= stock.seconds + 1.5 * HOLD


@pytest.mark.parametrize("pages", [220, slow(500)])
def test_a_quota_whose_window_is_nearly_as_long_as_the_hold_loses_no_page(pages):
    stock, ours = pair(one_site(partial(sliding_window, 100, HOLD - 10), pages))
    assert (len(stock.got), len(ours.got)) == (100, pages)


def test_a_limiter_is_met_near_its_rate_after_the_crawl_was_idle():
    ours = play(in_batches(partial(token_bucket, 5, 5), 5, 40, 120, then=200), seed=2)
    assert len(ours.got) == 400
    assert ours.seconds <= 5 * 120 + 1.25 * 200 / 5


@pytest.mark.parametrize(
    "delay",
    [{"robots": rules("Crawl-delay: 3")}, {"settings": {"DOWNLOAD_DELAY": 3}}],
    ids=["Crawl-delay", "DOWNLOAD_DELAY"],
)
def test_a_limiter_is_found_under_a_delay(delay):
    ours = play(one_site(partial(token_bucket, 0.2, 5), 200, **delay))
    assert len(ours.got) == 200
    assert len(ours.refused) <= 20


def test_one_refusal_pauses_nothing():
    def scene(side):
        site = side.site()
        site.pages["/p20"] = in_turn(Reply("", 503), "ok")
        side.crawl(site.urls(100))

    stock, ours = pair(scene)
    assert len(ours.got) == 100
    assert ours.seconds <= stock.seconds + 0.2
    assert ours.stat("robotstxt/backoff/refusals") == 1
    assert ours.stat("robotstxt/backoff/max_pause") == 0


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("page", [0, 20, 39])
def test_a_page_that_fails_while_others_work_costs_no_hold(page, seed):
    stock, ours = pair(one_site(partial(broken_pages, [page]), 40), seed)
    assert ours.failures == stock.failures
    assert ours.ends == {503: 1}
    assert len(ours.refused) == ATTEMPTS
    assert ours.seconds <= stock.seconds + 1


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("pages", "numbers", "options", "asked"),
    [
        pytest.param(20, [5], {"chained": True}, 0, id="one in a chain"),
        pytest.param(60, [7, 31, 32], {"chained": True}, 0, id="5% of a chain"),
        pytest.param(100, range(40, 70), {}, 0, id="30 in a row"),
        pytest.param(
            40,
            range(10, 15),
            {"robots": rules("Crawl-delay: 30")},
            30.2 * (35 + 5 * ATTEMPTS),
            id="5 in a row under a delay",
        ),
    ],
)
def test_broken_pages_cost_one_hold_in_all(pages, numbers, options, asked, seed):
    stock, ours = pair(one_site(partial(broken_pages, numbers), pages, **options), seed)
    assert len(stock.got) == pages - len(numbers)
    assert set(ours.got) == set(stock.got)
    assert ours.ends == stock.ends == {503: len(numbers)}
    assert ours.seconds <= 1.5 * stock.seconds + asked + 1.25 * HOLD
    assert ours.logged("ERROR") == []


# Rate limiters


@pytest.mark.parametrize(
    ("limiter", "rate"),
    [
        pytest.param(partial(token_bucket, 1, 5), 1, id="1 a second"),
        pytest.param(partial(token_bucket, 5, 5), 5, id="5 a second"),
        pytest.param(partial(token_bucket, 20, 20), 20, id="20 a second"),
        pytest.param(partial(fixed_window, 50, 10), 5, id="50 in 10 seconds"),
    ],
)
@pytest.mark.slow_after(1)
def test_a_limiter_is_met_near_its_rate(limiter, rate):
    """The bounds are for the median. With an exact latency, seeds hardly differ from it."""
    ours = play(one_site(limiter, 1000, refusal=Reply("", 429)))
    assert len(ours.got) == 1000
    assert 1000 / ours.seconds >= 0.85 * rate
    assert len(ours.refused) <= 0.08 * len(ours.page_hits)


# Outages


@pytest.mark.parametrize(("status", "seed"), [(429, 0), (502, 1), (503, 2), (504, 3)])
@pytest.mark.slow_after(1)
def test_a_minutes_outage_loses_nothing_and_draws_few_requests(status, seed):
    scene = one_site(partial(outage, 0.5, 60), 100, refusal=Reply("", status))
    stock, ours = pair(scene, seed)
    assert len(stock.got) < 70
    assert len(ours.got) == 100
    assert after_those_in_flight(ours.refused) <= 20


@pytest.mark.parametrize("seed", SEEDS)
def test_a_chain_outlasts_an_outage(seed):
    ours = play(one_site(partial(outage, 1, 60), 20, chained=True), seed=seed)
    assert len(ours.got) == 20
    assert after_those_in_flight(ours.refused) <= 20


def test_a_dead_host_is_given_up_with_an_error():
    ours = play(one_site(dead, 400))
    assert len(ours.page_hits) <= 200
    assert HOLD <= ours.seconds <= 600
    assert len({hit.url for hit in ours.refused}) >= 100
    assert len(ours.failures) == 400
    assert ours.ends["backoff"] >= 200
    assert ours.stat("robotstxt/backoff/hosts_given_up") == 1
    [error] = ours.logged("ERROR")
    assert ours.web.all_sites[0].host in error


def test_a_dead_host_is_given_up_again_when_the_same_pages_are_asked_for_again():
    def scene(side):
        requests = [scrapy.Request(url, dont_filter=True) for url in side.site(dead()).urls(120)]
        side.crawl([*requests, 900] * 3)

    ours = play(scene)
    assert ours.stat("robotstxt/backoff/hosts_given_up") == 3
    assert len(ours.page_hits) <= 3 * 120


def test_many_refusals_do_not_give_a_host_up_before_its_hold_is_over():
    settings = {"CONCURRENT_REQUESTS": 150, "CONCURRENT_REQUESTS_PER_DOMAIN": 150}
    ours = play(one_site(partial(outage, 0, HOLD - 30), 200, settings=settings))
    assert len({hit.url for hit in ours.refused}) > 100
    assert len(ours.got) == 200


@pytest.mark.parametrize("pages", [1, 99])
def test_time_alone_gives_no_host_up_but_one_that_refused_everything_is_an_error(pages):
    stock, ours = pair(one_site(dead, pages))
    assert ours.ends == stock.ends == {503: pages}
    assert ours.stat("robotstxt/backoff/hosts_given_up") == 0
    assert HOLD <= ours.seconds <= 600
    [error] = ours.logged("ERROR")
    assert ours.web.all_sites[0].host in error


def test_the_pages_behind_99_broken_ones_are_fetched():
    def scene(side):
        urls = side.site(broken_pages(range(99))).urls(120, "/")
        side.crawl([scrapy.Request(url, priority=-n) for n, url in enumerate(urls)])

    stock, ours = pair(scene)
    assert len(ours.got) == len(stock.got) == 21
    assert ours.ends == {503: 99}


@pytest.mark.parametrize("method", ["POST", "PATCH"])
@pytest.mark.parametrize("headers", [{}, {"Retry-After": 2}], ids=["bare", "Retry-After"])
@pytest.mark.parametrize("pages", [0, 20])
def test_a_post_is_never_sent_more_often_than_stock_sends_it(method, headers, pages):
    def scene(side):
        site = side.site(outage(0, 60), refusal=Reply("", 503, headers))
        side.crawl([scrapy.Request(site.url("/order"), method=method), *site.urls(pages)])

    stock, ours = (Counter(hit.path for hit in side.hits)["/order"] for side in pair(scene))
    assert 0 < ours <= stock == ATTEMPTS


# What a job keeps for its next run


class Job:
    """Runs of one job. Only the first has start URLs, so the others crawl what it kept."""

    def __init__(self, side, folder, queue):
        self._side, self._settings = side, queue | {"JOBDIR": str(folder)}

    def run(self, targets=()):
        side = self._side
        side.restart()
        side.crawl(targets, settings=self._settings)
        return side


def says_that_it_kept(side):
    return any(
        "Run the job again" in line for line in side.logged("WARNING") + side.logged("ERROR")
    )


@QUEUES
@pytest.mark.parametrize("reason", ["backoff", "unreachable"])
def test_a_job_keeps_what_was_dropped_unsent(reason, queue, tmp_path):
    def scene(side):
        site, job = side.site(), Job(side, tmp_path, queue)
        healthy, urls = dict(site.pages), site.urls(60)
        if reason == "backoff":
            site.pages["*"] = in_turn(*["ok"] * 5, Reply("", 503, {"Retry-After": 1000}))
        else:
            site.pages["/robots.txt"] = Reply("", 503)
        job.run(urls)
        first = list(side.got)
        assert side.ends == {reason: 60 - len(first)}
        assert says_that_it_kept(side)

        site.pages.update(healthy)
        job.run()
        assert sorted(first + side.got) == sorted(urls)
        assert side.failures == []
        assert not says_that_it_kept(side)
        assert job.run().got == []

    play(scene)


@QUEUES
def test_a_request_is_kept_only_once(queue, tmp_path):
    def scene(side):
        site, job = side.site(robots=Reply("", 503)), Job(side, tmp_path, queue)
        assert job.run(site.urls(5)).ends == {"unreachable": 5}
        assert job.run().ends == {"unreachable": 5}
        assert not says_that_it_kept(side)
        assert job.run().ends == {}

    play(scene)


@QUEUES
def test_a_job_keeps_nothing_for_a_rule_a_broken_page_or_an_unknown_name(queue, tmp_path):
    def scene(side):
        site, job = side.site(broken_pages([1]), rules("Disallow: /2")), Job(side, tmp_path, queue)
        job.run([*site.urls(5, "/"), "http://no-such-name.test/"])
        assert side.ends == {503: 1, "rule": 1, "unreachable": 1}
        assert not says_that_it_kept(side)
        assert job.run().stat("scheduler/dequeued") == 0

    play(scene)


def test_without_a_job_nothing_is_said_to_be_kept():
    ours = play(one_site(lambda: None, 5, robots=Reply("", 503)))
    assert ours.ends == {"unreachable": 5}
    assert not says_that_it_kept(ours)


def test_broken_pages_of_high_priority_do_not_keep_the_others_waiting():
    def scene(side):
        site = side.site(lambda path, now: path.startswith("/b"))
        broken_first = [scrapy.Request(url, priority=10) for url in site.urls(20, "/b")]
        side.crawl(broken_first + site.urls(100), settings={"CLOSESPIDER_TIMEOUT": 60})

    stock, ours = pair(scene)
    assert len(ours.got) == len(stock.got) == 100
