"""When a copy expires, and when a failed fetch is tried again."""

import pytest

from scrapy_robots_rfc import RobotsTxt
from scrapy_robots_rfc._core.answers import Answer
from scrapy_robots_rfc._core.copies import DAY, Cache, Copy, hold_for
from scrapy_robots_rfc._rfc.origins import origin_of

DOWN = Answer("u", 503, problem="HTTP 503")
REFUSED = Answer("u", problem="refused", absent=True, is_port_closed=True)
UNKNOWN = Answer("u", problem="no such name", absent=True)


def attempt_times(answer, hold, count, copy=None):
    times, copy = [0], copy or Copy()
    for _ in range(count):
        copy = copy.failed(answer, times[-1], times[-1], hold)
        times.append(copy.until)
    return times


def test_attempts_back_off_end_with_the_hold_and_start_again_after_five_minutes():
    assert attempt_times(DOWN, 120, 11) == [0, 1, 3, 7, 15, 31, 61, 91, 120, 420, 421, 423]
    assert attempt_times(DOWN, 10, 5) == [0, 1, 3, 7, 10, 310]
    assert attempt_times(DOWN, 0, 2) == [0, 300, 600]


@pytest.mark.parametrize(
    ("answer", "closed_ports", "hold"),
    [(DOWN, 999, 120), (REFUSED, 20, 120), (REFUSED, 21, 15), (UNKNOWN, 0, 10)],
)
def test_only_dead_names_and_lists_of_dead_hosts_get_a_short_hold(answer, closed_ports, hold):
    assert hold_for(answer, 120, closed_ports) == hold
    assert hold_for(answer, 3, closed_ports) == 3


def test_the_last_good_copy_outlasts_any_outage():
    good = Copy(0, RobotsTxt.parse(""))
    assert attempt_times(DOWN, 5, 7, good) == [0, 1, 3, 7, 15, 31, 61, 91]
    later = good.failed(DOWN, 40 * DAY, 40 * DAY, 120)
    assert later.file is good.file
    cache = Cache(1, lambda file: 0, lambda: 40 * DAY)
    cache.keep(origin := origin_of("http://a.test/"), "acmebot", later)
    assert cache.current(origin, "acmebot") is later


def test_an_outage_that_nobody_watched_gets_a_new_hold():
    old = Copy().failed(DOWN, 0, 0, 120)
    assert old.failed(DOWN, 3600, 3600, 120).is_held


def test_retry_after_is_kept_for_a_day_at_most():
    answer = Answer("u", 503, problem="HTTP 503", retry_after=1e9)
    assert Copy().failed(answer, 0, 0, 120).until == DAY
