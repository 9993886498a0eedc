import random

import pytest

from scrapy_robots_rfc import RobotsTxt
from scrapy_robots_rfc._optouts.hours import VisitingHours

MIDNIGHT = 20_000 * 86400
HOUR = 3600


def hours_in(lines, agent="AcmeBot"):
    return VisitingHours.of(RobotsTxt.parse("User-agent: *\n" + lines).policy(agent))


@pytest.mark.parametrize(
    ("value", "hour", "wait"),
    [
        ("0400-0845", 3.5, 0.5),
        ("0400-0845", 4, 0),
        ("0400-0845", 8.75, 19.25),
        ("2200-0600", 23, 0),
        ("2200-0600", 0, 0),
        ("2200-0600", 6, 16),
        ("4:00 - 8:45 utc", 3, 1),
        ("0400 0845", 3, 1),
        ("0000-0500 UTC+1", 22, 1),
        ("2000-2400 GMT-05:30", 0, 1.5),
        ("0000-2359", 23.999, 0),
        ("0600-0600", 5, 0),
    ],
)
def test_visit_time(value, hour, wait):
    hours = hours_in(f"Visit-time: {value}")
    assert hours.next_visit(MIDNIGHT + hour * HOUR) == (wait * HOUR, None)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "Visit-time: 0400",
        "Visit-time: 2430-0100",
        "Visit-time: 0460-0500",
        "Visit-time: 0400-0500 EST",
        "Visit-time: Monday 0400-0500",
        "Request-rate: 1/10",
        "Request-rate: 0/10 0400-0500",
        "Disallow:\nUser-agent: other\nVisit-time: 0400-0500",
        "Visit-time: 0000-2400\nUser-agent: other\nRequest-rate: 1/9 0400-0500",
    ],
)
def test_lines_that_ask_nothing_of_us(line):
    hours = hours_in(line)
    assert not hours
    assert hours.next_visit(MIDNIGHT) == (0, None)


def test_lines_before_any_group_are_ignored():
    robots = RobotsTxt.parse("Visit-time: 0400-0500\nRequest-rate: 1/9 0400-0500\nUser-agent: *")
    assert not VisitingHours.of(robots.policy("a"))


def test_the_delay_is_the_one_that_holds_after_the_wait():
    hours = hours_in("Visit-time: 2200-0600\nRequest-rate: 2/1m 2100-2300")
    assert hours
    assert hours.next_visit(MIDNIGHT + 12 * HOUR) == (10 * HOUR, 30)
    assert hours.next_visit(MIDNIGHT + 23 * HOUR) == (0, None)


def test_a_rate_with_a_window_is_no_crawl_delay():
    policy = RobotsTxt.parse("User-agent: *\nRequest-rate: 1/9 0400-0500").policy("a")
    assert policy.crawl_delay is None


@pytest.mark.parametrize("seed", range(30))
def test_against_walking_the_clock(seed):
    rng = random.Random(seed)
    visits = [rng.sample(range(24), 2) for _ in range(rng.randrange(3))]
    rates = [(rng.randint(1, 9), *rng.sample(range(24), 2)) for _ in range(rng.randrange(4))]
    hours = hours_in(
        "".join(f"Visit-time: {a:02}00-{b:02}00\n" for a, b in visits)
        + "".join(f"Request-rate: 1/{n} {a:02}00-{b:02}00\n" for n, a, b in rates)
    )

    def within(time, a, b):
        hour = time // HOUR % 24
        return a <= hour < b if a < b else not b <= hour < a

    for now in range(MIDNIGHT, MIDNIGHT + 24 * HOUR, HOUR // 2):
        then = now
        while visits and not any(within(then, *window) for window in visits):
            then += HOUR // 2
        delay = max((n for n, *window in rates if within(then, *window)), default=None)
        assert hours.next_visit(now) == (then - now, delay)
