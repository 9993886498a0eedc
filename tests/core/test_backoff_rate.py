"""How fast a host is asked after outages, a limiter's windows and random refusals."""

import pytest

from tests.core.backoff_host import Host


def outage(host, seconds):
    """The page that was refused works afterwards, so the host was really down."""
    host.go_down(seconds)
    host.answer("down")


def with_windows(quota, seconds, windows=2):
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
    outage(host, 10)
    assert host.rate > 2
    assert pages_until_full_speed(host) < 100


def test_an_outage_that_comes_back_after_three_pages_does_not_leave_the_host_at_their_rate():
    host = with_windows(3, 60)
    assert 1 < host.rate < 3
    assert pages_until_full_speed(host) < 100


def test_an_outage_after_far_fewer_pages_than_the_last_shows_no_rate():
    host = with_windows(100, 10)
    host.serve(12)
    outage(host, 60)
    assert host.rate > 0.8
    assert pages_until_full_speed(host) < 100


def test_an_outage_does_not_raise_a_low_limit_that_was_found_before_it():
    host = with_windows(10, 70)
    before = host.rate
    outage(host, 130)
    assert host.rate <= before < 1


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


# A limiter's windows


@pytest.mark.parametrize(("quota", "seconds"), [(10, 70), (40, 10)])
def test_outages_that_come_again_give_the_rate_of_the_pages_between_them(quota, seconds):
    host = with_windows(quota, seconds, windows=1)
    began = host.now
    host.serve(quota)
    outage(host, seconds)
    assert host.rate == pytest.approx(quota / (host.now - began), rel=0.15)
    assert pages_until_full_speed(host) > quota


def test_a_window_of_more_than_ten_minutes_gives_a_rate_if_the_host_is_still_slowed():
    host = with_windows(10, 70)
    host.serve(60)
    outage(host, 70)
    assert host.rate < 0.2


def test_a_limiter_with_windows_is_not_asked_again_until_half_of_one_has_passed():
    host = with_windows(40, 20, windows=1)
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
    host.go_down(60, pages=["broken"])
    host.answer()
    assert host.is_slowed


def test_windows_that_were_forgotten_do_not_lengthen_the_pauses_of_the_next_outage():
    host = with_windows(20, 10)
    host.go_down(121, pages=["broken"])
    host.answer("broken")
    assert max(host.refuse("a").pause for _ in range(5)) < 3


# Random refusals and broken pages


def test_the_retries_of_broken_pages_do_not_slow_a_host_that_is_known_to_be_noisy():
    host = with_noise()
    for page in range(60):
        host.refuse(page, retry_after=0.01, status=429)
        if page % 3 == 2:
            host.answer()
            assert not host.is_slowed


@pytest.mark.parametrize(("struck", "is_slowed"), [(2, True), (6, False)])
def test_on_a_noisy_host_an_outage_of_mostly_broken_pages_slows_nothing(struck, is_slowed):
    host = with_noise()
    pages = [*range(struck), *"abcdefgh"[struck:]]
    host.go_down(60, pages=pages, retry_after=1, status=429)
    host.answer()
    assert host.is_slowed == is_slowed
    host.serve(3)
    assert host.is_slowed == is_slowed
