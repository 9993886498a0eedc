"""A limit is kept only while it helps, and a real one is met near its rate."""

import random
from collections import Counter
from functools import partial
from itertools import count

import pytest

from scrapy_robots_rfc._backoff.throttle import Throttle
from tests.harness.pairs import CONCURRENT_REQUESTS, TEMPLATE, in_batches, one_site, pair, play
from tests.harness.troubles import broken, either, fixed_window, flaky, luck, outage, token_bucket
from tests.harness.web import Reply


def times_sent(requests, refuses):
    """Send requests one at a time, up to 100 a second. Each failure is proven, as a 429 is."""
    throttle = Throttle()
    now = 0.0
    times = []
    for number in range(requests):
        sent = now
        times.append(sent)
        now += 0.01
        throttle.begin_response(now, sent, paused_until=0.0)
        if refuses(number, sent):
            throttle.failed(now, sent, is_late_retry=False, is_proven=True)
        else:
            throttle.succeeded(now, sent)
        now = max(now, sent + throttle.gap)
    return times


@pytest.mark.parametrize("errors", [0.03, 0.1, 0.2])
def test_failures_that_come_at_any_rate_do_not_keep_a_host_slow(errors):
    def rate_afterwards(seed):
        rng = random.Random(seed)
        times = times_sent(2000, lambda n, now: rng.random() < (0.8 if 200 < n < 600 else errors))
        return 999 / (times[-1] - times[1000])

    assert min(map(rate_afterwards, range(20))) >= 0.6 * 100


@pytest.mark.virtual
@pytest.mark.parametrize("seed", [3, 4, 5, 6])
def test_a_broken_section_with_random_errors_is_not_taken_for_a_limiter(seed):
    def section(page, now):
        return 50 < int(page[1:]) < 150 and luck(seed, page) < 0.8

    stock, ours = pair(one_site(lambda: either(flaky(0.2, seed), section), 250), seed)
    assert set(ours.got) >= set(stock.got)
    assert ours.seconds <= 5 * stock.seconds


@pytest.mark.virtual
@pytest.mark.parametrize("seed", [1, 2])
def test_a_host_that_limits_us_from_the_start_is_slowed_after_one_round_of_requests(seed):
    ours = play(one_site(partial(token_bucket, 5, 1), 60), seed=seed)
    assert len(ours.got) == 60
    assert len(ours.refused) < 2 * CONCURRENT_REQUESTS


@pytest.mark.virtual
def test_a_quota_is_met_near_its_rate_after_an_outage():
    ours = play(one_site(lambda: either(outage(1, 100), fixed_window(50, 10)), 500), seed=1)
    assert len(ours.got) == 500
    assert 500 / (ours.seconds - 100) >= 0.75 * 5


@pytest.mark.virtual
def test_a_quota_with_a_long_window_is_met_near_its_rate():
    ours = play(one_site(partial(fixed_window, 100, 60), 600, refusal=Reply("", 429)), seed=1)
    assert len(ours.got) == 600
    assert 600 / ours.seconds >= 0.95 * 100 / 60


@pytest.mark.virtual
@pytest.mark.parametrize("seed", [1, 2, 4])
def test_broken_pages_behind_a_limiter_cost_no_good_page_and_few_tries(seed):
    is_broken = broken(0.3, seed)
    ours = play(one_site(lambda: either(token_bucket(5, 5), is_broken), 250), seed=seed)
    bad = sum(is_broken(f"/{page}", 0) for page in range(250))
    assert len(ours.got) == 250 - bad
    assert ours.seconds <= 2 * (250 + 2 * bad) / 5


@pytest.mark.virtual
def test_a_limiter_costs_no_page_of_a_slow_feed_whose_retries_come_at_once():
    ours = play(in_batches(partial(token_bucket, 0.5, 5), 30, 1, 1, then=0), seed=45)
    assert len(ours.got) == 30


@pytest.mark.virtual
def test_canaries_that_fail_by_chance_cost_only_short_pauses():
    """One in five good pages fails at first, and later the canary fails four times in a row."""
    tries = Counter()
    canaries = count()

    def refuses(page, now):
        tries[page] += 1
        number = int(page[1:])
        if number >= 100:
            return True
        failures = int(number % 4 == 0)
        is_canary = tries[page] > failures + 1
        return tries[page] <= failures or (is_canary and tries["/100"] > 2 and next(canaries) < 4)

    ours = play(one_site(lambda: refuses, 110), seed=1)
    assert next(canaries) > 4
    assert len(ours.got) == 100
    assert ours.seconds <= 6


@pytest.mark.virtual
def test_a_trial_that_does_not_help_leaves_the_pages_all_their_tries():
    """The second trial comes late, and then one page fails seven times."""
    ours = play(one_site(partial(flaky, 0.3, 1), 1000), seed=1)
    assert len(ours.got) == 1000


def in_sections(new_refuses, paths, settings=None, **options):
    def scene(side):
        site = side.site(new_refuses(), **options)
        side.crawl([site.url(path) for path in paths], settings=settings)

    return scene


@pytest.mark.virtual
def test_a_run_of_429s_before_one_success_is_no_measure_of_a_limit():
    paths = [*(f"/bad/{n}" for n in range(30)), *(f"/good/{n}" for n in range(60))]

    def refuses(path, now):
        return path.startswith("/bad/")

    stock, ours = pair(in_sections(lambda: refuses, paths, TEMPLATE, refusal=Reply("", 429)))
    assert set(ours.got) == set(stock.got)
    assert ours.seconds <= 4 * stock.seconds


@pytest.mark.virtual
def test_a_section_that_only_fails_gets_no_extra_tries_on_a_flaky_host():
    paths = [f"/{section}/{n}" for section in ("good", "bad") for n in range(60)]

    def new_refuses():
        return either(flaky(0.3, 2), lambda path, now: path.startswith("/bad/"))

    ours = play(in_sections(new_refuses, paths), seed=2)
    assert len(ours.got) == 60
    assert sum(hit.path.startswith("/bad/") for hit in ours.page_hits) <= 4 * 60


@pytest.mark.virtual
@pytest.mark.parametrize("settings", [{}, TEMPLATE], ids=["default", "template"])
def test_a_limiter_that_rejects_one_section_by_turns_costs_it_no_page(settings):
    paths = [f"/{section}/{n}" for n in range(110) for section in "ab"]
    ours = play(in_sections(partial(token_bucket, 0.5, 1), paths, settings), seed=2)
    assert len(ours.got) == 220


@pytest.mark.virtual
@pytest.mark.slow_after(2)
@pytest.mark.parametrize("seed", [5, 1, 2, 3, 4, 6])
def test_sections_that_only_fail_do_not_slow_a_flaky_host_ever_more(seed):
    paths = [f"/{section}/{n}" for section in ("good", "bad", "worse") for n in range(40)]

    def new_refuses():
        return either(flaky(0.2, seed), lambda path, now: not path.startswith("/good/"))

    stock, ours = pair(in_sections(new_refuses, paths, TEMPLATE), seed)
    assert len(ours.got) == 40
    assert ours.seconds <= 2 * stock.seconds


@pytest.mark.virtual
def test_a_section_that_only_fails_does_not_hide_a_limiter():
    paths = [f"/{section}/{n}" for n in range(60) for section in ("bad", "a", "b")]

    def new_refuses():
        return either(token_bucket(2, 5), lambda path, now: path.startswith("/bad/"))

    ours = play(in_sections(new_refuses, paths))
    assert len(ours.got) == 120
    assert len(ours.page_hits) <= 1.5 * 2 * ours.seconds


@pytest.mark.virtual
@pytest.mark.parametrize(("rate", "settings"), [(2, {}), (0.5, TEMPLATE)])
def test_a_limiter_beside_one_dead_section_of_two_rejects_few_requests(rate, settings):
    paths = [f"/{section}/{n}" for n in range(100) for section in ("good", "bad")]

    def new_refuses():
        return either(token_bucket(rate, 1), lambda path, now: path.startswith("/bad/"))

    ours = play(in_sections(new_refuses, paths, settings))
    assert len(ours.got) == 100
    assert len(ours.page_hits) <= 1.2 * rate * ours.seconds


@pytest.mark.virtual
@pytest.mark.parametrize("rate", [1, 2])
def test_a_limit_outlasts_the_wait_for_a_section_that_has_died(rate):
    paths = [f"/{section}/{n}" for n in range(100) for section in ("a", "bad", "c")]

    def scene(side):
        is_over_limit = token_bucket(rate, 10)

        def answer(hit):
            if is_over_limit(hit.path, hit.time):
                return Reply("", 429)
            has_died = hit.path.startswith("/bad/") and hit.time > side.began + 5
            return Reply("", 500) if has_died else None

        site = side.serve(answer)
        side.crawl([site.url(path) for path in paths])

    assert sum("/bad/" not in page for page in play(scene, seed=1).got) == 200


def test_a_run_of_broken_pages_in_a_trial_does_not_hide_a_limiter_from_then_on():
    def share_refused(run_begins):
        is_over_limit = token_bucket(2, 5)
        refused = []

        def refuses(number, now):
            refused.append(is_over_limit("/", now))
            return refused[-1] or run_begins <= number < run_begins + 46

        times_sent(1000, refuses)
        return sum(refused[-500:]) / 500

    assert max(map(share_refused, range(0, 200, 4))) <= 0.2
