"""Keeping to visiting hours: the timing on a simulated clock, and the wiring in real crawls."""

import time
from dataclasses import dataclass
from itertools import pairwise

import pytest

from scrapy_robots_rfc._core.options import Options
from scrapy_robots_rfc._wishes.hours import HoursCheck
from scrapy_robots_rfc._wishes.readings import Readings
from tests.crawling import crawl
from tests.simulation.web import File, Site, Timeline
from tests.simulation.worker import Request, Setup
from tests.simulation.world import World
from tests.usage.crawling import TDMREP, TRAIN, ours, site_with
from tests.web import rules

HOUR, DAY = 3600, 86400
VISIT = {"ROBOTSTXT_RFC_OBEY_VISIT_TIME": True}


@dataclass(frozen=True)
class Text(File):
    body: bytes = b""


def saying(*lines):
    return Text(body=rules(*lines).encode())


class Visits:
    """A simulated crawl of a.test, which has hours, and b.test. Its clock is seconds in UTC."""

    def __init__(self, robots, begins, most=DAY, options=None, workers=1, **setup):
        robots = robots if isinstance(robots, Timeline) else Timeline(robots)
        sites = [Site("http://a.test", robots), Site("http://b.test", Timeline(saying()))]
        self.world = World(sites)
        self.world.loop.time = begins
        options = Options(max_crawl_delay=most, obey_visit_time=True, **(options or {}))
        for _ in range(workers):
            worker = self.world.worker(Setup(options, **setup), store=workers > 1)
            readings = Readings(worker.clock, worker.copies)
            worker.parts.admission.checks.append(
                HoursCheck(worker.clock, readings, worker.parts.turns)
            )
        self.worker = worker

    def ask(self, number, host="a.test", after=0, agent="FastBot"):
        for worker in self.world.workers:
            requests = [Request(f"http://{host}/{n}", agent) for n in range(number)]
            self.world.ask(worker, requests, after)
        return self

    def run(self):
        self.world.run()
        assert all(worker.closed and not worker.crashes for worker in self.world.workers)
        return self

    def sent(self, host="a.test"):
        hits = self.world.web.hits
        return [hit.sent for hit in hits if hit.site.host == host and not hit.for_origin]

    @property
    def ends(self):
        return [end for _, request in self.world.requests for _, end in request.ends]


def gaps(times):
    return [b - a for a, b in pairwise(times)]


@pytest.mark.parametrize("our_queue", [True, False])
def test_requests_wait_for_the_hours_and_other_hosts_do_not(our_queue):
    visits = Visits(saying("Visit-time: 2200-0600"), 12 * HOUR, our_queue=our_queue)
    visits.ask(100).ask(50, "b.test", after=1).run()
    assert visits.ends == ["ok"] * 150
    assert 22 * HOUR <= min(visits.sent()) <= max(visits.sent()) < 22 * HOUR + 5
    assert max(visits.sent("b.test")) < 12 * HOUR + 5
    if our_queue:  # the backlog stays in the scheduler
        assert visits.worker.most["waiting"] <= 17


@pytest.mark.parametrize("workers", [1, 2])
def test_a_crawl_goes_on_across_midnight_and_rests_when_the_hours_end(workers):
    robots = saying("Visit-time: 2330-0030", "Crawl-delay: 100")
    visits = Visits(robots, 23 * HOUR, workers=workers).ask(60 // workers).run()
    sent = visits.sent()
    assert visits.ends == ["ok"] * 60
    assert all((time + HOUR / 2) % DAY < HOUR for time in sent)
    assert sum(time < DAY + HOUR for time in sent) == 36
    assert min(gaps(sent)) >= 100


def test_a_request_that_stands_in_its_slot_while_the_hours_end_does_not_leave():
    visits = Visits(saying("Visit-time: 0100-0200"), 2 * HOUR - 5, slot_wait=lambda: 10)
    assert visits.ask(1).run().sent() == [DAY + HOUR + 10]


@pytest.mark.parametrize(("early", "end"), [(299, "ok"), (302, "crawl_delay")])
def test_a_wait_above_the_maximum_drops_the_request(early, end):
    visits = Visits(saying("Visit-time: 0100-0200"), HOUR - early, most=300).ask(2).run()
    assert visits.ends == [end] * 2
    assert visits.sent() == ([HOUR] * 2 if end == "ok" else [])


def test_what_is_left_when_the_hours_end_is_dropped():
    robots = saying("Visit-time: 0100-0101", "Crawl-delay: 25")
    visits = Visits(robots, HOUR - 30, most=300).ask(5).run()
    assert visits.ends == ["ok"] * 3 + ["crawl_delay"] * 2


def test_with_clamping_requests_leave_at_the_maximum_until_the_hours_begin():
    clamp = {"clamp_crawl_delay": True}
    visits = Visits(saying("Visit-time: 0100-0200"), HOUR - 1000, 300, clamp).ask(10).run()
    early = [time for time in visits.sent() if time < HOUR]
    assert [round(gap) for gap in gaps([HOUR - 1000, *early])] == [300, 300]
    assert len(visits.sent()) == 10
    assert max(visits.sent()) < HOUR + 1


@pytest.mark.parametrize("workers", [1, 2])
def test_a_rate_holds_within_its_window_and_a_crawl_delay_outside_it(workers):
    robots = saying("Request-rate: 1/30s 2358-0002", "Crawl-delay: 5")
    sent = Visits(robots, DAY - 180, workers=workers).ask(40 // workers).run().sent()
    inside = [b - a for a, b in pairwise(sent) if DAY - 120 <= b < DAY + 120]
    over = DAY + 120 + 30 * workers  # each worker learns of the window's end at its next turn
    outside = [b - a for a, b in pairwise(sent) if b < DAY - 120 or a > over]
    assert (len(sent), len(inside)) == (40, 8)
    assert min(inside) >= 30
    assert 5 <= min(outside) <= max(outside) < 6


@pytest.mark.parametrize(
    ("options", "end", "gap"),
    [
        ({}, "crawl_delay", None),
        ({"clamp_crawl_delay": True}, "ok", 300),
        ({"obey_crawl_delay": False}, "ok", 0),
    ],
)
def test_a_rate_above_the_maximum_is_treated_as_such_a_delay(options, end, gap):
    visits = Visits(saying("Request-rate: 1/1h 0100-0900"), 2 * HOUR, 300, options).ask(2).run()
    assert visits.ends == [end] * 2
    assert [round(gap) for gap in gaps(visits.sent())] == ([] if gap is None else [gap])


def test_agents_with_different_hours_each_get_theirs():
    text = b"User-agent: FastBot\nVisit-time: 0100-0200\nUser-agent: SlowBot\nVisit-time: 0500-0600"
    visits = Visits(Text(body=text), 3 * HOUR, our_queue=False).ask(1).ask(1, agent="SlowBot")
    assert [round(time / HOUR) for time in visits.run().sent()] == [5, 25]


def test_hours_that_change_during_the_wait_are_those_of_the_new_copy():
    robots = Timeline(saying("Visit-time: 0500-0600"), (4 * HOUR, saying("Visit-time: 0800-0900")))
    visits = Visits(robots, HOUR, ttl=HOUR).ask(3).run()
    assert [int(time // HOUR) for time in visits.sent()] == [8] * 3


def test_a_stop_ends_the_wait_and_loses_nothing():
    visits = Visits(saying("Visit-time: 2200-0600"), 12 * HOUR).ask(30)
    visits.worker.clock.call_later(60, visits.worker.stop)
    assert visits.run().worker.closed == 12 * HOUR + 60
    assert (len(visits.worker.queued), visits.sent()) == (30, [])


def test_report_mode_waits_for_nothing():
    robots = saying("Visit-time: 2200-0600", "Request-rate: 1/30s 2200-0600")
    visits = Visits(robots, 12 * HOUR, options={"mode": "report"}).ask(5).run()
    assert len(visits.sent()) == 5
    assert max(visits.sent()) < 12 * HOUR + 1


def hours_from_now(begins, ends):
    times = (time.strftime("%H%M", time.gmtime(time.time() + HOUR * at)) for at in (begins, ends))
    return "Visit-time: " + "-".join(times)


def test_a_crawl_drops_a_closed_host_and_says_how_to_wait_for_it(web):
    line = hours_from_now(5, 6)
    closed, opened = site_with(web, rules(line)), site_with(web, rules(hours_from_now(-1, 1)))
    result = crawl(closed.urls(2) + opened.urls(1), VISIT | TRAIN)
    assert (closed.fetched, opened.fetched) == ([], [TDMREP, "/p0"])
    assert [(e.reason, e.rule, e.line) for e in result.errors] == [("crawl_delay", line, 2)] * 2
    [warning] = result.logged("WARNING")
    assert f"asks for a wait of 5 h with {line} (line 2)" in warning
    assert warning.endswith('{"max_crawl_delay": 86400}}')


def test_report_mode_counts_the_requests_outside_the_hours(web):
    site = web.site(rules(hours_from_now(5, 6)))
    result = crawl(site.urls(2), VISIT | {"ROBOTSTXT_RFC_MODE": "report"})
    assert (len(result.ok), ours(result)["would_forbid/reason/crawl_delay"]) == (2, 2)


@pytest.mark.virtual
def test_tdmrep_json_waits_for_the_hours_too(web):
    line = hours_from_now(5, 6)
    site = site_with(web, rules(line))
    patient = {"ROBOTSTXT_RFC_MAX_CRAWL_DELAY": DAY, "CLOSESPIDER_TIMEOUT": 1}
    result = crawl(site.urls(2), VISIT | TRAIN | patient)
    assert (site.paths, result.errors) == (["/robots.txt"], [])


def test_an_offline_replay_works_at_any_hour(web, tmp_path):
    site = web.site(rules(hours_from_now(5, 6)))
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
    crawl(site.urls(2), cache)
    assert len(crawl(site.urls(2), cache | VISIT | {"HTTPCACHE_IGNORE_MISSING": True}).ok) == 2


@pytest.mark.virtual
def test_a_crawl_says_once_until_when_it_waits(web):
    line = hours_from_now(5, 6)
    site = web.site(rules(line))
    patient = {"ROBOTSTXT_RFC_MAX_CRAWL_DELAY": DAY, "CLOSESPIDER_TIMEOUT": 3}
    lines = crawl(site.urls(3), VISIT | patient | {"LOGSTATS_INTERVAL": 0.2}).logged("INFO")
    assert "(3, outside its visiting hours for 5 h more)" in "".join(lines)
    said = [one for one in lines if "visits" in one]
    assert [f"until {line[12:14]}:{line[14:16]} UTC" in one for one in said] == [True]
