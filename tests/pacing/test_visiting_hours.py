"""The timing of visiting hours. Times are seconds from midnight, UTC, on the crawl's first day."""

from itertools import pairwise

import pytest

from tests.harness.crawling import STOCK_QUEUE
from tests.harness.days.checks import Checks
from tests.harness.days.fleet import BUSY, Order
from tests.harness.days.sites import Page, Site, Text, Timeline
from tests.harness.web import rules

pytestmark = pytest.mark.virtual

HOUR, DAY = 3600, 86400
MIDNIGHT = 20_000 * DAY
IMPATIENT = {"ROBOTSTXT_RFC_MAX_CRAWL_DELAY": 300}
CLAMP = {"ROBOTSTXT_RFC_CLAMP_CRAWL_DELAY": True}


def saying(*lines):
    return Text(body=rules(*lines))


def gaps(times):
    return [b - a for a, b in pairwise(times)]


@pytest.fixture
def visit(new_fleet):
    return lambda *arguments, **options: Visits(new_fleet, *arguments, **options)


class Visits:
    """A crawl of `site`, which has hours, and of `other`, whose page /slow takes 10 s."""

    def __init__(self, new_fleet, robots, begins, settings=None, workers=1):
        self.site, self._begins = Site("http://a.test", robots), begins
        self.other = Site("http://b.test", pages=lambda hit: Page(10 * hit.url.endswith("/slow")))
        self.fleet = new_fleet([self.site, self.other])
        self.fleet.clock.set_utc(MIDNIGHT + begins)
        patient = {"ROBOTSTXT_RFC_OBEY_VISIT_TIME": True, "ROBOTSTXT_RFC_MAX_CRAWL_DELAY": DAY}
        for _ in range(workers):
            self.worker = self.fleet.worker(patient | (settings or {}), store=workers > 1)

    def run(self, pages=0):
        for worker in self.fleet.workers:
            worker.ask(self.site.urls(pages))
        checks = Checks(self.fleet.run())
        checks.no_error_is_logged()
        checks.every_request_ends_once()
        checks.nothing_is_left_held()
        self.ends = self.fleet.ends
        self.sent = [self._begins + time for time in self.fleet.sent(self.site)]
        return self


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE], ids=["our queue", "stock queue"])
def test_requests_wait_for_the_hours_and_other_hosts_do_not(visit, queue):
    visits, outside = visit(saying("Visit-time: 2200-0600"), 21 * HOUR, queue), []
    visits.worker.ask(visits.other.urls(50), at=1)
    visits.worker.plan(60, lambda: outside.append(visits.worker.outside))
    assert visits.run(100).ends == ["ok"] * 150
    assert 22 * HOUR <= min(visits.sent) <= max(visits.sent) < 22 * HOUR + 5
    assert max(visits.fleet.sent(visits.other)) < 5
    if not queue:  # the backlog stays in the scheduler
        assert outside[0] <= 17


@pytest.mark.parametrize("workers", [1, 2])
def test_a_crawl_goes_on_across_midnight_and_rests_when_the_hours_end(visit, workers):
    robots = saying("Visit-time: 2355-0005", "Visit-time: 0030-0100", "Crawl-delay: 100")
    visits = visit(robots, DAY - 600, workers=workers).run(10 // workers)
    assert visits.ends == ["ok"] * 10
    assert sum(DAY - 300 <= time < DAY + 300 for time in visits.sent) == 6
    assert sum(DAY + HOUR / 2 <= time < DAY + HOUR for time in visits.sent) == 4
    assert min(gaps(visits.sent)) >= 100


def test_a_request_that_stands_in_its_slot_while_the_hours_end_does_not_leave(visit):
    visits = visit(saying("Visit-time: 0100-0200", "Visit-time: 0210-0300"), 2 * HOUR - 5)
    visits.worker.ask([Order(f"{visits.other.url}/slow", slot=BUSY)])
    visits.worker.ask([Order(f"{visits.site.url}/a", slot=BUSY)], at=1)
    assert visits.run().sent == [pytest.approx(2 * HOUR + 600, abs=0.1)]


@pytest.mark.parametrize(("early", "end"), [(299, "ok"), (302, "crawl_delay")])
def test_a_wait_above_the_maximum_drops_the_request(visit, early, end):
    visits = visit(saying("Visit-time: 0100-0200"), HOUR - early, IMPATIENT).run(2)
    assert visits.ends == [end] * 2
    assert [int(time) for time in visits.sent] == ([HOUR] * 2 if end == "ok" else [])


def test_what_is_left_when_the_hours_end_is_dropped(visit):
    visits = visit(saying("Visit-time: 0100-0101", "Crawl-delay: 25"), HOUR - 30, IMPATIENT)
    assert sorted(visits.run(5).ends) == ["crawl_delay"] * 2 + ["ok"] * 3


def test_with_clamping_requests_leave_at_the_maximum_until_the_hours_begin(visit):
    sent = visit(saying("Visit-time: 0100-0200"), HOUR - 1000, IMPATIENT | CLAMP).run(10).sent
    early = [time for time in sent if time < HOUR]
    assert [round(gap) for gap in gaps([HOUR - 1000, *early])] == [300, 300]
    assert len(sent) == 10
    assert max(sent) < HOUR + 1


@pytest.mark.parametrize("workers", [1, 2])
def test_a_rate_holds_within_its_window_and_a_crawl_delay_outside_it(visit, workers):
    robots = saying("Request-rate: 1/30s 2358-0002", "Crawl-delay: 5")
    sent = visit(robots, DAY - 180, workers=workers).run(40 // workers).sent
    inside = [b - a for a, b in pairwise(sent) if DAY - 120 <= b < DAY + 120]
    over = DAY + 120 + 30 * workers  # each worker learns of the window's end at its next turn
    outside = [b - a for a, b in pairwise(sent) if b < DAY - 120 or a > over]
    assert (len(sent), len(inside)) == (40, 8)
    assert min(inside) >= 30
    assert 5 <= min(outside) <= max(outside) < 6


@pytest.mark.parametrize(
    ("settings", "end", "gap"),
    [
        ({}, "crawl_delay", None),
        (CLAMP, "ok", 300),
        ({"ROBOTSTXT_RFC_OBEY_CRAWL_DELAY": False}, "ok", 0),
    ],
)
def test_a_rate_above_the_maximum_is_treated_as_such_a_delay(visit, settings, end, gap):
    visits = visit(saying("Request-rate: 1/1h 0100-0900"), 2 * HOUR, IMPATIENT | settings).run(2)
    assert visits.ends == [end] * 2
    assert [round(gap) for gap in gaps(visits.sent)] == ([] if gap is None else [gap])


def test_agents_with_different_hours_each_get_theirs(visit):
    text = "User-agent: FastBot\nVisit-time: 0120-0130\nUser-agent: SlowBot\nVisit-time: 0110-0115"
    visits = visit(Text(body=text), HOUR, STOCK_QUEUE)
    visits.worker.ask([f"{visits.site.url}/a", Order(f"{visits.site.url}/b", "SlowBot")])
    assert [round(time / 60) for time in visits.run().sent] == [70, 80]
    assert [hit.agent for hit in visits.fleet.pages(visits.site)] == ["SlowBot", "FastBot"]


def test_hours_that_change_during_the_wait_are_those_of_the_new_copy(visit):
    robots = Timeline(saying("Visit-time: 0120-0130"), (900, saying("Visit-time: 0140-0150")))
    visits = visit(robots, HOUR, {"ROBOTSTXT_RFC_CACHE_TTL": 300}).run(3)
    assert [int(time // 60) for time in visits.sent] == [100] * 3


def test_a_stop_ends_the_wait_and_loses_nothing(visit):
    visits = visit(saying("Visit-time: 2200-0600"), 12 * HOUR)
    visits.worker.plan(60, visits.worker.stop)
    assert visits.run(30).worker.closed < 61
    assert (visits.worker.queued, visits.sent) == (30, [])


def test_report_mode_waits_for_nothing(visit):
    robots = saying("Visit-time: 2200-0600", "Request-rate: 1/30s 2200-0600")
    sent = visit(robots, 12 * HOUR, {"ROBOTSTXT_RFC_MODE": "report"}).run(5).sent
    assert len(sent) == 5
    assert max(sent) < 12 * HOUR + 1
