"""Expiry and backoff, on a clock that the test turns."""

import pytest

from scrapy_robots_rfc._rfc.answers import Answer, max_age_in, retry_after_in
from scrapy_robots_rfc._rfc.freshness import DAY, after_failure, after_success

DOWN = Answer("u", 503, problem="HTTP 503")
REFUSED = Answer("u", problem="refused", absent=True)


@pytest.mark.parametrize(
    ("header", "ttl", "until"),
    [
        ("", DAY, DAY),
        ("public, max-age=600", DAY, 600),
        ("Max-Age=0", DAY, 60),
        ("max-age=" + "9" * 400, DAY, DAY),
        ("s-maxage=100, no-cache", DAY, DAY),
        ("max-age=5", 10, 10),
    ],
)
def test_lifetime(header, ttl, until):
    assert after_success(Answer("u", 200, b"", max_age=max_age_in(header)), 0, ttl).until == until


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("7", 7), ("Thu, 01 Jan 1970 00:01:40 GMT", 60), ("soon", None), ("", None), ("²", None)],
)
def test_retry_after(value, seconds):
    assert retry_after_in(value, 40) == seconds


def attempt_times(answer, hold, count, entry=None):
    times = [0]
    for _ in range(count):
        entry = after_failure(entry, answer, times[-1], times[-1], hold)
        times.append(entry.until)
    return times


def test_attempts_back_off_end_with_the_hold_and_start_again_after_five_minutes():
    assert attempt_times(DOWN, 120, 11) == [0, 1, 3, 7, 15, 31, 61, 91, 120, 420, 421, 423]
    assert attempt_times(REFUSED, 120, 5) == [0, 1, 3, 7, 10, 310]
    assert attempt_times(DOWN, 0, 2) == [0, 300, 600]


def test_the_last_good_copy_outlasts_any_outage():
    good = after_success(Answer("u", 200, b""), -DAY, DAY)
    assert attempt_times(DOWN, 5, 7, good) == [0, 1, 3, 7, 15, 31, 61, 91]
    later = after_failure(good, DOWN, 40 * DAY, 40 * DAY, 120)
    assert later.robots is good.robots
    assert not later.is_holding(120)


def test_an_outage_that_nobody_watched_gets_a_new_hold():
    old = after_failure(None, DOWN, 0, 0, 120)
    assert after_failure(old, DOWN, 3600, 3600, 120).is_holding(120)


def test_retry_after_is_kept_for_a_day_at_most():
    answer = Answer("u", 503, problem="HTTP 503", retry_after=1e9)
    assert after_failure(None, answer, 0, 0, 120).until == DAY
