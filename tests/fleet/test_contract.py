"""What both back ends promise, as seen by two parties that share one; then leases."""

import time

import pytest
from scrapy.utils.defer import deferred_from_coro

from scrapy_robots_rfc._crawl.copies import Copies
from scrapy_robots_rfc._crawl.turns import Turns
from scrapy_robots_rfc._fleet import turns
from scrapy_robots_rfc._fleet.copies import SharedCopies
from scrapy_robots_rfc._fleet.link import Link
from scrapy_robots_rfc._fleet.turns import SharedTurns
from scrapy_robots_rfc._rfc.answers import Answer
from scrapy_robots_rfc._rfc.freshness import after_failure, after_success
from tests.crawling import on_reactor

ORIGIN = "https://a.test"
GOOD = Answer(ORIGIN + "/robots.txt", 200, b"User-agent: *\nDisallow: /caf\xe9\n")
DOWN = Answer(ORIGIN + "/robots.txt", 503, problem="HTTP 503")
now = time.monotonic


def run(coroutine):
    return on_reactor(lambda: deferred_from_coro(coroutine))


@pytest.fixture
def new_link(server):
    links = []

    def new():
        links.append(Link(server.url, report=None))  # nothing to report while Redis is up
        return links[-1]

    yield new
    for link in links:
        run(link.close())


@pytest.fixture(params=["memory", "redis"])
def two_copies(request):
    if request.param == "memory":
        return [Copies(10, now)] * 2
    new = request.getfixturevalue("new_link")
    return [SharedCopies(new(), 10, 100, now) for _ in "ab"]


@pytest.fixture(params=["memory", "redis"])
def two_turns(request):
    if request.param == "memory":
        return [Turns(now)] * 2
    new = request.getfixturevalue("new_link")
    # Clocks that disagree, since only Redis's may count.
    return [SharedTurns(new(), 300, lambda skew=skew: now() + skew) for skew in (0, 5000)]


def test_one_claim_at_a_time(two_copies):
    a, b = two_copies
    assert run(a.read(ORIGIN, None))[0] is None
    assert run(a.claim(ORIGIN))
    assert not run(b.claim(ORIGIN))
    assert run(b.claim("https://b.test"))
    run(a.release(ORIGIN))
    assert run(b.claim(ORIGIN))


def test_a_fresh_copy_is_read_and_needs_no_claim(two_copies):
    a, b = two_copies
    written = after_success(GOOD, now(), 100)
    run(a.write(ORIGIN, written, GOOD))
    assert not run(b.claim(ORIGIN))
    entry, _ = run(b.read(ORIGIN, None))
    assert not entry.robots.policy("x").allows("/caf%E9")
    assert (entry.digest, entry.until) == (written.digest, pytest.approx(written.until, abs=2))
    assert b.peek(ORIGIN) is entry


def test_an_outage_keeps_the_last_good_copy_and_its_backoff(two_copies):
    a, b = two_copies
    old = after_success(GOOD, now() - 500, 100)
    run(a.write(ORIGIN, old, GOOD))
    assert run(b.read(ORIGIN, None))[0].until < now()
    busy = Answer(DOWN.url, 503, problem="HTTP 503", retry_after=50)
    run(a.write(ORIGIN, after_failure(old, busy, now(), now(), 120), busy))
    entry, _ = run(b.read(ORIGIN, None))
    assert (entry.digest, entry.outage.problem) == (old.digest, "HTTP 503")
    assert entry.until > now() + 30
    assert not run(b.claim(ORIGIN))


def test_a_recovery_ends_the_outage(two_copies):
    a, b = two_copies
    run(a.write(ORIGIN, after_failure(None, DOWN, now(), now(), 120), DOWN))
    held, _ = run(b.read(ORIGIN, None))
    assert held.is_holding(120)
    run(a.write(ORIGIN, after_success(GOOD, now(), 100), GOOD))
    assert run(b.read(ORIGIN, held))[0].outage is None


def test_one_turn_at_a_time_and_the_delay_runs_from_its_end(two_turns):
    a, b = two_turns
    assert run(a.take("h", 60)) == 0
    assert run(b.take("h", 60)) >= 20
    assert run(b.take("other", 60)) == 0
    run(a.give_back("h", 60, used=True))
    assert 20 <= run(b.take("h", 60)) <= 60.01


def test_an_unused_turn_costs_nothing(two_turns):
    a, b = two_turns
    assert run(a.take("h", 60)) == 0
    run(a.give_back("h", 60, used=False))
    assert run(b.take("h", 60)) == 0


def test_the_turn_comes_when_promised(two_turns):
    a, b = two_turns
    run(a.take("h", 0.3))
    run(a.give_back("h", 0.3, used=True))
    time.sleep(run(b.take("h", 0.3)) + 0.01)
    assert run(b.take("h", 0.3)) == 0


def test_workers_are_served_in_the_order_they_asked(new_link):
    a, b, c = (SharedTurns(new_link(), 300, now) for _ in "abc")
    run(a.take("h", 0))
    run(b.take("h", 60))  # its place is kept until it is due to ask again
    run(a.give_back("h", 0, used=False))
    assert run(c.take("h", 0)) > 0
    assert run(b.take("h", 0)) == 0


def test_a_worker_that_stops_leaves_the_line(new_link):
    a, b, c = (SharedTurns(new_link(), 300, now) for _ in "abc")
    run(a.take("h", 60))
    run(b.take("h", 60))
    run(a.give_back("h", 60, used=False))
    run(b.withdraw("h"))
    assert run(c.take("h", 60)) == 0


def test_a_worker_that_is_always_late_gets_its_turn(new_link):
    prompt, late = (SharedTurns(new_link(), 300, now) for _ in "ab")
    run(prompt.take("h", 0.1))
    for _ in range(4):
        if not run(late.take("h", 0.1)):
            return
        busy_until = now() + 1
        run(prompt.give_back("h", 0.1, used=True))
        while (wait := run(prompt.take("h", 0.1))) or now() < busy_until:
            if not wait:
                run(prompt.give_back("h", 0.1, used=True))
            elif now() > busy_until:
                break
            time.sleep(0.02)
    pytest.fail("the late worker was passed over every time")


def test_only_its_holder_ends_a_lease(new_link):
    a, b = (SharedTurns(new_link(), 300, now) for _ in "ab")
    run(a.take("h", 0))
    for used in (False, True):
        run(b.give_back("h", 0, used))
        assert run(b.take("h", 0)) > 0
    first, second = (SharedCopies(new_link(), 10, 100, now) for _ in "ab")
    run(first.claim(ORIGIN))
    run(second.release(ORIGIN))
    assert not run(second.claim(ORIGIN))


def test_a_live_holder_keeps_its_lease_and_a_dead_one_loses_it(new_link, monkeypatch):
    from twisted.internet import reactor, task

    monkeypatch.setattr(turns, "LEASE", 4)
    link = new_link()
    a, b = SharedTurns(link, 300, now), SharedTurns(new_link(), 300, now)
    run(a.take("h", 0))
    on_reactor(lambda: task.deferLater(reactor, 5))
    assert run(b.take("h", 0)) > 0
    run(link.close())
    time.sleep(4.1)
    assert run(b.take("h", 0)) == 0
