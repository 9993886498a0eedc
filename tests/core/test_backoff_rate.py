"""How fast a host is asked after outages, a limiter's windows and random refusals."""

from math import inf

import pytest

from tests.core.backoff_host import Host
from tests.core.backoff_model import token_bucket


def outage(host, seconds):
    """The page that was refused works afterwards, so the host was really down."""
    host.go_down(seconds)
    host.answer("down")


def with_windows(quota, seconds, windows=3):
    """Return a host that has gone down after each `quota` answers."""
    host = Host(answers=0)
    host.now = 1000
    for _ in range(windows):
        host.serve(quota)
        outage(host, seconds)
    return host


def with_noise(every=4):
    """Return a host that is known to refuse one request in `every` at any rate."""
    host = Host()
    for page in range(100):
        host.serve(every - 2)
        host.strike(page)
    host.serve(200)
    assert not host.is_slowed
    return host


def pages_until_full_speed(host):
    pages = 0
    while host.is_slowed and pages < 2000:
        host.answer()
        pages += 1
    return pages


# Outages


@pytest.mark.parametrize("seconds", [10, 130], ids=["within_the_hold", "past_it"])
def test_after_an_outage_the_host_is_asked_with_care_for_a_few_dozen_pages(seconds):
    host = Host()
    outage(host, seconds)
    assert 2 < host.rate < 10
    assert 30 < pages_until_full_speed(host) < 100


def test_two_outages_that_are_far_apart_show_no_rate():
    host = with_windows(20, 10)
    for _ in range(900):
        host.answer(took=1)
    outage(host, 60)
    assert host.rate > 2
    assert pages_until_full_speed(host) < 100
    assert max(host.refuse("a").pause for _ in range(4)) < 3


def test_an_outage_that_comes_back_after_three_pages_does_not_leave_the_host_at_their_rate():
    host = with_windows(3, 60)
    assert 1 < host.rate < 3
    assert pages_until_full_speed(host) < 100


def test_an_outage_after_far_fewer_pages_than_the_last_shows_no_rate():
    host = with_windows(1000, 10)
    host.serve(120)
    outage(host, 100)
    assert 1.2 < host.rate < 3
    assert pages_until_full_speed(host) < 100


def test_an_outage_does_not_raise_a_low_limit_that_was_found_before_it():
    host = with_windows(10, 70)
    before = host.rate
    outage(host, 130)
    assert host.rate <= before < 1


def test_a_first_outage_does_not_raise_a_limiters_rate():
    host = Host()
    host.crawl(token_bucket(3, 5), pages=300, took=0.1)
    outage(host, 30)
    assert host.rate < 3.8


def test_the_refusals_that_got_a_host_given_up_do_not_slow_it_after_its_rest():
    host = Host()
    host.waits_for("first")
    rest = [host.refuse(page) for page in range(99)][-1].dropping
    host.now += rest
    host.strike("a")
    assert not host.is_slowed


def test_slow_pages_that_left_before_an_outage_give_no_rate():
    host = Host()
    host.now = 10
    for page in range(12):
        host.refuse(page, sent=10)
    host.answer(sent=5)
    assert host.rate == inf


def test_a_page_that_stays_refused_with_retry_after_is_no_outage():
    host = Host()
    host.strike("broken")
    host.go_down(30, pages=["broken"], status=429, retry_after=1)
    host.answer()
    assert not host.is_slowed


def test_two_refusals_with_retry_after_are_no_outage():
    host = Host()
    host.refuse("a", retry_after=1)
    host.refuse("b", retry_after=1)
    host.answer()
    assert not host.is_slowed


def test_the_retries_of_a_few_broken_pages_do_not_slow_the_host():
    host = Host()
    host.now = 1
    for page in "abc" * 4:
        host.refuse(page, sent=1)
    host.now += 1
    host.answer()
    assert not host.is_slowed


# A limiter


@pytest.mark.parametrize(
    ("pages", "refusals", "is_lowered"), [(10, 1, False), (10, 2, True), (120, 1, True)]
)
def test_one_refusal_lowers_the_rate_only_once_it_is_over_the_limit(pages, refusals, is_lowered):
    host = with_windows(40, 10)
    host.serve(pages)
    before = host.rate
    for page in range(refusals):
        host.strike(page)
    assert (host.rate < before) == is_lowered


def test_late_answers_from_a_faster_time_do_not_turn_refusals_into_a_higher_rate():
    host = with_windows(40, 10)
    before = host.rate
    for _ in range(100):
        host.answer(sent=0)
    host.strike("a")
    host.strike("b")
    assert host.rate < before


def test_a_host_is_asked_about_once_a_minute_however_little_it_serves():
    host, limiter, rates = Host(hold=1000), token_bucket(1 / 200, 1), []
    for _ in range(60):
        host.crawl(limiter, pages=1)
        rates.append(host.rate)
    assert 50 < 1 / min(rates) < 70


def test_pauses_of_the_crawl_itself_do_not_lower_a_limiters_rate():
    host = with_windows(20, 10, windows=2)
    for _ in range(20):
        host.now += 20
        host.answer()
    outage(host, 10)
    assert host.rate > 2 * 20 / 400


def test_the_retries_of_a_limiters_refusals_bring_the_speed_back_like_other_pages():
    host = Host()
    for page in range(80):
        host.strike(page)
        host.serve(30)
    outage(host, 10)
    for page in range(80):
        host.answer(page)
    assert not host.is_slowed


# A limiter's windows


@pytest.mark.parametrize(
    ("quota", "seconds", "earlier"),
    [(10, 70, [70, 70]), (10, 70, [70, 70, 70]), (40, 10, [10, 130, 10])],
)
def test_outages_that_come_again_give_the_rate_of_the_pages_between_them(quota, seconds, earlier):
    host = Host(answers=0)
    for length in earlier:
        host.serve(quota)
        outage(host, length)
    began = host.now
    host.serve(quota)
    outage(host, seconds)
    assert host.rate == pytest.approx(quota / (host.now - began), rel=0.3)
    assert pages_until_full_speed(host) > quota


@pytest.mark.parametrize("earlier", [[70], [70, 5]], ids=["one_window", "two_that_differ"])
def test_outages_that_may_have_come_by_chance_give_no_rate(earlier):
    host = Host(answers=0)
    for length in [*earlier, 70]:
        host.serve(10)
        outage(host, length)
    assert host.rate > 2


def test_a_host_is_asked_about_once_a_minute_however_long_its_windows_are():
    host = Host(answers=0, hold=3000)
    for _ in range(3):
        host.serve(10)
        outage(host, 2000)
    assert 50 < 1 / host.rate < 70


def test_a_window_of_more_than_ten_minutes_gives_a_rate_if_the_host_is_still_slowed():
    host = with_windows(10, 70)
    began = host.now
    while host.now < began + 600:
        host.answer()
    outage(host, 70)
    assert pages_until_full_speed(host) > 65  # a single outage is left behind sooner


def test_a_limiter_with_windows_is_not_asked_again_until_half_of_one_has_passed():
    host = with_windows(40, 20, windows=2)
    host.serve(40)
    began = host.now
    host.go_down(20)
    window = host.now - began
    host.answer("down")
    host.serve(40)
    host.refuse("down")
    began = host.now
    pause = [host.refuse("down").pause for _ in range(2)][-1]
    assert host.now + pause - began == pytest.approx(window / 2, abs=0.1)


def test_behind_a_limiter_with_windows_the_first_pause_is_still_short():
    host = with_windows(20, 20)
    assert 0 < [host.refuse("a").pause for _ in range(3)][-1] < 1


def test_a_limiter_with_windows_that_sends_retry_after_is_taken_at_its_word():
    host = with_windows(20, 60)
    assert max(host.refuse("a", retry_after=1).pause for _ in range(4)) < 10


@pytest.mark.parametrize(("seconds", "is_slowed"), [(12, False), (70, True)])
def test_windows_are_forgotten_when_an_outage_lasts_far_longer_than_they_did(seconds, is_slowed):
    host = with_windows(20, seconds)
    host.go_down(121, pages=["broken"])
    host.answer()
    assert host.is_slowed == is_slowed


def test_windows_are_not_forgotten_for_a_wait_in_vain_for_struck_pages():
    host = with_windows(20, 10)
    host.strike("broken")
    host.go_down(100, pages=["broken"])
    host.answer()
    assert host.is_slowed


def test_after_windows_are_forgotten_the_next_outage_is_like_a_first_one():
    host = with_windows(20, 10)
    outage(host, 121)
    host.serve(20)
    assert max(host.refuse("down").pause for _ in range(5)) < 3
    host.answer("down")
    assert pages_until_full_speed(host) < 100


# Random refusals and broken pages


def test_the_retries_of_broken_pages_do_not_slow_a_host_that_is_known_to_be_noisy():
    host = with_noise()
    for page in range(60):
        host.refuse(page, retry_after=0.01, status=429)
        if page % 3 == 2:
            host.answer()
            assert not host.is_slowed


@pytest.mark.parametrize(("struck", "is_slowed"), [(10, True), (22, False)])
def test_on_a_noisy_host_an_outage_of_mostly_broken_pages_slows_nothing(struck, is_slowed):
    host = with_noise()
    for page in [*range(struck), *range(1000 + struck, 1040)]:
        host.refuse(page, retry_after=1, status=429, sent=host.last_sent + 0.001)
    host.go_down(10, pages=[0], retry_after=1, status=429)
    host.answer()
    assert host.is_slowed == is_slowed
    host.serve(3)
    assert host.is_slowed == is_slowed


def test_a_host_that_refuses_one_request_in_thirty_is_never_slowed():
    host = Host()
    for page in range(100):
        host.serve(28)
        host.strike(page)
        assert not host.is_slowed


def test_random_refusals_cost_a_crawl_that_is_slow_anyway_only_one_trial():
    host, ends = Host(), []
    for page in range(200):
        host.refuse(page, took=1)
        host.answer(took=1)
        ends.append(host.now)
    assert ends[39] < 100
    assert ends[-1] - ends[39] < 321


def test_a_noisy_host_is_not_slowed_when_its_share_of_refusals_rises_a_little():
    host = with_noise(every=4)
    for page in range(1000, 1400):
        host.answer()
        host.strike(page)
        assert not host.is_slowed


def test_a_noisy_host_is_slowed_when_its_share_of_refusals_doubles():
    host, slowed = with_noise(every=4), False
    for page in range(1000, 1040):
        host.strike(page)
        slowed |= host.is_slowed
    assert slowed


def test_a_host_that_refuses_every_other_request_at_any_rate_is_soon_back_at_full_speed():
    host, slowed = Host(), 0
    for page in range(40):
        host.strike(page)
        slowed += 2 * host.is_slowed
    assert 0 < slowed < 28


def test_a_retry_that_works_does_not_end_the_slowing_of_a_noisy_host():
    host = Host()
    for page in range(12):
        host.strike(page)
    before = host.rate
    host.answer(0)
    assert host.rate == before < inf


def test_on_a_noisy_host_a_limit_leaves_room_for_the_random_refusals():
    host = with_noise()
    outage(host, 10)
    began = host.now
    host.serve(200)
    outage(host, 60)
    assert host.rate > 1.15 * 200 / (host.now - began)


@pytest.mark.parametrize("are_struck", [False, True])
def test_on_a_noisy_host_only_pages_without_a_strike_bring_the_speed_back(are_struck):
    host = with_noise()
    for page in range(1000, 1080):
        host.refuse(page, sent=host.last_sent + 0.001)
    outage(host, 10)
    before = host.rate
    for page in range(80):
        host.answer(page if are_struck else 1000 + page)
    assert host.rate == (before if are_struck else inf)


def test_on_a_noisy_host_the_time_that_retries_take_does_not_lower_the_limit():
    host = with_noise()
    outage(host, 10)
    host.serve(50)
    outage(host, 10)
    for page in range(50):
        host.answer(page, took=4)
    host.serve(50)
    outage(host, 10)
    assert host.rate > 1
