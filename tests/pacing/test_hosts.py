"""A host's turn and its last look, without Scrapy, on a clock that the test turns."""

from types import SimpleNamespace

import pytest

from scrapy_robots_rfc._core.options import Options, OptionsByHost
from scrapy_robots_rfc._pacing.hosts import SWEEP_EVERY, Hosts, Paces, Waiter
from scrapy_robots_rfc._pacing.limits import Places
from scrapy_robots_rfc._rfc.origins import origin_of

ORIGIN = origin_of("http://a.test/")


class Suspend:
    def __await__(self):
        yield


class World:
    """It is the clock, the slots and the listener of its hosts."""

    def __init__(self):
        self.time, self.paces, self.slot_delay = 1000.0, Paces(), 0.0
        self.now = self.utc = lambda: self.time
        self.host = self.crawler().get("a.test")

    def crawler(self):
        options = OptionsByHost(Options(), {})
        return Hosts(self.paces, options, self, None, self, Places(lambda: 0), str, self)

    def delay(self, slot):
        return self.slot_delay

    def show_delay(self, slot, delay):
        pass

    def call_later(self, seconds, call):
        return lambda: None

    def event(self):
        return Suspend(), lambda: None

    def delay_changed(self, host):
        pass

    def waiter(self):
        return Waiter(self, SimpleNamespace(meta={}), "http://a.test/", ORIGIN, self.host)

    def with_turn(self):
        """Return a request that has waited for the turn, in steps of an eighth of a second."""
        waiter = self.waiter()
        for _ in self.host.take_turn(waiter).__await__():
            self.time += 0.125
            assert self.time < 5000
        return waiter

    def send(self, waiter):
        self.host.sending(waiter, self.time)
        return waiter

    def answer(self, waiter):
        self.host.ended(waiter, self.time, is_success=True)

    def refuse(self, waiter, retry_after):
        self.host.obey(self.time, retry_after)
        self.host.ended(waiter, self.time)


@pytest.fixture
def world():
    return World()


def test_a_host_that_asks_for_nothing_needs_no_turn(world):
    waiter = world.waiter()
    assert (world.host.must_take_turn(waiter), world.host.may_send(waiter)) == (False, True)


def test_the_last_look_stops_a_request_without_a_turn_once_a_delay_is_known(world):
    waiter = world.waiter()
    world.host.learn_delay(ORIGIN.name, "v1", 2)
    assert not world.host.may_send(waiter)


@pytest.mark.parametrize(("new_delay", "may_send"), [(1, True), (2, True), (3, False)])
def test_the_last_look_sees_a_delay_that_was_raised_after_the_turn(world, new_delay, may_send):
    world.host.learn_delay(ORIGIN.name, "v1", 2)
    waiter = world.with_turn()
    world.host.learn_delay(ORIGIN.name, "v2", new_delay)
    assert world.host.may_send(waiter) is may_send


def test_the_last_look_lets_only_the_probe_go_after_a_pause(world):
    in_flight = world.send(world.waiter())
    world.host.learn_delay(ORIGIN.name, "v1", 1)
    early = world.with_turn()
    world.refuse(in_flight, retry_after=5)
    assert not world.host.may_send(early)
    world.time += 6
    assert not world.host.may_send(early)  # the pause is over, but this turn is no probe's
    world.host.give_back(early.turn)
    assert world.host.may_send(world.with_turn())


def test_the_delay_runs_from_the_response(world):
    world.host.learn_delay(ORIGIN.name, "v1", 2)
    first = world.send(world.with_turn())
    world.time += 10
    world.answer(first)
    assert world.send(world.with_turn()).sent == first.sent + 12


def test_a_longer_delay_of_the_slot_holds_too(world):
    world.host.learn_delay(ORIGIN.name, "v1", 2)
    world.slot_delay = 5
    world.answer(first := world.send(world.with_turn()))
    assert world.send(world.with_turn()).sent == first.sent + 5


def test_only_a_new_version_of_a_file_lowers_its_delay(world):
    seen = []
    for version, delay in [("v1", 5), ("v1", 1), ("v2", 1), ("v3", 0)]:
        world.host.learn_delay(ORIGIN.name, version, delay)
        seen.append(world.host.delay)
    assert seen == [5, 5, 1, 0]


def test_paces_are_swept_though_no_crawler_lives_until_a_sweep(world):
    for n in range(100):
        crawler = world.crawler()
        crawler.get(f"h{n}.test").sending(world.waiter(), world.time)
        crawler.close()
        world.time += SWEEP_EVERY / 2
    assert 10 <= len(world.paces.by_host) <= 15  # those of the longest delay and one sweep more
