"""The back-off logic alone, on sites that the paired crawls have no time for."""

from functools import partial
from statistics import median

import pytest

from scrapy_robots_rfc._core.backoff import Backoff, Refusal
from scrapy_robots_rfc._core.options import Options
from tests.core.backoff_model import (
    broken,
    broken_section,
    crawl,
    either,
    fixed_window,
    flaky,
    flapping,
    outage,
    token_bucket,
)

SEEDS = range(6)


@pytest.mark.parametrize("trouble", [flaky, broken])
@pytest.mark.parametrize("share", [0.05, 0.15, 0.3])
def test_slowing_down_is_undone_under_noise(trouble, share):
    ratios = []
    for seed in SEEDS:
        stock, ours = (crawl(trouble(share, seed), 1000, seed, stock) for stock in (True, False))
        assert ours.pages >= stock.pages
        ratios.append(ours.seconds / stock.seconds)
    assert median(ratios) <= 1.5
    assert max(ratios) <= 4


@pytest.mark.parametrize(
    ("limiter", "rate"),
    [
        pytest.param(partial(token_bucket, 1, 1), 1, id="no burst"),
        pytest.param(partial(token_bucket, 5, 100), 5, id="a large burst"),
        pytest.param(partial(token_bucket, 20, 20), 20, id="fast"),
        pytest.param(partial(token_bucket, 0.2, 2), 0.2, id="slow"),
        pytest.param(partial(fixed_window, 10, 1), 10, id="a short window"),
        pytest.param(partial(fixed_window, 100, 60), 100 / 60, id="a long window"),
    ],
)
def test_a_limiter_is_met_near_its_rate(limiter, rate):
    runs = [crawl(limiter(), 1000, seed) for seed in SEEDS]
    assert {run.pages for run in runs} == {1000}
    assert median(1000 / run.seconds for run in runs) >= 0.85 * rate
    assert median(len(run.refused) / run.sent for run in runs) <= 0.08


@pytest.mark.parametrize("trouble", [flaky, broken])
@pytest.mark.parametrize("share", [0.05, 0.3])
def test_noise_does_not_hide_a_limiter(trouble, share):
    reached = []
    for seed in SEEDS:
        unlimited = crawl(trouble(share, seed), 1000, seed, stock=True)
        ours = crawl(either(token_bucket(5, 5), trouble(share, seed)), 1000, seed)
        assert ours.pages >= 0.99 * unlimited.pages
        reached.append(unlimited.sent / ours.seconds / 5)
    assert median(reached) >= 0.7


def test_a_limit_that_is_lowered_is_found_again():
    def site():
        loose, tight = token_bucket(20, 20), token_bucket(4, 4)
        return lambda page, now: (loose if page < 500 else tight)(page, now)

    runs = [crawl(site(), 1000, seed) for seed in SEEDS]
    assert {run.pages for run in runs} == {1000}
    assert median(run.seconds for run in runs) <= 1.25 * (500 / 20 + 500 / 4)
    assert median(len(run.refused) / run.sent for run in runs) <= 0.1


def test_a_limit_that_falls_to_a_tenth_draws_few_refusals():
    def site():
        loose, tight = token_bucket(20, 20), token_bucket(2, 2)
        return lambda page, now: (loose if page < 250 else tight)(page, now)

    assert median(len(crawl(site(), 500, seed).refused) for seed in SEEDS) <= 130


def test_a_host_that_refuses_most_requests_at_random_costs_little_more_time_than_in_stock():
    ratios = []
    for seed in SEEDS:
        stock, ours = (crawl(flaky(0.6, seed), 500, seed, s) for s in (True, False))
        ratios.append(ours.seconds / stock.seconds)
    assert median(ratios) <= 1.75


def test_a_limiter_that_gives_way_to_random_refusals_loses_no_page_and_is_left_behind():
    def site(seed):
        limiter, noise = token_bucket(2, 2), flaky(0.2, seed)
        return lambda page, now: (limiter if page < 150 else noise)(page, now)

    runs = [crawl(site(seed), 500, seed) for seed in SEEDS]
    assert median(run.pages for run in runs) >= 495
    assert median(run.seconds for run in runs) <= 450


def test_heavy_noise_does_not_let_a_limiter_be_flooded():
    runs = [crawl(either(token_bucket(5, 5), flaky(0.3, seed)), 500, seed) for seed in SEEDS]
    assert median(len(run.refused) / run.sent for run in runs) <= 0.44


@pytest.mark.parametrize("work", [0.15, 2])
def test_refusals_that_overtake_slow_pages_are_still_noise(work):
    """A gateway answers at once for a dead backend, while the others take their time."""
    ratios = []
    for seed in range(20):
        stock, ours = (
            crawl(flaky(0.25, seed), 300, seed, s, trip=0.04, work=work) for s in (True, False)
        )
        assert ours.pages >= stock.pages
        ratios.append(ours.seconds / stock.seconds)
    assert median(ratios) <= 1.4
    assert max(ratios) <= 2.5


def test_a_limiter_in_front_of_slow_pages_is_met_near_its_rate():
    runs = [crawl(token_bucket(2, 5), 400, seed, trip=0.04, work=2) for seed in SEEDS]
    assert {run.pages for run in runs} == {400}
    assert median(400 / run.seconds for run in runs) >= 0.85 * 2
    assert median(len(run.refused) / run.sent for run in runs) <= 0.08


def test_a_gateway_that_times_out_on_some_pages_is_no_limiter():
    for seed in SEEDS:
        stock, ours = (crawl(broken(0.15, seed), 500, seed, s, hang=30) for s in (True, False))
        assert ours.seconds <= 1.2 * stock.seconds


@pytest.mark.parametrize("seed", [27, 37, 55])
def test_late_good_answers_do_not_end_an_outages_first_pause(seed):
    ours = crawl(outage(seed / 10, 60), 1000, seed)
    assert ours.pages == 1000
    assert sum(sent > ours.refused[0][1] for sent, _ in ours.refused) <= 20


@pytest.mark.parametrize("good", [1, 3])
def test_an_outage_that_begins_within_the_last_requests_loses_none(good):
    is_down = outage(0, 60)
    assert crawl(lambda page, now: page >= good and is_down(page, now), 5).pages == 5


@pytest.mark.parametrize(
    ("pages", "every", "run", "options", "holds"),
    [
        (1000, 200, 20, {}, 1.5),
        (200, 50, 8, {"concurrency": 1, "delay": 1}, 2.1),
        (3000, 25, 5, {"concurrency": 1, "trip": 0.02}, 5),
        (3000, 40, 8, {"concurrency": 8}, 2),
    ],
)
def test_runs_of_broken_pages_are_no_limiters_windows(pages, every, run, options, holds):
    def refuses(page, now):
        return page % every >= every - run

    extra = []
    for seed in SEEDS:
        stock, ours = (crawl(refuses, pages, seed, s, **options) for s in (True, False))
        assert ours.pages == stock.pages
        extra.append(ours.seconds - stock.seconds)
    assert median(extra) <= holds * Options().hold
    assert max(extra) <= 5 * Options().hold


def test_two_short_outages_are_no_limiters_windows():
    for seed in SEEDS:
        ours = crawl(either(outage(2, 3), outage(8, 3)), 2000, seed)
        assert ours.pages == 2000
        assert ours.seconds <= 2.5 * crawl(broken(0, seed), 2000, seed, stock=True).seconds


@pytest.mark.parametrize("share", [0.03, 0.1])
def test_two_outages_on_a_flaky_host_do_not_leave_it_slow(share):
    def site(seed):
        return either(either(outage(3, 5), outage(15, 60)), flaky(share, seed))

    runs = [crawl(site(seed), 2000, seed, concurrency=8) for seed in range(20)]
    assert median(run.seconds for run in runs) <= 200
    assert max(run.seconds for run in runs) <= 700


def test_a_mostly_broken_section_does_not_slow_its_host_for_hours():
    runs = [crawl(broken_section(seed), 1000, seed) for seed in range(20)]
    assert max(run.seconds for run in runs) <= 1800


def test_a_host_is_not_given_up_when_the_retries_of_its_broken_pages_come_together():
    for seed in range(20):
        stock, ours = (
            crawl(either(broken_section(seed), flaky(0.05, seed)), 1000, seed, s, concurrency=1)
            for s in (True, False)
        )
        assert (ours.dropped, ours.pages >= stock.pages) == (0, True)


def test_a_host_that_goes_down_again_and_again_loses_no_page_and_is_not_slowed_for_hours():
    runs = [
        crawl(flapping(100, 60, seed), 1000, seed, concurrency=1, delay=1) for seed in range(20)
    ]
    assert {run.pages for run in runs} == {1000}
    assert max(run.seconds for run in runs) <= 2 * 1000 * (100 + 60) / 100


def test_a_limiter_is_found_by_a_crawl_that_is_slow_anyway():
    ours = crawl(token_bucket(0.5, 5), 1000, concurrency=1, delay=1)
    assert ours.pages == 1000
    assert len(ours.refused) / ours.sent <= 0.1


@pytest.mark.parametrize("seed", [12, 20, 21, 23, 28, 41])
def test_a_limiters_windows_lose_no_page_though_an_outage_has_used_up_the_hold(seed):
    assert crawl(either(outage(60 + seed, 100), fixed_window(50, 10)), 1000, seed).pages == 1000


def test_a_limiter_that_gets_stricter_again_and_again_is_not_flooded():
    def site():
        limiters = [token_bucket(rate, 5) for rate in (8, 4, 2, 1, 0.5)]
        return lambda page, now: limiters[min(page // 300, 4)](page, now)

    runs = [crawl(site(), 1800, seed) for seed in SEEDS]
    assert {run.pages for run in runs} == {1800}
    assert max(len(run.refused) / run.sent for run in runs) <= 0.12


def test_a_very_low_limit_that_is_lifted_is_left_behind():
    limiter, is_early = token_bucket(0.05, 1), outage(0, 600)
    assert crawl(lambda page, now: is_early(page, now) and limiter(page, now), 300).seconds <= 2500


@pytest.mark.parametrize("seconds", [100, 140], ids=["within_the_hold", "past_it"])
@pytest.mark.parametrize("begins", [0.5, 3])
def test_one_outage_is_not_taken_for_a_hosts_rate(begins, seconds):
    """The virtual time allows for 600 pages at half of the limiter's rate, and for one hold."""
    for trouble in token_bucket(5, 5), flaky(0.1, 1):
        ours = crawl(either(outage(begins, seconds), trouble), 600)
        assert ours.seconds < seconds + 600 / 2.5 + 120


def test_many_runs_of_broken_pages_do_not_leave_their_host_slow():
    ours = crawl(lambda page, now: page >= 100 and page % 100 < 30, 1000)
    assert (ours.pages, ours.seconds < 4 * 120) == (730, True)


def test_no_page_is_lost_to_a_limiter_after_an_outage_that_just_outlasts_the_hold():
    assert crawl(either(outage(0.5, 125), token_bucket(1, 1)), 400).pages == 400


def test_the_time_in_which_a_crawl_is_idle_does_not_lower_the_limit():
    backoff, limiter, now, pages = Backoff(), token_bucket(5, 1), 0, 0
    while pages < 600:
        now = max(now + 0.02, backoff.not_before(now))
        if limiter(pages, now):
            backoff.refused(now + 0.01, Refusal(pages, 429, now), Options())
        else:
            backoff.answered(now + 0.01, pages, now)
            pages += 1
            now += 1000 * (pages == 300)
    assert now - 1000 <= 2 * 600 / 5
